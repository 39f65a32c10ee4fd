//! The judge's state as a report. It is also all that the next leader knows, so each part of the
//! judge has a `restore` that reads its own share back.

mod history;
#[cfg(test)]
mod limits_tests;
mod tenants;

use std::collections::BTreeSet;

use criscope_proto::probes::control::Name;
use criscope_proto::probes::report::{
    self, Cause, LeftOut, NeverWorked, NodeVerdict, Report, Verdict,
};
use criscope_proto::probes::{DirectPaths, Side};

pub use history::History;

use super::blame::Blames;
use super::evidence::{CheckResults, Id, Member};
use super::never_worked::{Trust, Worked};
use super::reading::Reader;
use super::standing::Standings;
use super::totals::{Totals, on_any_node};
use super::verdict::Shown;
use super::{checks, new_pods, words};
use crate::time::{Clock, Millis, NEVER};

const FAILING_CHECK_LIMIT: usize = 8;

/// What a report is written from.
pub struct Writer<'a> {
    pub reader: &'a Reader<'a>,
    pub totals: &'a [Totals],
    pub is_healthy: &'a [bool],
    pub shown: &'a Shown,
    pub blames: &'a Blames,
    pub worked: &'a Worked,
    pub standings: &'a Standings,
    /// The label that gives each node's `group`.
    pub group_by: &'a str,
    pub clock: Clock,
}

impl Writer<'_> {
    /// All but the history, the cluster's id and the report's life.
    pub fn report(&self) -> Report {
        let judgement = self.shown.judgement();
        let names = |group: &Vec<Name>| group.iter().map(ToString::to_string).collect();
        let never_worked = self.worked.never_worked();
        let notes = [note_on(&never_worked), tenants::note(self.reader)];
        let deleted = self.blames.deleted().iter();
        let paths = on_any_node(self.totals, |node| node.expected);
        let failing_checks = self.failing_checks().into_iter().enumerate();
        Report {
            format_version: report::FORMAT_VERSION,
            updated: self.clock.wall,
            verdict: judgement.verdict,
            since: self.clock.timestamp(self.shown.since()),
            summary: judgement.summary.clone(),
            advice: self.advice(),
            notes: notes.into_iter().flatten().collect(),
            groups: judgement.groups.iter().map(names).collect(),
            explained_by: judgement.explained_by.clone(),
            grouped_by: self.group_by.into(),
            paths: paths.names(),
            worked: self.worked.names(),
            worked_in_part: self.worked.paths.in_part().names(),
            never_worked,
            failing_services: tenants::failing_services(self.reader),
            nodes: failing_checks
                .map(|(id, failing)| self.node(id, paths, failing))
                .collect(),
            left_out: self.left_out(),
            deleted_while_blamed: deleted.map(|at| self.clock.timestamp(*at)).collect(),
            ..Report::default()
        }
    }

    fn advice(&self) -> String {
        let verdict = self.shown.judgement().verdict;
        let blamed = self.blames.faults().next();
        let cause = blamed.map(|(_, fault)| fault.cause);
        let is_most_pressing = |member: &Member| match blamed {
            Some((node, _)) => node == member.name() && cause == Some(Cause::NewPodsFailing),
            None => matches!(verdict, Verdict::Healthy | Verdict::Degraded),
        };
        let mut members = self.reader.evidence.members().iter();
        match members.find(|it| is_most_pressing(it) && new_pods::lacks_addresses(&it.facts)) {
            Some(member) => words::advice_on_addresses(member.name()),
            None => words::advice(verdict, cause).into(),
        }
    }

    fn left_out(&self) -> Vec<LeftOut> {
        let is_blamed = |id: &Id| self.blames.get(self.reader.name(*id)).is_some();
        let unblamed = (0..self.totals.len()).filter(|id| !is_blamed(id));
        let left_out = |id| self.standings.left_out(self.reader, id);
        unblamed.filter_map(left_out).collect()
    }

    /// For each node. A NodePort is listed for the node that it is on, too.
    fn failing_checks(&self) -> Vec<Vec<String>> {
        let mut failing = vec![Vec::new(); self.totals.len()];
        for (id, member) in self.reader.members() {
            let has_failed = |name, results| checks::failure(self.reader, name, results).is_some();
            for (name, results) in member.checks.iter().chain(&member.tenant_checks) {
                if !self.reader.is_live(id, Side::Node)
                    || !results.iter().any(|it| has_failed(name, it))
                {
                    continue;
                }
                for node in BTreeSet::from([id, checks::subject(self.reader, id, name)]) {
                    if failing[node].len() < FAILING_CHECK_LIMIT {
                        failing[node].push(name.to_string());
                    }
                }
            }
        }
        failing
    }

    /// `paths` are those that any node probes.
    fn node(&self, id: Id, paths: DirectPaths, failing_checks: Vec<String>) -> report::Node {
        let member = self.reader.member(id);
        let totals = &self.totals[id];
        let blame = self.blames.get(member.name());
        let (verdict, reasons) = self.node_verdict(id);
        let proved_since = match verdict {
            NodeVerdict::Healthy => self.proved_since(id),
            _ => None,
        };
        let group = member.facts.labels.get(self.group_by);
        let to_whole_percent = |share: f32| f64::from((share * 100.0).round()) / 100.0;
        report::Node {
            name: member.name().to_string(),
            verdict,
            reasons,
            ready: member.facts.ready_since.is_some(),
            group: group.cloned().unwrap_or_default(),
            since: blame.map(|blame| self.clock.timestamp(blame.since)),
            cause: blame.map(|blame| blame.fault.cause),
            failing: totals.failing().names(),
            untested: totals.untested().names(),
            unprobed: (paths - totals.expected).names(),
            failing_checks,
            proved_since: proved_since.map(|at| self.clock.timestamp(at)),
            latency_ms: median_latency_ms(member),
            loss: totals.loss().map(to_whole_percent),
        }
    }

    fn node_verdict(&self, id: Id) -> (NodeVerdict, Vec<String>) {
        let name = self.reader.name(id);
        if let Some(blame) = self.blames.get(name) {
            (NodeVerdict::Faulty, blame.fault.reasons.clone())
        } else if let Some(reasons) = self.shown.judgement().affected.get(name) {
            (NodeVerdict::Affected, reasons.clone())
        } else if self.is_healthy[id] {
            (NodeVerdict::Healthy, Vec::new())
        } else {
            (NodeVerdict::Unknown, vec![self.why_unknown(id)])
        }
    }

    fn why_unknown(&self, id: Id) -> String {
        if let Some(left_out) = self.standings.left_out(self.reader, id) {
            left_out.reason
        } else if self.reader.is_joining(id) {
            "it has just joined, and not every path has worked yet".into()
        } else {
            "its paths are being probed".into()
        }
    }

    /// Every probe from and to the node that counts has passed since then.
    fn proved_since(&self, id: Id) -> Option<Millis> {
        let mut proved = self.totals[id].proved?;
        for (check, results) in &self.reader.member(id).checks {
            if !checks::can_be_judged(self.reader, id, check) {
                continue;
            }
            match self.worked.checks.trust(check) {
                Trust::NeverWorked => {}
                Trust::Undecided if !self.reader.is_only_node() => return None,
                Trust::Undecided | Trust::Counts => {
                    proved = proved.min(self.last_pass(check, results.as_ref()?)?);
                }
            }
        }
        (proved > NEVER).then_some(proved)
    }

    /// `None` while it fails.
    fn last_pass(&self, check: &str, results: &CheckResults) -> Option<Millis> {
        let failure = checks::failure(self.reader, check, results);
        failure.is_none().then_some(results.passed)
    }
}

/// Over its peers, to two decimal places.
fn median_latency_ms(member: &Member) -> Option<f64> {
    let planned = member.links.iter().filter(|link| link.planned);
    let mut micros: Vec<_> = planned.map(|link| link.micros).collect();
    micros.retain(|micros| *micros > 0);
    micros.sort_unstable();
    let median = micros.get(micros.len() / 2)?;
    Some(f64::from(median / 10) / 100.0)
}

fn note_on(never_worked: &[NeverWorked]) -> Option<String> {
    if never_worked.is_empty() {
        return None;
    }
    let setting = NeverWorked::setting(never_worked);
    Some(format!(
        "Some paths have never worked, and are no part of the verdict. If that is meant, add them \
         to those that are off: {setting}"
    ))
}
