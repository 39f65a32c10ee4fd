use anyhow::{Context, Result, bail};
use criscope_probes::coordinator::{bounded, store};
use criscope_proto::probes::report::{Node, NodeVerdict, Report, Verdict};
use criscope_proto::text;
use criscope_report::k8s_openapi::api::core::v1::ConfigMap;
use criscope_report::kube::api::ListParams;
use criscope_report::kube::{Api, Client, ResourceExt};
use jiff::Timestamp;

use super::{Found, Global};
use crate::cluster::Cluster;
use crate::output::{LINE_LIMIT, table};

/// With more nodes than this, the healthy ones are only counted.
const ROWS_SHOWN: usize = 30;
const CHANGES_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Only this node, with each of its paths
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub struct Source {
    /// The chart's namespace [default: wherever it is found]
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: Cluster,
}

/// Where the report is.
pub struct Installation {
    pub client: Client,
    pub namespace: String,
}

impl Source {
    pub async fn find(&self) -> Result<Installation> {
        let client = self.cluster.client().await?;
        if let Some(namespace) = self.namespace.clone() {
            return Ok(Installation { client, namespace });
        }
        let named = ListParams::default().fields(&format!("metadata.name={}", store::NAME));
        let found = bounded(Api::<ConfigMap>::all(client.clone()).list_metadata(&named)).await;
        let found: Vec<_> = match found {
            Err(error) if error.code() == Some(403) => vec![client.default_namespace().into()],
            found => found?.iter().filter_map(ResourceExt::namespace).collect(),
        };
        match &found[..] {
            [] => bail!("there is no report in this cluster; is the criscope chart installed?"),
            [namespace] => Ok(Installation { namespace: namespace.clone(), client }),
            _ => bail!("there are reports in {}; name the chart's namespace with -n", found.join(" and ")),
        }
    }
}

impl Installation {
    pub async fn report(&self) -> Result<Report> {
        let map = bounded(Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace).get(store::NAME)).await;
        let map = map.with_context(|| format!("cannot read the report in namespace {}", self.namespace))?;
        store::read(&map)?.context("the coordinator has not written a report yet")
    }
}

pub async fn run(Args { node, source }: Args, global: &Global) -> Result<Found> {
    let now = Timestamp::now();
    let mut report = source.find().await?.report().await?.as_of(now);
    if let Some(name) = &node {
        report.nodes.retain(|node| node.name == *name);
        anyhow::ensure!(!report.nodes.is_empty(), "the report has no node {name}");
    }
    global.output.print(&report, |report| render(report, node.is_some(), now))?;
    match (report.verdict, report.nodes.first().filter(|_| node.is_some())) {
        _ if report.is_stale(now) => bail!("the report is stale"),
        (Verdict::Unknown, _) => bail!("there is no verdict yet"),
        (_, Some(node)) => Ok(Found::problem_if(node.verdict != NodeVerdict::Healthy)),
        (verdict, None) => Ok(Found::problem_if(verdict != Verdict::Healthy)),
    }
}

fn ago(time: Timestamp, now: Timestamp) -> String {
    match now.duration_since(time).as_secs().max(0) {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds => text::duration(std::time::Duration::from_secs(seconds as u64)),
    }
}

pub fn render(report: &Report, one_node: bool, now: Timestamp) -> String {
    let mut head = vec![
        ["Verdict".into(), format!("{}, for {}", report.verdict.name(), ago(report.since, now))],
        ["Summary".into(), report.summary.clone()],
    ];
    head.extend((!report.advice.is_empty()).then(|| ["Next".into(), report.advice.clone()]));
    head.extend(report.notes.iter().map(|note| ["Note".into(), note.clone()]));
    let mut text = table(head) + "\n" + &nodes(report, now);
    if let [node] = &report.nodes[..]
        && one_node
    {
        let state = |path: &String| match () {
            () if node.failing.contains(path) => "failing",
            () if node.untested.contains(path) || node.verdict == NodeVerdict::Unknown => "untested",
            () => "ok",
        };
        let paths = report.paths.iter().map(|path| [path.clone(), state(path).into()]);
        text += &format!("\n{}", table([["PATH", "STATE"].map(String::from)].into_iter().chain(paths)));
    }
    let changes = report.history.iter().rev().take(CHANGES_SHOWN);
    let changes = changes.map(|change| [ago(change.at, now), change.verdict.name().into(), change.summary.clone()]);
    if report.history.len() > 1 {
        text += &format!("\n{}", table([["AGO", "VERDICT", "HISTORY"].map(String::from)].into_iter().chain(changes)));
    }
    text
}

fn nodes(report: &Report, now: Timestamp) -> String {
    let mut nodes: Vec<&Node> = report.nodes.iter().collect();
    nodes.sort_by_key(|node| node.verdict.rank());
    nodes.retain(|node| report.nodes.len() <= ROWS_SHOWN || node.verdict != NodeVerdict::Healthy);
    nodes.truncate(ROWS_SHOWN);
    let mut rows = vec![["NODE", "VERDICT", "LATENCY", "LOSS", "REASON"].map(String::from)];
    for node in &nodes {
        let mut reasons = node.reasons.iter().map(|reason| text::one_line(reason, LINE_LIMIT));
        let since = node.since.map_or(String::new(), |since| format!(" for {}", ago(since, now)));
        rows.push([
            node.name.clone(),
            format!("{}{since}", node.verdict.name()),
            node.latency_ms.map_or("-".into(), crate::output::millis),
            node.loss.map_or("-".into(), |loss| format!("{:.0}%", loss * 100.0)),
            reasons.next().unwrap_or_default(),
        ]);
        rows.extend(reasons.map(|reason| [String::new(), String::new(), String::new(), String::new(), reason]));
    }
    let count = |verdict: NodeVerdict| report.nodes.iter().filter(|node| node.verdict == verdict).count();
    let totals = NodeVerdict::ALL.into_iter().filter(|v| count(*v) > 0).map(|v| format!("{} {}", count(v), v.name()));
    match nodes.len() {
        shown if shown == report.nodes.len() => table(rows),
        shown => {
            let rows = if shown == 0 { String::new() } else { table(rows) };
            format!("{rows}Nodes: {}. -o json lists them all.\n", totals.collect::<Vec<_>>().join(", "))
        }
    }
}
