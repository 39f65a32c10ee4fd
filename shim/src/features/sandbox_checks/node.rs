//! Whether the node as a whole has a problem. No I/O.

use std::collections::BTreeMap;

use criscope_report::{Condition, ConditionType};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::pods::PodUid;

const SEVERAL: usize = 3;
/// kubelet tries a sandbox again about every 15 s, so a failure that is older has no pod behind it any more.
const CURRENT_FOR: SignedDuration = SignedDuration::from_mins(2);
const POD_LIMIT: usize = 1024;

/// The pods for which CNI ADD has failed since it last succeeded for any.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddFailures {
    pods: BTreeMap<PodUid, Timestamp>,
    last_error: String,
}

impl AddFailures {
    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    /// For a `RunPodSandbox` that failed. It can fail for other reasons than the network, such as its image.
    pub fn failed(&mut self, pod: &PodUid, error: &str, timed_out: bool, now: Timestamp) {
        self.pods.retain(|_, at| now.duration_since(*at) < CURRENT_FOR);
        let about_network = ["setup network", "pod network", "cni", "plugin type"]
            .iter()
            .any(|words| error.to_lowercase().contains(words));
        if (about_network || timed_out) && self.pods.len() < POD_LIMIT {
            self.pods.insert(pod.clone(), now);
            self.last_error = error.into();
        }
    }

    pub fn current(&self, now: Timestamp) -> usize {
        self.pods.values().filter(|at| now.duration_since(**at) < CURRENT_FOR).count()
    }
}

/// `broken` counts those of the `once_healthy` sandboxes whose fault is confirmed.
pub fn condition(broken: usize, once_healthy: usize, threshold: f64, adds: &AddFailures, now: Timestamp) -> Condition {
    let (problem, reason, message) = if broken >= SEVERAL && broken as f64 / once_healthy as f64 >= threshold {
        (
            true,
            "SandboxesBroken",
            format!("{broken} of {once_healthy} pods have lost their network; `criscope check` on the node says how"),
        )
    } else if adds.current(now) >= SEVERAL {
        // The error names a sandbox, and a message that changed at each attempt would be written at each.
        let cause = adds.last_error.split_once("\": ").map_or(&adds.last_error[..], |(_, cause)| cause);
        (true, "SandboxCreationFailing", format!("CNI fails for several new pods and succeeds for none: {cause}"))
    } else {
        (false, "SandboxNetworksHealthy", "Pod networks are not failing across this node".into())
    };
    Condition { kind: ConditionType::SandboxNetworkProblem, problem, reason: reason.into(), message }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn it_takes_the_threshold_share_and_at_least_three() {
        let problem = |(broken, of)| condition(broken, of, 0.3, &AddFailures::default(), NOW).problem;
        assert_eq!([(0, 0), (2, 2), (3, 11), (3, 10), (33, 110)].map(problem), [false, false, false, true, true]);
    }

    #[test]
    fn cni_must_fail_for_several_pods_lately_and_succeed_for_none() {
        let mut adds = AddFailures::default();
        let problem = |adds: &AddFailures, now| condition(0, 0, 0.3, adds, now).problem;
        for (pod, error) in [("a", "failed to setup network"), ("a", "CNI"), ("b", "CNI"), ("c", "no pause image")] {
            adds.failed(&pod.into(), error, false, NOW);
        }
        assert!(!problem(&adds, NOW));
        adds.failed(&"c".into(), "failed to setup network for sandbox \"1\": no addresses", false, NOW);
        assert!(condition(0, 0, 0.3, &adds, NOW).message.ends_with("none: no addresses"));
        assert!(problem(&adds, NOW) && !problem(&adds, NOW + CURRENT_FOR));
        adds.succeeded();
        assert!(!problem(&adds, NOW));
    }
}
