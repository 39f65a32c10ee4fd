//! Checks each sandbox's network: after kubelet asks for its status, on a timer, and on request.

mod checker;
mod cni;
mod gate;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use criscope_proto::admin::{self, CheckReport, Empty, FeatureState, SandboxVerdict, Verdict};
use criscope_proto::cri::Method;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

pub use checker::audit;
use checker::{CONCURRENCY, Checker, ready_sandboxes};
use gate::Gate;

use super::{Context, Feature, Setup};
use crate::hooks::{Call, Hook, Observer, Outgoing};
use crate::pods::{SandboxId, resync};

/// kubelet asks for a sandbox's status several times in a row; one check answers them all.
const DEBOUNCE: Duration = Duration::from_secs(1);

struct Watched {
    /// `None` while it is being checked.
    due: Option<Instant>,
    verdict: Option<Verdict>,
}

struct SandboxChecks {
    cx: Context,
    gate: Gate,
    watched: Mutex<HashMap<SandboxId, Watched>>,
    wake: Notify,
}

pub(super) fn start(setup: &mut Setup<'_>) -> Arc<dyn Feature> {
    let (cx, gate) = (setup.cx.clone(), Gate::new(setup.cx.pods.clone()));
    let checks = Arc::new(SandboxChecks { cx, gate, watched: Mutex::default(), wake: Notify::new() });
    setup.routes.method(admin::CHECK, &checks, |this, Empty {}| this.check_all());
    setup.spawn(checks.clone().run());
    checks
}

impl SandboxChecks {
    async fn run(self: Arc<Self>) {
        let (mut changes, mut config) = (self.cx.pods.changes(), self.cx.config.clone());
        let mut running = FuturesUnordered::new();
        loop {
            let (due, next) = self.take_due(CONCURRENCY - running.len());
            running.extend(due.into_iter().map(|id| self.check(id)));
            tokio::select! {
                Some(_) = running.next() => {}
                () = sleep_until(next), if running.len() < CONCURRENCY => {}
                () = self.wake.notified() => {}
                Ok(()) = changes.changed() => {}
                Ok(()) = config.changed() => {}
            }
        }
    }

    /// Up to `room` sandboxes to check now, and when to look again.
    fn take_due(&self, room: usize) -> (Vec<SandboxId>, Instant) {
        let (config, now) = (self.cx.config(), Instant::now());
        let sandboxes = ready_sandboxes(&self.cx.pods).into_iter().filter(|_| config.sandbox_checks.enabled);
        let ready: HashSet<_> = sandboxes.map(|sandbox| sandbox.id).collect();
        let mut watched = self.watched.lock();
        watched.retain(|id, _| ready.contains(id));
        for id in ready {
            watched.entry(id).or_insert(Watched { due: Some(now + DEBOUNCE), verdict: None });
        }
        let due =
            watched.iter_mut().filter_map(|(id, watched)| watched.due.take_if(|due| *due <= now).map(|_| id.clone()));
        let due = due.take(room).collect();
        (due, watched.values().filter_map(|watched| watched.due).min().unwrap_or(now + config.sandbox_checks.interval))
    }

    async fn check(&self, id: SandboxId) -> Option<SandboxVerdict> {
        let (config, sandbox) = (self.cx.config(), self.cx.pods.sandbox(id.as_str())?);
        let checker = Checker::new(&config.sandbox_checks, &self.cx.runtime).await;
        let found = self.gate.pass(&id, async |stop| checker.check(&sandbox, &stop).await).await?;
        let due = Instant::now() + config.sandbox_checks.interval.mul_f64(0.8 + 0.2 * fastrand::f64());
        let before = self.watched.lock().insert(id, Watched { due: Some(due), verdict: Some(found.verdict) });
        let was_broken = before.is_some_and(|before| before.verdict == Some(Verdict::Broken));
        match (was_broken, found.verdict) {
            (false, Verdict::Broken) => {
                tracing::warn!("pod {}: network broken: {}", sandbox.pod.name, found.reasons.join("; "))
            }
            (true, Verdict::Healthy) => tracing::info!("pod {}: network healthy again", sandbox.pod.name),
            _ => {}
        }
        Some(found)
    }

    async fn check_all(self: Arc<Self>) -> tonic::Result<CheckReport> {
        // An empty report from a runtime that is down would read as good news.
        if let Some(error) = self.cx.runtime.status().await.error {
            return Err(tonic::Status::unavailable(error));
        }
        resync::first_sync(&self.cx.pods).await;
        let checks = stream::iter(ready_sandboxes(&self.cx.pods)).map(|sandbox| self.check(sandbox.id));
        let verdicts: Vec<_> = checks.buffer_unordered(CONCURRENCY).collect().await;
        Ok(checker::report(verdicts.into_iter().flatten().collect()))
    }
}

impl Feature for SandboxChecks {
    fn status(&self) -> (FeatureState, String) {
        if !self.cx.config().sandbox_checks.enabled {
            return (FeatureState::Off, "sandboxChecks.enabled is false".into());
        }
        if !nix::unistd::geteuid().is_root() {
            return (FeatureState::Unavailable, "entering a pod's network namespace needs root".into());
        }
        let watched = self.watched.lock();
        let count = |verdict| watched.values().filter(|watched| watched.verdict == Some(verdict)).count();
        (FeatureState::On, Verdict::ALL.map(|verdict| format!("{} {}", count(verdict), verdict.name())).join(", "))
    }
}

impl Hook for SandboxChecks {
    fn wants(&self, method: Method) -> bool {
        matches!(method, Method::PodSandboxStatus | Method::StopPodSandbox | Method::RemovePodSandbox)
    }

    fn on_request(self: Arc<Self>, call: &Call, outgoing: &mut Outgoing<'_>) -> Option<Box<dyn Observer>> {
        let id = call.subject.sandbox.as_ref()?;
        if call.method == Method::PodSandboxStatus {
            let mut watched = self.watched.lock();
            let due = watched.get_mut(id)?.due.as_mut()?;
            *due = (*due).min(Instant::now() + DEBOUNCE);
            self.wake.notify_one();
        } else {
            outgoing.hold(self.gate.close(id)?);
        }
        None
    }
}
