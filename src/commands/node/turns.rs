//! Nodes take turns through one Lease. A new DaemonSet starts everywhere at once, whatever its `maxUnavailable`.

use std::collections::BTreeMap;

use criscope_probes::coordinator::bounded;
use criscope_report::ApiError;
use criscope_report::k8s_openapi::api::coordination::v1::Lease;
use criscope_report::kube::api::PostParams;
use criscope_report::kube::{Api, ResourceExt};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const LEASE: &str = "criscope-shim";
const ANNOTATION: &str = "criscope.io/roll-out";
/// A node that has not finished by then may have been killed by what it was doing.
const TURN_LIMIT: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    Ours,
    Wait,
    Stopped { node: String, error: String },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Ledger {
    /// The nodes that are changing, with the revision and since when.
    active: BTreeMap<String, (String, Timestamp)>,
    /// The revision, the node and the error.
    failed: Option<(String, String, String)>,
    /// The last revision that has worked on some node.
    proven: String,
}

impl Ledger {
    fn ask(&mut self, node: &str, revision: &str, at_once: usize, now: Timestamp) -> Turn {
        let overdue = |_: &String, (_, since): &mut (String, Timestamp)| now.duration_since(*since) > TURN_LIMIT;
        for (node, (revision, _)) in self.active.extract_if(.., overdue).collect::<Vec<_>>() {
            self.fail(&node, &revision, "it did not finish within 10 minutes");
        }
        // A revision is tried on one node before it goes to several.
        let room = if self.proven == revision { at_once } else { 1 };
        match self.failed.clone().filter(|(failed, ..)| failed == revision) {
            Some((_, node, error)) => Turn::Stopped { node, error },
            None if self.active.len() >= room && !self.active.contains_key(node) => Turn::Wait,
            None => {
                let since = self.active.get(node).filter(|(same, _)| same == revision).map_or(now, |(_, since)| *since);
                self.active.insert(node.into(), (revision.into(), since));
                Turn::Ours
            }
        }
    }

    fn fail(&mut self, node: &str, revision: &str, error: &str) {
        if self.failed.as_ref().is_none_or(|(failed, ..)| failed != revision) {
            self.failed = Some((revision.into(), node.into(), error.into()));
        }
    }

    fn finish(&mut self, node: &str, revision: &str, error: Option<&str>) {
        match (self.active.remove(node), error) {
            (_, Some(error)) => self.fail(node, revision, error),
            (Some(_), None) => self.proven = revision.into(),
            (None, None) => {}
        }
    }
}

pub struct Turns {
    leases: Api<Lease>,
    node: String,
    revision: String,
    at_once: usize,
}

impl Turns {
    pub fn new(leases: Api<Lease>, args: &super::Args) -> Self {
        Self { leases, node: args.name.clone(), revision: args.revision.clone(), at_once: args.at_once.into() }
    }

    pub async fn ask(&self) -> Result<Turn, ApiError> {
        self.update(|ledger| ledger.ask(&self.node, &self.revision, self.at_once, Timestamp::now())).await
    }

    pub async fn finish(&self, error: Option<&str>) -> Result<(), ApiError> {
        self.update(|ledger| ledger.finish(&self.node, &self.revision, error)).await
    }

    async fn update<T>(&self, change: impl Fn(&mut Ledger) -> T) -> Result<T, ApiError> {
        loop {
            let mut lease = bounded(self.leases.get(LEASE)).await?;
            let before =
                lease.annotations().get(ANNOTATION).map_or(Ok(Ledger::default()), |json| serde_json::from_str(json));
            let before = before.map_err(|_| ApiError::Client("the Lease's annotation is damaged; remove it"))?;
            let mut ledger = before.clone();
            let result = change(&mut ledger);
            if ledger == before {
                return Ok(result);
            }
            lease.annotations_mut().insert(ANNOTATION.into(), serde_json::json!(ledger).to_string());
            match bounded(self.leases.replace(LEASE, &PostParams::default(), &lease)).await {
                Err(error) if error.code() == Some(409) => {}
                written => return written.map(|_| result),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn stopped(turn: Turn) -> Option<String> {
        if let Turn::Stopped { node, .. } = turn { Some(node) } else { None }
    }

    #[test]
    fn one_node_goes_first_then_a_few_and_a_failure_stops_only_its_revision() {
        let mut ledger = Ledger::default();
        assert_eq!(["a", "b", "a"].map(|node| ledger.ask(node, "1", 2, NOW)), [Turn::Ours, Turn::Wait, Turn::Ours]);
        ledger.finish("a", "1", None);
        assert_eq!(["b", "c", "d"].map(|node| ledger.ask(node, "1", 2, NOW)), [Turn::Ours, Turn::Ours, Turn::Wait]);
        ledger.finish("b", "1", Some("no"));
        ledger.finish("c", "1", None);
        assert_eq!(["b", "d"].map(|node| stopped(ledger.ask(node, "1", 2, NOW)).unwrap()), ["b", "b"]);
        assert_eq!(["d", "b"].map(|node| ledger.ask(node, "2", 2, NOW)), [Turn::Ours, Turn::Wait]);
    }

    #[test]
    fn a_node_that_never_finishes_has_failed_even_if_its_pod_keeps_coming_back() {
        let mut ledger = Ledger::default();
        assert_eq!([NOW, NOW + TURN_LIMIT].map(|now| ledger.ask("a", "1", 1, now)), [Turn::Ours, Turn::Ours]);
        assert_eq!(stopped(ledger.ask("b", "1", 1, NOW + TURN_LIMIT * 2)).unwrap(), "a");
    }
}
