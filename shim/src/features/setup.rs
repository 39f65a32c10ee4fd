//! What a feature is, and what it is given.

use std::path::PathBuf;
use std::sync::Arc;

use criscope_proto::admin::FeatureState;
use criscope_report::NodeApi;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::registry::Registry;
use tokio::sync::{broadcast, watch};
use tokio_util::task::TaskTracker;

use super::waits::Waits;
use crate::admin::Routes;
use crate::config::Config;
use crate::hooks::{Hook, Switch};
use crate::pods::specs::PodSpecs;
use crate::pods::{Pod, PodIndex};
use crate::runtime::RuntimeClient;

/// Of those that tracing has yet to read.
pub const ACTIVITY_LIMIT: usize = 1024;

pub trait Feature: Hook {
    /// What `criscope status` says of it.
    fn status(&self) -> (FeatureState, String);

    /// What keeps it from doing all of its work. `criscope status` warns of it, and exits with 1.
    fn problem(&self) -> Option<String> {
        None
    }

    /// How many of its Events were over a budget, found no room, or could not be written.
    fn events_dropped(&self) -> u64 {
        0
    }

    /// Called once its tasks have ended, to save what the next process needs. The future gets a moment to finish.
    fn stopped(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// Something that a feature found or did about a pod, which belongs in the pod's trace.
#[derive(Clone)]
pub struct Activity {
    pub pod: Arc<Pod>,
    pub name: &'static str,
    pub start: Timestamp,
    pub end: Timestamp,
    pub failed: bool,
    pub message: String,
}

/// What all features share.
#[derive(Clone)]
pub struct Context {
    pub config: watch::Receiver<Arc<Config>>,
    pub pods: Arc<PodIndex>,
    pub specs: Arc<PodSpecs>,
    pub runtime: RuntimeClient,
    pub api: NodeApi,
    pub waits: Arc<Waits>,
    pub activity: broadcast::Sender<Activity>,
    pub state_dir: PathBuf,
    pub registry: Arc<Mutex<Registry>>,
}

impl Context {
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock()
    }
}

/// What one feature is given to start with.
pub struct Setup<'a> {
    pub cx: &'a Context,
    pub routes: Routes,
    pub switch: Switch,
    pub tasks: &'a TaskTracker,
}

impl Setup<'_> {
    /// Runs a task until the features stop. If it panics, the feature is turned off.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.switch.clone().run(task));
    }
}

#[cfg(test)]
impl Context {
    /// With no runtime and no API server. It needs a tokio runtime.
    pub fn example(dir: &std::path::Path) -> Self {
        Self {
            config: watch::channel(Arc::default()).1,
            pods: Arc::default(),
            specs: Arc::default(),
            runtime: RuntimeClient::new(&dir.join("runtime.sock")),
            api: NodeApi::new(Some(dir.join("kubeconfig")), None),
            waits: Arc::default(),
            activity: broadcast::Sender::new(ACTIVITY_LIMIT),
            state_dir: dir.into(),
            registry: Arc::default(),
        }
    }
}
