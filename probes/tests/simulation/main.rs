//! Seeded random faults against the real coordinator and schedules, with 1% of packets lost throughout.

mod clusters;
mod coordinator;
mod leaders;
mod limits;
mod released;
mod server;
mod speed;
mod takeover;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use criscope_probes::Millis;
use criscope_proto::probes::report::Verdict;
use criscope_proto::probes::{DirectPaths, Family, Kind, Side};
use server::number;
use world::{Timing, World};

/// How long each kind of fault took to get its verdict, and to clear.
type Times = BTreeMap<&'static str, Vec<(Millis, Millis)>>;

fn pod_paths() -> DirectPaths {
    DirectPaths::ALL.filter(|path| path.from() == Side::Pod || path.to() == Side::Pod)
}

/// The paths on which nothing reaches the node, and on which it reaches nothing.
fn lost_route() -> [DirectPaths; 2] {
    [
        DirectPaths::ALL.filter(|path| path.to() == Side::Pod),
        DirectPaths::ALL.filter(|path| path.from() == Side::Pod),
    ]
}

/// The node sends no UDP over IPv4.
fn udp_alone() -> [DirectPaths; 2] {
    let udp = DirectPaths::ALL.filter(|path| path.kind() == Kind::Udp);
    let none = DirectPaths::default();
    [none, udp.filter(|path| path.family() == Family::V4)]
}

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().expect("a whole number"))
}

/// Runs until `done`. Only `faulty` nodes may be blamed meanwhile, and no verdict may be worse than `worst`.
fn run(
    world: &mut World,
    what: &str,
    faulty: &BTreeSet<usize>,
    worst: Verdict,
    done: impl Fn(&World) -> bool,
) -> Millis {
    let began = world.now;
    loop {
        let has_judged = world.advance();
        assert!(world.now - began < 240_000, "nothing is judged in {what}");
        if has_judged {
            let accused = std::mem::take(&mut world.server.accused);
            let (verdict, blamed) = (world.judge().verdict(), blamed(world));
            let context = || {
                format!(
                    "{what} ({faulty:?}), after {} ms: {}",
                    world.now - began,
                    world.judge().summary()
                )
            };
            assert!(
                blamed.is_subset(faulty) && accused.is_subset(faulty),
                "a healthy node is blamed in {}",
                context()
            );
            assert!(
                verdict <= worst || verdict == Verdict::Unknown,
                "too bad a verdict in {}",
                context()
            );
            if done(world) {
                return world.now - began;
            }
            assert!(
                world.now - began < 120_000,
                "no right verdict in {}",
                context()
            );
        }
    }
}

fn blamed(world: &World) -> BTreeSet<usize> {
    world
        .judge()
        .blamed()
        .map(|(name, ..)| number(name))
        .collect()
}

fn churn(world: &mut World, node: usize) {
    let now = world.now;
    match world.random.u8(..5) {
        0 => world.restart_agent(node, now + 3000),
        1 => world.replace_canary(node),
        2 => {
            world.restart_agent(node, now + 25_000);
            (world.nodes[node].off_until, world.nodes[node].canary_from) =
                (now + 20_000, now + 26_000);
        }
        3 => {
            world.server.edit(node).is_deleted = true;
            world.join(now).routed_from = now + 15_000;
        }
        _ => world.change_leader(),
    }
}

fn one_fault(world: &mut World, what: &str, times: &mut Times) {
    let mut present: Vec<usize> = (0..world.nodes.len())
        .filter(|node| !world.server.node(*node).is_deleted)
        .collect();
    world.random.shuffle(&mut present);
    let (size, none, pods) = (present.len(), DirectPaths::default(), pod_paths());
    let lone = [
        ("a lost route", lost_route()),
        (
            "one-way loss",
            [pods.filter(|path| path.to() == Side::Pod), none],
        ),
        ("UDP alone", udp_alone()),
        (
            "an MTU black hole",
            [
                DirectPaths::ALL.filter(|path| path.kind() == Kind::FullSize),
                none,
            ],
        ),
        ("a node cut off", [DirectPaths::ALL; 2]),
    ];
    let choice = world.random.usize(..if size < 4 { 5 } else { 10 });
    let (mut kind, mut victims): (_, Vec<usize>) = match choice {
        0..5 => (lone[choice].0, present[..1].into()),
        5 => ("churn alone", Vec::new()),
        6 => (
            "a zone",
            present
                .iter()
                .copied()
                .filter(|node| node % 3 == present[0] % 3)
                .collect(),
        ),
        _ => (
            "a split",
            present[..((size as f32 * 0.01 * 50f32.powf(world.random.f32())).round() as usize)
                .clamp(2, size / 2)]
                .into(),
        ),
    };
    if choice == 0 && size >= 30 && world.random.bool() {
        (kind, victims) = ("three lost routes", present[..3].into());
    }
    if choice == 6 && !(2..size - 1).contains(&victims.len()) {
        (kind, victims) = ("a split", present[..2].into());
    }
    world.split_paths = if choice == 9 { DirectPaths::ALL } else { pods };
    kind = if choice == 9 {
        "a split that cuts control too"
    } else {
        kind
    };
    for &victim in &victims {
        match choice {
            0..5 => world.nodes[victim].cut = lone[choice].1,
            _ => world.nodes[victim].side = 1,
        }
    }
    // In a tiny cluster, a second node that is away leaves no majority.
    let bystander = present
        .iter()
        .copied()
        .rfind(|node| !victims.contains(node))
        .unwrap();
    let churns = size >= 8 && world.random.u8(..4) == 0 || victims.is_empty();
    if churns {
        churn(world, bystander);
    }

    let (what, began) = (
        format!("{what}: {kind} of {} in {size}", victims.len()),
        world.now,
    );
    let faulty: BTreeSet<usize> = victims.iter().copied().filter(|_| choice < 5).collect();
    let verdict =
        [Verdict::NodeFault, Verdict::Healthy, Verdict::Partitioned][choice.clamp(4, 6) - 4];
    let found = run(world, &what, &faulty, verdict, |world| {
        world.judge().verdict() == verdict && blamed(world) == faulty
    });
    let until = if churns {
        began + 35_000
    } else {
        world.now + 4000
    };
    run(world, &what, &faulty, verdict, |world| world.now >= until);
    assert_eq!(
        (world.judge().verdict(), blamed(world)),
        (verdict, faulty.clone()),
        "{what}: the verdict did not last"
    );

    world
        .nodes
        .iter_mut()
        .for_each(|node| (node.side, node.cut) = (0, [none; 2]));
    let cleared = run(
        world,
        &format!("the mending of {what}"),
        &faulty,
        verdict,
        // The next fault may come with a new leader, who starts from what is stored.
        |world| [world.judge().verdict(), world.report().verdict] == [Verdict::Healthy; 2],
    );
    let until = if churns { began + 62_000 } else { world.now };
    run(world, &what, &BTreeSet::new(), Verdict::Healthy, |world| {
        world.now >= until
    });
    times
        .entry(if churns { "any, with churn" } else { kind })
        .or_default()
        .push((found, cleared));
}

fn one_cluster(mut world: World, seed: u64, faults: usize, times: &mut Times) {
    let what = format!("seed {seed}");
    run(
        &mut world,
        &what,
        &BTreeSet::new(),
        Verdict::Healthy,
        |world| world.now > 25_000 && world.judge().verdict() == Verdict::Healthy,
    );
    (0..faults).for_each(|at| one_fault(&mut world, &format!("{what}, fault {at}"), times));
}

fn simulate(
    sizes: std::ops::RangeInclusive<usize>,
    faults: usize,
    faults_each: usize,
    timing: Timing,
) {
    let mut times = Times::new();
    let first = setting("SIMULATION_SEED").unwrap_or(0);
    for seed in first..first + (faults / faults_each) as u64 {
        let size = if seed == first {
            *sizes.end()
        } else {
            fastrand::Rng::with_seed(seed).usize(sizes.clone())
        };
        let mut world = World::new(size, seed);
        world.timing = timing;
        world.has_old_agents = seed % 4 == 3;
        one_cluster(world, seed, faults_each, &mut times);
    }
    for (kind, times) in times {
        let (mut found, mut cleared): (Vec<_>, Vec<_>) = times.into_iter().unzip();
        let [found, cleared] = [&mut found, &mut cleared].map(|times| {
            times.sort_unstable();
            (
                times.len(),
                [times[times.len() / 2], times[times.len() - 1]].map(|time| time as f32 / 1e3),
            )
        });
        println!(
            "{sizes:?} nodes, {} of {kind}: median and worst, found in {:?} s, cleared in {:?} s",
            found.0, found.1, cleared.1
        );
    }
}

#[test]
fn no_healthy_node_is_blamed_and_every_lone_faulty_node_is() {
    simulate(3..=12, 60, 10, Timing::AsAsked);
    simulate(13..=50, 10, 10, Timing::AsAsked);
}

/// Each of these once got a healthy node blamed, or a false alarm.
#[test]
fn what_is_left_of_one_fault_is_not_taken_for_another() {
    for (size, seed, faults) in [
        (12, 0, 11),
        (12, 31, 11),
        (12, 398, 7),
        (43, 53, 19),
        (4, 20, 6),
        (8, 149, 20),
    ] {
        let mut world = World::new(size, seed);
        world.timing = Timing::Prompt;
        world.has_old_agents = true;
        one_cluster(world, seed, faults, &mut Times::new());
    }
}

#[test]
#[ignore = "takes minutes; docs/probes.md has the command"]
fn the_same_holds_over_ten_thousand_faults_and_up_to_five_thousand_nodes() {
    simulate(3..=12, 8720, 20, Timing::Prompt);
    simulate(13..=100, 1200, 20, Timing::Prompt);
    simulate(101..=1000, 60, 20, Timing::Prompt);
    simulate(1001..=5000, 20, 20, Timing::Prompt);
}
