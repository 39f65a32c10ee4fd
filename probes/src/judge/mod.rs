//! Says who is at fault. It takes the evidence and the time, does no I/O, and returns the probes that it wants next.
//!
//! `reading` says what each result is worth, `lane` who is cut off on one path, and `verdict` what that makes of the
//! cluster. This file keeps verdicts from flapping, and `rows` writes the report.

mod blame;
mod evidence;
mod explain;
mod graph;
mod lane;
mod reading;
mod rows;
mod survey;
mod symptoms;
mod verdict;
mod words;

use std::collections::{BTreeMap, HashMap, HashSet};

use criscope_proto::probes::control::{Name, Peer};
use criscope_proto::probes::report::{Cause, Verdict};
use criscope_proto::probes::{Lane, Lanes, Side};
use criscope_proto::text;

pub use evidence::{Evidence, Facts, Id, Member, ZONE};
pub use rows::Clock;

use crate::plan::checks::{CLUSTER_IP, NODE_PORT};
use crate::{Millis, NEVER};
use blame::Blames;
use reading::Reader;
use survey::{IN, OUT, Summary};
use symptoms::Symptoms;
use verdict::{Findings, Judgement};

const SYMPTOM_LASTS: Millis = 8000;
const WORSE_AFTER: Millis = 1500;
const BETTER_AFTER: Millis = 10_000;
const UNKNOWN_AFTER: Millis = 30_000;
/// A new leader needs this long to learn again what the old one knew.
const TAKEOVER: Millis = 20_000;
/// For one agent at once: about what it can start before it is asked again.
const URGENT_LIMIT: usize = 12;

/// For each agent, the probes to make at once.
pub type Urgent = BTreeMap<Id, Vec<(Peer, Lanes)>>;

/// How long to wait after a step. A step costs more in a larger cluster, and a verdict takes several rounds of probes.
pub fn pause(nodes: usize, is_urgent: bool) -> Millis {
    (nodes as Millis / if is_urgent { 12 } else { 5 }).clamp(250, 1000)
}

#[derive(Default)]
pub struct Judge {
    worked: Lanes,
    node_port_worked: bool,
    never_worked: Lanes,
    /// Nodes that have just joined, and whose routes may not have come yet.
    newcomers: HashSet<Name>,
    suspects: [lane::Suspects; Lane::COUNT],
    first_seen: HashMap<(Name, String), Millis>,
    blames: Blames,
    shown: Judgement,
    since: Millis,
    /// Since when the evidence has given another verdict than the one shown, and whether a worse one.
    differing: Option<(Millis, bool)>,
    took_over: Option<Millis>,
    history: Vec<criscope_proto::probes::report::Change>,
}

impl Judge {
    pub fn new(now: Millis) -> Self {
        Self { since: now, ..Self::default() }
    }

    pub fn verdict(&self) -> Verdict {
        self.shown.verdict
    }

    pub fn summary(&self) -> &str {
        &self.shown.summary
    }

    pub fn blamed(&self) -> impl Iterator<Item = (&Name, Cause, &[String])> {
        self.blames.nodes.iter().map(|(name, blame)| (name, blame.fault.cause, &blame.fault.reasons[..]))
    }

    pub fn is_troubled(&self, node: &str) -> bool {
        self.blames.nodes.contains_key(node)
            || self.newcomers.contains(node)
            || self.suspects.iter().any(|suspects| suspects.contains_key(node))
    }

    /// Whether some node's rules for the ClusterIP look wrong.
    pub fn doubts_cluster_ip(&self) -> bool {
        self.first_seen.keys().any(|(node, key)| key.starts_with(CLUSTER_IP) && !self.is_troubled(node))
    }

    /// Changes whenever the report should be written without waiting for its heartbeat.
    pub fn headline(&self) -> u64 {
        let blamed: Vec<_> = self.blames.nodes.iter().map(|(name, blame)| (name, &blame.fault.reasons)).collect();
        crate::plan::hash((self.shown.verdict.name(), &self.shown.groups, blamed))
    }

    pub fn step(&mut self, evidence: &Evidence, now: Millis) -> Urgent {
        let reader = Reader::new(evidence, self.worked, now);
        let summaries = survey::survey(&reader);
        let down = summaries.iter().fold(Lanes::default(), |all, summary| all | summary.down[OUT]) & self.worked;
        // What was found during a larger fault has to be found again after it.
        let kept = if self.shows_cluster_wide() { Lanes::default() } else { down };
        (Lanes::ALL - kept).iter().for_each(|lane| self.suspects[lane.index()].clear());
        let examine = |lane: Lane| (lane, lane::examine(&reader, &summaries, lane, &mut self.suspects[lane.index()]));
        let findings = Findings { reader: &reader, summaries: &summaries, lanes: down.iter().map(examine).collect() };
        self.never_worked = findings.never_worked();
        let judgement = findings.cluster_wide().unwrap_or_else(|| self.judge_nodes(&findings));
        self.show(judgement, now);
        self.learn_what_works(evidence, &summaries);

        let mut urgent = Urgent::new();
        for (lane, finding) in &findings.lanes {
            for &(from, to) in &finding.wanted {
                let probes = urgent.entry(from).or_default();
                let probe = (evidence.members()[to].facts.peer.clone(), Lanes::from_iter([*lane]));
                probes.extend((probes.len() < URGENT_LIMIT && !probes.contains(&probe)).then_some(probe));
            }
        }
        urgent
    }

    fn learn_what_works(&mut self, evidence: &Evidence, summaries: &[Summary]) {
        let works = |lane: Lane| {
            let working = summaries.iter().filter(|summary| (summary.up[IN] & summary.up[OUT]).has(lane)).count();
            let has_family = |member: &&Member| member.facts.peer.address(lane.from(), lane.family()).is_some();
            2 * working > evidence.members().iter().filter(|member| member.takes_part()).filter(has_family).count()
        };
        self.worked = self.worked | (evidence.lanes - self.worked).filter(works);
        let mut checks = evidence.members().iter().flat_map(|member| &member.checks);
        self.node_port_worked = self.node_port_worked
            || checks
                .any(|(name, seen)| name.starts_with(NODE_PORT) && seen.as_ref().is_some_and(|c| c.passed > NEVER));
    }

    fn is_well(&self, reader: &Reader<'_>, id: Id, summary: &Summary) -> bool {
        let has_pods = reader.evidence.lanes.iter().any(|lane| lane.from() == Side::Pod || lane.to() == Side::Pod);
        reader.is_live(id, if has_pods { Side::Pod } else { Side::Node })
            && ((summary.failing() | summary.untested()) & self.worked).is_empty()
            && !(summary.up[OUT] & self.worked).is_empty()
    }

    fn judge_nodes(&mut self, findings: &Findings<'_>) -> Judgement {
        let Findings { reader, summaries, .. } = findings;
        let (evidence, now, mut symptoms) = (reader.evidence, reader.now, Symptoms::default());
        // While a larger fault is still shown, what is left of it is no node's.
        let faults = Some(findings.faults(&mut symptoms)).filter(|_| !self.shows_cluster_wide()).unwrap_or_default();
        findings.lesser_faults(&mut symptoms);
        symptoms::gather(reader, summaries, self.node_port_worked, &mut symptoms);
        let is_new = |id: &Id| reader.is_joining(*id) && !(summaries[*id].untested() & self.worked).is_empty();
        self.newcomers = (0..summaries.len()).filter(is_new).map(|id| evidence.members()[id].name().clone()).collect();
        symptoms.0.retain(|name, _| !self.newcomers.contains(name));
        let well: Vec<bool> =
            summaries.iter().enumerate().map(|(id, summary)| self.is_well(reader, id, summary)).collect();
        let may_clear = !self.is_taking_over(now);
        let capped = self.blames.update(faults, |name| Some(well[evidence.id(name)?] && may_clear), well.len(), now);

        let mut affected = self.lasting(symptoms, now);
        affected.retain(|name, _| !self.blames.nodes.contains_key(name));
        let faulty: Vec<_> = self.blames.nodes.keys().chain(capped.keys()).cloned().collect();
        let first = self.blames.nodes.values().map(|blame| &blame.fault).chain(capped.values()).next();
        let active = evidence.members().iter().filter(|member| member.takes_part()).count();
        let well = well.iter().filter(|well| **well).count();
        let (verdict, summary) = if let Some(fault) = first {
            let who = format!("{} {} at fault", text::list(&faulty, 3), if faulty.len() == 1 { "is" } else { "are" });
            (Verdict::NodeFault, format!("{who}: {}.", fault.reasons.join("; ")))
        } else if let Some((_, reasons)) = affected.first_key_value() {
            let names: Vec<_> = affected.keys().collect();
            let place = if names.len() >= active && active > 1 { "every node".into() } else { text::list(&names, 3) };
            (Verdict::Degraded, format!("The network is degraded on {place}: {}.", reasons[0]))
        } else if 2 * well > active {
            (Verdict::Healthy, format!("The network works on {}.", words::nodes(well)))
        } else {
            (Verdict::Unknown, format!("Only {well} of {} have been probed.", words::nodes(summaries.len())))
        };
        for (name, mut fault) in capped {
            fault.reasons.push("it is not blamed, since as many nodes are, or lately were, as may be".into());
            affected.insert(name, fault.reasons);
        }
        Judgement { verdict, summary, affected, ..Judgement::default() }
    }

    /// The symptoms that have gone on long enough to tell of.
    fn lasting(&mut self, symptoms: Symptoms, now: Millis) -> BTreeMap<Name, Vec<String>> {
        let (before, mut lasting) = (std::mem::take(&mut self.first_seen), BTreeMap::<_, Vec<_>>::new());
        for (node, reasons) in symptoms.0 {
            for (key, reason) in reasons {
                let key = (node.clone(), key);
                let since = before.get(&key).copied().unwrap_or(now);
                self.first_seen.insert(key, since);
                if now - since >= SYMPTOM_LASTS {
                    lasting.entry(node.clone()).or_default().push(reason);
                }
            }
        }
        lasting
    }

    fn shows_cluster_wide(&self) -> bool {
        matches!(self.shown.verdict, Verdict::Partitioned | Verdict::Outage)
    }

    fn is_taking_over(&self, now: Millis) -> bool {
        self.took_over.is_some_and(|at| now - at < TAKEOVER)
    }

    fn show(&mut self, judgement: Judgement, now: Millis) {
        let (old, new) = (self.shown.verdict, judgement.verdict);
        let worse = new != Verdict::Unknown && new > old;
        let wait = match (old, new) {
            _ if old == new => 0,
            (_, Verdict::Partitioned | Verdict::Outage) if worse || old == Verdict::Unknown => WORSE_AFTER,
            (_, Verdict::Unknown) if old != Verdict::NodeFault => UNKNOWN_AFTER,
            // Blame and symptoms have each had their own wait.
            (Verdict::Unknown | Verdict::NodeFault, _) => 0,
            _ if worse => 0,
            _ => BETTER_AFTER,
        };
        let (since, _) =
            *self.differing.insert(self.differing.filter(|(_, was)| *was == worse).unwrap_or((now, worse)));
        if now - since < wait || self.is_taking_over(now) && !worse && old != new && old != Verdict::Unknown {
            return;
        }
        (self.shown, self.differing) = (judgement, None);
        self.since = if old == new { self.since } else { now };
        if self.shows_cluster_wide() {
            self.blames.nodes.clear();
        }
    }
}
