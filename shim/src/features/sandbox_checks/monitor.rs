//! Carries out each check, and keeps the sandbox's verdict.

use std::sync::Arc;
use std::time::Duration;

use criscope_proto::admin::{CheckReport, Verdict};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::Instant;

use super::SandboxChecks;
use super::checker::{self, CONCURRENCY, Checker, Circumstances, SETTLES_IN};
use super::schedule::{AFTER_EVENT, KERNEL_SPACING, PLUGIN_SPACING, plugin_rounds};
use super::settings::Settings;
use super::state::{State, Watched};
use super::verdict::{Case, Evidence};
use crate::pods::{Sandbox, SandboxId, SandboxState, resync};

const WHILE_SUSPECT: Duration = Duration::from_secs(1);
const WHILE_BROKEN: Duration = Duration::from_secs(10);

impl SandboxChecks {
    pub(super) fn with<T>(&self, id: &SandboxId, change: impl FnOnce(&mut Watched) -> T) -> Option<T> {
        self.state.lock().watched.get_mut(id).map(change)
    }

    fn checker(&self) -> Checker<'_> {
        Checker {
            config: self.cx.config(),
            runtime: &self.cx.runtime,
            pods: &self.cx.pods,
            cache: self.cache.clone(),
            watching: true,
        }
    }

    pub(super) fn settings(&self, sandbox: &Sandbox) -> Settings {
        Settings::of(&self.cx.config(), sandbox, self.cx.specs.get(&sandbox.pod.uid).as_ref().map(|spec| &*spec.pod))
    }

    pub(super) async fn examine(&self, sandbox: Sandbox) -> SandboxId {
        let (id, began, settings) = (&sandbox.id, Instant::now(), self.settings(&sandbox));
        let Some(memory) = self.with(id, |watched| watched.case.memory.clone()) else { return sandbox.id };
        let mut evidence = self.checker().examine(&sandbox, &settings, &memory).await;
        self.metrics.checked("kernel");
        if let Evidence::Examined(own) = &mut evidence {
            let mut state = self.state.lock();
            let others = state.watched.values().filter(|other| other.sandbox.id != *id);
            checker::compare_addresses(
                own,
                others.filter_map(|other| Some((&other.sandbox, &other.case.examination()?.held[..]))),
            );
            // The other pod of a pair has no event of its own to tell it.
            let is_twin = |other: &Watched| {
                other.case.examination().is_some_and(|found| found.held.iter().any(|ip| own.held.contains(ip)))
            };
            for twin in state
                .watched
                .values_mut()
                .filter(|other| other.sandbox.id != *id && other.strikes.is_none() && is_twin(other))
            {
                twin.kernel.request(AFTER_EVENT, KERNEL_SPACING);
            }
        }
        self.conclude(&sandbox, true, began, |case| {
            case.memory.owns_namespace |= settings.host_side_only;
            case.evidence = Some(evidence.clone());
        })
        .await;
        sandbox.id
    }

    pub(super) async fn ask_plugins(&self, sandbox: Sandbox) -> SandboxId {
        let (began, settings, checker) = (Instant::now(), self.settings(&sandbox), self.checker());
        let owned = self.with(&sandbox.id, |watched| watched.case.memory.owns_namespace) != Some(false);
        let answer = match settings.exempt.is_some() || settings.host_side_only || owned {
            true => None,
            false => self.gate.pass(&sandbox.id, async |stop| checker.ask_plugins(&sandbox, &stop).await).await,
        };
        if answer.is_some() {
            self.metrics.checked("cni");
        }
        self.conclude(&sandbox, false, began, |case| case.answer = answer.clone()).await;
        sandbox.id
    }

    /// Adds one source's result to a sandbox's case, and acts on the verdict.
    async fn conclude(&self, sandbox: &Sandbox, from_kernel: bool, began: Instant, add: impl Fn(&mut Case)) {
        let looks_broken = self.with(&sandbox.id, |watched| {
            let mut case = watched.case.clone();
            add(&mut case);
            case.judge().is_some_and(|judgement| judgement.verdict == Verdict::Broken)
        });
        let circumstances = match looks_broken {
            Some(true) => self.checker().circumstances(sandbox).await,
            _ => Ok(Circumstances::Running { owns_namespace: false }),
        };
        let is_ready =
            self.cx.pods.sandbox(sandbox.id.as_str()).is_some_and(|sandbox| sandbox.state == SandboxState::Ready);
        let mut state = self.state.lock();
        let State { watched, repairs, .. } = &mut *state;
        let rounds = if from_kernel { 1.0 } else { plugin_rounds(watched.len()) };
        let Some(watched) = watched.get_mut(&sandbox.id).filter(|_| is_ready) else { return };
        let lane = if from_kernel { &mut watched.kernel } else { &mut watched.plugins };
        if lane.last.is_some_and(|newer| newer > began) {
            return;
        }
        lane.last = Some(began);
        lane.request(self.next_round().mul_f64(rounds), Duration::ZERO);
        // Without the runtime's word, what looks like a fault may be a teardown, so the last verdict stands.
        let Ok(Circumstances::Running { owns_namespace }) = circumstances else {
            return lane.request(PLUGIN_SPACING, Duration::ZERO);
        };
        let remembered = watched.case.memory.clone();
        add(&mut watched.case);
        watched.case.memory.owns_namespace |= owns_namespace;
        let Some(judgement) = watched.case.judge() else { return };
        if let Some(holding) =
            judgement.sound.as_ref().filter(|_| watched.strikes.is_some() || !watched.case.memory.was_healthy)
        {
            repairs.newly_sound(holding);
        }
        watched.case.learn(&judgement);

        let (now, was_confirmed) = (Timestamp::now(), watched.strikes.is_some());
        if judgement.confirmed.is_empty() {
            (watched.strikes, watched.repair) = (None, None);
        } else if from_kernel {
            watched.strikes = Some(watched.strikes.map_or((1, now), |(count, since)| (count.saturating_add(1), since)));
        }
        if was_confirmed != watched.strikes.is_some() {
            watched.plugins.request(Duration::ZERO, Duration::ZERO);
        }
        if watched.strikes.is_some() && !watched.has_failed_repeatedly(now) {
            watched.kernel.request(WHILE_SUSPECT, Duration::ZERO);
        } else if matches!(judgement.verdict, Verdict::Broken | Verdict::Unknown) {
            watched.kernel.request(WHILE_BROKEN, Duration::ZERO);
        } else if from_kernel && now.duration_since(sandbox.created) < SETTLES_IN {
            watched.kernel.request(SETTLES_IN.unsigned_abs(), Duration::ZERO);
        }
        self.announce(watched, &judgement);
        // Those who hear of a change go through every sandbox, so a check that finds nothing new tells no one.
        let same = watched.judgement.as_ref() == Some(&judgement) && watched.case.memory == remembered;
        if !same || watched.strikes.is_some() {
            self.changed.send_replace(());
        }
        watched.judgement = Some(judgement);
        self.wake.notify_one();
    }

    /// For `criscope check`.
    pub(super) async fn check_all(self: Arc<Self>) -> tonic::Result<CheckReport> {
        if !self.cx.config().sandbox_checks.enabled {
            return Err(tonic::Status::failed_precondition("sandboxChecks.enabled is false"));
        }
        // An empty report from a runtime that is down would read as good news.
        resync::resync(&self.cx.pods, &self.cx.runtime)
            .await
            .map_err(|error| tonic::Status::unavailable(error.to_string()))?;
        self.reconcile();
        let sandboxes: Vec<_> = self.state.lock().watched.values().map(|watched| watched.sandbox.clone()).collect();
        stream::iter(sandboxes.clone())
            .for_each_concurrent(CONCURRENCY, async |sandbox| drop(self.ask_plugins(sandbox).await))
            .await;
        stream::iter(sandboxes)
            .for_each_concurrent(CONCURRENCY, async |sandbox| drop(self.examine(sandbox).await))
            .await;
        let state = self.state.lock();
        let shown = |watched: &Watched| {
            Some(checker::shown(&watched.sandbox, watched.judgement.as_ref()?, watched.repair.clone()))
        };
        Ok(checker::report(state.watched.values().filter_map(shown).collect()))
    }
}
