//! Where the lines go.

use std::sync::OnceLock;

use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, fmt, reload};

use super::level::Level;

const QUEUED_LINES_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    /// One object on each line.
    Json,
}

/// Something else that wants spans or lines. It brings its own filter.
pub type Extra = Box<dyn Layer<Registry> + Send + Sync>;

/// Dropping it gives the last lines a second to be written.
pub struct Log(#[expect(dead_code, reason = "held to be dropped")] WorkerGuard);

struct Started {
    level: Level,
    filter: reload::Handle<Targets, Registry>,
    dropped: ErrorCounter,
}

static STARTED: OnceLock<Started> = OnceLock::new();

/// Starts the process's one log. Panics are logged too.
pub fn start(level: Level, format: Format, extra: Option<Extra>) -> Log {
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUED_LINES_LIMIT)
        .thread_name("log")
        .finish(std::io::stderr());
    let dropped = queue.error_counter();
    let lines = fmt::layer().with_writer(queue);
    let lines = match format {
        Format::Text => lines.with_target(false).boxed(),
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .boxed(),
    };
    let (filter, handle) = reload::Layer::new(level.filter());
    let mut layers = vec![lines.with_filter(filter).boxed()];
    layers.extend(extra);
    tracing_subscriber::registry().with(layers).init();
    STARTED.get_or_init(|| Started {
        level,
        filter: handle,
        dropped,
    });
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Log(guard)
}

/// How many lines have found the queue full.
pub fn dropped_lines() -> u64 {
    STARTED
        .get()
        .map_or(0, |started| started.dropped.dropped_lines() as u64)
}

/// `None` goes back to the level that the log was started with.
pub fn set_level(level: Option<&Level>) {
    let Some(started) = STARTED.get() else {
        return;
    };
    let level = level.unwrap_or(&started.level);
    let filter = level.filter();
    if started.filter.clone_current().as_ref() == Some(&filter) {
        return;
    }
    if started.filter.reload(filter).is_ok() {
        tracing::info!("the log level is now {level}");
    }
}
