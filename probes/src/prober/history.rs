//! What a node remembers of its probes. Probes overlap, so outcomes can arrive out of order.

use criscope_proto::probes::control::*;
use criscope_proto::probes::{DirectPath, DirectPaths, Kind};

use crate::time::{Millis, NEVER};

/// This many in a row are a fault, and fewer are loss.
pub const FAILURES: u8 = 3;
const LOSS_HALF_LIFE: f32 = 10_000.0;
/// A path that fails for this long was broken, and what was lost around then is not loss.
pub const OUTAGE: Millis = 3500;
/// Of a check's last 16 tries. DNS that drops every other query never fails three times running.
const INTERMITTENT: u32 = 6;
/// Failures after which the search for the size that passes is no longer hurried.
const SEARCH_LIMIT: u8 = 20;
const CHECK_RETRY: Millis = 1000;

#[derive(Clone, Copy)]
pub struct PathHistory {
    pub failures: u8,
    pub under_way: u8,
    pub latest: Millis,
    since: Millis,
    passed: Millis,
    reached: bool,
    void: bool,
}

impl PathHistory {
    pub fn is_down(&self) -> bool {
        self.failures >= FAILURES
    }

    /// `None` until it has been probed.
    fn run(&self, now: Millis) -> Option<Run> {
        Some(Run {
            failures: self.failures,
            latest: age(now, self.latest)?,
            since: age(now, self.since).unwrap_or(0),
            passed: age(now, self.passed),
            reached: self.reached,
            void: self.void,
        })
    }
}

impl Default for PathHistory {
    fn default() -> Self {
        Self {
            failures: 0,
            under_way: 0,
            latest: NEVER,
            since: NEVER,
            passed: NEVER,
            reached: false,
            void: false,
        }
    }
}

#[derive(Default)]
pub struct PeerHistory {
    pub peer: Peer,
    pub paths: DirectPaths,
    /// Otherwise it is a witness, probed only when `asked`.
    pub planned: bool,
    pub asked: Millis,
    pub by_path: [PathHistory; DirectPath::COUNT],
    pub tried: DirectPaths,
    pub sizes: Option<Sizes>,
    changed: DirectPaths,
    sent: f32,
    lost: f32,
    counted: Millis,
    mended: Option<Millis>,
    micros: u32,
}

fn age(now: Millis, then: Millis) -> Option<Millis> {
    (then > NEVER).then_some(now - then)
}

impl PeerHistory {
    /// What was seen of an old address says nothing of a new one.
    pub fn readdress(&mut self, paths: DirectPaths, peer: Peer) {
        if paths == self.paths && peer == self.peer {
            return;
        }
        let address = |peer: &Peer, path: DirectPath| peer.address(path.to(), path.family());
        let kept =
            (paths & self.paths).filter(|path| address(&self.peer, path) == address(&peer, path));
        (DirectPaths::ALL - kept)
            .iter()
            .for_each(|path| self.by_path[path.index()] = PathHistory::default());
        self.tried = self.tried & kept;
        self.changed = self.changed & kept;
        self.paths = paths;
        self.peer = peer;
    }

    pub fn untried(&self) -> DirectPaths {
        self.paths - self.tried
    }

    /// The paths that once worked, are down, and have not been probed since `moment`.
    pub fn down_before(&self, moment: Millis) -> DirectPaths {
        self.paths.filter(|path| {
            let known = &self.by_path[path.index()];
            let is_untried = known.latest < moment && known.under_way == 0;
            known.is_down() && known.passed > NEVER && is_untried
        })
    }

    /// Returns how many more probes the outcome calls for.
    pub fn record(&mut self, path: DirectPath, began: Millis, outcome: &Outcome) -> usize {
        let known = &mut self.by_path[path.index()];
        known.under_way = known.under_way.saturating_sub(1);
        known.latest = known.latest.max(began);
        self.changed.add(path);
        match outcome {
            Outcome::Void => known.void = began >= known.latest,
            Outcome::Passed { micros, .. } => self.record_pass(path, began, *micros),
            // A later probe has passed already, so this was loss at worst.
            Outcome::Failed(failure) if began < known.passed => {
                if *failure == Failure::Unreachable && Some(began) > self.mended {
                    self.count(path, began, 1, 1);
                }
            }
            Outcome::Failed(failure) => return self.record_failure(path, began, failure),
        }
        0
    }

    fn record_pass(&mut self, path: DirectPath, began: Millis, micros: u32) {
        let before = self.by_path[path.index()];
        self.by_path[path.index()] = PathHistory {
            under_way: before.under_way,
            latest: before.latest,
            passed: began.max(before.passed),
            ..PathHistory::default()
        };
        if before.is_down() && began - before.since > OUTAGE {
            self.sent = 0.0;
            self.lost = 0.0;
            self.mended = Some(began);
        }
        let was_loss = !before.is_down() && !before.reached && Some(before.since) > self.mended;
        let lost = if was_loss { before.failures } else { 0 };
        self.count(path, began, 1 + lost, lost);
        if path.kind() == Kind::Udp {
            self.micros = match self.micros {
                0 => micros,
                average => average - average / 8 + micros / 8,
            };
        }
    }

    /// Returns how many more probes it calls for.
    fn record_failure(&mut self, path: DirectPath, began: Millis, failure: &Failure) -> usize {
        let known = &mut self.by_path[path.index()];
        let is_first = known.failures == 0;
        known.since = if is_first {
            began
        } else {
            known.since.min(began)
        };
        known.failures = known.failures.saturating_add(1);
        known.reached = *failure == Failure::Unanswered;
        known.void = false;
        let mut is_searching = false;
        if let Failure::TooBig(sizes) = failure {
            self.sizes = Some(*sizes);
            let is_exact = sizes.fails <= sizes.passes.saturating_add(1);
            is_searching = !is_exact && known.under_way == 0 && known.failures < SEARCH_LIMIT;
        }
        if is_first {
            usize::from(FAILURES) - 1
        } else {
            usize::from(is_searching)
        }
    }

    /// Counts probes towards the share that is lost, in which older ones weigh less.
    fn count(&mut self, path: DirectPath, began: Millis, sent: u8, lost: u8) {
        if path.kind() == Kind::FullSize {
            return;
        }
        let kept = 0.5f32.powf((began - self.counted).max(0) as f32 / LOSS_HALF_LIFE);
        self.sent = self.sent * kept + f32::from(sent);
        self.lost = self.lost * kept + f32::from(lost);
        self.counted = self.counted.max(began);
    }

    pub fn results(&mut self, now: Millis, everything: bool) -> Option<PeerResults> {
        let changed = std::mem::take(&mut self.changed);
        let paths = if everything { self.paths } else { changed };
        let run = |path: DirectPath| Some((path, self.by_path[path.index()].run(now)?));
        let runs: Vec<_> = paths.iter().filter_map(run).collect();
        (!runs.is_empty()).then(|| PeerResults {
            name: self.peer.name.clone(),
            lanes: runs,
            sent: self.sent,
            lost: self.lost,
            micros: self.micros,
            sizes: self.sizes,
        })
    }
}

pub struct CheckHistory {
    pub check: Check,
    pub began: Millis,
    /// A bit for each of the last tries that failed, the newest lowest.
    failed: u16,
    failure: Option<Failure>,
    passed: Millis,
    responder: Option<String>,
    changed: bool,
}

impl CheckHistory {
    pub fn new(check: Check) -> Self {
        Self {
            check,
            began: NEVER,
            failed: 0,
            failure: None,
            passed: NEVER,
            responder: None,
            changed: false,
        }
    }

    /// Soon while it is in doubt. One that is plainly down goes back to its period, so that it is
    /// not hammered.
    pub fn due(&self, period: Millis) -> Millis {
        self.began
            + if matches!(self.failed & 0xf, 0 | 0xf) {
                period
            } else {
                CHECK_RETRY
            }
    }

    pub fn record(&mut self, began: Millis, outcome: &Outcome) {
        match outcome {
            Outcome::Void => return,
            Outcome::Passed { responder, .. } => {
                (self.failed, self.passed, self.responder) =
                    (self.failed << 1, began, responder.clone());
            }
            Outcome::Failed(failure) => {
                (self.failed, self.failure) = (self.failed << 1 | 1, Some(failure.clone()))
            }
        }
        self.changed = true;
    }

    pub fn result(&mut self, now: Millis, everything: bool) -> Option<CheckResult> {
        let changed = std::mem::take(&mut self.changed);
        let recent = self.failed & 0xf;
        let failing =
            recent & 0b111 == 0b111 || recent != 0 && self.failed.count_ones() >= INTERMITTENT;
        (changed || everything && (self.passed > NEVER || self.failed != 0)).then(|| CheckResult {
            name: self.check.name.clone(),
            failure: self.failure.clone().filter(|_| failing),
            passed: age(now, self.passed),
            responder: self.responder.clone(),
        })
    }
}
