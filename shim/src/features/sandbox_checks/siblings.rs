//! The node's other sandboxes, as a yardstick for one. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use super::evidence::{Evidence, Examination, Held};
use super::finding::{Basis, Fault, Finding, Outcome, PRIMARY, Side, Tally, Test};
use super::verdict::Case;
use crate::pods::Sandbox;

/// Sandboxes of one network that another is compared with.
pub const SIBLING_LIMIT: usize = 12;

#[derive(Default)]
pub struct Siblings {
    examined: Vec<Sibling>,
    /// Whether any sandbox has yet to be examined.
    has_pending: bool,
}

struct Sibling {
    examination: Arc<Examination>,
    owns_namespace: bool,
}

impl Siblings {
    pub fn among<'a>(others: impl Iterator<Item = &'a Case>) -> Self {
        let mut siblings = Self::default();
        let mut counts = HashMap::<&str, usize>::new();
        for other in others {
            siblings.has_pending |= other.evidence.is_none();
            let Some(Evidence::Examined(examination)) = &other.evidence else {
                continue;
            };
            let has_room = |network: &Arc<str>| {
                counts
                    .get(&**network)
                    .is_none_or(|count| *count < SIBLING_LIMIT)
            };
            if examination.networks.iter().any(has_room) {
                examination
                    .networks
                    .iter()
                    .for_each(|network| *counts.entry(network).or_default() += 1);
                let owns_namespace = other.memory.owns_namespace;
                siblings.examined.push(Sibling {
                    examination: examination.clone(),
                    owns_namespace,
                });
            }
        }
        siblings
    }

    /// Whether waiting a moment would give more to compare with.
    pub fn are_too_few(&self) -> bool {
        self.has_pending && self.examined.len() < SIBLING_LIMIT
    }

    /// Notes on a finding that fails how the same test went for them, on the same network.
    pub fn compare(&self, finding: &mut Finding) {
        let tally = finding.fault().map(|_| self.tally(finding));
        if let (Some(tally), Outcome::Fails(fault)) = (tally, &mut finding.outcome) {
            fault.siblings = tally;
        }
    }

    fn tally(&self, finding: &Finding) -> Tally {
        let is_same = |other: &&Finding| {
            other.test == finding.test
                && other.key == finding.key
                && other.network == finding.network
        };
        // What a pod has arranged for itself says nothing of what the CNI does.
        let is_typical =
            |sibling: &&Sibling| !sibling.owns_namespace || finding.test.side() == Side::Host;
        let mut tally = Tally::default();
        for sibling in self.examined.iter().filter(is_typical) {
            match sibling
                .examination
                .findings
                .iter()
                .find(is_same)
                .map(|same| &same.outcome)
            {
                Some(Outcome::Holds) => tally.hold += 1,
                Some(Outcome::Fails(_)) => tally.fail += 1,
                Some(Outcome::Disproved(_)) => tally.disproved += 1,
                None => {}
            }
        }
        tally
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Held> {
        let typical = self
            .examined
            .iter()
            .filter(|sibling| !sibling.owns_namespace);
        typical.flat_map(|sibling| &sibling.examination.held)
    }
}

/// Adds the finding that only a view of the whole node gives: another pod has one of this one's addresses.
pub fn compare_addresses<'a>(
    own: &mut Examination,
    mut others: impl Iterator<Item = (&'a Sandbox, &'a Case)>,
) {
    let Some(network) = own
        .held
        .iter()
        .find(|held| held.is_pod_ip)
        .map(|held| held.network.clone())
    else {
        return;
    };
    let outcome = match others
        .find_map(|(other, case)| Some((other, own.clash_with(case.examination()?)?)))
    {
        Some((other, ip)) => {
            let reason = format!("pod {} has this pod's address, {ip}, too", other.pod.name);
            Outcome::Fails(Fault::of_pod(Basis::Needed, reason))
        }
        None => Outcome::Holds,
    };
    own.findings.push(Finding {
        network,
        key: Test::Unique.key(PRIMARY, None),
        test: Test::Unique,
        outcome,
    });
    // This is the last, and they are kept for as long as the sandbox runs.
    own.findings.shrink_to_fit();
}
