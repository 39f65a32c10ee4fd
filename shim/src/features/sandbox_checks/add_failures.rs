//! The new pods for which CNI ADD has failed since it last succeeded for any. No I/O.

use std::collections::BTreeMap;

use criscope_proto::cri::PodSandboxConfig;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// kubelet tries a sandbox again about every 15 s, so a failure that is older has no pod behind it any more.
const CURRENT_FOR: SignedDuration = SignedDuration::from_mins(2);
const WITNESS_LIMIT: usize = 1024;
/// An annotation whose key has one of these words most likely asks something of the CNI.
const NETWORK_WORDS: [&str; 3] = ["bandwidth", "cni", "network"];
/// Annotations that no CNI plugin acts on.
const INERT: [&str; 4] = [
    "kubernetes.io/config.",
    "kubectl.kubernetes.io/",
    "criscope.io/",
    "tracing.k8s.io/",
];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddFailures {
    pods: BTreeMap<Witness, Timestamp>,
    last_error: String,
    /// When the end of some call was last missed.
    #[serde(skip)]
    missed: Option<Timestamp>,
}

/// How a `RunPodSandbox` ended.
pub enum Add {
    Succeeded,
    Failed {
        witness: Witness,
        error: String,
        timed_out: bool,
    },
}

/// In whose name a failure counts against the node: a pod's, or its whole namespace's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Witness(String);

impl Witness {
    /// `None` for a pod that may well fail on any node, by its own choice.
    pub fn of(config: &PodSandboxConfig, handler: &str) -> Option<Self> {
        let metadata = config.metadata.as_ref()?;
        let keys = config
            .annotations
            .iter()
            .map(|annotation| annotation.key.to_lowercase());
        let chosen: Vec<_> = keys
            .filter(|key| !INERT.iter().any(|inert| key.starts_with(inert)))
            .collect();
        if chosen
            .iter()
            .any(|key| NETWORK_WORDS.iter().any(|word| key.contains(word)))
        {
            None
        } else if chosen.is_empty() && handler.is_empty() {
            Some(Self(metadata.uid.clone()))
        } else {
            // What else a CNI reads is not known, so all that one tenant has marked count as one.
            Some(Self(format!("namespace/{}", metadata.namespace)))
        }
    }
}

impl AddFailures {
    pub fn record(&mut self, add: Add, now: Timestamp) {
        match add {
            Add::Succeeded => self.succeeded(),
            Add::Failed {
                witness,
                error,
                timed_out,
            } => self.failed(witness, &error, timed_out, now),
        }
    }

    /// What was missed may have been a success, so nothing is held against the node. It may have
    /// been a failure, so there is doubt for as long as that would count.
    pub fn missed_some(&mut self, now: Timestamp) {
        *self = Self {
            missed: Some(now),
            ..Self::default()
        };
    }

    pub fn is_in_doubt(&self, now: Timestamp) -> bool {
        self.missed
            .is_some_and(|at| now.duration_since(at) < CURRENT_FOR)
    }

    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    /// For a `RunPodSandbox` that failed. It can fail for other reasons than the network, such as its image.
    pub fn failed(&mut self, witness: Witness, error: &str, timed_out: bool, now: Timestamp) {
        self.pods
            .retain(|_, at| now.duration_since(*at) < CURRENT_FOR);
        let lowercase = error.to_lowercase();
        let is_about_network = ["setup network", "pod network", "cni", "plugin type"]
            .iter()
            .any(|words| lowercase.contains(words));
        let has_room = self.pods.len() < WITNESS_LIMIT || self.pods.contains_key(&witness);
        if (is_about_network || timed_out) && has_room {
            self.pods.insert(witness, now);
            self.last_error = error.into();
        }
    }

    pub fn current(&self, now: Timestamp) -> usize {
        self.pods
            .values()
            .filter(|at| now.duration_since(**at) < CURRENT_FOR)
            .count()
    }

    /// The last error, without the sandbox that it names, so that it is the same at each attempt.
    pub fn cause(&self) -> &str {
        self.last_error
            .split_once("\": ")
            .map_or(&self.last_error, |(_, cause)| cause)
    }
}

#[cfg(test)]
impl From<&str> for Witness {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

#[cfg(test)]
mod tests {
    use criscope_proto::cri::{Entry, PodSandboxMetadata};

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    /// How many of three failing pods of one namespace count.
    fn counted(annotation: &str, handler: &str) -> usize {
        let mut failures = AddFailures::default();
        for uid in ["a", "b", "c"] {
            let metadata = Some(PodSandboxMetadata {
                uid: uid.into(),
                namespace: "shop".into(),
                ..Default::default()
            });
            let config = PodSandboxConfig {
                metadata,
                annotations: vec![Entry::new(annotation, "x")],
                ..Default::default()
            };
            if let Some(witness) = Witness::of(&config, handler) {
                failures.failed(witness, "failed to setup network", false, NOW);
            }
        }
        failures.current(NOW)
    }

    #[test]
    fn failing_pods_past_the_limit_are_not_counted_and_those_within_it_stay_current() {
        let mut failures = AddFailures::default();
        let fail = |failures: &mut AddFailures, pods, now| {
            (0..pods).for_each(|pod| failures.failed(Witness(format!("{pod}")), "CNI", false, now));
        };
        fail(&mut failures, 10_240, NOW);
        assert_eq!(failures.current(NOW), 1024);
        fail(&mut failures, 1024, NOW + CURRENT_FOR / 2);
        assert_eq!(failures.current(NOW + CURRENT_FOR), 1024);
    }

    #[test]
    fn what_a_tenant_chose_does_not_add_up_against_the_node() {
        assert_eq!(counted("kubernetes.io/config.source", ""), 3);
        for key in [
            "kubernetes.io/ingress-bandwidth",
            "k8s.v1.cni.cncf.io/networks",
            "cni.projectcalico.org/ipAddrs",
        ] {
            assert_eq!(counted(key, ""), 0, "{key}");
        }
        assert_eq!(
            [
                counted("example.com/ip-pool", ""),
                counted("kubernetes.io/config.source", "kata")
            ],
            [1, 1]
        );
    }
}
