//! What leaders write, and what becomes of it when one takes over from another.

use std::collections::BTreeSet;

use criscope_net::why::{Answer, Kind};
use criscope_probes::coordinator::TAINT;
use criscope_proto::probes::report::{Cause, Verdict};
use criscope_proto::probes::{DirectPaths, Side};
use serde_json::json;

use crate::clusters::{AGENT_DOWN, MINUTE, blame, fail_new_canary, healthy, prove, stay};
use crate::server::NAMESPACE;
use crate::world::World;
use crate::{blamed, pod_paths, run};

fn with_a_blamed_node() -> World {
    let mut world = healthy(4);
    world.nodes[1].cut = [pod_paths(); 2];
    blame(&mut world, 1);
    keep_blaming(&mut world, 1000);
    world
}

fn keep_blaming(world: &mut World, span: i64) {
    let (faulty, until) = (BTreeSet::from([1]), world.now + span);
    run(
        world,
        "a lasting fault",
        &faulty,
        Verdict::NodeFault,
        |world| {
            assert_eq!(blamed(world), faulty);
            world.now >= until
        },
    );
}

fn mend(world: &mut World) {
    world.nodes[1].cut = Default::default();
    run(
        world,
        "a mending",
        &BTreeSet::from([1]),
        Verdict::NodeFault,
        |world| world.judge().verdict() == Verdict::Healthy,
    );
    stay(world, 1000, Verdict::Healthy);
}

fn term(world: &World) -> Option<i32> {
    world.server.lease.spec.as_ref()?.lease_transitions
}

#[test]
fn a_blamed_nodes_marks_outlast_a_leader_that_leaves_and_one_that_dies_and_go_when_it_is_mended() {
    let mut world = with_a_blamed_node();
    let marks = |world: &World| {
        let node = world.server.node(1);
        let condition = node.our_condition().unwrap();
        let said = ["status", "reason", "lastTransitionTime"].map(|key| condition[key].clone());
        (said, node.taints.clone())
    };
    let before = marks(&world);
    assert_eq!(before.0[..2], ["True", "PodsUnreachable"]);
    assert_eq!(before.1, [TAINT]);
    for (replace, least_wait) in [
        (World::change_leader as fn(&mut World), 0),
        (World::kill_leader, 10_000),
    ] {
        let began = world.now;
        replace(&mut world);
        keep_blaming(&mut world, 0);
        assert!((least_wait..least_wait + 2000).contains(&(world.now - began)));
        keep_blaming(&mut world, 30_000);
        assert_eq!(marks(&world), before);
    }
    assert_eq!(term(&world), Some(3));
    mend(&mut world);
    let (said, taints) = marks(&world);
    assert!(said[0] == "False" && taints.is_empty());
    let announced = ["NetworkHealthy", "NetworkNodeFault", "NetworkHealthy"];
    assert_eq!(world.server.announced, announced);
}

#[test]
fn a_new_leader_does_not_accuse_a_node_that_was_cleared_after_the_last_report_was_stored() {
    let mut world = with_a_blamed_node();
    world.server.refuses_reports = true;
    mend(&mut world);
    world.server.refuses_reports = false;
    assert_eq!(world.report().verdict, Verdict::NodeFault);
    world.kill_leader();
    stay(&mut world, 30_000, Verdict::Healthy);
    assert_eq!(world.report().verdict, Verdict::Healthy);
}

#[test]
fn a_leader_that_hears_few_agents_steps_down_and_one_that_was_handed_the_lease_keeps_it() {
    let mut world = healthy(5);
    world.split_paths = DirectPaths::ALL;
    world.nodes[..3].iter_mut().for_each(|node| node.side = 1);
    stay(&mut world, MINUTE, Verdict::Partitioned);
    assert_eq!(term(&world), Some(2));
}

#[test]
fn nothing_is_judged_or_written_while_new_keys_spread() {
    let mut world = healthy(3);
    world.coordinator.keys = crate::coordinator::new_keys();
    let began = world.now;
    // Until they all have the new keys, nodes fail each other's probes.
    world.nodes[1].cut = [pod_paths(); 2];
    while world.now < began + 170_000 {
        world.advance();
    }
    assert!(world.report().updated.as_millisecond() < began + 3000);
    world.nodes[1].cut = Default::default();
    prove(&mut world);
    assert_eq!(term(&world), Some(1));
}

#[test]
fn canaries_are_replaced_and_take_turns_behind_the_cluster_ip_with_no_alarm() {
    let mut world = World::with_config(4, 0, json!({"recycleCanaryEvery": "5s"}));
    let spec = json!({"clusterIPs": ["10.96.0.2"]});
    world.server.add_service(NAMESPACE, "criscope-probe", spec);
    let mut backends = BTreeSet::new();
    for _ in 0..20 {
        stay(&mut world, 5000, Verdict::Healthy);
        backends.extend(world.server.backends.iter().map(|peer| peer.name.clone()));
    }
    assert!(backends.len() > 2, "{backends:?}");
    assert!((0..4).all(|node| world.server.node(node).canary_created > 50_000));
    assert!(
        world
            .report()
            .worked
            .iter()
            .any(|path| path.starts_with("cluster-ip"))
    );
}

#[test]
fn a_canary_is_replaced_elsewhere_to_show_that_a_stuck_one_is_its_nodes_fault() {
    let mut world = World::with_config(4, 0, json!({}));
    stay(&mut world, 25_000, Verdict::Healthy);
    fail_new_canary(&mut world, 1, AGENT_DOWN);
    world.server.edit(0).canary_created = 0;
    stay(&mut world, 170_000, Verdict::Healthy);
    assert_eq!(blame(&mut world, 1), Cause::NewPodsFailing);
    let replaced = [0, 2, 3].map(|node| world.server.node(node).canary_created > 0);
    assert_eq!(replaced, [true, false, false]);
}

#[test]
fn packets_are_followed_only_during_a_fault_and_ever_less_often() {
    let mut world = healthy(4);
    stay(&mut world, MINUTE, Verdict::Healthy);
    assert_eq!(world.coordinator.followed, [0; 0]);
    world.nodes[1].cut = [pod_paths(); 2];
    blame(&mut world, 1);
    let blamed_at = world.now;
    (0..5).for_each(|_| keep_blaming(&mut world, MINUTE));
    let times = &world.coordinator.followed;
    assert!(times[0] - blamed_at <= 1000 && times.windows(2).all(|it| it[1] - it[0] >= 1000));
    assert_eq!(times.len(), 30 + 4);
}

#[test]
fn a_cause_is_announced_once_and_outlasts_its_leader_and_stays_in_the_history() {
    let mut world = with_a_blamed_node();
    let answer = Answer::told(Kind::Route, "elsewhere", "no route".into());
    world.coordinator.answer_to_follow = Some(answer.clone());
    for _ in 0..2 {
        keep_blaming(&mut world, 30_000);
        let condition = world.server.node(1).our_condition().unwrap();
        assert!(
            condition["message"]
                .as_str()
                .unwrap()
                .ends_with(". Cause: on elsewhere, no route")
        );
        assert_eq!(world.report().cause, answer.cause);
        world.kill_leader();
    }
    mend(&mut world);
    let report = world.report();
    assert_eq!((&report.cause, report.explanations.len()), (&None, 0));
    let causes = Vec::from_iter(report.history.iter().map(|change| change.cause.clone()));
    assert_eq!(causes, [None, answer.cause, None]);
    let announced = [
        "NetworkHealthy",
        "NetworkNodeFault",
        "NetworkNodeFault",
        "NetworkHealthy",
    ];
    assert_eq!(world.server.announced, announced);
}

#[test]
fn a_node_with_no_address_left_gets_advice_on_leases_whether_or_not_it_is_blamed() {
    for last in [62, 254] {
        let mut world = healthy(5);
        let error = format!("no IP addresses available in range set: 10.0.0.1-10.0.0.{last}");
        fail_new_canary(&mut world, 1, &error);
        world.pass(MINUTE);
        let report = world.report();
        assert_eq!(report.verdict == Verdict::NodeFault, last == 254);
        assert!(
            report
                .advice
                .contains("names any leases that have no sandbox"),
            "{report:?}"
        );
    }
}

#[test]
fn a_fault_that_stops_both_protocols_is_never_summed_up_as_one() {
    for seed in 0..40 {
        let mut world = World::new(3, seed);
        prove(&mut world);
        // As FORWARD DROP does. The node's own traffic to other nodes' pods still passes.
        let to_its_pods = DirectPaths::ALL.filter(|path| path.to() == Side::Pod);
        let from_its_pods = DirectPaths::ALL.filter(|path| path.from() == Side::Pod);
        world.nodes[1].cut = [to_its_pods, from_its_pods];
        let until = world.now + 30_000;
        while world.now < until {
            world.advance();
            let summary = world.judge().summary();
            assert!(
                !summary.contains("(UDP;") && !summary.contains("(TCP;"),
                "{seed}: {summary}"
            );
        }
        assert_eq!(world.judge().verdict(), Verdict::NodeFault);
    }
}
