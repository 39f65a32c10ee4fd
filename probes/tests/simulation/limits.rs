//! The rows of docs/limits.md that take a whole coordinator, at their limits and at ten times.

use criscope_net::why::{Answer, Kind};
use criscope_probes::judge::Clock;
use criscope_proto::probes::report::Verdict;
use serde_json::json;

use crate::clusters::{MINUTE, blame, fail_new_canary, healthy, stay};
use crate::pod_paths;
use crate::server::{NAMESPACE, timestamp};
use crate::world::World;

/// Three nodes, and so many annotated Services, none of which answers.
fn with_services(count: usize, annotation: &str) -> World {
    let mut world = World::new(3, 0);
    for number in 0..count {
        let spec = json!({"clusterIPs": ["10.96.0.9"], "ports": [{"port": 80}]});
        let service = world
            .server
            .add_service("shop", &format!("s{number}"), spec);
        service["metadata"]["annotations"] = json!({"criscope.io/probe": annotation});
    }
    world
}

#[test]
fn services_past_the_limit_are_not_probed_and_a_node_lists_eight_that_fail() {
    for (count, probed, notes) in [
        (8, 8, &[][..]),
        (64, 64, &[]),
        (
            640,
            64,
            &["Only 64 of 640 targets and Services are probed."],
        ),
    ] {
        let mut world = with_services(count, &format!("{:x<256}", "/"));
        stay(&mut world, 2 * MINUTE, Verdict::Healthy);
        let report = world.report();
        assert_eq!(
            (
                report.failing_services.len(),
                report.nodes[0].failing_checks.len()
            ),
            (probed, 8)
        );
        assert_eq!(report.notes, notes);
    }
}

#[test]
fn a_path_past_its_limit_gets_a_note_and_notes_past_theirs_are_left_out() {
    for count in [10, 100] {
        let mut world = with_services(count, &format!("{:x<2560}", "/"));
        stay(&mut world, 10_000, Verdict::Healthy);
        let notes = &world.report().notes;
        let is_of_a_path = |note: &&String| note.ends_with("is not probed: the path is not valid.");
        assert_eq!(notes.iter().filter(is_of_a_path).count(), 10);
    }
}

#[test]
fn a_nodes_and_a_cnis_message_are_cut() {
    for length in [300, 3000] {
        let mut world = healthy(4);
        let now = world.now;
        let shim = world
            .server
            .edit(2)
            .set_condition("SandboxNetworkProblem", "True", now);
        shim["message"] = "ä".repeat(length).into();
        fail_new_canary(&mut world, 1, &"ö".repeat(length));
        world.pass(MINUTE);
        let report = serde_json::to_string(&*world.report()).unwrap();
        for letter in ['ä', 'ö'] {
            let runs = report
                .split(|it| it != letter)
                .map(|run| run.chars().count());
            // A cut one ends in an ellipsis.
            assert_eq!(
                runs.max(),
                Some(if length == 300 { 300 } else { 299 }),
                "{letter}"
            );
        }
    }
}

#[test]
fn a_cause_is_cut_in_a_condition() {
    for length in [400, 4000] {
        let mut world = healthy(4);
        let words = "é".repeat(length - "on n1, ".len());
        world.coordinator.answer_to_follow = Some(Answer::told(Kind::Route, "n1", words));
        world.nodes[1].cut = [pod_paths(); 2];
        blame(&mut world, 1);
        world.pass(10_000);
        let message = world.server.node(1).our_condition().unwrap()["message"].as_str();
        let (_, cause) = message.unwrap().split_once("Cause: ").unwrap();
        assert_eq!(
            (cause.chars().count(), cause.ends_with('…')),
            (400, length > 400)
        );
    }
}

/// So every node needs a write.
fn remove_our_conditions(world: &mut World) {
    for node in 0..world.nodes.len() {
        world
            .server
            .edit(node)
            .conditions
            .retain(|it| it["type"] == "Ready");
    }
}

#[test]
fn fourteen_nodes_are_marked_in_a_second_and_a_faulty_one_first() {
    for size in [14, 140] {
        let mut world = World::new(size, 1);
        stay(&mut world, 20_000, Verdict::Healthy);
        // It is the last by its name.
        let faulty = (0..size).max_by_key(usize::to_string).unwrap();
        world.nodes[faulty].cut = [pod_paths(); 2];
        blame(&mut world, faulty);
        world.pass(3000);
        remove_our_conditions(&mut world);
        // The world's own steps are longer than the pause between two writes.
        let mut marked = Vec::new();
        for now in world.now..world.now + 14 * 70 {
            let wall = timestamp(now).unwrap();
            world
                .coordinator
                .advance(&mut world.server, Clock { now, wall });
            let is_new = |node: &usize| {
                !marked.contains(node) && world.server.node(*node).our_condition().is_some()
            };
            marked.extend((0..size).find(is_new));
        }
        assert!(
            (12..=14).contains(&marked.len()) && marked[0] == faulty,
            "{marked:?}"
        );
    }
}

/// The most canaries that are behind the ClusterIP in so long.
fn backends(size: usize, span: i64) -> usize {
    let mut world = World::new(size, 1);
    let spec = json!({"clusterIPs": ["10.96.0.2"]});
    world.server.add_service(NAMESPACE, "criscope-probe", spec);
    let mut most = 0;
    while world.now < span {
        world.advance();
        most = most.max(world.server.backends.len());
    }
    most
}

#[test]
#[ignore = "slow"]
fn in_full_a_tenth_of_the_canaries_are_behind_the_cluster_ip_and_a_hundred_at_most() {
    // The first are chosen before every canary is known, so the smaller clusters run until they are chosen again.
    for (size, span, count) in [
        (100, 45_000, 10),
        (1000, 110_000, 100),
        (10_000, 45_000, 100),
    ] {
        assert_eq!(backends(size, span), count, "{size}");
    }
}
