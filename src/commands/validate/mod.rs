//! A gate for rolling updates.

mod proof;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use criscope_probes::coordinator::{COMPONENT, OUR_PODS, bounded};
use criscope_proto::duration::parse_duration;
use criscope_proto::probes::report::Report;
use criscope_proto::text;
use criscope_report::ApiError;
use criscope_report::k8s_openapi::api::core::v1::Node;
use criscope_report::kube::api::{DeleteParams, DynamicObject, ListParams};
use criscope_report::kube::{Api, ResourceExt};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::network::{self, Installation, Source};
use super::{Found, Global};
use crate::{output, remote};
use proof::{Proof, Standing};

/// Without `--wait`: enough for every probe of a dual-stack node to come round twice.
const PROOF_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Give a network that is not healthy this long to become so [default: fail on the first fresh report of a fault]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Replace the canaries first, since old pods keep working when CNI can no longer start new ones
    #[arg(long)]
    new_pods: bool,
    /// Only the nodes with these labels
    #[arg(long, value_name = "SELECTOR")]
    nodes: Option<String>,
    /// The network must also stay healthy for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stable_for: Option<Duration>,
    #[command(flatten)]
    source: Source,
}

/// With `--wait`, the time until which a failure is no reason to give up.
#[derive(Clone, Copy)]
struct Patience(Option<Instant>);

impl Patience {
    /// Repeats a call while the API server is slow or away, as it often is during an update.
    async fn call<T>(self, call: impl AsyncFn() -> Result<T>) -> Result<T> {
        self.repeat(call, |error| error.downcast_ref().is_some_and(ApiError::may_pass)).await
    }

    /// Any failure may pass here: the report is also missing or stale while the coordinators start or move.
    async fn report(self, installation: &Installation) -> Result<Report> {
        self.repeat(async || usable_report(installation).await, |_| true).await
    }

    async fn repeat<T>(self, call: impl AsyncFn() -> Result<T>, may_pass: fn(&anyhow::Error) -> bool) -> Result<T> {
        loop {
            match call().await {
                Err(error) if may_pass(&error) && self.0.is_some_and(|end| Instant::now() < end) => sleep(POLL).await,
                result => return result,
            }
        }
    }
}

pub async fn run(args: Args, global: &Global) -> Result<Found> {
    let stable_for = args.stable_for.unwrap_or_default();
    let deadline = Instant::now() + args.wait.unwrap_or(PROOF_LIMIT + stable_for);
    let patience = Patience(args.wait.map(|_| deadline));
    let installation = patience.call(async || args.source.find().await).await?;
    let mut report = patience.report(&installation).await?;
    let selected = patience.call(async || select(&installation, args.nodes.as_deref()).await).await?;
    let mut proof = Proof::new(&report, selected.clone(), stable_for);
    let mut waiting = "a report that is newer than this command".to_owned();
    let mut stuck = None;
    if args.new_pods {
        let nodes =
            report.nodes.iter().filter(|node| node.ready && selected.as_ref().is_none_or(|s| s.contains(&node.name)));
        let nodes = nodes.map(|node| node.name.clone()).collect();
        stuck = replace_canaries(&installation, nodes, deadline, patience).await?;
        report = patience.report(&installation).await?;
        proof = Proof::new(&report, selected, stable_for);
    }
    let failure = loop {
        if stuck.is_some() || Instant::now() >= deadline {
            break Some(stuck.unwrap_or(format!("time ran out while waiting for {waiting}")));
        }
        sleep(POLL).await;
        report = patience.report(&installation).await?;
        let now_waiting = match proof.consider(&report) {
            Standing::Proved => break None,
            Standing::Failing(why) if args.wait.is_none() => break Some(why),
            Standing::Failing(why) => format!("the network to recover: {why}"),
            Standing::Waiting(what) => what,
        };
        if std::mem::replace(&mut waiting, now_waiting) != waiting {
            output::note(&format!("Waiting for {waiting}"));
        }
    };
    let mut result = serde_json::to_value(&report)?;
    (result["valid"], result["failure"]) = (json!(failure.is_none()), json!(failure));
    global.output.print(&result, |_| match &failure {
        None => format!("Valid: every probe on {} nodes has passed since this command began.\n", proof.count()),
        Some(why) => {
            let why = text::one_line(why, output::LINE_LIMIT);
            format!("{}\nNot valid: {why}\n", network::render(&report, false, Timestamp::now()))
        }
    })?;
    Ok(Found::problem_if(failure.is_some()))
}

async fn usable_report(installation: &Installation) -> Result<Report> {
    let report = installation.report().await?;
    ensure!(!report.is_stale(Timestamp::now()), "the report is stale: it was written at {:.0}", report.updated);
    ensure!(!report.incomplete, "the cluster is too large for the report to list every node");
    Ok(report)
}

async fn select(installation: &Installation, selector: Option<&str>) -> Result<Option<BTreeSet<String>>> {
    let Some(selector) = selector else { return Ok(None) };
    let nodes =
        bounded(Api::<Node>::all(installation.client.clone()).list_metadata(&ListParams::default().labels(selector)))
            .await?;
    if nodes.items.is_empty() {
        bail!("no node matches {selector}");
    }
    Ok(Some(nodes.iter().map(ResourceExt::name_any).collect()))
}

/// Returns what went wrong, if some node has no new canary running in time.
async fn replace_canaries(
    installation: &Installation,
    nodes: BTreeSet<String>,
    deadline: Instant,
    patience: Patience,
) -> Result<Option<String>> {
    let Installation { client, namespace } = installation;
    let pods = remote::pods(client, Some(namespace));
    let canaries = ListParams::default().labels(&format!("{OUR_PODS},{COMPONENT}=canary"));
    let node_of = |pod: &DynamicObject| pod.data["spec"]["nodeName"].as_str().unwrap_or_default().to_owned();
    let mut old = BTreeSet::new();
    output::note(&format!("Replacing the canaries of {} nodes", nodes.len()));
    let listed = patience.call(async || Ok(pods.list(&canaries).await.map_err(ApiError::from)?)).await?;
    for pod in listed.iter().filter(|pod| nodes.contains(&node_of(pod))) {
        let delete = async || match bounded(pods.delete(&pod.name_any(), &DeleteParams::default())).await {
            Err(error) if error.code() != Some(404) => Err(error).context("cannot replace the canaries"),
            _ => Ok(()),
        };
        patience.call(delete).await?;
        old.insert(pod.uid());
    }
    loop {
        sleep(POLL * (1 + nodes.len() as u32 / 200)).await;
        let mut missing = nodes.clone();
        for pod in pods.list(&canaries).await.into_iter().flatten() {
            if !old.contains(&pod.uid()) && pod.data["status"]["phase"] == "Running" {
                missing.remove(&node_of(&pod));
            }
        }
        if missing.is_empty() || Instant::now() >= deadline {
            let named = text::list(&Vec::from_iter(&missing), proof::NODES_NAMED);
            return Ok((!missing.is_empty()).then(|| format!("no new pod has started on {named}")));
        }
    }
}
