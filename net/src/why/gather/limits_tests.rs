//! A watch at its limits and at ten times, in a network namespace that each test makes for its thread.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, unshare};

use super::tracer::TABLE_PREFIX;
use super::watch::Watch;
use crate::netlink::nftables::{Family, chains};
use crate::why::evidence::Evidence;
use crate::why::flow::{Ends, Flow, Protocol};
use crate::why::order::Request;
use crate::why::slot::Slot;

fn run(command: &[&str], lines: impl IntoIterator<Item = String>) {
    let mut tool = Command::new(command[0]);
    let mut tool = tool
        .args(&command[1..])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = tool.stdin.take().unwrap();
    lines
        .into_iter()
        .for_each(|line| writeln!(input, "{line}").unwrap());
    drop(input);
    assert!(tool.wait().unwrap().success());
}

const IP: &[&str] = &["ip", "-batch", "-"];
const NFT: &[&str] = &["nft", "-f", "-"];

fn enter_new_namespace() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run(IP, ["link set lo up".into()]);
}

fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn flow(protocol: Protocol) -> (Flow, Ends) {
    let (from, to) = (local(61_000), local(1000));
    (Flow::new(protocol, Ends { from, to }), Ends { from, to })
}

/// What is seen of a datagram to each of these ports.
fn watch(protocol: Protocol, ports: impl IntoIterator<Item = u16>) -> Evidence {
    let (flow, expected) = flow(protocol);
    let (watch, sender) = (Watch::start(&flow), UdpSocket::bind(expected.from).unwrap());
    for port in ports {
        // A rule that drops it is an error here.
        let _ = sender.send_to(&[], local(port));
    }
    let request = Request {
        flow,
        expected,
        pod_links: Vec::new(),
        has_failed: true,
        wants_translations: false,
    };
    watch.report(&request).unwrap()
}

#[test]
#[ignore = "needs root"]
fn in_full_runs_past_the_limit_are_refused_until_one_ends() {
    enter_new_namespace();
    let mut slots = Vec::from_iter((0..160).filter_map(|_| Slot::take().ok()));
    assert_eq!(slots.len(), 16);
    assert!(Slot::take().is_err_and(|error| error.to_string().starts_with("16 packets")));
    slots.pop();
    assert!(Slot::take().is_ok());
}

#[test]
#[ignore = "needs root"]
fn in_full_a_flood_sets_the_trace_and_the_capture_aside_with_a_note() {
    enter_new_namespace();
    let _receiver = UdpSocket::bind(local(1000)).unwrap();
    for (count, is_whole) in [(500, true), (65_536, false), (655_360, false)] {
        let evidence = watch(Protocol::Udp, vec![1000; count]);
        assert_eq!(
            [evidence.is_traced, evidence.is_captured],
            [is_whole; 2],
            "{count}"
        );
        assert_eq!(evidence.out.sightings.is_empty(), !is_whole);
        let notes = evidence.gaps.iter().filter(|gap| gap.contains(": too m"));
        assert_eq!(notes.count(), if is_whole { 0 } else { 2 });
    }
}

#[test]
#[ignore = "needs root"]
fn in_full_links_sightings_and_listeners_past_their_limits_are_left_out() {
    for count in [32, 320] {
        enter_new_namespace();
        run(
            IP,
            (1..count).map(|number| format!("link add b{number} type bridge")),
        );
        // Each datagram is seen twice: as it leaves, and as it arrives.
        let evidence = watch(Protocol::Udp, 1000..1000 + count / 2);
        assert_eq!(
            [evidence.links.len(), evidence.out.sightings.len()],
            [32; 2]
        );

        let ports = 1001 - count..=1000;
        let _listeners = Vec::from_iter(ports.map(|port| TcpListener::bind(local(port)).unwrap()));
        let listeners = watch(Protocol::Tcp, []).listeners.unwrap();
        assert_eq!((listeners.len(), listeners[0].address), (32, local(1000)));
    }
}

#[test]
#[ignore = "needs root"]
fn in_full_of_the_chains_on_the_way_to_a_rule_the_last_sixteen_are_kept() {
    for count in [16, 160] {
        enter_new_namespace();
        let table = "add table ip t; add chain ip t out { type filter hook output priority 0; }";
        let jumps =
            (1..=count).map(|at| format!("add chain ip t c{at}; add rule ip t out jump c{at}"));
        let drop = format!("add rule ip t c{count} drop");
        run(NFT, [table.into()].into_iter().chain(jumps).chain([drop]));
        let trail = watch(Protocol::Udp, [1000]).out.stop.unwrap().trail;
        assert_eq!((trail.len(), &trail[15].chain), (16, &format!("c{count}")));
    }
}

#[test]
#[ignore = "needs root"]
fn in_full_hooks_past_the_limit_are_not_traced() {
    for count in [512, 5120] {
        enter_new_namespace();
        run(
            IP,
            (0..count / 2)
                .map(|at| format!("link add v{} type veth peer name v{}", 2 * at, 2 * at + 1)),
        );
        let hook = |at| {
            format!(
                "add chain netdev t c{at} {{ type filter hook ingress device v{at} priority 0; }}"
            )
        };
        run(
            NFT,
            ["add table netdev t".into()]
                .into_iter()
                .chain((0..count).map(hook)),
        );
        let _watch = Watch::start(&flow(Protocol::Udp).0);
        let hooks = |but| chains::hooks_in_use(Family::NETDEV, but).unwrap().len();
        assert_eq!([hooks(TABLE_PREFIX), hooks("t")], [count, 512]);
    }
}
