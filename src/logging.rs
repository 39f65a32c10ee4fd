//! The shim's log, on standard error. A line that cannot be written at once is dropped, so logging never blocks.

use std::sync::Once;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

const QUEUED_LINES_LIMIT: usize = 1024;

/// Dropping the guard flushes the log.
pub fn start() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES_LIMIT).finish(std::io::stderr());
    // Only our own lines: a library's could hold a header or a payload.
    let ours = Targets::new().with_target("criscope", Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer.clone()).with_filter(ours);
    let h2 = Targets::new().with_target("h2::server", Level::DEBUG);
    tracing_subscriber::registry().with(lines).with(OldClients(Once::new(), writer).with_filter(h2)).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    guard
}

/// h2 refuses a request whose `:authority` is a socket's path before the relay sees it, and tells only its own log.
struct OldClients(Once, tracing_appender::non_blocking::NonBlocking);

impl<S: Subscriber> Layer<S> for OldClients {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        const ADVICE: &[u8] = b"refused a client that sends a socket's path as :authority; \
            kubelet and crictl must be version 1.31 or later\n";
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| {
            if format!("{value:?}").contains("malformed authority") {
                // tracing drops an event that is raised while another is being handled.
                self.0.call_once(|| drop(std::io::Write::write_all(&mut self.1.clone(), ADVICE)));
            }
        });
    }
}
