//! From what was found to a verdict. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use criscope_proto::admin::Verdict;
use serde::{Deserialize, Serialize};

use super::cni::Answer;
use super::kernel::Examination;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    /// A pod that owns its namespace can change the outcome on purpose.
    Pod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Kernel,
    Behaviour,
    /// A plugin's files. They say nothing of whether packets pass.
    Records,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub key: String,
    pub side: Side,
    pub source: Source,
    /// Whether ADD said that it would hold. Anything else is a fault only if it once held.
    pub promised: bool,
    /// What is wrong, if it does not hold.
    pub fault: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Evidence {
    /// Nothing is checked, for this reason.
    Exempt(String),
    Unavailable(String),
    Examined(Examination),
}

/// What is remembered of a sandbox, also across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub was_healthy: bool,
    /// The keys of the findings that have held while it was healthy.
    pub passed: BTreeSet<String>,
    pub owns_namespace: bool,
    pub veths: BTreeMap<String, u32>,
}

/// The latest from each source. They arrive apart, so that a plugin that hangs delays nothing else.
#[derive(Clone, Debug, Default)]
pub struct Case {
    pub memory: Memory,
    pub evidence: Option<Evidence>,
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    /// The keys of the faults that the kernel or behaviour shows. Only these lead to a repair or a condition.
    pub confirmed: BTreeSet<String>,
    /// The keys of the findings that hold, if no fault is confirmed and nothing is in doubt.
    pub sound: Option<BTreeSet<String>>,
}

impl Judgement {
    pub fn plain(verdict: Verdict, reason: &str) -> Self {
        Self { verdict, reasons: vec![reason.into()], confirmed: BTreeSet::new(), sound: None }
    }
}

impl Case {
    pub fn examination(&self) -> Option<&Examination> {
        if let Some(Evidence::Examined(examination)) = &self.evidence { Some(examination) } else { None }
    }

    /// `None` until there is enough to go by.
    pub fn judge(&self) -> Option<Judgement> {
        let examination = match self.evidence.as_ref()? {
            Evidence::Exempt(reason) => return Some(Judgement::plain(Verdict::Unsupported, reason)),
            Evidence::Unavailable(reason) => return Some(Judgement::plain(Verdict::Unknown, reason)),
            Evidence::Examined(examination) => examination,
        };
        let owned = self.memory.owns_namespace;
        let findings = examination.findings.iter().filter(|finding| !owned || finding.side == Side::Host);
        let (holding, failing): (Vec<_>, Vec<_>) = findings.partition(|finding| finding.fault.is_none());
        let faults: Vec<_> = failing
            .into_iter()
            .filter(|finding| finding.promised || self.memory.passed.contains(&finding.key))
            .collect();
        let confirmed: BTreeSet<_> =
            faults.iter().filter(|fault| fault.source != Source::Records).map(|fault| fault.key.clone()).collect();
        // A missing route explains a neighbour's silence better than the silence does.
        let explained = faults.iter().any(|fault| fault.source == Source::Kernel);
        let told = faults.iter().filter(|fault| !explained || fault.source != Source::Behaviour);
        let mut reasons: Vec<_> = told.filter_map(|fault| fault.fault.clone()).collect();

        let examined = examination.doubts.is_empty() && holding.iter().any(|finding| finding.source != Source::Records);
        let sound =
            (examined && confirmed.is_empty()).then(|| holding.iter().map(|finding| finding.key.clone()).collect());
        // CHECK looks inside the namespace too.
        let not_asked = Answer::Unsupported(
            "the pod or its runtime owns its network namespace, so only the node's side is checked".into(),
        );
        let (verdict, remark) = match if owned { Some(&not_asked) } else { self.answer.as_ref() } {
            Some(Answer::Failed(reason)) if sound.is_some() && faults.is_empty() => {
                (Verdict::Broken, Some(format!("{reason} (the kernel shows no fault, so this may be harmless)")))
            }
            Some(Answer::Failed(reason)) => (Verdict::Broken, Some(reason.clone())),
            _ if !faults.is_empty() => (Verdict::Broken, None),
            None | Some(Answer::Passed) if examined => (Verdict::Healthy, None),
            None => return None,
            Some(Answer::Unknown(reason) | Answer::Unsupported(reason)) if examined => {
                (Verdict::Healthy, Some(reason.clone()))
            }
            Some(Answer::Unknown(reason)) => (Verdict::Unknown, Some(reason.clone())),
            Some(_) if !examination.doubts.is_empty() => (Verdict::Unknown, None),
            Some(Answer::Passed) => (Verdict::Healthy, None),
            Some(Answer::Unsupported(reason)) => (Verdict::Unsupported, Some(reason.clone())),
        };
        reasons.extend(remark.into_iter().chain(examination.doubts.iter().cloned()));
        Some(Judgement { verdict, reasons, confirmed, sound })
    }

    pub fn learn(&mut self, judgement: &Judgement) {
        let veths = self.examination().map(|examination| examination.veths.clone());
        self.memory.veths.extend(veths.into_iter().flatten());
        if let Some(holding) = &judgement.sound {
            self.memory.was_healthy = true;
            self.memory.passed.extend(holding.iter().cloned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(key: &str, side: Side, source: Source, promised: bool, holds: bool) -> Finding {
        Finding { key: key.into(), side, source, promised, fault: (!holds).then(|| key.into()) }
    }

    fn judge(case: &mut Case, finding: Finding, answer: Answer) -> (Verdict, bool) {
        let findings = vec![self::finding("veth", Side::Host, Source::Kernel, true, true), finding];
        (case.evidence, case.answer) =
            (Some(Evidence::Examined(Examination { findings, ..Default::default() })), Some(answer));
        let judgement = case.judge().unwrap();
        case.learn(&judgement);
        (judgement.verdict, !judgement.confirmed.is_empty())
    }

    #[test]
    fn what_was_not_promised_can_fail_only_after_it_has_passed() {
        let mut case = Case::default();
        let verdicts = [false, true, false]
            .map(|holds| judge(&mut case, finding("arp", Side::Pod, Source::Behaviour, false, holds), Answer::Passed));
        assert_eq!(verdicts, [(Verdict::Healthy, false), (Verdict::Healthy, false), (Verdict::Broken, true)]);
    }

    #[test]
    fn the_kernel_decides_whatever_check_says() {
        for answer in [Answer::Passed, Answer::Unknown("hung".into()), Answer::Unsupported("0.3.1".into())] {
            for (holds, expected) in [(true, (Verdict::Healthy, false)), (false, (Verdict::Broken, true))] {
                let mut case = Case::default();
                assert_eq!(
                    judge(&mut case, finding("route", Side::Pod, Source::Kernel, true, holds), answer.clone()),
                    expected
                );
                assert_eq!(case.memory.was_healthy, holds);
            }
        }
    }

    #[test]
    fn a_plugin_or_its_files_alone_confirm_nothing() {
        let lease = |holds| finding("lease", Side::Host, Source::Records, true, holds);
        assert_eq!(
            judge(&mut Case::default(), lease(true), Answer::Failed("promiscuous".into())),
            (Verdict::Broken, false)
        );
        assert_eq!(judge(&mut Case::default(), lease(false), Answer::Passed), (Verdict::Broken, false));
    }

    #[test]
    fn a_pod_that_owns_its_namespace_is_judged_on_the_nodes_side_alone() {
        for (side, expected) in [(Side::Pod, Verdict::Healthy), (Side::Host, Verdict::Broken)] {
            let mut case = Case { memory: Memory { owns_namespace: true, ..Default::default() }, ..Default::default() };
            assert_eq!(
                judge(
                    &mut case,
                    finding("route", side, Source::Kernel, true, false),
                    Answer::Failed("no route".into())
                )
                .0,
                expected
            );
        }
    }
}
