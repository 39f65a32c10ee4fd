//! The features' thread: it starts them, and answers on the admin socket.

use std::sync::Arc;

use criscope_proto::admin::{self, Empty};
use jiff::Timestamp;
use tokio::net::UnixListener;
use tokio::sync::{oneshot, watch};

use crate::admin::Routes;
use crate::config::Config;
use crate::features::Features;
use crate::relay::Relay;
use crate::runtime::RuntimeClient;
use crate::{Options, socket};

pub struct Control {
    options: Options,
    config: watch::Sender<Arc<Config>>,
    relay: Arc<Relay>,
    started: Timestamp,
}

impl Control {
    pub fn new(options: Options, config: Config, relay: Arc<Relay>) -> Arc<Self> {
        Arc::new(Self { options, config: watch::Sender::new(config.into()), relay, started: Timestamp::now() })
    }

    pub async fn run(self: Arc<Self>, started: oneshot::Sender<()>) {
        let runtime = RuntimeClient::new(&self.relay.runtime);
        let features = Arc::new(Features::start(self.config.subscribe(), runtime.clone()));
        self.relay.dispatcher.install(Some(features.hooks()));

        let mut routes = Routes::default();
        let (this, listed) = (self.clone(), features.clone());
        routes.unary(admin::STATUS, move |Empty {}| {
            let (this, runtime, features) = (this.clone(), runtime.clone(), listed.statuses());
            async move {
                Ok(admin::Status {
                    version: env!("CARGO_PKG_VERSION").into(),
                    pid: std::process::id(),
                    started: this.started,
                    listen: format!("unix://{}", this.options.listen.display()),
                    runtime: runtime.status().await,
                    clients: this.relay.clients.list(),
                    features,
                })
            }
        });
        let listener = socket::listen(&self.options.admin_socket).map(UnixListener::from_std);
        let _ = started.send(());
        match listener {
            Ok(Ok(listener)) => {
                let route = move |path: &str| routes.get(path).map_or_else(|| features.route(path), Ok);
                crate::admin::serve(listener, route).await;
            }
            Ok(Err(error)) => tracing::warn!("no admin socket: {error}"),
            Err(error) => tracing::warn!("no admin socket (see --admin-socket): {error}"),
        }
        std::future::pending().await
    }
}
