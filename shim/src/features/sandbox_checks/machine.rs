//! All that the sandbox checks know and decide, with no lock, clock or I/O.
//!
//! This file only hands each event to the part that it concerns.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, Turn};
use super::check::{Cause, Check, Found, RequestId};
use super::clock::{Now, Timer};
use super::condition::NodeCondition;
use super::event::Event;
use super::monitor::{Monitor, Runtime, Stage};
use super::repair::objection::Objection;
use super::repair::policy::Repair;
use super::repair::questions::Reply;
use super::repairer::Repairer;
use super::request::{Next, Request};
use super::sandboxes::Sandboxes;
use super::saved::Saved;
use super::schedule::{self, Schedule};
use super::summary::Summary;
use super::view::View;
use crate::config::Config;

const SAVE_PACE: Duration = Duration::from_millis(500);

pub struct Machine {
    view: View,
    monitor: Monitor,
    requests: BTreeMap<RequestId, Request>,
    repairer: Repairer,
    condition: NodeCondition,
    save: Timer,
    /// A summary goes through every sandbox, so the next tick makes one for all the events before it.
    is_summary_old: bool,
}

impl Machine {
    pub fn new(now: Now, config: Arc<Config>, saved: Saved, jitter: fastrand::Rng) -> Self {
        let sandboxes = Sandboxes {
            restored: saved.sandboxes,
            ..Sandboxes::default()
        };
        Self {
            view: View::new(config),
            monitor: Monitor::new(sandboxes, Schedule::new(jitter)),
            requests: BTreeMap::new(),
            repairer: Repairer::new(saved.repairs, saved.add_failures, now),
            condition: NodeCondition::new(now),
            save: Timer::default(),
            is_summary_old: false,
        }
    }

    pub fn handle(&mut self, now: Now, event: Event) -> Vec<Action> {
        let mut turn = Turn::new(now);
        let is_tick = matches!(event, Event::Tick);
        self.apply(event, &mut turn);
        if turn.has_news {
            self.repairer.reconsider(now);
            self.condition.reconsider(now);
            self.save.request_spaced(now, Duration::ZERO, SAVE_PACE);
            self.is_summary_old = true;
        }
        if is_tick && std::mem::take(&mut self.is_summary_old) {
            turn.act(Action::Summarise(self.summary(now)));
        }
        turn.actions
    }

    /// When a [`Event::Tick`] is wanted, if no other event comes first.
    pub fn next_wake(&self) -> Option<Instant> {
        let wakes = [
            self.monitor.schedule.next_wake(&self.monitor.sandboxes),
            self.repairer.next_wake(),
            self.condition.next_wake(),
            self.save.due(),
        ];
        wakes.into_iter().flatten().min()
    }

    pub fn summary(&self, now: Now) -> Summary {
        Summary::of(&self.monitor.sandboxes, &self.repairer.repairs, now.wall)
    }

    pub fn repair(&self) -> Option<&Repair> {
        self.repairer.repairs.current.as_ref()
    }

    pub fn saved(&self) -> Saved {
        Saved {
            sandboxes: self.monitor.sandboxes.memories(),
            repairs: self.repairer.repairs.clone(),
            add_failures: self.repairer.add_failures.clone(),
        }
    }

    fn apply(&mut self, event: Event, turn: &mut Turn) {
        let now = turn.now;
        let sandboxes = &mut self.monitor.sandboxes;
        match event {
            Event::Tick => self.tick(turn),
            Event::Config(config) => {
                self.view.config = config;
                self.reconcile(turn);
                let monitor = &mut self.monitor;
                let sandboxes = &mut monitor.sandboxes;
                monitor.schedule.reconfigured(sandboxes, &self.view, now);
                self.condition.reconsider(now);
            }
            Event::ReadySandboxes(ready) => {
                self.view.ready = ready;
                self.reconcile(turn);
            }
            Event::Pods(specs) => {
                if specs.is_synced {
                    self.repairer.agents.observe(specs.items.values(), now.wall);
                }
                self.view.specs = specs;
            }
            Event::KernelChanged(changes) => {
                schedule::kernel_changed(sandboxes, changes.as_deref(), now);
            }
            Event::StatusAsked(id) => {
                if let Some(watched) = sandboxes.watched.get_mut(&id) {
                    watched.status_asked(now);
                }
            }
            Event::AddEnded(add) => {
                self.repairer.add_failures.record(add, now.wall);
                turn.has_news = true;
            }
            Event::AddsMissed => {
                tracing::debug!("the ends of some new sandboxes' calls were missed");
                self.repairer.add_failures.missed_some(now.wall);
                turn.has_news = true;
            }
            Event::ReportWanted(id) => drop(self.requests.insert(id, Request::new(id, sandboxes))),
            Event::RequestOver(id) => drop(self.requests.remove(&id)),
            Event::Checked(check, mut found) => {
                self.monitor.complete(&check, &mut found, now);
                self.conclude(&check, found, Runtime::NotAsked, turn);
            }
            Event::RuntimeAsked(check, found, circumstances) => {
                let runtime = circumstances.map_or(Runtime::Silent, Runtime::Says);
                self.conclude(&check, found, runtime, turn);
            }
            Event::Replied(reply) => self.replied(reply, turn),
            Event::Condition(written) => self.condition.written(written, now),
        }
    }

    fn reconcile(&mut self, turn: &mut Turn) {
        let Monitor {
            schedule,
            sandboxes,
            ..
        } = &mut self.monitor;
        schedule.reconcile(sandboxes, &self.repairer.repairs, &self.view, turn);
    }

    fn tick(&mut self, turn: &mut Turn) {
        let now = turn.now;
        let requests: Vec<_> = self.requests.keys().copied().collect();
        for id in requests {
            self.advance_request(id, turn);
        }
        while let Some(check) = self.take_due(now) {
            self.start(&check, turn);
        }
        let sandboxes = &mut self.monitor.sandboxes;
        self.repairer.tick(sandboxes, &self.view, turn);
        let adds = &self.repairer.add_failures;
        self.condition.tick(sandboxes, adds, &self.view, turn);
        if self.save.start(now) {
            turn.act(Action::Save(self.saved().into()));
            self.save.finish_and_pause(now, SAVE_PACE);
        }
    }

    fn take_due(&mut self, now: Now) -> Option<Check> {
        let monitor = &mut self.monitor;
        let sandboxes = &mut monitor.sandboxes;
        monitor.schedule.take_due(sandboxes, &self.view, now)
    }

    fn advance_request(&mut self, id: RequestId, turn: &mut Turn) {
        while let Some(request) = self.requests.get_mut(&id) {
            match request.next(&self.monitor.sandboxes, turn.now) {
                Next::Start(check) => self.start(&check, turn),
                Next::Wait => return,
                Next::Report(report) => {
                    self.requests.remove(&id);
                    turn.act(Action::Report(id, report));
                }
            }
        }
    }

    fn start(&mut self, check: &Check, turn: &mut Turn) {
        match self.monitor.start(check, &self.view, turn.now) {
            Some(action) => turn.act(action),
            // Its plugins may not be asked, or the sandbox is gone and any result is dropped.
            None => self.conclude(check, Found::Plugins(None), Runtime::NotAsked, turn),
        }
    }

    fn conclude(&mut self, check: &Check, found: Found, runtime: Runtime, turn: &mut Turn) {
        let (monitor, repairs) = (&mut self.monitor, &mut self.repairer.repairs);
        let stage = monitor.conclude(check, found, runtime, repairs, &self.view, turn);
        match (check.cause, stage) {
            (_, Stage::Underway) => {}
            (Cause::Schedule, _) => monitor.schedule.ended(check, &mut monitor.sandboxes),
            (Cause::Request(id), _) => {
                if let Some(request) = self.requests.get_mut(&id) {
                    request.check_ended();
                }
            }
            (Cause::LastLook, Stage::Concluded) => self.replied(Reply::Looked, turn),
            (Cause::LastLook, Stage::Inconclusive) => {
                self.replied(Reply::No(Objection::RuntimeSilent), turn);
            }
        }
    }

    fn replied(&mut self, reply: Reply, turn: &mut Turn) {
        let sandboxes = &mut self.monitor.sandboxes;
        if let Some(last_look) = self.repairer.replied(reply, sandboxes, &self.view, turn) {
            self.start(&last_look, turn);
        }
    }
}
