//! `criscope bundle`: what the other commands would print, in one archive.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use criscope_node::network_state;
use criscope_proto::admin::gateway::{Diagnosis, Request};
use criscope_proto::admin::{self, CheckReport, PodName};
use criscope_proto::probes::report::{NodeVerdict, Report};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::network::{Installation, render};
use super::place::{Place, is_a_node};
use super::{Found, Global, check, status};
use crate::output::{self, Format};
use crate::remote::Fleet;

const NODE_LIMIT: usize = 5;
const TRACE_LIMIT: usize = 256;
const TRACES_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// The archive to make, such as bug.tar.gz. One that exists is not replaced
    #[arg(value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    place: Place,
}

/// Whatever cannot be had is named in `missing.txt`.
#[derive(Default)]
struct Bundle {
    files: Vec<(String, String)>,
    missing: Vec<String>,
}

enum Node<'a> {
    Here(&'a Global),
    There(&'a Fleet, &'a str),
}

pub async fn run(Args { file, place }: Args, global: &Global) -> Result<Found> {
    ensure!(!file.exists(), "{} exists already", file.display());
    let mut bundle = Bundle::default();
    let report = bundle.add_report(&place).await;
    if place.node.is_none() && !place.cluster.is_named() && is_a_node(global) {
        bundle.add_node("this-node", Node::Here(global)).await;
    } else {
        for name in place
            .node
            .clone()
            .map_or_else(|| in_trouble(report), |name| vec![name])
        {
            let fleet = async {
                let client = place.cluster.client().await?;
                let fleet =
                    Fleet::find(&client, place.chart_namespace.as_deref(), Some(&name)).await?;
                fleet.pod_on(&name).await?;
                Ok(fleet)
            };
            if let Some(fleet) = bundle.or_missing(&name, fleet.await) {
                bundle.add_node(&name, Node::There(&fleet, &name)).await;
            }
        }
    }
    if bundle.files.is_empty() {
        bail!("there is nothing to write: {}", bundle.missing.join("; "));
    }
    bundle
        .write(&file)
        .with_context(|| format!("cannot write {}", file.display()))?;
    for missing in &bundle.missing {
        output::note(&format!("warning: left out {missing}"));
    }
    let names = Vec::from_iter(bundle.files.iter().map(|(name, _)| name));
    let summary = serde_json::json!({"file": file, "files": names, "missing": bundle.missing});
    let line = format!("Wrote {}, with {} files.\n", file.display(), names.len());
    global.output.print(&summary, |_| line)?;
    Ok(Found::AllWell)
}

/// What the shim pod runs on its node.
pub async fn print_network_state() -> Result<Found> {
    Format::Json.print(&network_state::read().await, |_| String::new())?;
    Ok(Found::AllWell)
}

/// The faulty ones first.
fn in_trouble(report: Option<Report>) -> Vec<String> {
    let mut nodes = report.map(|report| report.nodes).unwrap_or_default();
    nodes.retain(|node| matches!(node.verdict, NodeVerdict::Faulty | NodeVerdict::Affected));
    nodes.sort_by_key(|node| node.verdict.rank());
    nodes
        .into_iter()
        .map(|node| node.name)
        .take(NODE_LIMIT)
        .collect()
}

fn to_trace(check: CheckReport) -> impl Iterator<Item = PodName> {
    let sandboxes = check.sandboxes.into_iter().take(TRACE_LIMIT);
    sandboxes.map(|it| PodName {
        namespace: it.namespace,
        name: it.name,
    })
}

impl Bundle {
    async fn add_report(&mut self, place: &Place) -> Option<Report> {
        let read = async {
            let installation = Installation::find(&place.cluster, place.chart_namespace.clone());
            installation.await?.report().await
        };
        let report = self.or_missing("the report", read.await)?;
        self.add_json("report.json".into(), &report);
        self.add_json("causes.json".into(), &report.explanations);
        let text = render::report(&report, false, Timestamp::now());
        self.files.push(("network.txt".into(), text));
        Some(report)
    }

    async fn add_node(&mut self, name: &str, node: Node<'_>) {
        let dir = format!("nodes/{}", file_name(name));
        if let Some(state) = self.or_missing(
            &format!("{name}'s network state"),
            node.network_state().await,
        ) {
            let files = state
                .into_iter()
                .map(|(file, text)| (format!("{dir}/{}", file_name(&file)), text));
            self.files.extend(files);
        }
        let status = self.or_missing(&format!("{name}'s status"), node.status().await);
        let check = self.or_missing(&format!("{name}'s check"), node.check().await);
        if let Some(check) = &check {
            self.add_json(format!("{dir}/check.json"), check);
        }
        // With no shim there are no traces.
        let Some(status) = status else { return };
        self.add_json(format!("{dir}/status.json"), &status);
        let asked = to_trace(check.unwrap_or_default())
            .map(async |pod| (pod.clone(), node.trace(pod).await));
        let traces: Vec<_> = stream::iter(asked).buffered(TRACES_AT_ONCE).collect().await;
        for (pod, trace) in traces {
            if let Some(trace) = self.or_missing(&format!("the trace of {pod}"), trace) {
                self.add_json(
                    format!("{dir}/traces/{}.json", file_name(&pod.to_string())),
                    &trace,
                );
            }
        }
    }

    fn add_json(&mut self, name: String, value: &impl Serialize) {
        let json = serde_json::to_string_pretty(value).map_err(Into::into);
        if let Some(json) = self.or_missing(&name, json) {
            self.files.push((name, json + "\n"));
        }
    }

    fn or_missing<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result
            .map_err(|error| self.missing.push(format!("{what}: {error:#}")))
            .ok()
    }

    fn write(&self, path: &Path) -> Result<()> {
        // It has no secret, but it does map the network.
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        let about = [
            (
                "version.txt".into(),
                format!("criscope {}\n", env!("CARGO_PKG_VERSION")),
            ),
            ("missing.txt".into(), self.missing.join("\n")),
        ];
        for (name, text) in self.files.iter().chain(&about) {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(Timestamp::now().as_second().unsigned_abs());
            archive.append_data(
                &mut header,
                format!("criscope-bundle/{name}"),
                text.as_bytes(),
            )?;
        }
        archive.into_inner()?.finish()?;
        Ok(())
    }
}

/// A name from a node must not choose a directory.
fn file_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    name.trim_start_matches('.').replace(|c| !is_plain(c), "_")
}

impl Node<'_> {
    async fn network_state(&self) -> Result<std::collections::BTreeMap<String, String>> {
        match self {
            Self::Here(_) => Ok(network_state::read().await),
            Self::There(fleet, node) => fleet.call_patiently(node, &Diagnosis::NetworkState).await,
        }
    }

    async fn status(&self) -> Result<admin::Status> {
        match self {
            Self::Here(global) => status::here(global).await,
            Self::There(fleet, node) => fleet.call(node, &Request::Status).await,
        }
    }

    async fn check(&self) -> Result<CheckReport> {
        match self {
            Self::Here(global) => check::here(global).await,
            Self::There(fleet, node) => fleet.call(node, &Request::Check).await,
        }
    }

    async fn trace(&self, pod: PodName) -> Result<Value> {
        match self {
            Self::Here(global) => Ok(serde_json::to_value(
                global.shim().await?.call(admin::TRACE, pod).await?,
            )?),
            Self::There(fleet, node) => fleet.call(node, &Request::Trace(pod)).await,
        }
    }
}

#[test]
fn nodes_and_traces_past_their_limits_are_left_out_and_a_faulty_node_is_not() {
    use serde_json::{from_value, json};

    for times in [1, 10] {
        let mut nodes = vec![json!({"name": "a", "verdict": "affected"}); 5 * times - 1];
        nodes.push(json!({"name": "f", "verdict": "faulty"}));
        let report = from_value(json!({"nodes": nodes})).unwrap();
        assert_eq!(in_trouble(report), ["f", "a", "a", "a", "a"]);

        let sandbox = json!({"id": "s", "namespace": "shop", "name": "web", "verdict": "healthy", "reasons": []});
        let check = from_value(json!({"sandboxes": vec![sandbox; 256 * times]})).unwrap();
        assert_eq!(to_trace(check).count(), 256);
    }
}
