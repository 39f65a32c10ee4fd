//! Reaches a node's shim from anywhere: through the API server, as the user, to the chart's shim pod on that node.

pub mod pod_security;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use criscope_probes::coordinator::{COMPONENT, OUR_PODS, bounded};
use criscope_proto::admin::PodName;
use criscope_proto::admin::gateway::{PORT, Reply, Request};
use criscope_report::k8s_openapi::api::core::v1::Pod;
use criscope_report::kube::api::{ApiResource, DynamicObject, ListParams};
use criscope_report::kube::{Api, Client, ResourceExt};
use criscope_report::{ApiError, Pages, kube};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Duration, timeout};

use crate::nodes;

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// A check of a full node whose plugins hang takes minutes.
const ANSWER_LIMIT: Duration = Duration::from_secs(600);
const LINE_LIMIT: u64 = 64 << 20;

pub fn pods(client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
    let kind = ApiResource::erase::<Pod>(&());
    namespace.map_or_else(
        || Api::all_with(client.clone(), &kind),
        |ns| Api::namespaced_with(client.clone(), ns, &kind),
    )
}

pub async fn node_of(client: &Client, pod: &PodName) -> Result<String> {
    let found = bounded(pods(client, Some(&pod.namespace)).get(&pod.name)).await;
    let found = found.with_context(|| {
        format!("cannot find the node of pod {pod}; if it has gone, name it with --node")
    })?;
    let node = found.data["spec"]["nodeName"].as_str().map(String::from);
    node.ok_or_else(|| anyhow!("pod {pod} is on no node yet: {}", unscheduled(&found.data)))
}

fn unscheduled(pod: &serde_json::Value) -> &str {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let scheduled = conditions.find(|condition| condition["type"] == "PodScheduled");
    scheduled
        .and_then(|condition| condition["message"].as_str())
        .unwrap_or("the scheduler has not placed it")
}

/// Such as `ImagePullBackOff`, or else the pod's phase.
fn state_of(pod: &serde_json::Value) -> &str {
    let status = &pod["status"];
    let waiting = status["containerStatuses"][0]["state"]["waiting"]["reason"].as_str();
    waiting
        .or(status["reason"].as_str())
        .or(status["phase"].as_str())
        .unwrap_or("Pending")
}

/// The shim pods, by node.
pub struct Fleet {
    client: Client,
    namespace: Option<String>,
    pods: BTreeMap<String, PodName>,
    /// The state of those that are not running.
    stalled: BTreeMap<String, String>,
}

impl Fleet {
    pub async fn find(
        client: &Client,
        namespace: Option<&str>,
        node: Option<&str>,
    ) -> Result<Self> {
        let on_node = node.map_or("spec.nodeName!=".into(), |node| {
            format!("spec.nodeName={node}")
        });
        let ours = ListParams::default().labels(&format!("{OUR_PODS},{COMPONENT}=shim"));
        let mut pages = Pages::new(pods(client, namespace), ours.fields(&on_node));
        let explain = |error: ApiError| match error.code() {
            Some(403) if namespace.is_none() => {
                anyhow!("{error}; name the chart's namespace with --chart-namespace")
            }
            _ => error.into(),
        };
        let (mut found, mut stalled) = (BTreeMap::new(), BTreeMap::new());
        while let Some(page) = pages.next().await.map_err(explain)? {
            for pod in page
                .iter()
                .filter(|pod| pod.metadata.deletion_timestamp.is_none())
            {
                let node = pod.data["spec"]["nodeName"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned();
                if pod.data["status"]["phase"] != "Running" {
                    stalled.insert(node, state_of(&pod.data).to_owned());
                    continue;
                }
                let name = PodName {
                    namespace: pod.namespace().unwrap_or_default(),
                    name: pod.name_any(),
                };
                // Anyone can put our labels on a pod of their own, but it should not speak for a node unnoticed.
                if let Some(other) = found
                    .values()
                    .next()
                    .filter(|other: &&PodName| other.namespace != name.namespace)
                {
                    bail!(
                        "there are shim pods in {} and {}; choose with --chart-namespace",
                        other.namespace,
                        name.namespace
                    );
                }
                found.insert(node, name);
            }
        }
        let namespace = namespace
            .or(found.values().next().map(|pod| &*pod.namespace))
            .map(String::from);
        Ok(Self {
            client: client.clone(),
            namespace,
            pods: found,
            stalled,
        })
    }

    pub fn has(&self, node: &str) -> bool {
        self.pods.contains_key(node)
    }

    pub fn stalled(&self, node: &str) -> Option<&str> {
        self.stalled.get(node).map(String::as_str)
    }

    /// What to do, if Pod Security keeps shim pods out.
    pub async fn refusal(&self) -> Option<String> {
        pod_security::refusal(&self.client, self.namespace.as_deref(), "criscope-shim").await
    }

    /// Why there may be no shim pod.
    pub async fn why_absent(&self) -> String {
        self.refusal()
            .await
            .unwrap_or_else(|| "the chart adds them with shim.enabled=true, and installs nothing with shim.state=standby".into())
    }

    /// A sentence on the node, if it is not Ready. A user who may not read Nodes gets none.
    pub async fn trouble(&self, node: &str) -> Option<String> {
        let trouble = nodes::get(&self.client, node).await.ok()?.trouble()?;
        Some(nodes::sentence(node, &trouble))
    }

    pub async fn call<T: DeserializeOwned>(&self, node: &str, request: &Request) -> Result<T> {
        match request {
            Request::Check => self.call_patiently(node, request).await,
            _ => self.call_within(CONNECT_LIMIT, node, request).await,
        }
    }

    pub async fn call_patiently<T: DeserializeOwned>(
        &self,
        node: &str,
        request: &impl Serialize,
    ) -> Result<T> {
        self.call_within(ANSWER_LIMIT, node, request).await
    }

    async fn call_within<T: DeserializeOwned>(
        &self,
        limit: Duration,
        node: &str,
        request: &impl Serialize,
    ) -> Result<T> {
        timeout(limit, self.open(node, request).await?.next())
            .await
            .with_context(|| format!("{node} does not answer"))?
    }

    pub async fn pod_on(&self, node: &str) -> Result<&PodName> {
        match (self.pods.get(node), self.stalled(node)) {
            (Some(pod), _) => Ok(pod),
            (None, Some(why)) => bail!("the shim pod on {node} is not running: {why}"),
            (None, None) => bail!("no shim pod runs on {node}; {}", self.why_absent().await),
        }
    }

    pub async fn open(&self, node: &str, request: &impl Serialize) -> Result<Replies> {
        let pod = self.pod_on(node).await?;
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let forward = timeout(CONNECT_LIMIT, pods.portforward(&pod.name, &[PORT])).await;
        let mut forward = forward.with_context(|| format!("{node} does not answer"))?.map_err(|error| match error {
            kube::Error::UpgradeConnection(refusal) => {
                anyhow!(
                    "cannot reach {node}, which needs get and create on pods/portforward in {}: {refusal}",
                    pod.namespace
                )
            }
            other => ApiError::from(other).into(),
        })?;
        let stream = forward.take_stream(PORT);
        let stream = stream.context("the port-forward has no stream")?;
        let mut replies = Replies {
            lines: BufReader::new(Box::new(stream)),
            node: node.into(),
        };
        replies.send(request).await?;
        Ok(replies)
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

pub struct Replies {
    lines: BufReader<Box<dyn Stream>>,
    node: String,
}

impl Replies {
    pub async fn send(&mut self, request: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        Ok(self.lines.write_all(line.as_bytes()).await?)
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (mut line, node) = (String::new(), &self.node);
        if (&mut self.lines)
            .take(LINE_LIMIT)
            .read_line(&mut line)
            .await?
            == 0
        {
            bail!("the shim pod on {node} closed the connection");
        }
        let reply: Reply<T> = serde_json::from_str(&line)
            .with_context(|| format!("cannot read the answer from {node}"))?;
        reply.map_err(|error| anyhow!("on {node}: {error}"))
    }
}
