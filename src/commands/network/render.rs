//! The report as text.

use std::collections::HashSet;

use criscope_base::text;
use criscope_proto::probes::report::{LeftOut, NeverWorked, Node, NodeVerdict, Report, Standing};
use jiff::Timestamp;

use crate::output::{LINE_LIMIT, table, why};

/// With more nodes than this, the healthy ones are only counted.
const ROWS_SHOWN: usize = 30;
const CHANGES_SHOWN: usize = 5;
const NAMES_SHOWN: usize = 5;
const WAYS_SHOWN: usize = 3;

fn ago(time: Timestamp, now: Timestamp) -> String {
    match now.duration_since(time).as_secs().max(0) {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds => text::duration(std::time::Duration::from_secs(seconds as u64)),
    }
}

pub fn report(report: &Report, one_node: bool, now: Timestamp) -> String {
    let mut head = vec![
        [
            "Verdict".into(),
            format!("{}, for {}", report.verdict.name(), ago(report.since, now)),
        ],
        ["Summary".into(), report.summary.clone()],
    ];
    head.extend(
        report
            .cause
            .iter()
            .map(|cause| ["Cause".into(), cause.to_string()]),
    );
    head.extend((!report.advice.is_empty()).then(|| ["Next".into(), report.advice.clone()]));
    head.extend(
        report
            .notes
            .iter()
            .map(|note| ["Note".into(), note.clone()]),
    );
    let gaps = report
        .left_out
        .iter()
        .filter(|node| node.standing == Standing::Problem);
    let gaps: Vec<_> = gaps.map(|node| &node.name).collect();
    head.extend((!gaps.is_empty()).then(|| ["Unproved".into(), text::list(&gaps, NAMES_SHOWN)]));
    let mut text = sections([
        table(head),
        explanations(report),
        nodes(report, now),
        unlisted(report),
        apart(report),
    ]);
    if let [node] = &report.nodes[..]
        && one_node
    {
        text += &format!("\n{}", paths(report, node));
    }
    let changes = report.history.iter().rev().take(CHANGES_SHOWN);
    let changes = changes.map(|change| {
        [
            ago(change.at, now),
            change.verdict.name().into(),
            match &change.cause {
                Some(cause) => format!("{} Cause: {cause}.", change.summary),
                None => change.summary.clone(),
            },
        ]
    });
    if report.history.len() > 1 {
        text += &format!(
            "\n{}",
            table(
                [["AGO", "VERDICT", "HISTORY"].map(String::from)]
                    .into_iter()
                    .chain(changes)
            )
        );
    }
    text
}

fn explanations(report: &Report) -> String {
    let explained = report
        .explanations
        .iter()
        .filter(|it| !it.answer.hops.is_empty());
    sections(explained.take(WAYS_SHOWN).map(|it| {
        let title = text::one_line(&it.probe, LINE_LIMIT);
        format!("The way of {title}:\n{}", why::render(&it.answer))
    }))
}

fn paths(report: &Report, node: &Node) -> String {
    let state = |path: &String| match () {
        () if node.failing.contains(path) => "failing",
        () if node.unprobed.contains(path) => "not probed",
        () if node.untested.contains(path) || node.verdict == NodeVerdict::Unknown => "untested",
        () => "ok",
    };
    let direct = report
        .paths
        .iter()
        .map(|path| [path.clone(), state(path).into()]);
    let checks = node
        .failing_checks
        .iter()
        .map(|check| [check.clone(), "failing".into()]);
    titled(["PATH", "STATE"], direct.chain(checks))
}

fn nodes(report: &Report, now: Timestamp) -> String {
    let mut nodes: Vec<&Node> = report.nodes.iter().collect();
    nodes.sort_by_key(|node| node.verdict.rank());
    nodes.retain(|node| report.nodes.len() <= ROWS_SHOWN || node.verdict != NodeVerdict::Healthy);
    nodes.truncate(ROWS_SHOWN);
    let mut rows = vec![["NODE", "VERDICT", "LATENCY", "LOSS", "REASON"].map(String::from)];
    for node in &nodes {
        let mut reasons = node
            .reasons
            .iter()
            .map(|reason| text::one_line(reason, LINE_LIMIT));
        let since = node
            .since
            .map_or(String::new(), |since| format!(" for {}", ago(since, now)));
        rows.push([
            node.name.clone(),
            format!("{}{since}", node.verdict.name()),
            node.latency_ms.map_or("-".into(), crate::output::millis),
            node.loss
                .map_or("-".into(), |loss| format!("{:.0}%", loss * 100.0)),
            reasons.next().unwrap_or_default(),
        ]);
        rows.extend(reasons.map(|reason| {
            [
                String::new(),
                String::new(),
                String::new(),
                String::new(),
                reason,
            ]
        }));
    }
    let count = |verdict: NodeVerdict| {
        report
            .nodes
            .iter()
            .filter(|node| node.verdict == verdict)
            .count()
    };
    let totals = NodeVerdict::ALL
        .into_iter()
        .filter(|v| count(*v) > 0)
        .map(|v| format!("{} {}", count(v), v.name()));
    match nodes.len() {
        shown if shown == report.nodes.len() => table(rows),
        shown => {
            let rows = if shown == 0 {
                String::new()
            } else {
                table(rows)
            };
            format!(
                "{rows}Nodes: {}. -o json lists them all.\n",
                totals.collect::<Vec<_>>().join(", ")
            )
        }
    }
}

/// The nodes that are left out and have no row of their own.
fn unlisted(report: &Report) -> String {
    let listed: HashSet<_> = report.nodes.iter().map(|node| &node.name).collect();
    let unlisted: Vec<_> = report
        .left_out
        .iter()
        .filter(|node| !listed.contains(&node.name))
        .collect();
    let mut text = left_out(unlisted.iter().copied().take(ROWS_SHOWN));
    if unlisted.len() > ROWS_SHOWN {
        text += &format!(
            "And {} more. -o json lists them all.\n",
            unlisted.len() - ROWS_SHOWN
        );
    }
    text
}

/// Empty if there are none.
pub fn left_out<'a>(nodes: impl Iterator<Item = &'a LeftOut>) -> String {
    let row = |node: &LeftOut| {
        [
            node.name.clone(),
            node.standing.name().into(),
            node.reason.clone(),
        ]
    };
    titled(["LEFT OUT", "AS", "WHY"], nodes.map(row))
}

/// What fails and is no part of the verdict.
pub fn apart(report: &Report) -> String {
    let paths = report
        .never_worked
        .iter()
        .map(|never| [never.path.clone(), never.reason.clone()]);
    let mut paths = titled(["NEVER WORKED", "HOW IT FAILS"], paths);
    if !paths.is_empty() {
        let setting = text::one_line(&NeverWorked::setting(&report.never_worked), LINE_LIMIT);
        paths += "These have never worked in this cluster, so they are no part of the verdict.\n";
        paths += &format!("If that is meant, turn them off in the chart: --set '{setting}'\n");
    }
    let services = report.failing_services.iter().map(|service| {
        let from = format!("{} of {} nodes", service.failing_from, service.probed_from);
        let how = match service.backends.as_str() {
            "" => service.reason.clone(),
            backends => format!("{}; {backends}", service.reason),
        };
        [service.name.clone(), from, how]
    });
    let mut services = titled(["SERVICE", "FAILS FROM", "HOW"], services);
    if !services.is_empty() {
        services += "These are their owners' to mend, and no part of the verdict.\n";
    }
    sections([paths, services])
}

/// Leaves a blank line between those that are not empty.
pub fn sections(sections: impl IntoIterator<Item = String>) -> String {
    sections
        .into_iter()
        .filter(|section| !section.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

fn titled<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        String::new()
    } else {
        table([head.map(String::from)].into_iter().chain(rows))
    }
}

#[test]
fn rows_past_the_limit_are_counted() {
    for count in [30, 300] {
        let node = Node {
            name: "probed".into(),
            verdict: NodeVerdict::Affected,
            ..Node::default()
        };
        let left_out = LeftOut {
            name: "fargate".into(),
            ..LeftOut::default()
        };
        let full = Report {
            nodes: vec![node; count],
            left_out: vec![left_out; count],
            ..Report::default()
        };
        let text = report(&full, false, Timestamp::UNIX_EPOCH);
        for (row, total) in [
            ("\nprobed", "Nodes: 300 affected."),
            ("\nfargate", "And 270 more."),
        ] {
            assert_eq!(
                (text.matches(row).count(), text.contains(total)),
                (30, count > 30)
            );
        }
    }
}
