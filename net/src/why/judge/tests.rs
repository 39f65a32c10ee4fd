//! The judge accuses nothing that it has not seen. The lab has the faults that it must see.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::judge;
use crate::netlink::{ConntrackUsage, Link};
use crate::why::answer::{Hop, Kind, Verdict};
use crate::why::case::{Case, Owner, Place};
use crate::why::evidence::{Counted, Decision, Evidence, Routing, SeenLink, Sighting};
use crate::why::flow::{Ends, Protocol};
use crate::why::order::Outcome;

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

/// Node `a` sends to node `b`, and nothing comes back.
fn case(a: Evidence, b: Option<Evidence>) -> Case {
    let to = address("10.0.0.2:80");
    let evidence = [("a", Some(a)), ("b", b)].into_iter();
    Case {
        origin: Place::node("a"),
        to,
        protocol: Protocol::Tcp,
        expects_answer: true,
        outcome: Outcome::Silent,
        service: None,
        owners: [(to.ip(), Owner::Place(Place::node("b")))].into(),
        evidence: BTreeMap::from_iter(
            evidence.filter_map(|(node, it)| Some((Place::node(node), it?))),
        ),
    }
}

fn watched(sightings: &[bool]) -> Evidence {
    let sighting = |is_outgoing: &bool| Sighting {
        link: 2,
        is_outgoing: *is_outgoing,
        ends: Ends {
            from: address("10.0.0.1:61000"),
            to: address("10.0.0.2:80"),
        },
        outer: None,
        refusal: None,
        longest: 60,
    };
    let link = Link {
        index: 2,
        name: "eth0".into(),
        up: true,
        has_carrier: true,
        ..Link::default()
    };
    let mut evidence = Evidence {
        is_captured: true,
        links: vec![SeenLink {
            link,
            attached: Vec::new(),
        }],
        ..Evidence::default()
    };
    evidence.out.sightings = sightings.iter().map(sighting).collect();
    evidence
}

fn kind(case: &Case) -> Option<Kind> {
    judge(case).cause.map(|cause| cause.kind)
}

#[test]
fn the_network_is_blamed_only_if_the_far_node_was_watched() {
    let left = || watched(&[true]);
    assert_eq!(
        kind(&case(left(), Some(watched(&[])))),
        Some(Kind::BetweenNodes)
    );
    for far in [None, Some(Evidence::default())] {
        let answer = judge(&case(left(), far));
        assert_eq!((answer.verdict, &answer.cause), (Verdict::Unknown, &None));
        let last = answer.hops.last().unwrap();
        assert_eq!((&*last.node, &*last.place), ("a", Hop::LAST_SEEN));
    }
}

#[test]
fn a_counter_names_a_rule_only_if_it_alone_rose() {
    let with = |rules: &[&str]| {
        let mut far = watched(&[false]);
        far.counted = Vec::from_iter(rules.iter().map(|it| Counted {
            rule: it.to_string(),
            packets: 1,
        }));
        kind(&case(watched(&[true]), Some(far)))
    };
    assert_eq!(
        [with(&[]), with(&["x"]), with(&["x", "y"])],
        [None, Some(Kind::Rule), None]
    );
}

#[test]
fn nothing_is_blamed_for_a_packet_that_was_answered() {
    let mut sick = watched(&[]);
    sick.conntrack = Some(ConntrackUsage { count: 9, limit: 9 });
    sick.out.decision = Some(Decision {
        to: address("10.0.0.2:80"),
        routing: Routing::NoRoute,
    });
    let mut case = case(sick, None);
    assert_eq!(kind(&case), Some(Kind::Route));
    case.outcome = Outcome::Answered;
    assert_eq!(
        (judge(&case).verdict, kind(&case)),
        (Verdict::Reachable, None)
    );
}

#[test]
fn a_fault_behind_the_furthest_place_that_saw_the_packet_is_not_its_cause() {
    let mut near = watched(&[true]);
    near.out.decision = Some(Decision {
        to: address("10.0.0.2:80"),
        routing: Routing::NoRoute,
    });
    assert_eq!(kind(&case(near, Some(watched(&[false])))), None);
}

#[test]
fn a_nodes_text_cannot_steer_a_terminal() {
    let mut near = watched(&[true]);
    near.links[0].link.name = "eth\x1b[2J".into();
    let answer = judge(&case(near, Some(watched(&[]))));
    let mut texts = answer
        .hops
        .iter()
        .map(|hop| &hop.summary)
        .chain(answer.cause.iter().map(|it| &it.summary));
    assert!(texts.all(|text| text.contains("eth [2J")), "{answer:?}");
}

#[test]
fn a_cause_past_its_limit_is_cut() {
    for length in [600, 6000] {
        let mut sender = watched(&[true]);
        sender.links[0].link.name = "é".repeat(length);
        let answer = judge(&case(sender, Some(watched(&[]))));
        assert_eq!(answer.cause.unwrap().summary.chars().count(), 600);
        assert!(
            answer
                .hops
                .iter()
                .all(|hop| hop.summary.chars().count() <= 600)
        );
    }
}
