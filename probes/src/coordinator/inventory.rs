//! Nodes, and our pods on them, as the API server has them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use criscope_proto::probes::control::{Addresses, Peer};
use criscope_report::ConditionType;
use criscope_report::k8s_openapi::api::core::v1::{NodeCondition, Taint};
use criscope_report::kube::api::Object;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::watch::{Viewed, Watched};
use super::{COMPONENT, Leader, State, TAINT};
use crate::judge::Facts;
use crate::{Millis, NEVER};

const EXCLUDED: (&str, &str) = ("criscope.io/probes", "disabled");
/// A node with one of these is about to go, or is not yet set up.
const PASSING: [&str; 6] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "node.kubernetes.io/out-of-service",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.cloudprovider.kubernetes.io/uninitialized",
];

pub type ApiNode = Object<NodeSpec, NodeStatus>;
pub type ApiPod = Object<PodSpec, PodStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Vec<NodeCondition>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
    kernel_version: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    node_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    #[serde(rename = "podIPs")]
    pod_ips: Vec<HashMap<String, String>>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: HashMap<String, IgnoredAny>,
}

pub struct Node {
    /// `None` unless the node is to be probed. Its addresses are left to [`State::facts`].
    facts: Option<Facts>,
    /// Ours.
    pub condition: Option<NodeCondition>,
    pub tainted: bool,
    pub written: Millis,
}

#[derive(Clone, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub node: String,
    pub is_canary: bool,
    pub addresses: Addresses,
    pub created: Millis,
    pub running: bool,
}

impl Viewed for ApiNode {
    type View = Node;

    fn view(self, leader: &Leader) -> Option<Node> {
        let (status, mut labels) = (self.status.unwrap_or_default(), self.metadata.labels.unwrap_or_default());
        let find = |kind: &str| status.conditions.iter().find(|condition| condition.type_ == kind);
        let holds = |kind| find(kind).filter(|condition| condition.status == "True");
        let has = |key: &str, value: &str| labels.get(key).is_some_and(|found| found == value);
        let selected = has("kubernetes.io/os", "linux")
            && !has(EXCLUDED.0, EXCLUDED.1)
            && leader.config.node_selector.iter().all(|(key, value)| has(key, value));
        let passing =
            self.metadata.deletion_timestamp.is_some() || self.spec.taints.iter().any(|t| PASSING.contains(&&*t.key));
        labels.insert("kubeletVersion".into(), status.node_info.kubelet_version.clone());
        labels.insert("kernelVersion".into(), status.node_info.kernel_version.clone());
        let since =
            |ready: &NodeCondition| ready.last_transition_time.as_ref().map_or(NEVER, |at| leader.clock.moment(at.0));
        let problem = holds(ConditionType::SandboxNetworkProblem.name());
        let facts = Facts {
            peer: Peer { name: self.metadata.name?.into(), ..Peer::default() },
            ready_since: holds("Ready").filter(|_| !passing).map(since),
            labels: Arc::new(labels),
            shim_problem: problem
                .map(|found| criscope_proto::text::one_line(found.message.as_deref().unwrap_or(""), 300)),
            ..Facts::default()
        };
        Some(Node {
            facts: selected.then_some(facts),
            condition: find(ConditionType::NodeNetworkProblem.name()).cloned(),
            tainted: self.spec.taints.iter().any(|taint| taint.key == TAINT),
            written: NEVER,
        })
    }

    fn is_same(old: &Node, new: &Node) -> bool {
        old.facts == new.facts
    }

    fn home(state: &mut State) -> &mut Watched<Node> {
        &mut state.nodes
    }
}

impl Viewed for ApiPod {
    type View = Pod;

    fn view(self, leader: &Leader) -> Option<Pod> {
        let (status, metadata) = (self.status.unwrap_or_default(), self.metadata);
        metadata.deletion_timestamp.is_none().then_some(Pod {
            name: metadata.name?,
            uid: metadata.uid?,
            node: self.spec.node_name,
            is_canary: metadata.labels?.get(COMPONENT)? == "canary",
            addresses: status.pod_ips.iter().filter_map(|entry| entry.get("ip")?.parse().ok()).collect(),
            created: leader.clock.moment(metadata.creation_timestamp?.0),
            running: status.container_statuses.iter().any(|container| container.state.contains_key("running")),
        })
    }

    fn is_same(old: &Pod, new: &Pod) -> bool {
        old == new
    }

    fn home(state: &mut State) -> &mut Watched<Pod> {
        &mut state.pods
    }
}

impl Node {
    pub fn is_selected(&self) -> bool {
        self.facts.is_some()
    }
}

impl State {
    pub(super) fn facts(&self) -> Vec<Facts> {
        let selected = self.nodes.items.iter().filter_map(|(name, node)| Some((name.as_str(), node.facts.clone()?)));
        let mut all: BTreeMap<&str, Facts> = selected.collect();
        // A node keeps its place while its agent is being replaced.
        for member in self.evidence.members() {
            if let Some(facts) = all.get_mut(&**member.name()) {
                facts.peer.node = member.facts.peer.node;
            }
        }
        for pod in self.pods.items.values() {
            match all.get_mut(pod.node.as_str()) {
                Some(facts) if pod.is_canary && facts.canary_created < Some(pod.created) => {
                    facts.peer.pod = if pod.running { pod.addresses } else { Addresses::default() };
                    facts.canary_created = Some(pod.created);
                    facts.canary_error = self.canary_errors.get(&pod.uid).filter(|_| pod.addresses.is_empty()).cloned();
                }
                Some(facts) if !pod.is_canary && !pod.addresses.is_empty() => facts.peer.node = pod.addresses,
                _ => {}
            }
        }
        all.into_values().collect()
    }
}
