//! Finds the Services, ServiceImports and DNS that there are to probe, and the cluster's id.

use std::net::{IpAddr, SocketAddr};

use criscope_proto::probes::Side;
use criscope_proto::probes::control::{Check, Probe};
use criscope_report::ApiError;
use criscope_report::k8s_openapi::api::core::v1::Namespace;
use criscope_report::kube::api::{DynamicObject, ListParams, NotUsed, Object};
use criscope_report::kube::{Api, ResourceExt};
use serde::Deserialize;

use super::watch::{Viewed, Watched, resource};
use super::{Complaint, Leader, State, bounded};
use crate::millis;
use crate::plan::checks::{self, Services, TARGET_LIMIT};

pub const PROBE_SERVICE: &str = "criscope-probe";
const NODE_PORT_SERVICE: &str = "criscope-node-port";
const ANNOTATION: &str = "criscope.io/probe";
const VERSIONS: [&str; 2] = ["v1beta1", "v1alpha1"];

/// A Service, or a ServiceImport.
pub type ApiService = Object<Spec, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "clusterIPs", alias = "ips")]
    ips: Vec<String>,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    port: u16,
    node_port: Option<u16>,
    protocol: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct Service {
    pub uid: String,
    pub ips: Vec<IpAddr>,
    tcp_ports: Vec<u16>,
    node_port: Option<u16>,
    is_dns: bool,
    asks: Option<String>,
}

fn view(object: ApiService) -> Service {
    let tcp = object.spec.ports.iter().filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
    // Elsewhere, anyone could pass a Service off as the cluster's DNS.
    let is_dns = match object.namespace().as_deref() {
        Some("kube-system") => {
            let labelled = object.labels().get("k8s-app").is_some_and(|app| app == "kube-dns" || app == "coredns");
            labelled || ["kube-dns", "coredns"].contains(&&*object.name_any())
        }
        namespace => namespace == Some("openshift-dns") && object.name_any() == "dns-default",
    };
    Service {
        uid: object.uid().unwrap_or_default(),
        ips: object.spec.ips.iter().filter_map(|ip| ip.parse().ok()).collect(),
        tcp_ports: tcp.map(|port| port.port).collect(),
        node_port: object.spec.ports.iter().find_map(|port| port.node_port),
        is_dns: is_dns && object.spec.ports.iter().any(|port| port.port == 53),
        asks: object.annotations().get(ANNOTATION).filter(|value| !value.trim().eq_ignore_ascii_case("false")).cloned(),
    }
}

impl Viewed for ApiService {
    type View = Service;

    fn view(self, leader: &Leader) -> Option<Service> {
        let known = self
            .namespace()
            .is_some_and(|ns| ns == leader.namespace || ns == "default" && self.name_any() == "kubernetes");
        Some(view(self)).filter(|service| known || service.is_dns || service.asks.is_some())
    }

    fn is_same(old: &Service, new: &Service) -> bool {
        old == new
    }

    fn home(state: &mut State) -> &mut Watched<Service> {
        &mut state.services
    }
}

impl Leader {
    /// What to probe, and notes on what was asked for and is not probed.
    pub(super) fn services(&self, state: &State) -> (Services, Vec<String>) {
        let find = |namespace: &str, name: &str| state.services.items.get(&format!("{namespace}/{name}"));
        let dns = state.services.items.values().filter(|service| service.is_dns).find_map(|dns| dns.ips.first());
        let dns = dns.map(|ip| SocketAddr::new(*ip, 53));
        let (mut targets, mut notes): (Vec<_>, Vec<_>) = (self.config.checks(dns).collect(), Vec::new());
        let services = state.services.items.iter().map(|(name, service)| ("service", name, service));
        for (kind, name, service) in
            services.chain(state.imports.iter().map(|(name, import)| ("service-import", name, import)))
        {
            let Some(asks) = service.asks.as_ref().filter(|_| self.config.is_enabled(kind)) else { continue };
            let mut add = |what: String, probe| {
                targets.push(Check { name: format!("{kind}/{name}/{what}").into(), from: Side::Pod, probe })
            };
            let probes: Result<Vec<_>, _> = service
                .ips
                .iter()
                .take(2)
                .map(|ip| Ok((ip, checks::annotated(asks, *ip, &service.tcp_ports)?)))
                .collect();
            match probes.and_then(|probes| {
                if probes.is_empty() && kind == "service" { Err("it has no ClusterIP") } else { Ok(probes) }
            }) {
                Ok(probes) => probes.into_iter().for_each(|(ip, probe)| add(ip.to_string(), probe)),
                Err(why) => notes.push(format!("{kind} {name} is not probed: {why}.")),
            }
            if let Some((namespace, name)) = name.split_once('/').filter(|_| kind == "service-import" && dns.is_some())
            {
                let (name, expect) = (format!("{name}.{namespace}.svc.clusterset.local"), service.ips.first().copied());
                add("dns".into(), Probe::Dns { name, server: dns, expect });
            }
        }
        let missing = self.config.imports().filter(|name| !state.imports.contains_key(*name));
        notes.extend(missing.map(|name| format!("service-import {name} is not probed: it was not found.")));
        notes.truncate(10);
        if targets.len() > TARGET_LIMIT {
            notes.push(format!("Only the first {TARGET_LIMIT} of {} targets and Services are probed.", targets.len()));
            targets.truncate(TARGET_LIMIT);
        }
        let addresses = |service: &Service| service.ips.iter().copied().collect();
        let services = Services {
            cluster_ips: find(&self.namespace, PROBE_SERVICE)
                .filter(|_| state.has_backends)
                .map(addresses)
                .unwrap_or_default(),
            node_port: find(&self.namespace, NODE_PORT_SERVICE).and_then(|s| Some((s.node_port?, addresses(s)))),
            dns,
            api_server: find("default", "kubernetes").and_then(|api| api.ips.first().copied()),
            targets,
        };
        (services, notes)
    }

    /// Polled, since their kinds may be installed later, in either version, or never.
    pub(super) async fn follow_imports(&self) {
        let mut complaint = Complaint::about("cannot list ServiceImports");
        loop {
            if let Some(imports) = complaint.check(self.imports().await) {
                let mut state = self.state.lock();
                state.changed |= state.imports != imports;
                state.imports = imports;
            }
            tokio::time::sleep(millis(10_000)).await;
        }
    }

    async fn imports(&self) -> Result<std::collections::BTreeMap<String, Service>, ApiError> {
        for version in VERSIONS {
            let api = Api::<ApiService>::all_with(
                self.client.clone(),
                &resource("multicluster.x-k8s.io", version, "ServiceImport"),
            );
            let imports = match bounded(api.list(&ListParams::default().match_any())).await {
                Err(error) if error.code() == Some(404) => continue,
                imports => imports?,
            };
            let wanted = imports.into_iter().filter_map(|import| {
                let (name, mut import) = (format!("{}/{}", import.namespace()?, import.name_any()), view(import));
                import.asks =
                    Some(import.asks.or(self.config.imports().any(|named| named == name).then(|| "tcp".into()))?);
                Some((name, import))
            });
            return Ok(wanted.collect());
        }
        Ok(Default::default())
    }

    pub(super) async fn cluster_id(&self) -> Option<String> {
        for version in VERSIONS {
            let api = Api::<DynamicObject>::all_with(
                self.client.clone(),
                &resource("about.k8s.io", version, "ClusterProperty"),
            );
            if let Ok(property) = bounded(api.get("cluster.clusterset.k8s.io")).await {
                return Some(criscope_proto::text::one_line(property.data["spec"]["value"].as_str()?, 128));
            }
        }
        bounded(Api::<Namespace>::all(self.client.clone()).get_metadata("kube-system")).await.ok()?.metadata.uid
    }
}
