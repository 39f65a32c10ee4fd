//! What a node probes next, and what it has seen. One schedule serves its agent and its canary,
//! which is what keeps the node's rate bounded. No I/O.

use std::collections::VecDeque;

use criscope_proto::probes::control::*;
use criscope_proto::probes::{DirectPath, DirectPaths, Kind, Side};

use super::history::{CheckHistory, FAILURES, OUTAGE, PeerHistory};
use crate::ports::PROBE_PORT;
use crate::time::{Millis, NEVER};

/// No two probes start closer together than this, which keeps a node under ten a second.
pub const SLOT: Millis = 105;
/// While nothing is wrong, half as many.
const ROUTINE_SLOT: Millis = 2 * SLOT;
/// However much is urgent, routine probes and checks each get a turn this often.
const TURN: Millis = 1000;
const CHECK_SLOT: Millis = 4 * SLOT;
/// Tenants' checks wait for all others that are due, except this often.
const TENANT_TURN: Millis = 5000;
/// In a small cluster, nothing is gained by probing a path that works more often.
const REVISIT: Millis = 2000;
const WITNESS_LIFE: Millis = 60_000;
const PEER_LIMIT: usize = 64;
const CHECK_LIMIT: usize = 128;

#[derive(Clone, Debug)]
pub struct Task {
    pub subject: Subject,
    pub from: Side,
    pub probe: Probe,
    began: Millis,
    priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Priority {
    Routine,
    /// The coordinator has asked for it, and waits for the outcome.
    Urgent,
    /// It takes a slot that nothing else wants, and its outcome waits for the next report.
    Spare,
}

#[derive(Clone, Debug)]
pub enum Subject {
    /// A direct path to a peer.
    Lane(Name, DirectPath),
    Check(Name),
}

type Queue = VecDeque<(Name, DirectPath)>;

#[derive(Default)]
pub struct Schedule {
    assignment: Assignment,
    peers: Vec<PeerHistory>,
    checks: Vec<CheckHistory>,
    /// These three take their turns in this order, but see `next_urgent`.
    urgent_retries: Queue,
    urgent: Queue,
    routine_retries: Queue,
    cursor: usize,
    last_routine: Millis,
    last_check: Millis,
    last_tenant_check: Millis,
    /// When a broken path last came back, until every other has been probed since.
    mended: Option<Millis>,
    /// Whether the coordinator should hear at once.
    news: bool,
}

impl Schedule {
    /// Agents that start together should not probe the same paths together.
    pub fn new(phase: usize) -> Self {
        Self {
            cursor: phase,
            last_routine: NEVER,
            last_check: NEVER,
            last_tenant_check: NEVER,
            ..Self::default()
        }
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    #[deprecated = "use assignment"]
    pub fn orders(&self) -> &Assignment {
        &self.assignment
    }

    pub fn follow(&mut self, assignment: Assignment) {
        self.assignment = assignment;
        self.peers.iter_mut().for_each(|peer| peer.planned = false);
        let own = self.assignment.own.clone();
        for peer in self.assignment.peers.clone().into_iter().chain([own]) {
            if let Some(known) = self.meet(peer) {
                known.planned = true;
            }
        }
        self.peers.retain(|peer| peer.planned);
        let mut old = std::mem::take(&mut self.checks);
        let history = |check: &Check| match old.iter().position(|old| old.check == *check) {
            Some(at) => old.swap_remove(at),
            None => CheckHistory::new(check.clone()),
        };
        self.checks = self
            .assignment
            .checks
            .iter()
            .take(CHECK_LIMIT)
            .map(history)
            .collect();
    }

    pub fn hurry(&mut self, wanted: Vec<(Peer, DirectPaths)>, now: Millis) {
        self.peers
            .retain(|peer| peer.planned || now - peer.asked < WITNESS_LIFE);
        let mut queue = Queue::new();
        for (peer, paths) in wanted.into_iter().take(PEER_LIMIT) {
            let Some(known) = self.meet(peer) else {
                continue;
            };
            known.asked = now;
            for path in (paths & known.paths).iter() {
                let history = &known.by_path[path.index()];
                // After a pause, one lost packet must not pass for a fault that goes on.
                let is_doubtful = history.failures <= FAILURES || now - history.latest > OUTAGE;
                let tries = if history.failures > 0 && is_doubtful {
                    2
                } else {
                    1
                };
                if history.under_way == 0 {
                    queue.extend(std::iter::repeat_n((known.peer.name.clone(), path), tries));
                }
            }
        }
        self.urgent = queue;
    }

    fn meet(&mut self, peer: Peer) -> Option<&mut PeerHistory> {
        let at = self
            .peers
            .iter()
            .position(|known| known.peer.name == peer.name)
            .unwrap_or(self.peers.len());
        if at == self.peers.len() && at < PEER_LIMIT {
            self.peers.push(PeerHistory::default());
        }
        let known = self.peers.get_mut(at)?;
        known.readdress(
            self.assignment.own.paths_to(&peer, self.assignment.lanes),
            peer,
        );
        Some(known)
    }

    /// Call this once a [`SLOT`] at most.
    pub fn next(&mut self, now: Millis, has_canary: bool) -> Option<Task> {
        self.next_due(now, has_canary)
            .or_else(|| self.leftover(now, has_canary))
    }

    /// All that an agent of release 0020a8c probes. Public only for the simulation.
    #[doc(hidden)]
    pub fn next_due(&mut self, now: Millis, has_canary: bool) -> Option<Task> {
        let able = |from: Side| has_canary || from == Side::Node;
        (self.check(now, TURN, able))
            .or_else(|| self.routine(now, TURN, able))
            .or_else(|| self.queued(now, able))
            .or_else(|| self.untried(now, able))
            .or_else(|| self.routine(now, ROUTINE_SLOT, able))
            .or_else(|| self.check(now, CHECK_SLOT, able))
    }

    fn queued(&mut self, now: Millis, able: impl Fn(Side) -> bool) -> Option<Task> {
        loop {
            let ((name, path), priority) = match self.next_urgent() {
                Some(queued) => (queued, Priority::Urgent),
                None => (self.routine_retries.pop_front()?, Priority::Routine),
            };
            let is_it = |known: &PeerHistory| known.peer.name == name && known.paths.has(path);
            if let Some(peer) = self.peers.iter().position(is_it)
                && able(path.from())
            {
                return self.begin(peer, path, now, priority);
            }
        }
    }

    /// A verdict needs every probe of one path, so the most telling path never waits for another's
    /// retries.
    ///
    /// On one path, first tries go ahead of retries. A first try has to time out before its own
    /// retries can begin, and the others' retries fill that wait.
    fn next_urgent(&mut self) -> Option<(Name, DirectPath)> {
        let retries = self.urgent_retries.iter().map(|(_, path)| *path);
        let Some((at, path)) = retries.enumerate().min_by_key(|(_, path)| *path) else {
            return self.urgent.pop_front();
        };
        let goes_ahead = |(peer, asked): &(Name, DirectPath)| {
            *asked < path || *asked == path && !self.is_failing(peer, path)
        };
        match self.urgent.iter().position(goes_ahead) {
            Some(at) => self.urgent.remove(at),
            None => self.urgent_retries.remove(at),
        }
    }

    fn is_failing(&self, peer: &Name, path: DirectPath) -> bool {
        let known = self.peers.iter().find(|known| known.peer.name == *peer);
        known.is_some_and(|known| known.by_path[path.index()].failures > 0)
    }

    fn untried(&mut self, now: Millis, able: impl Fn(Side) -> bool) -> Option<Task> {
        let mut planned = self.peers.iter().enumerate().filter(|(_, it)| it.planned);
        let (peer, path) = planned.find_map(|(at, peer)| {
            let path = peer.untried().iter().find(|path| able(path.from()))?;
            Some((at, path))
        })?;
        self.begin(peer, path, now, Priority::Routine)
    }

    /// A path that was down when another came back, the most telling first.
    ///
    /// A mended split leaves dozens on every node, and routine probes take most of a minute to reach
    /// them. Until then one lost packet makes such a path look newly broken, and the judge has to
    /// rule its ends out before it blames any node.
    fn leftover(&mut self, now: Millis, has_canary: bool) -> Option<Task> {
        let mended = self.mended?;
        let planned = self.peers.iter().enumerate().filter(|(_, it)| it.planned);
        let leftovers = planned.flat_map(|(at, peer)| {
            let paths = peer.down_before(mended).iter();
            paths.map(move |path| (path, at))
        });
        let leftovers = leftovers.filter(|(path, _)| has_canary || path.from() == Side::Node);
        let Some((path, peer)) = leftovers.min() else {
            self.mended = None;
            return None;
        };
        self.begin(peer, path, now, Priority::Spare)
    }

    /// Paths turn fastest, so that a fault of a whole path is met within seconds.
    fn routine(&mut self, now: Millis, gap: Millis, able: impl Fn(Side) -> bool) -> Option<Task> {
        if now - self.last_routine < gap {
            return None;
        }
        let planned = self.peers.iter().take_while(|peer| peer.planned).count();
        for _ in 0..planned * DirectPath::COUNT {
            self.cursor = (self.cursor + 1) % (planned * DirectPath::COUNT);
            let path = DirectPath::try_from((self.cursor % DirectPath::COUNT) as u8).ok()?;
            let at = (self.cursor / DirectPath::COUNT + path.index()) % planned;
            let history = &self.peers[at].by_path[path.index()];
            if self.peers[at].paths.has(path)
                && able(path.from())
                && history.under_way == 0
                && now - history.latest >= REVISIT
            {
                self.last_routine = now;
                return self.begin(at, path, now, Priority::Routine);
            }
        }
        None
    }

    /// The check that is most overdue, if none has begun within `gap`.
    fn check(&mut self, now: Millis, gap: Millis, able: impl Fn(Side) -> bool) -> Option<Task> {
        if now - self.last_check < gap {
            return None;
        }
        let period = self.assignment.check_ms;
        let first_tenant = self
            .assignment
            .checks
            .len()
            .saturating_sub(self.assignment.tenant_checks);
        let tenants_first = now - self.last_tenant_check >= TENANT_TURN;
        let checks = self.checks.iter_mut().enumerate();
        let due =
            checks.filter(|(_, history)| able(history.check.from) && history.due(period) <= now);
        let waits = |at: usize| (at >= first_tenant) != tenants_first;
        let (at, history) = due.min_by_key(|(at, history)| (waits(*at), history.due(period)))?;
        history.began = now;
        self.last_check = now;
        if at >= first_tenant {
            self.last_tenant_check = now;
        }
        let Check { name, from, probe } = history.check.clone();
        Some(Task {
            subject: Subject::Check(name),
            from,
            probe,
            began: now,
            priority: Priority::Routine,
        })
    }

    fn begin(
        &mut self,
        peer: usize,
        path: DirectPath,
        now: Millis,
        priority: Priority,
    ) -> Option<Task> {
        let known = &mut self.peers[peer];
        let history = &mut known.by_path[path.index()];
        let is_searching = path.kind() == Kind::FullSize && history.failures > 0;
        let probe = Probe::Echo {
            kind: path.kind(),
            to: (known.peer.address(path.to(), path.family())?, PROBE_PORT).into(),
            responder: Some(responder_name(path.to(), &known.peer.name)),
            keeps_source: false,
            sizes: known.sizes.filter(|_| is_searching),
        };
        known.tried.add(path);
        history.under_way = history.under_way.saturating_add(1);
        Some(Task {
            subject: Subject::Lane(known.peer.name.clone(), path),
            from: path.from(),
            probe,
            began: now,
            priority,
        })
    }

    /// Every task is to be recorded, once.
    pub fn record(&mut self, task: Task, outcome: Outcome) {
        match &task.subject {
            Subject::Check(name) => self.record_check(name, &task, &outcome),
            Subject::Lane(peer, path) => self.record_path(peer, *path, &task, &outcome),
        }
    }

    fn record_check(&mut self, name: &Name, task: &Task, outcome: &Outcome) {
        let is_it = |it: &&mut CheckHistory| it.check.name == *name && it.check.probe == task.probe;
        if let Some(history) = self.checks.iter_mut().find(is_it) {
            history.record(task.began, outcome);
        }
    }

    fn record_path(&mut self, peer: &Name, path: DirectPath, task: &Task, outcome: &Outcome) {
        let Probe::Echo { to, .. } = task.probe else {
            return;
        };
        let is_it = |it: &&mut PeerHistory| {
            it.peer.name == *peer && it.peer.address(path.to(), path.family()) == Some(to.ip())
        };
        let Some(known) = self.peers.iter_mut().find(is_it) else {
            return;
        };
        let was_down = known.by_path[path.index()].is_down();
        let retries = known.record(path, task.began, outcome);
        let is_down = known.by_path[path.index()].is_down();
        if is_down != was_down {
            tracing::debug!(%peer, %path, is_down, "a path has changed");
        }
        // Or else a path that stays broken would be probed again after each leftover that passes.
        if was_down && !is_down && task.priority != Priority::Spare {
            self.mended = Some(task.began);
        }
        self.news |= match task.priority {
            Priority::Urgent => true,
            Priority::Routine => is_down != was_down,
            Priority::Spare => false,
        };
        let queue = match task.priority {
            Priority::Urgent => &mut self.urgent_retries,
            Priority::Routine | Priority::Spare => &mut self.routine_retries,
        };
        let room = (PEER_LIMIT * DirectPath::COUNT).saturating_sub(queue.len());
        queue.extend(std::iter::repeat_n((peer.clone(), path), retries.min(room)));
    }

    pub fn has_news(&self) -> bool {
        self.news
    }

    /// What has changed since the last call, or `everything`, for a new listener.
    pub fn results(&mut self, now: Millis, everything: bool) -> Results {
        self.news = false;
        Results {
            peers: self
                .peers
                .iter_mut()
                .filter_map(|peer| peer.results(now, everything))
                .collect(),
            checks: self
                .checks
                .iter_mut()
                .filter_map(|check| check.result(now, everything))
                .collect(),
            ..Results::default()
        }
    }
}

#[cfg(test)]
mod tests;
