use std::collections::HashSet;

use super::*;

/// How long a probe that gets no answer takes.
const TIMEOUT: Millis = 9 * SLOT;

fn peer(number: u8) -> Peer {
    let addresses = |last: u8| Addresses(Some([10, 0, 0, last].into()), None);
    Peer {
        name: number.to_string().into(),
        node: addresses(number),
        pod: addresses(100 + number),
    }
}

/// The probed peer's number, and the path.
type Probed = (u8, DirectPath);

/// Node 0, which probes nodes 1 to 10, in virtual time.
struct Node {
    schedule: Schedule,
    now: Millis,
    lost: VecDeque<(Millis, Task)>,
}

impl Node {
    fn new() -> Self {
        let mut schedule = Schedule::new(7);
        schedule.follow(Assignment {
            own: peer(0),
            peers: (1..=10).map(peer).collect(),
            lanes: DirectPaths::ALL,
            ..Assignment::default()
        });
        Self {
            schedule,
            now: 0,
            lost: VecDeque::new(),
        }
    }

    /// Returns the probes that began meanwhile.
    fn run(&mut self, span: Millis, is_broken: impl Fn(Probed) -> bool) -> Vec<Probed> {
        let mut probes = Vec::new();
        for _ in 0..span / SLOT {
            self.now += SLOT;
            while let Some((_, task)) = self.lost.pop_front_if(|(due, _)| *due <= self.now) {
                let outcome = Outcome::Failed(Failure::Unreachable);
                self.schedule.record(task, outcome);
            }
            let Some(task) = self.schedule.next(self.now, true) else {
                continue;
            };
            let Subject::Lane(name, path) = &task.subject else {
                panic!("it has no checks");
            };
            if is_broken(*probes.push_mut((name.parse().unwrap(), *path))) {
                self.lost.push_back((self.now + TIMEOUT, task));
            } else {
                let outcome = Outcome::Passed {
                    micros: 1,
                    responder: None,
                };
                self.schedule.record(task, outcome);
            }
        }
        probes
    }

    /// The paths that it would report as down.
    fn down(&mut self) -> Vec<DirectPath> {
        let peers = self.schedule.results(self.now, true).peers;
        let runs = peers.into_iter().flat_map(|peer| peer.lanes);
        let down = runs.filter(|(_, run)| run.failures >= FAILURES);
        down.map(|(path, _)| path).collect()
    }
}

fn most_telling() -> DirectPath {
    DirectPaths::ALL.iter().next().unwrap()
}

fn nothing(_: Probed) -> bool {
    false
}

fn a_split((peer, _): Probed) -> bool {
    peer > 5
}

/// Half of its peers have been out of reach, until now.
fn after_a_split() -> Node {
    let mut node = Node::new();
    node.run(30_000, nothing);
    node.run(40_000, a_split);
    assert_eq!(node.down().len(), 5 * 10);
    node
}

#[test]
fn while_all_is_well_a_node_makes_five_probes_a_second_and_covers_every_path_of_every_peer() {
    let mut node = Node::new();
    node.run(35_000, nothing);
    let probed = node.run(25_000, nothing);
    assert!(probed.len() <= 25 * 5);
    assert_eq!(HashSet::<Probed>::from_iter(probed).len(), 10 * 10 + 4);
}

#[test]
fn what_a_mended_fault_leaves_is_gone_within_ten_seconds_and_the_most_telling_path_first() {
    let mut node = after_a_split();
    node.run(3000, nothing);
    assert!(!node.down().contains(&most_telling()));
    node.run(7000, nothing);
    assert_eq!(node.down(), []);
    assert!(node.run(10_000, nothing).len() <= 10 * 5);
}

#[test]
fn leftovers_take_no_routine_probes_turn_and_hurry_no_report() {
    let mut node = after_a_split();
    let (mut routine, mut spare) = (0, 0);
    for _ in 0..60 {
        node.now += SLOT;
        node.schedule.results(node.now, false);
        let Some(task) = node.schedule.next(node.now, true) else {
            continue;
        };
        let is_spare = task.priority == Priority::Spare;
        let outcome = Outcome::Passed {
            micros: 1,
            responder: None,
        };
        node.schedule.record(task, outcome);
        assert!(!(is_spare && node.schedule.has_news()));
        *(if is_spare { &mut spare } else { &mut routine }) += 1;
    }
    assert!(routine >= 29 && spare >= 20, "{routine} and {spare}");
}

#[test]
fn a_mend_costs_one_probe_of_a_path_that_stays_broken_and_none_of_one_that_never_worked() {
    let firewall = |(_, path): Probed| path.kind() == Kind::Udp;
    let dead_peer = |probed: Probed| firewall(probed) || probed.0 == 1;
    let mut node = Node::new();
    node.run(60_000, firewall);
    node.run(60_000, |it| dead_peer(it) || it == (2, most_telling()));
    let routine = 42_000 / ROUTINE_SLOT as usize;
    // Of the ten paths to the dead peer, four are UDP.
    assert_eq!(node.run(42_000, dead_peer).len(), routine + 6);
}

#[test]
fn first_tries_go_ahead_of_retries_so_no_slot_is_spent_waiting_for_a_timeout() {
    let path = most_telling();
    let lost_route = |(peer, on): Probed| peer > 0 && on == path;
    let mut node = Node::new();
    node.run(30_000, nothing);
    let wanted = (1..=10).map(|number| (peer(number), DirectPaths::from_iter([path])));
    node.schedule.hurry(wanted.collect(), node.now);
    // Thirty probes, with a routine one each second, and then the last one's timeout.
    node.run((30 + 4) * SLOT + TIMEOUT, lost_route);
    assert_eq!(node.down(), [path; 10]);
}
