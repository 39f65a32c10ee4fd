//! A new leader of many nodes, who has every agent to dial.

use std::collections::BTreeSet;

use criscope_probes::Millis;
use criscope_proto::probes::DirectPaths;
use criscope_proto::probes::report::Verdict;

use crate::clusters::stay;
use crate::speed::{any_node, find, mend, warmed_up};
use crate::world::World;
use crate::{lost_route, pod_paths, run, setting};

const VERDICT_LIMIT: Millis = 15_000;
/// A call to the API server may take 5 s, and waits for the thread several times.
const BACKLOG_LIMIT: Millis = 1000;

/// The route is lost as the Lease changes hands. Returns how long its verdict took.
fn take_over(world: &mut World, what: &str) -> Millis {
    let victim = any_node(world);
    world.nodes[victim].cut = lost_route();
    world.change_leader();
    let time = find(world, what, victim);
    let backlog = world.longest_backlog;
    assert!(backlog <= BACKLOG_LIMIT, "{what}: {backlog} ms of work");
    time
}

fn reach_partitioned(world: &mut World) {
    let (nobody, split) = (BTreeSet::new(), Verdict::Partitioned);
    run(world, "a split", &nobody, split, |world| {
        world.judge().verdict() == split
    });
}

#[test]
fn a_slow_leader_is_not_swamped_by_handshakes_and_gives_its_verdict_in_time() {
    let mut world = warmed_up(200, 0);
    // As much work in all as 3,000 agents would be.
    world.handshake_cost = 15;
    let time = take_over(&mut world, "a takeover");
    assert!(time <= VERDICT_LIMIT, "{time} ms");
}

#[test]
fn a_slow_leader_does_not_step_down_for_agents_that_it_has_yet_to_try() {
    let mut world = warmed_up(100, 0);
    world.handshake_cost = 105;
    world.kill_leader();
    stay(&mut world, 30_000, Verdict::Healthy);
    let lease = world.server.lease.spec.as_ref().unwrap();
    assert_eq!(lease.lease_transitions, Some(2));
}

#[test]
fn a_node_is_not_blamed_while_the_other_on_its_side_is_still_to_be_heard() {
    let mut world = warmed_up(100, 0);
    world.handshake_cost = 105;
    world.split_paths = pod_paths();
    // Agents are dialled in the order of their names.
    for node in [0, 99] {
        world.nodes[node].side = 1;
    }
    world.change_leader();
    reach_partitioned(&mut world);
}

#[test]
fn agents_that_are_out_of_reach_do_not_hold_up_the_others() {
    let mut world = warmed_up(200, 0);
    world.split_paths = DirectPaths::ALL;
    // These are early by name, and more than are dialled at once.
    for node in 100..190 {
        world.nodes[node].side = 1;
    }
    world.change_leader();
    world.pass(1000);
    assert_eq!(world.links_up(), 110);
}

#[test]
#[ignore = "takes minutes; docs/probes.md has the command"]
fn a_new_leader_of_five_thousand_nodes_gives_its_verdict_in_time() {
    let size = setting("SIMULATION_NODES").unwrap_or(5000) as usize;
    let first = setting("SIMULATION_SEED").unwrap_or(0);
    let mut worst = 0;
    for seed in first..first + 2 {
        let mut world = warmed_up(size, seed);
        for at in 0..5 {
            let what = format!("{size} nodes, seed {seed}, takeover {at}");
            let time = take_over(&mut world, &what);
            println!("{what}: {time} ms");
            worst = worst.max(time);
            mend(&mut world, &what);
        }
    }
    assert!(worst <= VERDICT_LIMIT, "{worst} ms");
}
