//! How long a lost route takes to get its verdict, in virtual time.

use std::collections::BTreeSet;

use criscope_probes::Millis;
use criscope_proto::probes::DirectPaths;
use criscope_proto::probes::report::Verdict;

use crate::clusters::stay;
use crate::world::World;
use crate::{Times, blamed, lost_route, one_fault, pod_paths, run, setting, udp_alone};

const MEDIAN: Millis = 10_000;
const WORST: Millis = 20_000;
/// An agent with two IP families has tried every path by then.
const WARM_UP: Millis = 30_000;
const QUIET: Millis = 10_000;
const ROUTES_IN_A_CLUSTER: u64 = 10;

pub fn warmed_up(size: usize, seed: u64) -> World {
    let mut world = World::new(size, seed);
    stay(&mut world, WARM_UP, Verdict::Healthy);
    world
}

pub fn any_node(world: &mut World) -> usize {
    let nodes = 0..world.nodes.len();
    let present = nodes.filter(|node| !world.server.node(*node).is_deleted);
    world.random.choice(Vec::from_iter(present)).unwrap()
}

/// Returns how long it took to blame the node, and no other.
pub fn find(world: &mut World, what: &str, victim: usize) -> Millis {
    let faulty = BTreeSet::from([victim]);
    run(world, what, &faulty, Verdict::NodeFault, |world| {
        world.judge().verdict() == Verdict::NodeFault && blamed(world) == faulty
    })
}

/// Mends everything, and returns as soon as the verdict is `healthy`.
pub fn mend(world: &mut World, what: &str) {
    let (faulty, worst) = (blamed(world), world.judge().verdict());
    for node in &mut world.nodes {
        (node.side, node.cut) = Default::default();
    }
    run(world, what, &faulty, worst, |world| {
        [world.judge().verdict(), world.report().verdict] == [Verdict::Healthy; 2]
    });
}

fn lose_a_route(world: &mut World, what: &str) -> Millis {
    let victim = any_node(world);
    world.nodes[victim].cut = lost_route();
    find(world, what, victim)
}

/// A zone is split off and mended. That leaves failures all over the cluster, until each is probed again.
fn split_and_mend(world: &mut World, what: &str) {
    world.split_paths = pod_paths();
    let zone = world.nodes.iter_mut().step_by(3);
    zone.for_each(|node| node.side = 1);
    let (nobody, split) = (BTreeSet::new(), Verdict::Partitioned);
    let until = world.now + 15_000;
    run(world, what, &nobody, split, |world| {
        world.judge().verdict() == split && world.now >= until
    });
    mend(world, what);
}

/// Each route but the first is lost as soon as the fault before it has cleared. One follows a
/// split, two a fault of any kind, and the rest another lost route.
fn lose_routes(world: &mut World, seed: u64) -> Vec<Millis> {
    let mut times = Vec::new();
    for at in 0..ROUTES_IN_A_CLUSTER {
        let what = format!("seed {seed}, route {at}");
        if at > 0 {
            mend(world, &what);
        }
        match at {
            3 | 6 => one_fault(world, &what, &mut Times::new()),
            9 => split_and_mend(world, &what),
            _ => {}
        }
        times.push(lose_a_route(world, &what));
    }
    times
}

/// For each node, in a second.
fn quiet_probes(world: &mut World) -> f64 {
    let (before, began) = (world.probes, world.now);
    stay(world, QUIET, Verdict::Healthy);
    let seconds = (world.now - began) as f64 / 1e3;
    (world.probes - before) as f64 / seconds / world.nodes.len() as f64
}

#[test]
fn what_a_split_leaves_behind_does_not_hold_up_the_verdict_on_a_lost_route() {
    let mut world = warmed_up(150, 0);
    split_and_mend(&mut world, "a split");
    let time = lose_a_route(&mut world, "a lost route");
    assert!(time <= (MEDIAN + WORST) / 2, "{time} ms");
}

/// With these seeds, the second fault is first met on paths that have not passed since the first.
#[test]
fn a_fault_that_comes_back_is_not_hidden_by_what_passed_in_between() {
    for seed in [55, 66, 76] {
        let mut world = warmed_up(10, seed);
        let (what, faulty) = (format!("seed {seed}"), BTreeSet::from([1]));
        world.nodes[1].cut = [DirectPaths::ALL; 2];
        let until = world.now + 60_000;
        run(&mut world, &what, &faulty, Verdict::NodeFault, |world| {
            world.now >= until
        });
        mend(&mut world, &what);
        world.nodes[1].cut = udp_alone();
        let time = find(&mut world, &what, 1);
        assert!(time <= WORST, "{what}: {time} ms");
    }
}

#[test]
#[ignore = "takes many minutes; docs/probes.md has the command"]
fn lost_routes_get_their_verdicts_in_time_at_every_size() {
    let sizes = setting("SIMULATION_NODES").map_or(vec![10, 100, 1000, 5000], |it| vec![it]);
    let clusters = setting("SIMULATION_FAULTS").map_or(10, |it| it.div_ceil(ROUTES_IN_A_CLUSTER));
    let first = setting("SIMULATION_SEED").unwrap_or(0);
    let mut too_slow = Vec::new();
    for size in sizes {
        let (mut times, mut probes) = (Vec::new(), 0.0);
        for seed in first..first + clusters {
            let mut world = warmed_up(size as usize, seed);
            probes += quiet_probes(&mut world) / clusters as f64;
            let found = lose_routes(&mut world, seed);
            println!("{size} nodes, seed {seed}: {found:?} ms");
            times.extend(found);
        }
        times.sort_unstable();
        let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
        println!(
            "{size} nodes, {} lost routes: median {median} ms, worst {worst} ms; \
             {probes:.3} probes a second from each node while all is well",
            times.len()
        );
        too_slow.extend((median > MEDIAN || worst > WORST).then_some(size));
    }
    assert!(too_slow.is_empty(), "too slow with {too_slow:?} nodes");
}
