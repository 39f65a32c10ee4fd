//! The shim as a process. The relay has the calling thread to itself; everything else shares a second one.

mod allocator;
pub mod bypass;
mod control;
pub mod crashes;
mod descriptors;
mod handover;
mod options;
mod systemd;

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::relay::Relay;
use crate::socket::{self, ListenError, NoRuntime};
use control::Control;
use crashes::Crashes;
use handover::Handover;
pub use options::Options;

/// The relay waits this long for the features, so that they see the first call, and then starts without them.
const FEATURES_START_LIMIT: Duration = Duration::from_secs(1);
/// New calls wait while the shim stops, so calls under way get little time.
const STOP_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    NoRuntime(#[from] NoRuntime),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("the shim would relay to itself: {} is its own socket; --runtime must be the runtime's", .0.display())]
    Loop(PathBuf),
    #[error("cannot start: {0}")]
    Io(#[from] std::io::Error),
}

/// Runs until SIGTERM or SIGINT, or until a successor has taken over and the last call has ended. SIGHUP reloads the
/// configuration, and SIGUSR2 hands over to the binary that is now at this one's path.
pub fn run(options: Options) -> Result<(), StartError> {
    allocator::tune();
    descriptors::raise_limit();
    let config = Config::load(options.config.as_deref());
    let configured = config
        .as_ref()
        .ok()
        .and_then(|config| config.runtime_endpoint.clone());
    let runtime = options
        .runtime
        .clone()
        .or(configured)
        .map_or_else(socket::find_runtime, Ok)?;
    let listener = listen(&options.listen, &runtime)?;
    tracing::info!(
        "relaying {} to {}",
        options.listen.display(),
        runtime.display()
    );

    let draining = CancellationToken::new();
    let (dispatcher, clients, failures) = Default::default();
    let relay = Arc::new(Relay {
        runtime,
        dispatcher,
        clients,
        failures,
        draining,
    });
    let crashes = Crashes::beside(&options.admin_socket);
    let control = Control::new(options, config, relay.clone(), Handover::new(&listener)?);
    let (started, features_started) = oneshot::channel();
    let (stopped, features_stopped) = oneshot::channel::<()>();
    let features = one_thread()?;
    features.spawn(allocator::keep_giving_back());
    let watchdog = systemd::feed_watchdog(features.handle().clone());
    std::thread::Builder::new()
        .name("features".into())
        .spawn(move || {
            let _stopped = stopped;
            features.block_on(control.run(started));
            features.shutdown_background();
        })?;

    let relay_thread = one_thread()?;
    let ended = relay_thread.block_on(async {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let _ = timeout(FEATURES_START_LIMIT, features_started).await;
        let mut serving = tokio::spawn(
            relay
                .clone()
                .serve(tokio::net::UnixListener::from_std(listener)?),
        );
        // A process that is draining must not hide a successor that has hung.
        tokio::spawn(relay.draining.clone().run_until_cancelled_owned(watchdog));
        tokio::spawn(systemd::notify(NotifyState::Ready));
        handover::report_ready();
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = &mut serving => return Ok(()),
        }
        crashes.forget();
        relay.draining.cancel();
        let _ = timeout(STOP_LIMIT, async {
            tokio::join!(serving, features_stopped)
        })
        .await;
        Ok(())
    });
    relay_thread.shutdown_background();
    ended
}

fn listen(path: &Path, runtime: &Path) -> Result<UnixListener, StartError> {
    let refuse_loop = || {
        if socket::same_socket(path, runtime) {
            Err(StartError::Loop(runtime.into()))
        } else {
            Ok(())
        }
    };
    refuse_loop()?;
    let given = match handover::inherited()? {
        None => systemd::listener()?,
        inherited => inherited,
    };
    let listener = given.map_or_else(|| socket::listen(path), Ok)?;
    listener.set_nonblocking(true)?;
    // A link to our path leads nowhere until the socket is there.
    refuse_loop()?;
    Ok(listener)
}

fn one_thread() -> std::io::Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()
}
