//! The one task that owns the machine. It tells it what happens, and carries out its actions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use criscope_proto::admin::{CheckReport, PodName};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, field, info_span};

use super::action::Action;
use super::check::{Cause, Check, RequestId};
use super::checker::ready_sandboxes;
use super::clock::Now;
use super::event::Event;
use super::jobs::Jobs;
use super::machine::Machine;
use super::mailbox::DriverEnd;
use super::publish::Teller;
use super::saved::Saved;
use super::summary::Summary;
use super::view::Listing;
use crate::config::Config;
use crate::pods::SandboxId;

/// Timers cannot rest for less.
const LONG_TURN: Duration = Duration::from_millis(1);
/// A turn also seems long if the process was stopped in it.
const REST_LIMIT: Duration = Duration::from_millis(50);

/// A `criscope check` that waits for its report.
pub struct Client {
    pub report: oneshot::Sender<CheckReport>,
    /// Its checks are dropped with it, and their plugins killed.
    pub gone: CancellationToken,
}

/// The driver's ends of its channels.
pub struct Channels {
    pub hook: DriverEnd,
    pub kernel: mpsc::Receiver<Event>,
    pub clients: mpsc::Receiver<Client>,
    pub saved: watch::Sender<Arc<Saved>>,
    pub teller: Teller,
}

pub struct Driver {
    machine: Machine,
    jobs: Arc<Jobs>,
    channels: Channels,
    config: watch::Receiver<Arc<Config>>,
    index: watch::Receiver<()>,
    specs: watch::Receiver<()>,
    summary: watch::Sender<Summary>,
    /// One that was dropped with its client ends in no event.
    running: FuturesUnordered<BoxFuture<'static, Option<Event>>>,
    clients: HashMap<RequestId, Client>,
    requests_so_far: u64,
    repair: Span,
}

fn now() -> Now {
    Now {
        instant: Instant::now().into_std(),
        wall: Timestamp::now(),
    }
}

/// A turn's work grows with the sandboxes, and its thread also answers `status`. So after a long turn, the other tasks
/// get as long.
async fn give_way(turn: Duration) {
    if turn >= LONG_TURN {
        sleep(turn.min(REST_LIMIT)).await;
    }
}

impl Driver {
    /// A repair that the last process began is shown to the hook before this returns, so kubelet
    /// never sees that sandbox as ready in between.
    pub fn new(saved: Saved, jobs: Jobs, channels: Channels) -> Self {
        let mut config = jobs.cx.config.clone();
        let current = config.borrow_and_update().clone();
        let machine = Machine::new(now(), current, saved, fastrand::Rng::new());
        let mut driver = Self {
            config,
            index: jobs.cx.pods.changes(),
            specs: jobs.cx.specs.changes(),
            summary: watch::Sender::new(machine.summary(now())),
            machine,
            jobs: jobs.into(),
            channels,
            running: FuturesUnordered::new(),
            clients: HashMap::new(),
            requests_so_far: 0,
            repair: Span::none(),
        };
        driver.index.mark_changed();
        driver.specs.mark_changed();
        if let Some(repair) = driver.machine.repair().cloned() {
            driver.show_repair(repair.sandbox, &repair.name);
        }
        driver
    }

    pub fn summary(&self) -> watch::Receiver<Summary> {
        self.summary.subscribe()
    }

    pub async fn run(mut self) {
        loop {
            let began = Instant::now();
            self.catch_up();
            self.handle(Event::Tick);
            let wake = self.machine.next_wake().map(Instant::from_std);
            give_way(began.elapsed()).await;
            tokio::select! {
                Some(ended) = self.running.next() => {
                    // A result is weighed against all that happened while it was on its way: the
                    // sandbox may be stopping, or CNI may have failed for a new pod.
                    self.catch_up();
                    ended.into_iter().for_each(|event| self.handle(event));
                }
                Some(client) = self.channels.clients.recv() => {
                    self.catch_up();
                    self.admit(client);
                }
                Some(event) = self.channels.hook.next() => self.handle(event),
                Some(event) = self.channels.kernel.recv() => self.handle(event),
                // These are left for `catch_up` to find.
                Ok(()) = self.config.changed() => self.config.mark_changed(),
                Ok(()) = self.index.changed() => self.index.mark_changed(),
                Ok(()) = self.specs.changed() => self.specs.mark_changed(),
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
                else => return,
            }
        }
    }

    /// Tells the machine all that has changed. The index learns of a teardown before the runtime
    /// does, so no sign of one can reach the machine before this news of it.
    fn catch_up(&mut self) {
        if take_change(&mut self.config) {
            let config = self.config.borrow().clone();
            self.handle(Event::Config(config));
        }
        if take_change(&mut self.index) {
            let pods = &self.jobs.cx.pods;
            let is_synced = pods.is_synced();
            let ready = ready_sandboxes(pods).into_iter();
            let items = ready.map(|sandbox| (sandbox.id.clone(), sandbox)).collect();
            self.handle(Event::ReadySandboxes(Listing { items, is_synced }));
        }
        if take_change(&mut self.specs) {
            let specs = &self.jobs.cx.specs;
            let is_synced = specs.is_synced();
            let all = specs.all().into_iter();
            let items = all.map(|spec| (spec.pod.uid.clone(), spec)).collect();
            self.handle(Event::Pods(Listing { items, is_synced }));
        }
        for event in self.channels.hook.drain() {
            self.handle(event);
        }
    }

    fn admit(&mut self, client: Client) {
        self.requests_so_far += 1;
        let id = RequestId(self.requests_so_far);
        let gone = client.gone.clone().cancelled_owned();
        self.start(gone.map(move |()| Event::RequestOver(id)));
        self.clients.insert(id, client);
        self.jobs.layout.forget_all();
        self.jobs.places.forget();
        self.handle(Event::ReportWanted(id));
    }

    fn handle(&mut self, event: Event) {
        if let Event::RequestOver(id) = &event {
            self.clients.remove(id);
        }
        for action in self.machine.handle(now(), event) {
            self.perform(action);
        }
    }

    fn perform(&mut self, action: Action) {
        let jobs = self.jobs.clone();
        match action {
            Action::Examine(check, settings, inquiry) => {
                self.start_for(&check, jobs.examine(check.clone(), settings, *inquiry));
            }
            Action::AskPlugins(check) => self.start_for(&check, jobs.ask_plugins(check.clone())),
            Action::AskRuntime(check, found) => {
                self.start_for(&check, jobs.ask_runtime(check.clone(), found));
            }
            Action::Ask(question, sandbox) => {
                let span = info_span!("repair_question", ?question, pod = %sandbox.pod.name);
                self.start(jobs.ask(question, sandbox).instrument(span));
            }
            Action::SetCondition(condition) => self.start(jobs.set_condition(condition)),
            Action::RemoveCondition => self.start(jobs.remove_condition()),
            Action::BeginRepair(sandbox, pod) => {
                self.show_repair(sandbox, &pod);
                jobs.metrics.repair("started");
            }
            Action::EndRepair(outcome) => {
                self.channels.hook.show_not_ready(None);
                self.repair.record("outcome", outcome.name());
                self.repair = Span::none();
                jobs.metrics.repair(outcome.name());
            }
            Action::Tell(notice) => self.channels.teller.tell(notice),
            Action::Note(note) => tracing::info!("{note}"),
            Action::CountHeldBack => jobs.metrics.repair("held_back"),
            Action::CountDroppedNotice => drop(jobs.metrics.events_dropped.inc()),
            Action::Summarise(summary) => drop(self.summary.send_replace(summary)),
            Action::Save(saved) => drop(self.channels.saved.send_replace(saved.into())),
            Action::Report(id, report) => {
                if let Some(client) = self.clients.remove(&id) {
                    let _ = client.report.send(report);
                }
            }
        }
    }

    fn show_repair(&mut self, sandbox: SandboxId, pod: &PodName) {
        self.repair = info_span!("sandbox_repair", %sandbox, %pod, outcome = field::Empty);
        self.channels.hook.show_not_ready(Some(sandbox));
    }

    fn start(&self, job: impl Future<Output = Event> + Send + 'static) {
        self.running.push(job.map(Some).boxed());
    }

    fn start_for(&self, check: &Check, job: impl Future<Output = Event> + Send + 'static) {
        let job = job.instrument(info_span!(
            "sandbox_check",
            sandbox = %check.sandbox.id,
            pod = %check.sandbox.pod.name,
            source = check.kind.name(),
            cause = ?check.cause,
        ));
        let Cause::Request(id) = check.cause else {
            return self.start(job);
        };
        if let Some(client) = self.clients.get(&id) {
            let job = client.gone.clone().run_until_cancelled_owned(job);
            self.running.push(job.boxed());
        }
    }
}

/// The task ends by being dropped, and the next process needs what it knew at that moment.
impl Drop for Driver {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.catch_up();
            let saved = self.machine.saved();
            self.channels.saved.send_replace(saved.into());
        }
    }
}

fn take_change<T>(receiver: &mut watch::Receiver<T>) -> bool {
    receiver.borrow_and_update().has_changed()
}
