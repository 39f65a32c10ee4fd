//! The features, one folder each. They see calls through [`Hook`] and pods through the pod index, and never import
//! each other.

pub(crate) mod early_ip;
mod event_queue;
pub mod grace_periods;
pub(crate) mod metrics;
pub(crate) mod runtime_guard;
pub mod sandbox_checks;
mod setup;
mod tap;
pub mod tracing;
mod waits;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use criscope_proto::admin::{FeatureState, FeatureStatus, StuckCall};
use criscope_report::NodeApi;
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::setup::{ACTIVITY_LIMIT, Context, Feature, Setup};
use crate::admin::{Handler, Routes};
use crate::config::Config;
use crate::hooks::{Hook, Hooks, Switch};
use crate::pods::resync;
use crate::runtime::RuntimeClient;

const STOP_LIMIT: Duration = Duration::from_secs(1);

type Start = fn(&mut Setup<'_>) -> Arc<dyn Feature>;

/// In the order in which they see calls.
const FEATURES: &[(&str, Start)] = &[
    ("metrics", metrics::start),
    ("tap", tap::start),
    ("tracing", tracing::start),
    ("sandboxChecks", sandbox_checks::start),
    ("gracePeriods", grace_periods::start),
    ("earlyPodIP", early_ip::start),
    ("runtimeGuard", runtime_guard::start),
];

struct Running {
    switch: Switch,
    feature: Arc<dyn Feature>,
    routes: Routes,
}

pub(crate) struct Features {
    cx: Context,
    pods_switch: Switch,
    running: Vec<Running>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Features {
    pub fn start(
        config: watch::Receiver<Arc<Config>>,
        runtime: RuntimeClient,
        state_dir: &Path,
    ) -> Self {
        let registry = Arc::new(Mutex::new(Registry::with_prefix("criscope")));
        let current = config.borrow().clone();
        let api = NodeApi::new(current.kubeconfig.clone(), current.node_name.clone());
        let cx = Context {
            config,
            pods: Arc::default(),
            specs: Arc::default(),
            runtime,
            api,
            waits: Arc::default(),
            activity: broadcast::Sender::new(ACTIVITY_LIMIT),
            state_dir: state_dir.into(),
            registry,
        };
        let panics = Family::<[(&str, &str); 1], Counter>::default();
        cx.registry().register(
            "feature_panics",
            "Panics, each of which turned a feature off",
            panics.clone(),
        );
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        let switch = |name| {
            Switch::new(
                name,
                panics.get_or_create(&[("feature", name)]).clone(),
                &stop,
            )
        };

        let pods_switch = switch("podIndex");
        tasks.spawn(
            pods_switch
                .clone()
                .run(resync::keep_in_sync(cx.pods.clone(), cx.runtime.clone())),
        );
        tasks.spawn(
            pods_switch
                .clone()
                .run(cx.specs.clone().keep_watching(cx.api.clone())),
        );
        let running = FEATURES.iter().filter_map(|&(name, start)| {
            let switch = switch(name);
            let mut setup = Setup {
                cx: &cx,
                routes: Routes::default(),
                switch: switch.clone(),
                tasks: &tasks,
            };
            let feature = switch.call(|| start(&mut setup))?;
            Some(Running {
                switch,
                feature,
                routes: setup.routes,
            })
        });
        Self {
            running: running.collect(),
            cx,
            pods_switch,
            stop,
            tasks,
        }
    }

    /// Returns when their ports and state are free for another process.
    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(STOP_LIMIT, self.tasks.wait()).await;
        let last_work = self
            .running
            .iter()
            .filter_map(|running| running.switch.call(|| running.feature.stopped()));
        let _ = tokio::time::timeout(STOP_LIMIT, join_all(last_work)).await;
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        self.cx.registry()
    }

    /// As the API server knows it.
    pub fn node_name(&self) -> Option<String> {
        self.cx.specs.node()
    }

    pub fn stuck(&self) -> Vec<StuckCall> {
        self.cx.waits.stuck()
    }

    pub fn api_status(&self) -> String {
        self.cx.api.status()
    }

    pub fn all_off() -> Vec<FeatureStatus> {
        let detail = "the shim is a plain relay";
        FEATURES
            .iter()
            .map(|&(name, _)| FeatureStatus {
                name: name.into(),
                state: FeatureState::Off,
                detail: detail.into(),
                problem: None,
                events_dropped: 0,
            })
            .collect()
    }

    pub fn hooks(&self) -> Hooks {
        let hooks = self.running.iter().map(|running| {
            (
                running.switch.clone(),
                running.feature.clone() as Arc<dyn Hook>,
            )
        });
        Hooks {
            pods: self.cx.pods.clone(),
            pods_switch: self.pods_switch.clone(),
            hooks: hooks.collect(),
        }
    }

    pub fn statuses(&self) -> Vec<FeatureStatus> {
        let status = |&(name, _): &(&str, Start)| {
            let running = self
                .running
                .iter()
                .find(|running| running.switch.name() == name && !self.pods_switch.failed());
            let (state, detail) = running
                .and_then(|running| running.switch.call(|| running.feature.status()))
                .unwrap_or((
                    FeatureState::Failed,
                    "it panicked; see the shim's log, and restart the shim".into(),
                ));
            let events_dropped =
                running.and_then(|it| it.switch.call(|| it.feature.events_dropped()));
            FeatureStatus {
                name: name.into(),
                state,
                detail,
                problem: running.and_then(|it| it.switch.call(|| it.feature.problem())?),
                events_dropped: events_dropped.unwrap_or(0),
            }
        };
        FEATURES.iter().map(status).collect()
    }

    pub fn route(&self, path: &str) -> Result<Handler, tonic::Status> {
        match self
            .running
            .iter()
            .find_map(|running| Some((&running.switch, running.routes.get(path)?)))
        {
            Some((switch, _)) if switch.failed() || self.pods_switch.failed() => {
                Err(tonic::Status::failed_precondition(format!(
                    "{} is off after a panic; restart the shim",
                    switch.name()
                )))
            }
            Some((_, handler)) => Ok(handler),
            None => Err(tonic::Status::unimplemented(
                "the running shim is too old for this command",
            )),
        }
    }
}
