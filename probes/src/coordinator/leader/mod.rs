//! What a coordinator does while it leads. An event only updates what is known, at a cost that does not grow with the
//! cluster. A step plans and judges, and then gives each part its turn.

mod backends;
mod canaries;
mod causes;
mod dialling;
mod explanations;
mod heartbeats;
pub mod known;
#[cfg(test)]
mod limits_tests;
mod links;
mod majority;
mod marks;
mod publish;
mod takeover;

use std::sync::Arc;

use criscope_proto::probes::report::Report;

use super::complaint::Complaint;
use super::config::Config;
use super::election::Mandate;
use super::events::{Action, LeaderEvent, Timer};
use super::inventory::Inventory;
use crate::judge::{self, Evidence, Judge};
use crate::time::Millis;
use backends::Backends;
use canaries::Canaries;
use causes::Causes;
use heartbeats::HeartbeatWatch;
use known::{Known, Plan, Turn};
use links::Links;
use majority::Majority;
use marks::Marks;
use publish::Publisher;

const SYNC_POLL: Millis = 100;
/// ServiceImports are polled, since their kinds may be installed later, in either version, or never.
const IMPORTS_POLL: Millis = 10_000;

pub struct Setup {
    pub config: Arc<Config>,
    /// The chart's.
    pub namespace: String,
    pub mandate: Mandate,
}

#[derive(PartialEq)]
pub enum Course {
    GoOn,
    StepDown,
}

pub struct Leader {
    known: Known,
    /// Kept until the nodes are listed.
    last_report: Option<Box<Report>>,
    links: Links,
    majority: Majority,
    heartbeats: HeartbeatWatch,
    marks: Marks,
    publisher: Publisher,
    backends: Backends,
    canaries: Canaries,
    causes: Causes,
    cannot_watch: Complaint,
    cannot_list_imports: Complaint,
}

impl Leader {
    pub fn start(turn: &mut Turn<'_>, setup: &Setup, last_report: Option<Box<Report>>) -> Self {
        turn.ask(Action::ListImports);
        turn.ask(Action::SetTimer(Timer::Judge, SYNC_POLL));
        Self {
            known: Known {
                config: setup.config.clone(),
                began: turn.clock,
                inventory: Inventory::new(&setup.namespace),
                plan: Plan::default(),
                evidence: Evidence::new(setup.config.lanes()),
                judge: Judge::new(turn.now()),
            },
            last_report,
            links: Links::default(),
            majority: Majority::new(setup.mandate),
            heartbeats: HeartbeatWatch::new(turn.now()),
            marks: Marks::new(),
            publisher: Publisher::new(setup.namespace.clone()),
            backends: Backends::new(turn),
            canaries: Canaries::new(turn.now()),
            causes: Causes::default(),
            cannot_watch: Complaint::about("a watch fails"),
            cannot_list_imports: Complaint::about("cannot list ServiceImports"),
        }
    }

    pub fn judge(&self) -> &Judge {
        &self.known.judge
    }

    pub fn handle(&mut self, turn: &mut Turn<'_>, event: LeaderEvent) {
        let known = &mut self.known;
        match event {
            LeaderEvent::Results(node, results) => {
                self.links.heard(turn, &node, &results);
                if let Some(id) = known.evidence.id(&node) {
                    known.evidence.record(id, results, turn.now());
                }
            }
            LeaderEvent::Heartbeat(node) => {
                if let Some(id) = known.evidence.id(&node) {
                    known.evidence.record_heartbeat(id, turn.now());
                }
            }
            LeaderEvent::Node(event) => {
                self.marks.saw(&event);
                known
                    .inventory
                    .update_nodes(*event, &known.config, known.began);
            }
            LeaderEvent::Pod(event) => known.inventory.update_pods(*event, known.began),
            LeaderEvent::Service(event) => known.inventory.update_services(*event),
            LeaderEvent::WatchFailed(error) => self.cannot_watch.tell(turn.now(), error),
            LeaderEvent::ImportsListed(listed) => {
                if let Some(imports) = self.cannot_list_imports.check(turn.now(), listed) {
                    known.inventory.set_imports(imports, &known.config);
                }
                turn.ask(Action::SetTimer(Timer::ListImports, IMPORTS_POLL));
            }
            LeaderEvent::Reached(node) => self.links.reached(turn, node),
            LeaderEvent::Connected(node) => self.links.connected(turn, known, &node),
            LeaderEvent::Writable(node) => self.links.writable(turn, known, &node),
            LeaderEvent::Disconnected {
                node,
                address,
                error,
            } => {
                self.publisher.note_link_error(format!("{node}: {error}"));
                tracing::debug!(%node, %address, error, "a link has ended");
                self.links.disconnected(turn, known, node, address);
            }
            LeaderEvent::Marked(result) => self.marks.written(turn, result),
            LeaderEvent::ClusterId(id) => {
                self.publisher
                    .cluster_id_read(turn, known, &mut self.causes, id)
            }
            LeaderEvent::ReportStored(result) => self.publisher.stored(turn, result),
            LeaderEvent::Announced(result) => self.publisher.announced(turn, result),
            LeaderEvent::BackendsWritten(result) => self.backends.written(turn, known, result),
            LeaderEvent::SandboxFailures(listed) => self.canaries.answered(turn, known, listed),
            LeaderEvent::CanaryDeleted(result) => self.canaries.deleted(turn, result),
            LeaderEvent::Followed(followed) => self.causes.followed(turn, *followed),
        }
    }

    pub fn mark_next(&mut self, turn: &mut Turn<'_>) {
        self.marks.resume(turn, &self.known, &self.causes);
    }

    pub fn dial_next(&mut self, turn: &mut Turn<'_>) {
        self.links.timer_ended(turn);
    }

    pub fn step(&mut self, turn: &mut Turn<'_>) -> Course {
        if !self.known.inventory.is_synced() {
            turn.ask(Action::SetTimer(Timer::Judge, SYNC_POLL));
            return Course::GoOn;
        }
        if let Some(report) = self.last_report.take() {
            self.causes.inherit(&report, turn.now());
            self.publisher.inherit_causes(&report);
            self.known.judge = takeover::judge(*report, &self.known);
            self.publisher.inherit(self.known.judge.verdict());
        }
        let is_urgent = self.plan_and_judge(turn);
        let known = &mut self.known;
        let agents = majority::count(&known.evidence, turn.now());
        // Agents that it has yet to try are not out of its reach.
        if self.majority.is_time_to_step_down(turn, agents) && !known.evidence.is_partial {
            return Course::StepDown;
        }
        self.publisher.step(turn, known, &mut self.causes);
        self.marks.step(turn, known, &self.causes);
        self.causes.step(turn, known);
        // Until then most agents are silent, and every kubelet's Lease would be listed.
        if !known.evidence.is_partial {
            self.heartbeats.step(turn, known);
        }
        self.backends.step(turn, known);
        self.canaries.step(turn, known);
        turn.ask(Action::SetTimer(
            Timer::Judge,
            judge::pause(agents.all, is_urgent),
        ));
        Course::GoOn
    }

    /// Returns whether probes were asked for.
    fn plan_and_judge(&mut self, turn: &mut Turn<'_>) -> bool {
        let known = &mut self.known;
        let _span = tracing::info_span!("judge", nodes = known.inventory.nodes().len()).entered();
        if known.inventory.take_changed() {
            let (facts, excused) = known.inventory.facts(known.evidence.members());
            let (services, notes) = known.inventory.discovery().to_probe(&known.config);
            tracing::debug!(
                members = facts.len(),
                excused = excused.len(),
                "planning again"
            );
            known.evidence.set_members(facts, turn.now());
            known.plan = Plan {
                services,
                notes,
                excused,
            };
            self.links.follow_plan(turn, known);
        }
        self.links.dial(turn);
        known.evidence.is_partial = self.links.are_any_untried();
        let before = known.judge.verdict();
        let urgent = known.judge.step(&known.evidence, turn.now());
        let after = known.judge.verdict();
        if after != before {
            tracing::debug!(
                from = before.name(),
                to = after.name(),
                "the verdict has changed"
            );
        }
        let is_urgent = !urgent.is_empty();
        if is_urgent {
            tracing::debug!(agents = urgent.len(), "asking for probes");
        }
        for (id, probes) in urgent {
            self.links
                .hurry(turn, known.evidence.members()[id].name(), probes);
        }
        is_urgent
    }
}
