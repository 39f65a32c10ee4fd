//! Whether a sandbox may be recreated, and whether that helped. No I/O.
//!
//! One repair runs at a time. A dry-run Eviction uses up nothing of a disruption budget, so two at once could both
//! pass it; and when many sandboxes break together, the first repair shows whether any will help.

use std::collections::{BTreeMap, BTreeSet};

use criscope_proto::admin::PodName;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::pods::specs::{PodPhase, PodSpec};
use crate::pods::{PodUid, SandboxId};

const REPAIRS_PER_POD: usize = 3;
const BUDGET_WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// Beyond the pod's grace period.
const STOP_WITHIN: SignedDuration = SignedDuration::from_secs(30);
const RETURN_WITHIN: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Objection {
    #[error("its sandbox has never been healthy, so a new one would most likely be no better")]
    NeverHealthy,
    #[error("CNI is failing for new pods, so this one might not come back")]
    AddsFailing,
    #[error("it has been recreated {REPAIRS_PER_POD} times in an hour")]
    BudgetSpent,
    #[error("recreating pod {0} did not help; repairs resume when a sandbox passes what that one fails")]
    Breaker(PodName),
    #[error("it is a static pod")]
    Static,
    #[error("it is terminating")]
    Terminating,
    #[error("it runs to completion, and kubelet would not start it again, or would count it as done")]
    RunsOnce,
    #[error("its annotation asks only for reports")]
    ReportOnly,
    #[error("a disruption budget does not allow it now")]
    Disruption,
    #[error("the API server cannot confirm that it is safe: {0}")]
    Api(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    pub pod: PodUid,
    pub name: PodName,
    /// The one that kubelet is told is not ready.
    pub sandbox: SandboxId,
    pub began: Timestamp,
    stop_by: Timestamp,
    /// Of all the pod's containers, before.
    pub restarts: u32,
    faults: BTreeSet<String>,
    /// What the old sandbox passed.
    pub passed: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Breaker {
    name: PodName,
    faults: BTreeSet<String>,
}

/// How the pod under repair stands.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    NotStopped,
    Underway,
    BackHealthy,
    BackBroken,
    PodGone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Helped,
    InVain,
    /// kubelet never stopped the sandbox.
    Withdrawn,
    Abandoned,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Repairs {
    pub current: Option<Repair>,
    history: BTreeMap<PodUid, Vec<Timestamp>>,
    breaker: Option<Breaker>,
}

/// What rules a pod out for good, or for as long as it is what it is.
pub fn objection_to(spec: &PodSpec) -> Option<Objection> {
    let is_job = spec.owner.as_ref().is_some_and(|(kind, _)| kind == "Job");
    match spec {
        PodSpec { is_static: true, .. } => Some(Objection::Static),
        PodSpec { deleting: true, .. } | PodSpec { phase: PodPhase::Finished, .. } => Some(Objection::Terminating),
        _ if is_job || !spec.always_restarts => Some(Objection::RunsOnce),
        _ => None,
    }
}

impl Repairs {
    pub fn objection(&self, pod: &PodUid, was_healthy: bool, adds_failing: bool, now: Timestamp) -> Option<Objection> {
        let recent = self.history.get(pod).into_iter().flatten().filter(|at| now.duration_since(**at) < BUDGET_WINDOW);
        match &self.breaker {
            _ if !was_healthy => Some(Objection::NeverHealthy),
            _ if recent.count() >= REPAIRS_PER_POD => Some(Objection::BudgetSpent),
            Some(breaker) => Some(Objection::Breaker(breaker.name.clone())),
            None => adds_failing.then_some(Objection::AddsFailing),
        }
    }

    pub fn begin(
        &mut self,
        spec: &PodSpec,
        sandbox: SandboxId,
        faults: BTreeSet<String>,
        passed: BTreeSet<String>,
        now: Timestamp,
    ) {
        self.history.entry(spec.pod.uid.clone()).or_default().push(now);
        self.history.values_mut().for_each(|times| times.retain(|at| now.duration_since(*at) < BUDGET_WINDOW));
        self.history.retain(|_, times| !times.is_empty());
        let stop_by = now.saturating_add(spec.grace_period + STOP_WITHIN).unwrap_or(now);
        let (pod, name, restarts) = (spec.pod.uid.clone(), spec.pod.name.clone(), spec.restarts());
        self.current = Some(Repair { pod, name, sandbox, began: now, stop_by, restarts, faults, passed });
    }

    /// Ends the current repair, if it is over.
    pub fn advance(&mut self, progress: Progress, now: Timestamp) -> Option<(Repair, Outcome)> {
        let late = now.duration_since(self.current.as_ref()?.stop_by);
        let outcome = match progress {
            Progress::BackHealthy => Outcome::Helped,
            Progress::BackBroken => Outcome::InVain,
            Progress::PodGone => Outcome::Abandoned,
            Progress::NotStopped if late.is_positive() => Outcome::Withdrawn,
            Progress::Underway if late > RETURN_WITHIN => Outcome::InVain,
            Progress::NotStopped | Progress::Underway => return None,
        };
        let repair = self.current.take()?;
        if outcome == Outcome::InVain {
            self.breaker = Some(Breaker { name: repair.name.clone(), faults: repair.faults.clone() });
        }
        Some((repair, outcome))
    }

    /// For a sandbox that is new, or was broken, and in which these findings hold.
    pub fn newly_sound(&mut self, holding: &BTreeSet<String>) {
        self.breaker.take_if(|breaker| breaker.faults.is_subset(holding));
    }

    pub fn is_halted(&self) -> bool {
        self.breaker.is_some()
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn keys(keys: &[&str]) -> BTreeSet<String> {
        keys.iter().map(|key| key.to_string()).collect()
    }

    fn begin(repairs: &mut Repairs, now: Timestamp) {
        repairs.begin(&PodSpec::example(), "s".into(), keys(&["arp"]), keys(&[]), now);
    }

    fn objection(repairs: &Repairs, pod: &str, now: Timestamp) -> Option<Objection> {
        repairs.objection(&pod.into(), true, false, now)
    }

    #[test]
    fn pods_that_would_not_come_back_are_spared() {
        let objection = |change: fn(&mut PodSpec)| {
            let mut spec = PodSpec::example();
            change(&mut spec);
            objection_to(&spec)
        };
        assert_eq!(objection(|_| {}), None);
        assert_eq!(objection(|spec| spec.is_static = true), Some(Objection::Static));
        assert_eq!(objection(|spec| spec.deleting = true), Some(Objection::Terminating));
        assert_eq!(objection(|spec| spec.always_restarts = false), Some(Objection::RunsOnce));
        assert_eq!(objection(|spec| spec.owner = Some(("Job".into(), "j".into()))), Some(Objection::RunsOnce));
        assert_eq!(Repairs::default().objection(&"u".into(), false, false, NOW), Some(Objection::NeverHealthy));
        assert_eq!(Repairs::default().objection(&"u".into(), true, true, NOW), Some(Objection::AddsFailing));
    }

    #[test]
    fn a_pod_is_recreated_three_times_an_hour_at_most() {
        let mut repairs = Repairs::default();
        for _ in 0..3 {
            assert_eq!(objection(&repairs, "u", NOW), None);
            begin(&mut repairs, NOW);
            repairs.advance(Progress::BackHealthy, NOW);
        }
        assert_eq!(objection(&repairs, "u", NOW + 59.minutes()), Some(Objection::BudgetSpent));
        assert_eq!((objection(&repairs, "other", NOW), objection(&repairs, "u", NOW + 1.hour())), (None, None));
    }

    #[test]
    fn a_repair_in_vain_halts_all_until_a_sandbox_passes_the_same_test() {
        for (progress, after) in [(Progress::BackBroken, 1.second()), (Progress::Underway, 4.minutes())] {
            let mut repairs = Repairs::default();
            begin(&mut repairs, NOW);
            assert_eq!(repairs.advance(progress, NOW + after).unwrap().1, Outcome::InVain);
            repairs.newly_sound(&keys(&["veth"]));
            assert!(matches!(objection(&repairs, "other", NOW + 100.hours()), Some(Objection::Breaker(_))));
            repairs.newly_sound(&keys(&["veth", "arp"]));
            assert_eq!(objection(&repairs, "other", NOW), None);
        }
    }

    #[test]
    fn the_mark_is_withdrawn_only_after_the_pods_grace_period() {
        let mut repairs = Repairs::default();
        begin(&mut repairs, NOW);
        assert_eq!(repairs.advance(Progress::NotStopped, NOW + 60.seconds()), None);
        assert_eq!(repairs.advance(Progress::NotStopped, NOW + 61.seconds()).unwrap().1, Outcome::Withdrawn);
        assert!(repairs.current.is_none());
    }
}
