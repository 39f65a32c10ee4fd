//! Nodes as the API server has them: whether each is Ready, and whether criscope could run there.

use anyhow::{Context, Result};
use criscope_base::text;
use criscope_probes::coordinator::bounded;
use criscope_report::k8s_openapi::api::core::v1::{self, NodeCondition, Taint};
use criscope_report::kube::api::{ApiResource, ListParams, Object};
use criscope_report::kube::{Api, Client};
use criscope_report::nodes::{LEAVING, why_foreign, why_opted_out};
use criscope_report::{ApiError, Pages};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

const MESSAGE_LIMIT: usize = 600;
/// kubelet's first report follows its registration within this.
const FIRST_REPORT: SignedDuration = SignedDuration::from_secs(5);

/// Only what we use, since a Node lists all its images.
pub type ApiNode = Object<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<NodeCondition>,
}

pub struct Node {
    pub name: String,
    pub created: Timestamp,
    /// Why it can run none of the chart's DaemonSets.
    pub foreign: Option<String>,
    /// Why it is not meant to be probed, though it could be.
    pub exempt: Option<String>,
    cordoned: bool,
    ready: Option<NodeCondition>,
}

impl From<ApiNode> for Node {
    fn from(
        Object {
            metadata,
            spec,
            status,
            ..
        }: ApiNode,
    ) -> Self {
        let foreign = why_foreign(&metadata, &spec.taints);
        let leaving = spec
            .taints
            .iter()
            .find(|taint| LEAVING.contains(&taint.key.as_str()));
        let exempt = why_opted_out(&metadata)
            .or_else(|| {
                metadata
                    .deletion_timestamp
                    .is_some()
                    .then(|| "it is being deleted".into())
            })
            .or_else(|| {
                leaving.map(|taint| format!("it is being removed, by the taint {}", taint.key))
            });
        Self {
            name: metadata.name.unwrap_or_default(),
            created: metadata
                .creation_timestamp
                .map(|time| time.0)
                .unwrap_or_default(),
            foreign,
            exempt,
            cordoned: spec.unschedulable,
            ready: status
                .unwrap_or_default()
                .conditions
                .into_iter()
                .find(|condition| condition.type_ == "Ready"),
        }
    }
}

impl Node {
    /// Unless it is Ready: a clause with kubelet's message, which quotes the runtime's.
    pub fn trouble(&self) -> Option<String> {
        let cordoned = if self.cordoned { "cordoned and " } else { "" };
        let Some(ready) = &self.ready else {
            return Some(format!(
                "it is {cordoned}not Ready: its kubelet has not reported"
            ));
        };
        let state = match ready.status.as_str() {
            "True" => return None,
            "False" => "not Ready",
            _ => "unreachable",
        };
        let message = ready
            .message
            .as_deref()
            .or(ready.reason.as_deref())
            .unwrap_or("no reason is given");
        Some(format!(
            "it is {cordoned}{state}: {}",
            text::one_line(message.trim_end_matches('.'), MESSAGE_LIMIT)
        ))
    }

    /// When it last became Ready, or ceased to be.
    pub fn changed(&self) -> Timestamp {
        self.ready
            .as_ref()
            .and_then(|ready| ready.last_transition_time.as_ref())
            .map_or(self.created, |time| time.0)
    }

    pub fn is_as_it_joined(&self) -> bool {
        self.changed().duration_since(self.created) <= FIRST_REPORT
    }
}

/// Puts a node's name in a clause such as `it is not Ready`.
pub fn sentence(name: &str, clause: &str) -> String {
    clause.strip_prefix("it ").map_or_else(
        || format!("{name}: {clause}"),
        |rest| format!("{name} {rest}"),
    )
}

/// A node's trouble is the likely cause of a failure to ask it, so it comes first.
pub fn in_light_of<T>(trouble: Option<&str>, result: Result<T>) -> Result<T> {
    match trouble {
        Some(trouble) => result.context(trouble.to_owned()),
        None => result,
    }
}

fn api(client: &Client) -> Api<ApiNode> {
    Api::all_with(client.clone(), &ApiResource::erase::<v1::Node>(&()))
}

pub async fn get(client: &Client, name: &str) -> Result<Node, ApiError> {
    bounded(api(client).get(name)).await.map(Node::from)
}

pub async fn list(client: &Client, selector: Option<&str>) -> Result<Vec<Node>, ApiError> {
    let selection = ListParams {
        label_selector: selector.map(Into::into),
        ..ListParams::default()
    };
    let mut pages = Pages::new(api(client), selection);
    let mut nodes = Vec::new();
    while let Some(page) = pages.next().await? {
        nodes.extend(page.into_iter().map(Node::from));
    }
    Ok(nodes)
}

#[test]
fn a_node_that_its_cloud_has_shut_down_is_exempt_as_it_is_for_the_coordinator() {
    let taint = serde_json::json!({"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"});
    let node: ApiNode =
        serde_json::from_value(serde_json::json!({"metadata": {}, "spec": {"taints": [taint]}}))
            .unwrap();
    assert!(
        Node::from(node)
            .exempt
            .unwrap()
            .starts_with("it is being removed")
    );
}
