//! What kubelets and controllers would have put in the API server.

use std::time::Duration;

use anyhow::{Context, Result};
use criscope_probes::control::Keys;
use criscope_probes::coordinator::{COMPONENT, NAME, store};
use criscope_probes::judge::ZONE;
use criscope_proto::probes::Side;
use criscope_proto::probes::report::Report;
use criscope_report::k8s_openapi::ByteString;
use criscope_report::k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use criscope_report::k8s_openapi::api::core::v1::ConfigMap;
use criscope_report::kube::api::{
    ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
};
use criscope_report::kube::{Api, Client};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{address, name, zone};

const NAMESPACE: &str = "criscope";
const CONDITION: &str = "NodeNetworkProblem";
/// How often kubelet writes a status that has not changed.
const STATUS_PERIOD: Duration = Duration::from_secs(300);

pub struct Cluster(Client);

/// The coordinator's so far: the lab's audit log leaves out the admin's.
pub fn writes() -> Result<usize> {
    let lab = std::env::var("LAB_DIR").unwrap_or("/var/lib/kubelab".into());
    let log = std::fs::read_to_string(format!("{lab}/audit.log"))?;
    let reads = |line: &&str| {
        ["get", "list", "watch"]
            .iter()
            .any(|verb| line.contains(&format!(r#""verb":"{verb}""#)))
    };
    Ok(log
        .lines()
        .filter(|line| line.contains("criscope-coordinator") && !reads(line))
        .count())
}

fn node(number: usize, size: usize) -> Value {
    let ago = |seconds: usize| {
        format!(
            "{:.0}",
            Timestamp::now() - Duration::from_secs(seconds as u64)
        )
    };
    let condition = |kind: &str, status: &str, beat: usize| {
        json!({"type": kind, "status": status, "reason": "NotAtFault", "message": "as a kubelet words it",
            "lastHeartbeatTime": ago(beat), "lastTransitionTime": ago(86_400)})
    };
    // As after a long run, when the coordinator's heartbeats are spread over their period.
    let ours = condition(CONDITION, "False", fastrand::usize(..(size / 5).max(300)));
    let others =
        ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| condition(kind, "False", 0));
    let mut labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": name(number), ZONE: zone(number)});
    (0..17)
        .for_each(|n| labels[format!("example.com/label-{n}")] = "a-value-of-usual-length".into());
    let image = |n: usize| json!({"names": [format!("example.com/image-{n}@sha256:{n:064x}")], "sizeBytes": 1});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name(number), "labels": labels},
        "status": {
            "conditions": ([&others[..], &[condition("Ready", "True", 0), ours]].concat()),
            "images": (0..25).map(image).collect::<Value>(),
        },
    })
}

impl Cluster {
    pub async fn connect() -> Result<Self> {
        Ok(Self(Client::try_default().await?))
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        match kind {
            "Node" => Api::all_with(self.0.clone(), &resource),
            _ => Api::namespaced_with(self.0.clone(), NAMESPACE, &resource),
        }
    }

    async fn create(&self, object: Value) -> Result<()> {
        let api = self.api(object["kind"].as_str().context("no kind")?);
        api.create(&PostParams::default(), &serde_json::from_value(object)?)
            .await?;
        Ok(())
    }

    /// `BENCH_KEYS` names a directory with the files of a Secret of one's own.
    pub async fn populate(&self, size: usize) -> Result<Keys> {
        let keys = match std::env::var_os("BENCH_KEYS") {
            Some(dir) => Keys::read(dir.as_ref()),
            None => Keys::generate()?,
        };
        let files = keys
            .0
            .iter()
            .map(|(name, content)| (name.clone(), json!(ByteString(content.clone()))));
        let patch = Patch::Merge(json!({"data": files.collect::<Value>()}));
        self.api("Secret")
            .patch("criscope-keys", &PatchParams::default(), &patch)
            .await?;
        stream::iter(0..size)
            .map(Ok)
            .try_for_each_concurrent(16, |number| self.add_node(number, size))
            .await?;
        Ok(keys)
    }

    async fn add_node(&self, number: usize, size: usize) -> Result<()> {
        self.create(node(number, size)).await?;
        for (role, side) in [("agent", Side::Node), ("canary", Side::Pod)] {
            let (pod, ip) = (format!("{role}-{number}"), address(number, side));
            self.create(json!({
                "apiVersion": "v1", "kind": "Pod",
                "metadata": {"name": pod, "labels": {"app.kubernetes.io/name": "criscope", COMPONENT: role}},
                "spec": {"nodeName": name(number), "containers": [{"name": role, "image": "criscope"}]},
            }))
            .await?;
            let container =
                json!({"name": role, "state": {"running": {}}, "ready": true, "restartCount": 0});
            let status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "containerStatuses": [container]});
            self.api("Pod")
                .patch_status(
                    &pod,
                    &PatchParams::default(),
                    &Patch::Merge(json!({"status": status})),
                )
                .await?;
        }
        Ok(())
    }

    /// Returns only if it fails.
    pub async fn renew_statuses(&self, size: usize) -> Result<()> {
        let mut turns = tokio::time::interval(STATUS_PERIOD / size as u32);
        for number in (0..size).cycle() {
            turns.tick().await;
            let ready =
                json!({"type": "Ready", "lastHeartbeatTime": format!("{:.0}", Timestamp::now())});
            let patch = Patch::Strategic(json!({"status": {"conditions": [ready]}}));
            self.api("Node")
                .patch_status(&name(number), &PatchParams::default(), &patch)
                .await?;
        }
        Ok(())
    }

    pub async fn is_blamed(&self, number: usize) -> Result<bool> {
        let node = self.api("Node").get(&name(number)).await?.data;
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(conditions
            .any(|condition| condition["type"] == CONDITION && condition["status"] == "True"))
    }

    pub async fn lease(&self) -> Result<LeaseSpec> {
        let leases = Api::<Lease>::namespaced(self.0.clone(), NAMESPACE);
        Ok(leases.get(NAME).await?.spec.unwrap_or_default())
    }

    pub async fn report(&self) -> Result<Report> {
        let map = Api::<ConfigMap>::namespaced(self.0.clone(), NAMESPACE)
            .get(store::NAME)
            .await?;
        Ok(store::read(&map)?.unwrap_or_default())
    }
}
