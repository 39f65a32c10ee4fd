//! Decides when each sandbox is checked, and keeps its verdict.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use criscope_proto::admin::{CheckReport, Verdict};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::SandboxChecks;
use super::checker::{self, CONCURRENCY, Checker, Circumstances, SETTLES_IN, ready_sandboxes};
use super::kernel::events::{Changes, Events};
use super::settings::Settings;
use super::state::{Lane, State, Watched};
use super::verdict::{Case, Evidence, Memory};
use crate::pods::{Sandbox, SandboxId, SandboxState, resync};

const EXAMINATIONS_AT_ONCE: usize = 6;
/// One change comes as several events, and whoever makes it may need a moment to finish.
const AFTER_EVENT: Duration = Duration::from_millis(100);
const KERNEL_SPACING: Duration = Duration::from_millis(400);
/// kubelet asks for a sandbox's status several times in a row; one check answers them all.
const AFTER_STATUS: Duration = Duration::from_secs(1);
const PLUGIN_SPACING: Duration = Duration::from_secs(3);
/// In a storm, every sandbox is examined this often.
const STORM_SPACING: Duration = Duration::from_secs(2);
const BATCH_PAUSE: Duration = Duration::from_millis(10);
const WHILE_SUSPECT: Duration = Duration::from_secs(1);
const WHILE_BROKEN: Duration = Duration::from_secs(10);
/// A shim that starts on a full node runs its plugins over this long.
const FIRST_ROUND: Duration = Duration::from_secs(60);
/// One CHECK costs about six kernel examinations, so past this many sandboxes the timer runs it no faster.
const CHECKS_PER_INTERVAL: f64 = 40.0;

/// How many intervals pass between two runs of a sandbox's plugins by the timer.
fn plugin_rounds(sandboxes: usize) -> f64 {
    (sandboxes as f64 / CHECKS_PER_INTERVAL).max(1.0)
}

impl Watched {
    pub(super) fn status_asked(&mut self) {
        self.kernel.request(AFTER_STATUS, PLUGIN_SPACING);
        self.plugins.request(AFTER_STATUS, PLUGIN_SPACING);
    }
}

impl SandboxChecks {
    pub(super) async fn schedule(self: Arc<Self>) {
        let (mut changes, mut config) = (self.cx.pods.changes(), self.cx.config.clone());
        let (mut examining, mut asking) = (FuturesUnordered::new(), FuturesUnordered::new());
        self.reconcile();
        loop {
            let (kernel, next_kernel) =
                self.take_due(EXAMINATIONS_AT_ONCE - examining.len(), |watched| &mut watched.kernel);
            let (plugins, next_plugins) = self.take_due(CONCURRENCY - asking.len(), |watched| &mut watched.plugins);
            examining.extend(kernel.into_iter().map(|sandbox| self.examine(sandbox)));
            asking.extend(plugins.into_iter().map(|sandbox| self.ask_plugins(sandbox)));
            let next = next_kernel.into_iter().chain(next_plugins).min();
            tokio::select! {
                Some(id) = examining.next() => self.with(&id, |watched| watched.kernel.running = false).unwrap_or(()),
                Some(id) = asking.next() => self.with(&id, |watched| watched.plugins.running = false).unwrap_or(()),
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
                () = self.wake.notified() => {}
                Ok(()) = changes.changed() => self.reconcile(),
                Ok(()) = config.changed() => {
                    self.reconcile();
                    let mut state = self.state.lock();
                    let rounds = plugin_rounds(state.watched.len());
                    for watched in state.watched.values_mut() {
                        watched.kernel.request(AFTER_EVENT, KERNEL_SPACING);
                        watched.plugins.request(self.next_round().mul_f64(rounds), PLUGIN_SPACING);
                    }
                }
            }
        }
    }

    pub(super) async fn follow_events(self: Arc<Self>, mut events: Events) {
        loop {
            let changes = events.next().await;
            let lost = changes.as_ref().map_or(true, |changes| changes.overflowed);
            self.metrics.overflows.inc_by(lost.into());
            for watched in self.state.lock().watched.values_mut() {
                // One whose first examination is under way may already have been looked at.
                let touched = |changes: &Changes| {
                    watched.case.examination().map_or(watched.kernel.running, |found| changes.touch(found))
                };
                if changes.as_ref().is_ok_and(touched) {
                    watched.kernel.request(AFTER_EVENT, KERNEL_SPACING);
                } else if lost {
                    watched.kernel.request(AFTER_EVENT, STORM_SPACING);
                }
            }
            self.wake.notify_one();
            sleep(if changes.is_ok() { BATCH_PAUSE } else { STORM_SPACING }).await;
        }
    }

    fn with<T>(&self, id: &SandboxId, change: impl FnOnce(&mut Watched) -> T) -> Option<T> {
        self.state.lock().watched.get_mut(id).map(change)
    }

    fn next_round(&self) -> Duration {
        self.cx.config().sandbox_checks.interval.mul_f64(0.8 + 0.2 * fastrand::f64())
    }

    /// Watches exactly the sandboxes that the index has ready.
    fn reconcile(&self) {
        let (config, synced) = (self.cx.config(), self.cx.pods.is_synced());
        let ready = ready_sandboxes(&self.cx.pods).into_iter();
        let ready =
            ready.filter(|sandbox| sandbox.host_network.is_some() && Settings::is_enabled(&config, &sandbox.handler));
        let ready: HashMap<_, _> = ready.map(|sandbox| (sandbox.id.clone(), sandbox)).collect();
        let mut state = self.state.lock();
        let State { watched, restored, repairs, .. } = &mut *state;
        let before = watched.len();
        watched.retain(|id, _| ready.contains_key(id));
        let changed = watched.len() != before;
        for (id, sandbox) in ready {
            watched.entry(id.clone()).or_insert_with(|| {
                // A repair has helped only if the new sandbox passes what the old one did.
                let passed = repairs
                    .current
                    .as_ref()
                    .filter(|repair| repair.pod == sandbox.pod.uid)
                    .map(|repair| repair.passed.clone());
                let memory =
                    restored.remove(&id).unwrap_or(Memory { passed: passed.unwrap_or_default(), ..Memory::default() });
                let (mut kernel, mut plugins) = (Lane::default(), Lane::default());
                let is_old = Timestamp::now().duration_since(sandbox.created).unsigned_abs() > FIRST_ROUND;
                let spread = FIRST_ROUND.min(config.sandbox_checks.interval).mul_f64(fastrand::f64());
                kernel.request(AFTER_EVENT, Duration::ZERO);
                plugins.request(if is_old { spread } else { AFTER_STATUS }, Duration::ZERO);
                let case = Case { memory, ..Case::default() };
                Watched {
                    sandbox,
                    case,
                    judgement: None,
                    kernel,
                    plugins,
                    strikes: None,
                    events: Default::default(),
                    repair: None,
                }
            });
        }
        restored.retain(|id, _| {
            !synced || self.cx.pods.sandbox(id.as_str()).is_some_and(|sandbox| sandbox.state == SandboxState::Ready)
        });
        if changed {
            self.changed.send_replace(());
        }
    }

    /// Up to `room` sandboxes to consult a source about now, and when to look again.
    fn take_due(&self, room: usize, lane: fn(&mut Watched) -> &mut Lane) -> (Vec<Sandbox>, Option<Instant>) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let mut waiting: Vec<_> = state
            .watched
            .values_mut()
            .filter_map(|watched| Some((lane(watched).due.filter(|due| *due <= now)?, watched)))
            .collect();
        // The longest waiting first, so that a few busy sandboxes cannot starve the rest.
        waiting.sort_by_key(|(due, _)| *due);
        let due: Vec<_> = waiting
            .into_iter()
            .filter_map(|(_, watched)| lane(watched).take(now).then(|| watched.sandbox.clone()))
            .take(room)
            .collect();
        let idle = state.watched.values_mut().map(lane).filter(|lane| !lane.running);
        let next = idle.filter_map(|lane| lane.due).min().filter(|_| due.len() < room);
        (due, next)
    }

    fn checker(&self) -> Checker<'_> {
        Checker { config: self.cx.config(), runtime: &self.cx.runtime, pods: &self.cx.pods, watching: true }
    }

    pub(super) fn settings(&self, sandbox: &Sandbox) -> Settings {
        Settings::of(&self.cx.config(), sandbox, self.cx.specs.get(&sandbox.pod.uid).as_ref().map(|spec| &*spec.pod))
    }

    async fn examine(&self, sandbox: Sandbox) -> SandboxId {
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

    async fn ask_plugins(&self, sandbox: Sandbox) -> SandboxId {
        let (began, settings, checker) = (Instant::now(), self.settings(&sandbox), self.checker());
        let owned = self.with(&sandbox.id, |watched| watched.case.memory.owns_namespace) != Some(false);
        let answer = match settings.exempt.is_some() || settings.host_side_only || owned {
            true => None,
            false => self.gate.pass(&sandbox.id, async |stop| checker.ask_plugins(&sandbox, &stop).await).await,
        };
        answer.iter().for_each(|_| self.metrics.checked("cni"));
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
        watched.judgement = Some(judgement);
        self.changed.send_replace(());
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

#[test]
fn the_timer_runs_no_more_plugins_on_a_full_node_than_on_one_of_forty_pods() {
    assert_eq!(
        [1, 40, 120, 1100].map(|sandboxes| sandboxes as f64 / plugin_rounds(sandboxes)),
        [1.0, 40.0, 40.0, 40.0]
    );
}
