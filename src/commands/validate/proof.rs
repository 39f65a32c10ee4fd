//! Whether successive reports prove that the network works now. It uses only the coordinator's clock.

use std::collections::BTreeSet;
use std::time::Duration;

use criscope_proto::probes::report::{NodeVerdict, Report, Verdict};
use criscope_proto::text;
use jiff::{SignedDuration, Timestamp};

/// Between a report's time and its arrival in the API server.
const WRITE_TIME: SignedDuration = SignedDuration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Standing {
    Proved,
    Waiting(String),
    Failing(String),
}

pub struct Proof {
    selected: Option<BTreeSet<String>>,
    stable_for: Duration,
    /// The time of the report that was there when we began.
    old: Timestamp,
    /// Only probes from after this count.
    start: Option<Timestamp>,
    count: usize,
}

pub const NODES_NAMED: usize = 5;

impl Proof {
    pub fn new(first: &Report, selected: Option<BTreeSet<String>>, stable_for: Duration) -> Self {
        Self { selected, stable_for, old: first.updated, start: None, count: 0 }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn consider(&mut self, report: &Report) -> Standing {
        if report.updated == self.old {
            return Standing::Waiting("a report that is newer than this command".into());
        }
        let covered = report
            .nodes
            .iter()
            .filter(|node| node.ready && self.selected.as_ref().is_none_or(|s| s.contains(&node.name)));
        let troubled = covered.clone().any(|node| matches!(node.verdict, NodeVerdict::Faulty | NodeVerdict::Affected));
        let elsewhere = self.selected.is_some() && matches!(report.verdict, Verdict::Degraded | Verdict::NodeFault);
        if troubled || !(elsewhere || matches!(report.verdict, Verdict::Healthy | Verdict::Unknown)) {
            self.start = None;
            return Standing::Failing(report.summary.clone());
        }
        let start = *self.start.get_or_insert(report.updated + WRITE_TIME);
        // Probes from after the stable period also cover a fault that began just before its end.
        let needed = start.checked_add(self.stable_for).unwrap_or(Timestamp::MAX);
        let unproved: Vec<_> =
            covered.clone().filter(|node| node.proved_since < Some(needed)).map(|node| &node.name).collect();
        self.count = covered.count();
        match () {
            () if self.count == 0 => Standing::Waiting("a Ready node that the probes cover".into()),
            () if report.updated < needed && !self.stable_for.is_zero() => {
                Standing::Waiting("the network to stay healthy".into())
            }
            () if !unproved.is_empty() => {
                Standing::Waiting(format!("fresh probes of {}", text::list(&unproved, NODES_NAMED)))
            }
            () if report.verdict == Verdict::Unknown => Standing::Waiting("a verdict".into()),
            () => Standing::Proved,
        }
    }
}

#[cfg(test)]
mod tests {
    use criscope_proto::probes::report::Node;

    use super::*;

    /// Node `a` is well and `b` is as the verdict says; both were proved at `proved`.
    fn report(updated: i64, proved: i64, verdict: Verdict) -> Report {
        let at = |second| Timestamp::from_second(second).unwrap();
        let node = |name: &str, verdict, ready| Node {
            name: name.into(),
            verdict,
            ready,
            proved_since: Some(at(proved)),
            ..Node::default()
        };
        let b = if verdict == Verdict::NodeFault { NodeVerdict::Faulty } else { NodeVerdict::Healthy };
        let down = Node { proved_since: None, ..node("down", NodeVerdict::Unknown, false) };
        Report {
            updated: at(updated),
            verdict,
            nodes: vec![node("a", NodeVerdict::Healthy, true), node("b", b, true), down],
            ..Report::default()
        }
    }

    fn outcomes(selected: Option<&str>, stable: u64, reports: &[(i64, i64, Verdict)]) -> String {
        let selected = selected.map(|name| [name.into()].into());
        let mut proof = Proof::new(&report(0, 0, Verdict::Healthy), selected, Duration::from_secs(stable));
        let letter = |&(updated, proved, verdict)| match proof.consider(&report(updated, proved, verdict)) {
            Standing::Proved => 'P',
            Standing::Waiting(_) => 'w',
            Standing::Failing(_) => 'F',
        };
        reports.iter().map(letter).collect()
    }

    #[test]
    fn only_probes_from_after_the_start_and_after_the_last_fault_count() {
        use Verdict::*;
        assert_eq!(outcomes(None, 0, &[(0, 0, Healthy), (3, 2, Healthy), (9, 3, Healthy), (12, 4, Healthy)]), "wwwP");
        assert_eq!(outcomes(None, 0, &[(3, 2, Healthy), (6, 5, Degraded), (9, 8, Healthy), (12, 10, Healthy)]), "wFwP");
        assert_eq!(outcomes(None, 30, &[(3, 2, Healthy), (40, 33, Healthy), (43, 34, Healthy)]), "wwP");
    }

    #[test]
    fn a_selector_excuses_other_nodes_faults_but_not_the_clusters() {
        use Verdict::*;
        assert_eq!(outcomes(Some("a"), 0, &[(3, 2, NodeFault), (9, 8, NodeFault), (12, 11, Partitioned)]), "wPF");
        assert_eq!(outcomes(Some("b"), 0, &[(3, 2, NodeFault)]), "F");
        assert_eq!(outcomes(Some("down"), 0, &[(3, 2, Healthy), (9, 8, Healthy)]), "ww");
    }
}
