//! Feeds the machine the time, the configuration and the node's pods, and does its exporting,
//! counting and saving. All of it runs on the features' thread.

use std::sync::Arc;
use std::time::Duration;

use criscope_proto::admin::{FeatureState, PodName, Trace};
use criscope_report::NodeApi;
use opentelemetry::KeyValue;
use opentelemetry_sdk::trace::SpanData;
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::context::Policy;
use super::event::{Action, Event, Node, Settings};
use super::export::{Environment, Exporters};
use super::losses;
use super::metrics::Metrics;
use super::rollout::Rollout;
use super::sentence;
use super::shared::SharedMachine;
use super::store::{self, Change, Store};
use super::workload::{Revision, SharedTrace, meeting};
use crate::features::setup::{Activity, Context};

/// A pod's calls come in bursts, and one pass deals with a whole burst.
const PACE: Duration = Duration::from_millis(50);
/// Between trials of the disk. An idle node is woken for none, and so has one a minute.
const TRIAL_PAUSE: Duration = Duration::from_secs(30);
/// Nothing is synced, so a sound disk takes milliseconds.
const SLOW_SAVE: Duration = Duration::from_secs(10);
const OFF: &str = "tracing.enabled is false";

pub struct Driver {
    cx: Context,
    machine: Arc<SharedMachine>,
    environment: Environment,
    exporters: Mutex<Exporters>,
    store: Store,
    /// Why saving has failed, at the last trial or since.
    save_error: Mutex<Option<String>>,
    metrics: Metrics,
}

/// What actions leave for the one who fed the event.
#[derive(Default)]
struct Left {
    unwritten: Vec<Change>,
    tick_after: Duration,
    shown: Option<Box<Trace>>,
}

impl Driver {
    pub fn new(cx: Context, machine: Arc<SharedMachine>, store: Store) -> Self {
        let environment = Environment::read(|name| std::env::var(name).ok());
        for problem in &environment.problems {
            tracing::warn!("{problem}");
        }
        let metrics = Metrics::register(&mut cx.registry());
        let driver = Self {
            cx,
            machine,
            environment,
            exporters: Mutex::default(),
            store,
            save_error: Mutex::default(),
            metrics,
        };
        driver.configure();
        driver
    }

    pub async fn run(self: Arc<Self>) {
        let mut specs = self.cx.specs.changes();
        let mut next_trial = Instant::now();
        loop {
            let tick_after = self.feed(Event::Tick(&self.node())).tick_after;
            let is_trial = Instant::now() >= next_trial;
            if is_trial {
                next_trial = Instant::now() + TRIAL_PAUSE;
            }
            self.flush(is_trial).await;
            sleep(PACE).await;
            tokio::select! {
                () = sleep(tick_after) => {}
                () = self.machine.woken() => {}
                Ok(()) = specs.changed() => {}
            }
        }
    }

    /// Only a trial ends a failure, since it also writes all that was missed.
    async fn flush(&self, is_trial: bool) {
        if is_trial && self.save_error.lock().is_some() {
            self.feed(Event::SavingFailed);
        }
        let mut changes = self.feed(Event::Flush).unwritten;
        if is_trial {
            changes.extend(self.store.trial());
        }
        if changes.is_empty() {
            return;
        }
        let mut saving = tokio::task::spawn_blocking(|| store::apply(changes));
        let saved = match timeout(SLOW_SAVE, &mut saving).await {
            Ok(saved) => saved,
            Err(_) => {
                self.cannot_save(format!("a write has taken over {SLOW_SAVE:?}"));
                saving.await
            }
        };
        match saved {
            Ok(Err(error)) => self.cannot_save(error.to_string()),
            _ if is_trial => *self.save_error.lock() = None,
            _ => {}
        }
    }

    fn cannot_save(&self, why: String) {
        let was_working = self.save_error.lock().replace(why).is_none();
        if let Some(problem) = self.problem().filter(|_| was_working) {
            tracing::warn!("{problem}");
        }
    }

    pub fn problem(&self) -> Option<String> {
        let why = self.save_error.lock().clone()?;
        let dir = self.cx.state_dir.display();
        Some(format!(
            "traces will not outlast a restart: cannot write in {dir}: {why}"
        ))
    }

    /// Apart from `run`, so that a slow disk holds up neither a new configuration nor a finding.
    pub async fn listen(self: Arc<Self>, mut activities: broadcast::Receiver<Activity>) {
        let mut config = self.cx.config.clone();
        loop {
            tokio::select! {
                Ok(()) = config.changed() => self.configure(),
                activity = activities.recv() => match activity {
                    Ok(activity) => drop(self.feed(Event::Activity(activity))),
                    Err(RecvError::Lagged(count)) => drop(self.metrics.findings_missed.inc_by(count)),
                    Err(RecvError::Closed) => return,
                },
            }
        }
    }

    pub fn trace(&self, name: &PodName) -> tonic::Result<Trace> {
        if !self.cx.config().tracing.enabled {
            return Err(Status::failed_precondition(OFF));
        }
        if let Some(trace) = self.feed(Event::Asked(name, &self.node())).shown {
            let summary = sentence::with_waits(&trace, name, &self.cx.waits);
            return Ok(Trace { summary, ..*trace });
        }
        let sandboxes = self.cx.pods.sandboxes();
        let named = sandboxes.iter().filter(|it| it.pod.name == *name);
        let Some(sandbox) = named.max_by_key(|it| it.created) else {
            return Err(Status::not_found(format!("pod {name} is not on this node")));
        };
        let why = losses::explain(self.machine.loss_of(&sandbox.pod.uid));
        Err(Status::not_found(format!(
            "the shim has no record of pod {name}: {why}"
        )))
    }

    pub fn status(&self) -> (FeatureState, String) {
        if !self.cx.config().tracing.enabled {
            return (FeatureState::Off, OFF.into());
        }
        let mut parts = vec![format!("{} pods", self.machine.pod_count())];
        parts.push(self.exporters.lock().describe());
        let (metrics, timelines) = (&self.metrics, self.machine.timelines_lost());
        let lost = [
            (metrics.rate_limited.get(), "spans dropped by rate limits"),
            (metrics.findings_missed.get(), "findings left out of traces"),
            (metrics.malformed.get(), "malformed traceparents ignored"),
            (timelines.evicted, "timelines dropped for lack of room"),
            (timelines.discarded, "saved timelines discarded"),
        ];
        let lost = lost.iter().filter(|(count, _)| *count > 0);
        parts.extend(lost.map(|(count, what)| format!("{what}: {count}")));
        parts.extend_from_slice(&self.environment.problems);
        (FeatureState::On, parts.join("; "))
    }

    /// Saves what is unsaved, and gives up the exporters with the last spans in their queues.
    pub fn stop(&self) -> Exporters {
        let _ = store::apply(self.feed(Event::Flush).unwritten);
        std::mem::take(&mut self.exporters.lock())
    }

    fn configure(&self) {
        let config = self.cx.config();
        let backends = self.environment.settings(&config);
        let settings = Settings {
            enabled: config.tracing.enabled,
            exporting: !backends.exporters.is_empty(),
            slow_call: config.tracing.slow_call,
            policy: Policy {
                max_annotation_age: config.tracing.max_annotation_age,
                sample_ratio: config
                    .tracing
                    .sample_ratio
                    .min(self.environment.sample_ratio),
                group_by: config.tracing.group_by,
                layout: config.tracing.layout,
            },
        };
        tracing::debug!(
            ?settings,
            backends = backends.exporters.len(),
            "tracing is configured"
        );
        if *self.exporters.lock().settings() != backends {
            let api = Some(self.cx.api.clone());
            *self.exporters.lock() = Exporters::start(backends, api, &self.metrics.export);
        }
        self.feed(Event::Configured(settings));
    }

    fn node(&self) -> Node {
        // These come first, so that a list from before a sync is never trusted.
        let specs_are_synced = self.cx.specs.is_synced();
        let sandboxes_are_synced = self.cx.pods.is_synced();
        let specs = self.cx.specs.all();
        let sandboxes = self.cx.pods.sandboxes();
        let rollouts = specs
            .iter()
            .filter_map(|spec| Some((spec.pod.uid.clone(), Rollout::left_with(&spec.pod)?)));
        Node {
            name: self.cx.specs.node(),
            rollouts: rollouts.collect(),
            specs: specs
                .into_iter()
                .map(|spec| (spec.pod.uid.clone(), spec))
                .collect(),
            specs_are_synced,
            sandboxes: sandboxes
                .iter()
                .map(|sandbox| sandbox.pod.uid.clone())
                .collect(),
            sandboxes_are_synced,
        }
    }

    fn feed(&self, event: Event<'_>) -> Left {
        let mut left = Left::default();
        for action in self.machine.handle(event) {
            self.carry_out(action, &mut left);
        }
        left
    }

    fn carry_out(&self, action: Action, left: &mut Left) {
        match action {
            Action::PassOn(..) | Action::Wake => {}
            Action::TickAfter(pause) => left.tick_after = pause,
            Action::Show(trace) => left.shown = Some(trace),
            Action::Changed(uid) => left
                .unwritten
                .extend(self.feed(Event::FlushPod(&uid)).unwritten),
            Action::Agree(revision, ours) => {
                let (api, machine) = (self.cx.api.clone(), self.machine.clone());
                tokio::spawn(async move { machine.handle(agree(&api, revision, ours).await) });
            }
            Action::Export(span) => self.export(*span),
            Action::Save(timeline) => {
                tracing::debug!(
                    pod = %timeline.name,
                    stage = ?timeline.stage(),
                    trace = %timeline.context.trace,
                    has_parent = timeline.context.parent.is_some(),
                    annotation_too_old = timeline.context.link.is_some(),
                    sampled = timeline.context.sampled,
                    "a timeline has changed"
                );
                left.unwritten
                    .push(self.store.timeline(&timeline.uid, Some(&timeline)));
            }
            Action::SaveFirstSeen(seen) => left.unwritten.push(self.store.first_seen(&seen)),
            Action::Forget(uid) => {
                tracing::debug!(%uid, "forgetting a pod's timeline");
                left.unwritten.push(self.store.timeline(&uid, None));
            }
            Action::CountRateLimited => {
                tracing::debug!("a span is over its pod's or the node's budget");
                self.metrics.rate_limited.inc();
            }
            Action::CountMalformedAnnotations(pods) => {
                tracing::debug!(pods, "ignoring malformed traceparent annotations");
                self.metrics.malformed.inc_by(pods);
            }
            Action::CountScheduling(seconds) => self.metrics.spent("scheduling", seconds),
            Action::CountStart(phases, seconds) => {
                tracing::debug!(seconds, ?phases, "a pod has started");
                self.metrics.started(&phases, seconds);
            }
        }
    }

    fn export(&self, mut span: SpanData) {
        tracing::debug!(span = %span.name, trace = %span.span_context.trace_id(), "queueing a span");
        let node = self.cx.specs.node();
        span.attributes
            .extend(node.map(|node| KeyValue::new("k8s.node.name", node)));
        self.exporters.lock().send(span);
    }
}

async fn agree(api: &NodeApi, revision: Revision, ours: SharedTrace) -> Event<'static> {
    let agreed = async { meeting::agree(&api.session().await?, &revision, ours).await };
    let trace = agreed.await.inspect_err(|error| {
        let workload = revision.workload();
        tracing::warn!("the pods of {workload} get a trace each: {error}");
    });
    let trace = trace.ok();
    Event::Agreed {
        is_ours: trace.is_some_and(|trace| trace.root == ours.root),
        trace,
        revision,
    }
}

#[tokio::test]
async fn findings_past_the_queues_limit_are_counted_in_status() {
    use futures_util::FutureExt;

    let (dir, now) = (tempfile::tempdir().unwrap(), jiff::Timestamp::now());
    for (count, missed) in [(1024, None), (10_240, Some("9216"))] {
        let cx = Context::example(dir.path());
        let machine = SharedMachine::new(super::machine::Machine::new(Default::default(), now));
        let driver = Arc::new(Driver::new(
            cx.clone(),
            machine.into(),
            Store::new(dir.path()),
        ));
        let listening = driver.clone().listen(cx.activity.subscribe());
        let finding = Activity {
            pod: crate::pods::specs::PodSpec::example().pod,
            name: "Finding",
            start: now,
            end: now,
            failed: false,
            message: String::new(),
        };
        (0..count).for_each(|_| drop(cx.activity.send(finding.clone())));
        assert!(
            tokio::task::unconstrained(listening)
                .now_or_never()
                .is_none()
        );
        let (_, detail) = driver.status();
        let counted = detail.split_once("findings left out of traces: ");
        assert_eq!(counted.and_then(|(_, rest)| rest.split(';').next()), missed);
    }
}
