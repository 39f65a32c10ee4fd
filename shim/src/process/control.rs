//! The features' thread. It starts and stops them as the configuration, bypass and handovers require, and answers on
//! the admin socket.

use std::sync::{Arc, Weak};
use std::time::Duration;

use criscope_base::log;
use criscope_proto::admin::{self, Bypass, Empty, Mode, Reloaded};
use criscope_report::{ConditionType, NodeApi, remove_condition};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::crashes::{self, Crashes};
use super::handover::Handover;
use super::options::Options;
use super::{bypass, systemd};
use crate::admin::{Handler, Routes};
use crate::config::{Config, ConfigError};
use crate::features::Features;
use crate::relay::Relay;
use crate::runtime::RuntimeClient;
use crate::socket;

const CLEAR_RETRY: Duration = Duration::from_secs(15);

pub struct Control {
    options: Options,
    relay: Arc<Relay>,
    handover: Handover,
    crashes: Crashes,
    started: Timestamp,
    config: watch::Sender<Arc<Config>>,
    facts: Mutex<Facts>,
    /// The client of the `status` calls that are under way.
    status_client: Mutex<Weak<RuntimeClient>>,
    /// Held across a change of mode, so that changes take turns.
    running: tokio::sync::Mutex<Running>,
}

/// What decides the mode.
struct Facts {
    bypass: bool,
    crashing: bool,
    /// Whether any configuration has been good.
    configured: bool,
    config_error: Option<String>,
}

enum Running {
    Nothing,
    Features(Box<Features>),
    /// With no feature to keep the node's condition true, a task takes it away.
    PlainRelay(#[expect(dead_code, reason = "held to be dropped")] AbortOnDropHandle<()>),
}

impl Facts {
    fn mode(&self) -> Mode {
        match self {
            Self { bypass: true, .. } => Mode::Bypass,
            Self { crashing: true, .. } => Mode::Crashing,
            Self {
                configured: false, ..
            } => Mode::BadConfig,
            _ => Mode::Normal,
        }
    }
}

impl Control {
    pub fn new(
        options: Options,
        config: Result<Config, ConfigError>,
        relay: Arc<Relay>,
        handover: Handover,
    ) -> Arc<Self> {
        let crashes = Crashes::beside(&options.admin_socket);
        let facts = Facts {
            bypass: bypass::is_on(&options.state_dir),
            crashing: crashes.started(),
            configured: false,
            config_error: None,
        };
        let (facts, running, started) =
            (Mutex::new(facts), Running::Nothing.into(), Timestamp::now());
        let control = Self {
            options,
            relay,
            handover,
            crashes,
            started,
            config: Default::default(),
            facts,
            status_client: Mutex::default(),
            running,
        };
        let _ = control.adopt(config);
        Arc::new(control)
    }

    /// Returns once the relay is draining and the features have saved their state.
    pub async fn run(self: Arc<Self>, started: oneshot::Sender<()>) {
        let (Ok(mut reload), Ok(mut upgrade)) = (
            signal(SignalKind::hangup()),
            signal(SignalKind::user_defined2()),
        ) else {
            return tracing::error!("cannot handle signals; running as a plain relay");
        };
        self.apply_mode().await;
        let mut admin = self.serve_admin();
        let _ = started.send(());
        let this = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(crashes::PROVEN_AFTER).await;
            this.crashes.proven();
        });
        loop {
            tokio::select! {
                _ = reload.recv() => drop(self.reload().await),
                _ = upgrade.recv() => {
                    // The successor needs the admin socket, the metrics port and the state.
                    if let Some(admin) = admin.take() {
                        admin.abort();
                        let _ = admin.await;
                    }
                    self.stop_features().await;
                    self.crashes.forget();
                    match self.handover.start_successor().await {
                        Ok(pid) => {
                            tracing::info!("handed over to pid {pid}; relaying the calls under way until they end");
                            return self.relay.draining.cancel();
                        }
                        Err(error) => tracing::error!("the handover failed, and this process carries on: {error}"),
                    }
                    self.apply_mode().await;
                    admin = self.serve_admin();
                }
                () = self.relay.draining.cancelled() => return self.stop_features().await,
            }
        }
    }

    async fn stop_features(&self) {
        let mut running = self.running.lock().await;
        self.stop(&mut running).await;
    }

    async fn stop(&self, running: &mut Running) {
        self.relay.dispatcher.install(None);
        if let Running::Features(features) = std::mem::replace(running, Running::Nothing) {
            features.stop().await;
        }
    }

    async fn apply_mode(&self) {
        let mut running = self.running.lock().await;
        let mode = self.facts.lock().mode();
        systemd::show_status(mode.describe().into());
        if mode == Mode::Normal && matches!(*running, Running::Features(_)) {
            return;
        }
        self.stop(&mut running).await;
        *running = if mode == Mode::Normal {
            let features = Features::start(
                self.config.subscribe(),
                self.runtime(),
                &self.options.state_dir,
            );
            self.relay.failures.register(&mut features.registry());
            self.relay.dispatcher.install(Some(features.hooks()));
            Running::Features(features.into())
        } else {
            tracing::warn!("{}", mode.describe());
            let config = self.config.borrow();
            let api = NodeApi::new(config.kubeconfig.clone(), config.node_name.clone());
            Running::PlainRelay(AbortOnDropHandle::new(tokio::spawn(clear_conditions(api))))
        };
    }

    /// Takes a configuration into use if it is good. Returns its warnings.
    fn adopt(&self, loaded: Result<Config, ConfigError>) -> Result<Vec<String>, String> {
        let loaded = loaded.map_err(|error| error.to_string());
        let mut facts = self.facts.lock();
        facts.config_error = loaded.as_ref().err().cloned();
        let config = loaded
            .inspect_err(|error| tracing::error!("the configuration is not used: {error}"))?;
        facts.configured = true;
        if config.log_level != self.config.borrow().log_level {
            log::set_level(config.log_level.as_ref());
        }
        let mut warnings = config.warnings.clone();
        if config
            .runtime_endpoint
            .as_ref()
            .is_some_and(|path| !socket::same_socket(path, &self.relay.runtime))
        {
            warnings
                .push("runtimeEndpoint is read only at start, and --runtime wins over it".into());
        }
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        self.config.send_replace(config.into());
        Ok(warnings)
    }

    async fn reload(&self) -> tonic::Result<Reloaded> {
        tracing::debug!(file = ?self.options.config, "reading the configuration");
        let before = self.config.borrow().clone();
        let warnings = self
            .adopt(Config::load(self.options.config.as_deref()))
            .map_err(tonic::Status::invalid_argument)?;
        tracing::info!("reloaded the configuration");
        self.crashes.forget();
        self.facts.lock().crashing = self.crashes.started();
        let after = self.config.borrow().clone();
        // Features follow every other key as they run.
        if (&before.kubeconfig, &before.node_name) != (&after.kubeconfig, &after.node_name) {
            self.stop_features().await;
        }
        self.apply_mode().await;
        Ok(Reloaded { warnings })
    }

    async fn set_bypass(&self, Bypass { on }: Bypass) -> tonic::Result<Empty> {
        self.facts.lock().bypass = on;
        self.apply_mode().await;
        bypass::set(&self.options.state_dir, on)
            .map(|()| Empty {})
            .map_err(|error| {
                let dir = self.options.state_dir.display();
                tonic::Status::data_loss(format!(
                    "done, but only until the shim restarts: cannot write in {dir}: {error}"
                ))
            })
    }

    fn runtime(&self) -> RuntimeClient {
        RuntimeClient::new(&self.relay.runtime)
    }

    /// Calls that overlap share one connection, since a runtime that hangs would otherwise cost one for each.
    fn runtime_for_status(&self) -> Arc<RuntimeClient> {
        let mut shared = self.status_client.lock();
        let client = shared.upgrade().unwrap_or_else(|| self.runtime().into());
        *shared = Arc::downgrade(&client);
        client
    }

    async fn status(&self) -> admin::Status {
        let client = self.runtime_for_status();
        let mut runtime = client.status().await;
        if runtime.reachable {
            runtime.not_ready = client.not_ready().await;
        }
        let running = self.running.lock().await;
        let facts = self.facts.lock();
        let features = if let Running::Features(features) = &*running {
            Some(&**features)
        } else {
            None
        };
        admin::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            node: features
                .and_then(Features::node_name)
                .or_else(|| self.config.borrow().node_name.clone()),
            pid: std::process::id(),
            started: self.started,
            listen: format!("unix://{}", self.options.listen.display()),
            mode: facts.mode(),
            config_error: facts.config_error.clone(),
            runtime,
            api: features.map(Features::api_status),
            clients: self.relay.clients.list(),
            features: features.map_or_else(Features::all_off, Features::statuses),
            config: None,
            warnings: Vec::new(),
            node_problems: Vec::new(),
            stuck: features.map(Features::stuck).unwrap_or_default(),
            log_lines_dropped: log::dropped_lines(),
        }
    }

    fn serve_admin(self: &Arc<Self>) -> Option<AbortOnDropHandle<()>> {
        let listener =
            socket::listen(&self.options.admin_socket).map_err(|error| error.to_string());
        let listener = listener.and_then(|listener| {
            tokio::net::UnixListener::from_std(listener).map_err(|e| e.to_string())
        });
        let listener = listener
            .inspect_err(|error| tracing::warn!("no admin socket (see --admin-socket): {error}"))
            .ok()?;
        let mut routes = Routes::default();
        routes.method(admin::STATUS, self, |this, Empty {}| async move {
            Ok(this.status().await)
        });
        routes.method(admin::RELOAD, self, |this, Empty {}| async move {
            this.reload().await
        });
        routes.method(admin::BYPASS, self, |this, bypass| async move {
            this.set_bypass(bypass).await
        });
        let this = self.clone();
        let route = move |path: &str| {
            routes
                .get(path)
                .map_or_else(|| this.feature_route(path), Ok)
        };
        Some(AbortOnDropHandle::new(tokio::spawn(crate::admin::serve(
            listener, route,
        ))))
    }

    fn feature_route(&self, path: &str) -> tonic::Result<Handler> {
        match self.running.try_lock().as_deref() {
            Ok(Running::Features(features)) => features.route(path),
            Ok(_) => Err(tonic::Status::failed_precondition(format!(
                "the shim is {}",
                self.facts.lock().mode().describe()
            ))),
            Err(_) => Err(tonic::Status::unavailable(
                "the shim is changing its mode; try again",
            )),
        }
    }
}

/// A condition that is stale and `True` gets a node replaced.
async fn clear_conditions(api: NodeApi) {
    let clear = async |kind| {
        let session = api.session().await?;
        remove_condition(&session.client, &session.node, kind).await
    };
    for kind in ConditionType::OF_THE_SHIM {
        while clear(kind).await.is_err() {
            tokio::time::sleep(CLEAR_RETRY).await;
        }
    }
}
