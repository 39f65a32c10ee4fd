//! A cluster in virtual time: the real coordinator and schedules, around a made-up network.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, LazyLock};

use criscope_probes::coordinator::events::{Action, Event, LeaderEvent};
use criscope_probes::judge::{Clock, Judge};
use criscope_probes::prober::{SLOT, Schedule, Subject, Task};
use criscope_probes::{Millis, NEVER};
use criscope_proto::probes::control::*;
use criscope_proto::probes::report::Report;
use criscope_proto::probes::{DirectPath, DirectPaths, Kind, Side};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::coordinator::Coordinator;
use crate::server::{Server, number, timestamp};

/// Of each packet, so about twice this of each probe.
const LOSS: f32 = 0.01;
const TIMEOUT_SLOTS: usize = 9;
/// Of a dial that reaches nothing.
const DIAL_TIMEOUT: Millis = 1500;

pub struct Node {
    /// Nodes on different sides do not reach each other on [`World::split_paths`].
    pub side: u8,
    /// The paths on which nothing reaches it, and on which it reaches nothing.
    pub cut: [DirectPaths; 2],
    pub off_until: Millis,
    pub agent_from: Millis,
    pub canary_from: Millis,
    pub routed_from: Millis,
    schedule: Schedule,
    link: Link,
    reported: Millis,
}

/// The leader's connection to an agent.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    None,
    Dialled { at: Millis },
    ShakingHands,
    Up,
}

/// What becomes of a connection to another node's NodePort.
#[derive(Clone, Copy, Debug)]
pub enum Proxy {
    Works,
    Drops,
    OwnCanary,
    AnyCanary,
}

/// A seed stands for the same faults only under the same timing.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    /// Kubelets' Leases are watched when the leader asks.
    AsAsked,
    /// Every kubelet's Lease is watched.
    Prompt,
}

pub struct World {
    pub random: Rng,
    pub now: Millis,
    pub nodes: Vec<Node>,
    pub split_paths: DirectPaths,
    /// The paths that pass between no two nodes.
    pub firewalled: DirectPaths,
    pub proxy: Proxy,
    pub server: Server,
    pub coordinator: Coordinator,
    pub timing: Timing,
    /// Agents of release 0020a8c leave what a mended fault has left to their routine probes.
    pub has_old_agents: bool,
    /// How many have been made.
    pub probes: u64,
    /// How long a handshake, with the agent's first report, keeps the leader's thread.
    pub handshake_cost: Millis,
    /// The most work that has waited for that thread. A call to the API server waits behind it.
    pub longest_backlog: Millis,
    dialled: Vec<usize>,
    handshakes: VecDeque<usize>,
    config: Value,
    coordinators: u64,
    clock: Clock,
    dual_stack: bool,
    addresses: u32,
    in_flight: VecDeque<Vec<(usize, Millis, Task, Outcome)>>,
}

/// The path that control connections share their fate with.
static CONTROL: LazyLock<DirectPath> = LazyLock::new(|| {
    let mut paths = DirectPaths::ALL.iter();
    paths
        .find(|path| path.to_string() == "node-to-node/tcp/ipv4")
        .unwrap()
});

fn clock(now: Millis) -> Clock {
    let wall = timestamp(now).unwrap();
    Clock { now, wall }
}

impl World {
    pub fn new(size: usize, seed: u64) -> Self {
        Self::with_config(size, seed, json!({"taint": true, "recycleCanaryEvery": ""}))
    }

    pub fn with_config(size: usize, seed: u64, config: Value) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut world = Self {
            dual_stack: random.bool(),
            random,
            now: 0,
            nodes: Vec::new(),
            split_paths: DirectPaths::default(),
            firewalled: DirectPaths::default(),
            proxy: Proxy::Works,
            server: Server::new(),
            coordinator: Coordinator::new(&config, 0),
            timing: Timing::AsAsked,
            has_old_agents: false,
            probes: 0,
            handshake_cost: 1,
            longest_backlog: 0,
            dialled: Vec::new(),
            handshakes: VecDeque::new(),
            config,
            coordinators: 0,
            clock: clock(0),
            addresses: 0,
            in_flight: vec![Vec::new(); TIMEOUT_SLOTS + 1].into(),
        };
        (0..size).for_each(|_| _ = world.join(NEVER));
        world.tell(Event::Start);
        world
    }

    pub fn new_addresses(&mut self) -> Addresses {
        self.addresses += 1;
        Addresses(
            Some(Ipv4Addr::from(self.addresses)),
            self.dual_stack
                .then(|| Ipv6Addr::from(u128::from(self.addresses))),
        )
    }

    pub fn join(&mut self, ready_since: Millis) -> &mut Node {
        let peer = Peer {
            name: format!("n{}", self.nodes.len()).into(),
            node: self.new_addresses(),
            pod: self.new_addresses(),
        };
        self.server.add_node(peer, ready_since, self.now);
        self.nodes.push_mut(Node {
            side: 0,
            cut: Default::default(),
            off_until: NEVER,
            agent_from: self.now,
            canary_from: self.now,
            routed_from: NEVER,
            schedule: Schedule::new(self.random.usize(..1 << 16)),
            link: Link::None,
            reported: NEVER,
        })
    }

    pub fn restart_agent(&mut self, node: usize, at: Millis) {
        self.nodes[node].agent_from = at;
        self.nodes[node].schedule = Schedule::new(self.random.usize(..1 << 16));
        self.disconnect(node);
    }

    pub fn replace_canary(&mut self, node: usize) {
        let addresses = self.new_addresses();
        let listing = self.server.edit(node);
        (listing.peer.pod, listing.canary_created) = (addresses, self.now);
        self.nodes[node].canary_from = self.now + 1000;
    }

    /// The leader's.
    pub fn judge(&self) -> &Judge {
        self.coordinator.machine.judge().expect("a leader")
    }

    /// How many agents the leader is connected to.
    pub fn links_up(&self) -> usize {
        self.nodes
            .iter()
            .filter(|node| node.link == Link::Up)
            .count()
    }

    /// The one that is stored.
    pub fn report(&self) -> Arc<Report> {
        self.server.report.clone().expect("a report")
    }

    /// The leader gives its Lease up, and a new coordinator takes it.
    pub fn change_leader(&mut self) {
        self.tell(Event::Stop);
        self.kill_leader();
    }

    /// A new coordinator knows only what the API server holds, and has to wait for the Lease to run out.
    pub fn kill_leader(&mut self) {
        self.hang_up_all();
        self.coordinators += 1;
        self.coordinator = Coordinator::new(&self.config, self.coordinators);
        self.tell(Event::Start);
    }

    fn check_outcome(&mut self, from: usize, check: &str) -> Outcome {
        if check.starts_with("cluster-ip/") {
            return Outcome::Passed {
                micros: 300,
                responder: Some(responder_name(Side::Pod, &self.server.backends[0].name)),
            };
        }
        // Tenants' Services never answer.
        let Some(wanted) = check.strip_prefix("node-port/ipv4/").map(number) else {
            return Outcome::Failed(Failure::Unanswered);
        };
        let answering = match self.proxy {
            Proxy::Drops => return Outcome::Failed(Failure::Unreachable),
            Proxy::Works => wanted,
            Proxy::OwnCanary => from,
            Proxy::AnyCanary => {
                let running =
                    (0..self.nodes.len()).filter(|node| self.nodes[*node].canary_from <= self.now);
                self.random
                    .choice(running.collect::<Vec<_>>())
                    .unwrap_or(from)
            }
        };
        match answering == wanted {
            true => Outcome::Passed {
                micros: 300,
                responder: None,
            },
            false => Outcome::Failed(Failure::Wrong(format!("answered by pod/n{answering}"))),
        }
    }

    fn outcome(&mut self, from: usize, task: &Task) -> Outcome {
        let (name, path) = match &task.subject {
            Subject::Lane(name, path) => (name, path),
            Subject::Check(check) => return self.check_outcome(from, check),
        };
        let (other, now) = (number(name), self.now);
        let (source, target) = (&self.nodes[from], &self.nodes[other]);
        let listing = self.server.node(other);
        let unrouted = |node: &Node, side| side == Side::Pod && now < node.routed_from;
        let blocked = |path: DirectPath| {
            self.firewalled.has(path)
                || source.cut[1].has(path)
                || target.cut[0].has(path)
                || source.side != target.side && self.split_paths.has(path)
        };
        let apart = other != from;
        let Probe::Echo { to, .. } = task.probe else {
            unreachable!()
        };
        let gone = listing.is_deleted
            || now < target.off_until
            || listing.peer.address(path.to(), path.family()) != Some(to.ip());
        let lost = gone || apart && (unrouted(source, path.from()) || unrouted(target, path.to()));
        let listening = now
            >= if path.to() == Side::Node {
                target.agent_from
            } else {
                target.canary_from
            };
        let by_chance = apart && self.random.f32() < 2.0 * LOSS;
        if path.kind() == Kind::FullSize {
            let small = DirectPaths::ALL.iter().find(|l| {
                (l.from(), l.to(), l.kind(), l.family())
                    == (path.from(), path.to(), Kind::Udp, path.family())
            });
            match () {
                () if lost || !listening || apart && blocked(small.unwrap()) => {
                    return Outcome::Void;
                }
                () if by_chance || apart && blocked(*path) => {
                    return Outcome::Failed(Failure::TooBig(Sizes {
                        passes: 1400,
                        fails: 1401,
                        mtu: 1500,
                    }));
                }
                () => {}
            }
        }
        match () {
            () if lost || by_chance || apart && blocked(*path) => {
                Outcome::Failed(Failure::Unreachable)
            }
            () if !listening => Outcome::Failed(Failure::Unanswered),
            () => Outcome::Passed {
                micros: 300,
                responder: None,
            },
        }
    }

    /// Returns whether the judge ran.
    pub fn advance(&mut self) -> bool {
        self.now += SLOT;
        self.clock = clock(self.now);
        let now = self.now;
        for (from, began, task, outcome) in self.in_flight.pop_front().unwrap() {
            if began >= self.nodes[from].agent_from {
                self.nodes[from].schedule.record(task, outcome);
            }
        }
        self.in_flight.push_back(Vec::new());
        for from in 0..self.nodes.len() {
            let node = &mut self.nodes[from];
            if self.server.node(from).is_deleted || now < node.agent_from {
                continue;
            }
            let has_canary = now >= node.canary_from;
            let task = match self.has_old_agents {
                true => node.schedule.next_due(now, has_canary),
                false => node.schedule.next(now, has_canary),
            };
            if let Some(task) = task {
                self.probes += 1;
                let outcome = self.outcome(from, &task);
                let slow = matches!(
                    outcome,
                    Outcome::Void | Outcome::Failed(Failure::Unreachable)
                );
                self.in_flight[if slow { TIMEOUT_SLOTS - 1 } else { 0 }]
                    .push((from, now, task, outcome));
            }
            self.send_results(from);
        }
        self.shake_hands();
        let has_judged = self.coordinator.advance(&mut self.server, self.clock);
        self.carry_out();
        has_judged
    }

    pub fn pass(&mut self, span: Millis) {
        let until = self.now + span;
        while self.now < until {
            self.advance();
        }
    }

    /// The coordinator is on side 0.
    fn is_within_reach(&self, node: usize) -> bool {
        let (node, control) = (&self.nodes[node], *CONTROL);
        !node.cut[0].has(control) && (node.side == 0 || !self.split_paths.has(control))
    }

    /// Makes as many as the leader has time for in a slot.
    fn shake_hands(&mut self) {
        for _ in 0..SLOT / self.handshake_cost {
            self.connect();
            let backlog = self.handshakes.len() as Millis * self.handshake_cost;
            self.longest_backlog = self.longest_backlog.max(backlog);
            let Some(node) = self.handshakes.pop_front() else {
                return;
            };
            if self.nodes[node].link == Link::ShakingHands {
                self.nodes[node].link = Link::Up;
                self.fetch(node, LeaderEvent::Connected);
                self.report_to_leader(node, true);
            }
        }
    }

    fn connect(&mut self) {
        for node in std::mem::take(&mut self.dialled) {
            let Link::Dialled { at } = self.nodes[node].link else {
                continue;
            };
            let is_running = self.now >= self.nodes[node].agent_from;
            if is_running && !self.server.node(node).is_deleted && self.is_within_reach(node) {
                self.nodes[node].link = Link::ShakingHands;
                self.handshakes.push_back(node);
                self.tell(LeaderEvent::Reached(self.name(node)));
            } else if self.now - at >= DIAL_TIMEOUT {
                self.end_link(node);
            } else {
                self.dialled.push(node);
            }
        }
    }

    fn send_results(&mut self, from: usize) {
        let now = self.now;
        if (now + 977 * from as Millis) % 10_000 < SLOT {
            let name = self.name(from);
            if self.timing == Timing::Prompt || self.coordinator.follows_kubelet_of(&name) {
                self.tell(LeaderEvent::Heartbeat(name));
            }
        }
        if !self.is_within_reach(from) {
            return self.disconnect(from);
        }
        let node = &self.nodes[from];
        let period = match node.schedule.has_news() {
            true => 150,
            false => node.schedule.assignment().report_ms.max(1000),
        };
        if node.link == Link::Up && now - node.reported >= period {
            self.report_to_leader(from, false);
        }
    }

    fn report_to_leader(&mut self, from: usize, is_first: bool) {
        let (node, now) = (&mut self.nodes[from], self.now);
        let results = Results {
            steady_ms: now - node.agent_from,
            canary_steady_ms: Some(now - node.canary_from).filter(|steady| *steady >= 0),
            ..node.schedule.results(now, is_first)
        };
        node.reported = now;
        self.tell(LeaderEvent::Results(self.name(from), results));
    }

    fn name(&self, node: usize) -> Name {
        self.server.node(node).peer.name.clone()
    }

    fn tell(&mut self, event: impl Into<Event>) {
        self.coordinator
            .tell(&mut self.server, self.clock, event.into());
        self.carry_out();
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.coordinator.for_nodes.pop_front() {
            match action {
                Action::Dial { node, .. } => {
                    self.nodes[number(&node)].link = Link::Dialled { at: self.now };
                    self.dialled.push(number(&node));
                }
                Action::HangUp(node) => self.nodes[number(&node)].link = Link::None,
                Action::StopLeading => self.hang_up_all(),
                // A leader that has stepped down in the same turn has hung up before a link can ask.
                Action::Wake(_) if self.coordinator.machine.judge().is_none() => {}
                Action::Wake(node) if self.nodes[number(&node)].link == Link::Up => {
                    self.fetch(number(&node), LeaderEvent::Writable)
                }
                Action::DeleteCanary(pod) => self.replace_canary(number(&pod["canary-".len()..])),
                _ => {}
            }
        }
    }

    /// An agent's link asks what there is to send, and the agent obeys.
    fn fetch(&mut self, node: usize, ask: fn(Name) -> LeaderEvent) {
        let event = ask(self.name(node)).into();
        self.coordinator.tell(&mut self.server, self.clock, event);
        let Some(Action::Answer(messages)) = self.coordinator.for_nodes.pop_back() else {
            panic!("a link got no answer");
        };
        let schedule = &mut self.nodes[node].schedule;
        for message in messages {
            match message {
                ToAgent::Hello { .. } => {}
                ToAgent::Orders(assignment) => schedule.follow(assignment),
                ToAgent::Urgent(probes) => schedule.hurry(probes, self.now),
            }
        }
    }

    fn disconnect(&mut self, node: usize) {
        if matches!(self.nodes[node].link, Link::ShakingHands | Link::Up) {
            self.end_link(node);
        }
    }

    fn end_link(&mut self, node: usize) {
        self.nodes[node].link = Link::None;
        let address = self.server.node(node).peer.node.0.map(IpAddr::V4);
        self.tell(LeaderEvent::Disconnected {
            node: self.name(node),
            address: address.unwrap(),
            error: "it does not answer".into(),
        });
    }

    fn hang_up_all(&mut self) {
        self.nodes
            .iter_mut()
            .for_each(|node| node.link = Link::None);
    }
}
