use serde_json::{Value, json};

use super::*;
use crate::nodes::ApiNode;

const NOW: i64 = 1_000_000;

fn ago(seconds: i64) -> Timestamp {
    Timestamp::from_second(NOW - seconds).unwrap()
}

/// Node `n`, with its age and that of its `Ready` condition in seconds.
fn node(age: i64, ready: &str, changed: i64) -> Value {
    let ready = json!({"type": "Ready", "status": ready, "message": "No CNI.", "lastTransitionTime": ago(changed)});
    json!({"metadata": {"name": "n", "creationTimestamp": ago(age)}, "spec": {}, "status": {"conditions": [ready]}})
}

/// As a coordinator writes it that gives no reasons. `ready` is `None` if it has no row for `n`.
fn report(ready: Option<bool>) -> Report {
    let row = ready.map(|ready| report::Node {
        name: "n".into(),
        ready,
        ..report::Node::default()
    });
    Report {
        updated: ago(0),
        nodes: Vec::from_iter(row),
        ..Report::default()
    }
}

fn leaving_out(standing: Standing, ready: Option<bool>) -> Report {
    Report {
        left_out: vec![LeftOut {
            name: "n".into(),
            standing,
            reason: "it is odd".into(),
        }],
        ..report(ready)
    }
}

fn call(report: &Report, nodes: &[Value]) -> Roll {
    let read = |node: &Value| Node::from(serde_json::from_value::<ApiNode>(node.clone()).unwrap());
    Roll::call(
        report,
        Some(&nodes.iter().map(read).collect::<Vec<_>>()),
        &Excuses::default(),
    )
}

fn told(roll: &Roll) -> String {
    match &roll.0["n"] {
        Presence::Probed => "probed".into(),
        Presence::Awaited(standing, why) => format!("{}: {why}", standing.name()),
        Presence::Down { why, .. } => format!("down: {why}"),
        Presence::Excused(why) => format!("excused: {why}"),
    }
}

fn of(report: Report, node: Value) -> String {
    told(&call(&report, &[node]))
}

#[test]
fn a_node_that_is_not_ready_is_down_whatever_the_report_says() {
    for ready in [Some(true), Some(false)] {
        assert_eq!(
            of(report(ready), node(300, "False", 2)),
            "down: it is not Ready: No CNI"
        );
        assert_eq!(
            of(report(ready), node(9000, "Unknown", 2)),
            "down: it is unreachable: No CNI"
        );
    }
}

#[test]
fn a_cordon_excuses_nothing() {
    let cordoned = |mut node: Value| {
        node["spec"]["unschedulable"] = true.into();
        node
    };
    assert_eq!(
        of(report(Some(true)), cordoned(node(300, "True", 200))),
        "probed"
    );
    assert_eq!(
        of(report(Some(false)), cordoned(node(300, "False", 2))),
        "down: it is cordoned and not Ready: No CNI"
    );
}

#[test]
fn a_node_that_has_never_been_ready_is_starting_for_ten_minutes() {
    let starting = "starting: it has just joined, and it is not Ready: No CNI";
    assert_eq!(of(report(Some(false)), node(590, "False", 590)), starting);
    assert_eq!(
        of(report(Some(false)), node(610, "False", 610)),
        "down: it is not Ready: No CNI"
    );
}

#[test]
fn a_node_that_the_report_lacks_is_excused_only_once_the_coordinator_must_have_seen_it() {
    assert_eq!(
        of(report(None), node(80, "True", 70)),
        "starting: it has just joined"
    );
    assert_eq!(
        of(report(None), node(100, "True", 70)),
        "excused: it is outside the chart's probes.nodeSelector"
    );
    assert_eq!(
        of(leaving_out(Standing::Excused, None), node(1, "True", 1)),
        "excused: it is odd"
    );
    assert_eq!(
        of(
            Report {
                incomplete: true,
                ..report(None)
            },
            node(100, "True", 70)
        ),
        "probed"
    );
}

#[test]
fn a_ready_node_that_is_not_probed_is_never_passed_over() {
    assert_eq!(
        of(report(Some(false)), node(300, "True", 2)),
        "starting: it has just become Ready"
    );
    assert_eq!(
        of(report(Some(false)), node(300, "True", 60)),
        "problem: it has a taint that keeps it unprobed"
    );
    for ready in [Some(true), Some(false)] {
        assert_eq!(
            of(leaving_out(Standing::Problem, ready), node(300, "True", 60)),
            "problem: it is odd"
        );
    }
}

#[test]
fn a_node_that_leaves_stays_on_the_roll_with_what_was_wrong_with_it() {
    let mut roll = call(&report(Some(false)), &[node(300, "False", 2)]);
    for row in [Some(false), Some(false), None, None] {
        let earlier = std::mem::replace(&mut roll, call(&report(row), &[]));
        roll.remember(earlier);
        assert_eq!(
            told(&roll),
            "excused: it has left the cluster; when last seen, it was not Ready: No CNI"
        );
    }
}

#[test]
fn a_nodes_message_is_cut_and_nodes_past_the_third_are_named_or_counted() {
    for (times, end) in [(1, "é"), (10, "é…; also n03, n04, n05 and 24 more")] {
        let nodes = Vec::from_iter((0..3 * times).map(|number| {
            let mut node = node(9000, "False", 2);
            node["metadata"]["name"] = json!(format!("n{number:02}"));
            node["status"]["conditions"][0]["message"] = json!("é".repeat(600 * times));
            node
        }));
        let incomplete = Report {
            incomplete: true,
            ..report(None)
        };
        let told = call(&incomplete, &nodes).tell(|presence| match presence {
            Presence::Down { why, .. } => Some(why),
            _ => None,
        });
        let told = told.unwrap();
        assert_eq!(told.matches(['é', '…']).count(), 3 * 600);
        assert!(told.ends_with(end), "{told}");
    }
}
