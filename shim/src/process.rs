//! The shim's two threads. The relay has the calling one to itself; everything else shares a second.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::config::{Config, ConfigError};
use crate::control::Control;
use crate::relay::Relay;
use crate::socket::{self, ListenError, NoRuntime};

/// The relay waits this long for the features, so that they see the first call, and then starts without them.
const FEATURES_START_LIMIT: Duration = Duration::from_secs(1);
/// New calls wait while the shim stops, so calls under way get little time.
const STOP_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Options {
    pub listen: PathBuf,
    pub admin_socket: PathBuf,
    pub runtime: Option<PathBuf>,
    pub config: Option<PathBuf>,
    pub state_dir: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    NoRuntime(#[from] NoRuntime),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("the shim would relay to itself: {} is its own socket; --runtime must be the runtime's", .0.display())]
    Loop(PathBuf),
    #[error("cannot start: {0}")]
    Io(#[from] std::io::Error),
}

/// Runs until SIGTERM or SIGINT.
pub fn run(options: Options) -> Result<(), StartError> {
    let config = Config::load(options.config.as_deref())?;
    let runtime = options.runtime.clone().or(config.runtime_endpoint.clone()).map_or_else(socket::find_runtime, Ok)?;
    let refuse_loop = || match socket::same_socket(&options.listen, &runtime) {
        true => Err(StartError::Loop(runtime.clone())),
        false => Ok(()),
    };
    refuse_loop()?;
    let listener = socket::listen(&options.listen)?;
    // A link to our path leads nowhere until the socket is there.
    refuse_loop()?;
    tracing::info!("relaying {} to {}", options.listen.display(), runtime.display());

    let relay = Arc::new(Relay {
        runtime,
        dispatcher: Arc::default(),
        clients: Default::default(),
        draining: Default::default(),
    });
    let (started, features_started) = oneshot::channel();
    let (control, features) = (Control::new(options, config, relay.clone()), one_thread()?);
    std::thread::Builder::new().name("features".into()).spawn(move || features.block_on(control.run(started)))?;

    one_thread()?.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let _ = timeout(FEATURES_START_LIMIT, features_started).await;
        let mut serving = tokio::spawn(relay.clone().serve(tokio::net::UnixListener::from_std(listener)?));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = &mut serving => return Ok(()),
        }
        relay.draining.cancel();
        let _ = timeout(STOP_LIMIT, serving).await;
        Ok(())
    })
}

fn one_thread() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().max_blocking_threads(8).build()
}
