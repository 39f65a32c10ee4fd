//! Asks the API server and the shims. Either may be out of reach.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use criscope_proto::admin::gateway::Request;
use criscope_proto::admin::{self, PodName, Trace};
use criscope_report::kube::api::{DynamicObject, ListParams};
use criscope_report::kube::{self, Api, Client};
use criscope_report::{ApiError, Pages, bounded_by};
use criscope_shim::pods::specs::PodSpec;
use jiff::Timestamp;
use serde_json::Value;

use super::api_rows::Milestones;
use super::events::Event;
use crate::commands::Global;
use crate::commands::place::{Place, has_shim_here};
use crate::nodes;
use crate::remote::{self, Fleet};

const CALL_LIMIT: Duration = Duration::from_secs(15);
/// On a node, the shim's answer must not wait long for an API server that nobody asked for.
const UNASKED_CALL_LIMIT: Duration = Duration::from_secs(3);
const LIST_LIMIT: usize = 10_000;
const NO_KUBECONFIG: &str = "there is no kubeconfig here; name one with --kubeconfig";

pub struct Sources<'a> {
    global: &'a Global,
    place: &'a Place,
    client: Option<Client>,
    /// Whether this machine's shim can answer even for a pod that the API server does not know.
    is_local: bool,
    /// The last pod that was found, and its node, which still has the timeline when the pod has gone.
    last_seen: RefCell<Option<(PodName, String)>>,
}

/// A pod as the API server has it.
pub struct ApiPod {
    pub json: Value,
    pub spec: PodSpec,
}

/// All that was found out about a pod. It has the pod, the timeline or both. An `Err` says why something is missing.
pub struct Known {
    pub pod: Option<ApiPod>,
    pub timeline: Result<Trace, String>,
    pub events: Result<Vec<Event>, String>,
    /// A sentence on the pod's node, if that is not Ready.
    pub node_trouble: Option<String>,
    pub now: Timestamp,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchPod(String);

impl ApiPod {
    pub fn new(object: &DynamicObject) -> Result<Self> {
        let json = serde_json::to_value(object)?;
        // The parser's message could quote a variable.
        let spec = PodSpec::from_json(&json).context("cannot read the API server's pod")?;
        Ok(Self { json, spec })
    }

    pub fn node(&self) -> Option<&str> {
        self.json["spec"]["nodeName"].as_str()
    }

    /// Whether its Events could add nothing. Each list of them has the API server read the whole namespace's.
    fn is_uneventful(&self) -> bool {
        let times = Milestones::of(&self.json);
        let is_well = self.spec.is_ready() && !self.spec.deleting && self.spec.restarts() == 0;
        is_well && times.bound == Some(times.created)
    }

    fn owns(&self, trace: &Trace) -> bool {
        self.spec.pod.uid.to_string() == trace.uid
    }
}

impl<'a> Sources<'a> {
    pub async fn open(global: &'a Global, place: &'a Place) -> Result<Self> {
        let is_directed = place.node.is_some() || place.cluster.is_named();
        let is_local = has_shim_here(global) && !is_directed;
        let client = match place.cluster.client().await {
            Ok(client) => Some(client),
            Err(_) if is_local => None,
            Err(error) if is_directed => return Err(error),
            Err(error) => return Err(error.context("there is no shim on this machine to ask")),
        };
        Ok(Self {
            global,
            place,
            client,
            is_local,
            last_seen: RefCell::default(),
        })
    }

    pub fn default_namespace(&self) -> &str {
        let client = self.client.as_ref();
        client.map_or("default", Client::default_namespace)
    }

    pub fn client(&self) -> Result<&Client> {
        self.client.as_ref().context(NO_KUBECONFIG)
    }

    fn call_limit(&self) -> Duration {
        match self.is_local {
            true => UNASKED_CALL_LIMIT,
            false => CALL_LIMIT,
        }
    }

    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        Ok(bounded_by(self.call_limit(), call).await?)
    }

    pub async fn list(
        &self,
        api: &Api<DynamicObject>,
        which: ListParams,
    ) -> Result<Vec<DynamicObject>> {
        let mut pages = Pages::new(api.clone(), which).each_within(self.call_limit());
        let mut all = Vec::new();
        while let Some(page) = pages.next().await? {
            all.extend(page);
            ensure!(
                all.len() <= LIST_LIMIT,
                "there are over {LIST_LIMIT} objects"
            );
        }
        Ok(all)
    }

    /// The Events of one object, oldest first.
    pub async fn events(&self, object: &Value) -> Result<Vec<Event>, String> {
        let read = async {
            let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
            let api = Event::api(self.client()?, field("namespace"));
            // kubelet reports on a static pod under another UID than its mirror has.
            let mirror_of = &object["metadata"]["annotations"]["kubernetes.io/config.mirror"];
            let uid = mirror_of.as_str().unwrap_or(field("uid"));
            let which = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
            self.list(&api, which).await
        };
        let listed = read.await.map_err(|error| format!("{error:#}"))?;
        let mut events = Vec::from_iter(listed.iter().filter_map(Event::new));
        events.sort_by_key(|event| event.last);
        Ok(events)
    }

    pub async fn fleet(&self, node: Option<&str>) -> Result<Fleet> {
        let namespace = self.place.chart_namespace.as_deref();
        let node = node.or(self.place.node.as_deref());
        Fleet::find(self.client()?, namespace, node).await
    }

    pub async fn pod(&self, name: &PodName) -> Result<Known> {
        let found = async {
            let pods = remote::pods(self.client()?, Some(&name.namespace));
            ApiPod::new(&self.call(pods.get(&name.name)).await?)
        };
        match (found.await, &self.place.node) {
            (Ok(pod), None) => {
                let node = pod.node().map(String::from);
                self.last_seen
                    .replace(node.map(|node| (name.clone(), node)));
                Ok(self.about(pod, None).await)
            }
            (Ok(pod), Some(node)) if pod.node() == Some(node) => Ok(self.about(pod, None).await),
            (Ok(_), Some(_)) => {
                let elsewhere = anyhow!("the API server's pod of this name is on another node");
                self.without_the_api(name, elsewhere).await
            }
            (Err(error), _) => self.without_the_api(name, error).await,
        }
    }

    /// Without a `fleet`, the shim pod of the pod's node is looked up.
    pub async fn about(&self, pod: ApiPod, fleet: Option<&Result<Fleet>>) -> Known {
        let trouble = async {
            let node = pod.node().filter(|_| !pod.spec.is_ready())?;
            self.trouble(node).await
        };
        let events = async {
            match pod.is_uneventful() {
                true => Ok(Vec::new()),
                false => self.events(&pod.json).await,
            }
        };
        let (timeline, events, node_trouble) =
            tokio::join!(self.timeline(&pod, fleet), events, trouble);
        Known {
            pod: Some(pod),
            timeline: timeline.map_err(|error| format!("{error:#}")),
            events,
            node_trouble,
            now: Timestamp::now(),
        }
    }

    async fn timeline(&self, pod: &ApiPod, fleet: Option<&Result<Fleet>>) -> Result<Trace> {
        let (name, node) = (&pod.spec.pod.name, pod.node().context("it has no node")?);
        let mut refused_here = None;
        if has_shim_here(self.global) {
            match self.ask_here(name).await {
                Ok(trace) if pod.owns(&trace) => return Ok(trace),
                other => refused_here = other.err(),
            }
        }
        let looked_up;
        let fleet = match fleet {
            Some(fleet) => fleet,
            None => {
                looked_up = self.fleet(Some(node)).await;
                &looked_up
            }
        };
        if let Some(error) = refused_here
            && !fleet.as_ref().is_ok_and(|fleet| fleet.has(node))
        {
            return Err(error);
        }
        let fleet = fleet.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let trace = fleet.call(node, &Request::Trace(name.clone())).await?;
        ensure!(pod.owns(&trace), "the shim on {node} has not seen it yet");
        Ok(trace)
    }

    /// `why` the API server did not give the pod.
    async fn without_the_api(&self, name: &PodName, why: anyhow::Error) -> Result<Known> {
        let seen = self.last_seen.borrow().clone();
        let seen_on = seen.filter(|(pod, _)| pod == name).map(|(_, node)| node);
        let timeline = match self.place.node.clone().or(seen_on) {
            _ if self.is_local => self.ask_here(name).await,
            Some(node) => self.ask_there(name, &node).await,
            None => Err(anyhow!(
                "cannot find the node of pod {name}; if it has gone, name it with --node: {why:#}"
            )),
        };
        let is_gone = why.downcast_ref().and_then(ApiError::code) == Some(404);
        let timeline = timeline.map_err(|error| match is_gone {
            true => NoSuchPod(format!("{error:#}")).into(),
            false => error,
        })?;
        Ok(Known {
            pod: None,
            now: timeline.now,
            timeline: Ok(timeline),
            events: Err(format!("{why:#}")),
            node_trouble: None,
        })
    }

    async fn ask_here(&self, name: &PodName) -> Result<Trace> {
        let mut shim = self.global.shim().await?;
        Ok(shim.call(admin::TRACE, name.clone()).await?)
    }

    async fn ask_there(&self, name: &PodName, node: &str) -> Result<Trace> {
        let (fleet, request) = (self.fleet(Some(node)).await?, Request::Trace(name.clone()));
        let (trace, trouble) = tokio::join!(fleet.call(node, &request), self.trouble(node));
        nodes::in_light_of(trouble.as_deref(), trace)
    }

    /// A user who may not read Nodes gets none.
    async fn trouble(&self, node: &str) -> Option<String> {
        let found = nodes::get(self.client.as_ref()?, node).await.ok()?;
        Some(nodes::sentence(node, &found.trouble()?))
    }
}
