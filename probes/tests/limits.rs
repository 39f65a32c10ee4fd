//! The rows of docs/limits.md that public items reach, at their limits and at ten times.

use std::collections::HashSet;
use std::io::Write;

use criscope_probes::control::{self, Error, Keys};
use criscope_probes::coordinator::{Config, store};
use criscope_probes::prober::{SLOT, Schedule, Subject};
use criscope_proto::probes::control::{Addresses, Assignment, Check, Outcome, Peer, Probe};
use criscope_proto::probes::packet::Refusal;
use criscope_proto::probes::report::{Node, NodeVerdict, Report};
use criscope_proto::probes::{DirectPaths, Side};
use criscope_report::k8s_openapi::ByteString;
use criscope_report::k8s_openapi::api::core::v1::ConfigMap;
use flate2::{Compression, write::GzEncoder};
use serde_json::json;

#[test]
fn targets_past_the_limits_on_their_number_and_length_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (count, length, refusal) in [
        (64, 2048, None),
        (640, 2048, Some("at most 64 are allowed")),
        (64, 20_480, Some("longer than 2,048 bytes")),
    ] {
        let url = format!("{:x<length$}", "http://a.example/");
        let targets =
            Vec::from_iter((0..count).map(|at| json!({"name": format!("t{at}"), "http": url})));
        std::fs::write(&file, json!({"targets": targets}).to_string()).unwrap();
        match (Config::load(file.path()), refusal) {
            (Ok(config), None) => assert_eq!(config.checks(None).count(), 64),
            (Err(error), Some(words)) => assert!(error.to_string().ends_with(words), "{error}"),
            (loaded, _) => panic!("{count} of {length} bytes: {loaded:?}"),
        }
    }
}

#[test]
fn a_key_past_its_limit_is_not_used() {
    let dir = tempfile::tempdir().unwrap();
    for (size, is_used) in [(1 << 20, true), (10 << 20, false)] {
        std::fs::write(dir.path().join("probe.key"), vec![1; size]).unwrap();
        assert_eq!(Keys::read(dir.path()).probe_key().is_ok(), is_used);
    }
}

#[tokio::test]
async fn a_control_message_past_its_limit_is_refused() {
    let receive = async |size: u32| {
        let mut frame = [&size.to_be_bytes()[..], b"7"].concat();
        frame.resize(4 + size as usize, b' ');
        control::receive::<u8>(&mut &frame[..]).await
    };
    assert!(matches!(receive(256 << 10).await, Ok(7)));
    assert!(matches!(
        receive(2560 << 10).await,
        Err(Error::Refused(Refusal::Oversized))
    ));
}

fn peer(number: u32) -> Peer {
    let address = |net: u32| Addresses(Some((net << 24 | number).into()), None);
    Peer {
        name: number.to_string().into(),
        node: address(10),
        pod: address(11),
    }
}

/// What a node probes in 200 s, in order. Its assignment has so many peers and checks, and it is asked for witnesses.
fn probed(peers: u32, witnesses: u32, checks: u32) -> Vec<Subject> {
    let check = |number: u32| Check {
        name: number.to_string().into(),
        from: Side::Node,
        probe: Probe::Connect {
            address: String::new(),
        },
    };
    let mut schedule = Schedule::new(0);
    schedule.follow(Assignment {
        own: peer(0),
        peers: (1..=peers).map(peer).collect(),
        lanes: DirectPaths::ALL,
        checks: (0..checks).map(check).collect(),
        check_ms: 10_000,
        ..Assignment::default()
    });
    let witnesses = (1..=witnesses).map(|number| (peer(peers + number), DirectPaths::ALL));
    schedule.hurry(witnesses.collect(), 0);
    let probe = |now| {
        let task = schedule.next(now, true)?;
        let (subject, responder) = (task.subject.clone(), None);
        schedule.record(
            task,
            Outcome::Passed {
                micros: 1,
                responder,
            },
        );
        Some(subject)
    };
    (0..200_000)
        .step_by(SLOT as usize)
        .filter_map(probe)
        .collect()
}

#[test]
fn peers_and_witnesses_past_the_limit_are_not_probed() {
    // The node is one of its own peers.
    for (peers, witnesses) in [(63, 0), (640, 0), (20, 43), (20, 620)] {
        let names = probed(peers, witnesses, 0)
            .into_iter()
            .map(|subject| match subject {
                Subject::Lane(name, _) | Subject::Check(name) => name,
            });
        assert_eq!(
            names.collect::<HashSet<_>>().len(),
            64,
            "{peers} and {witnesses}"
        );
    }
}

#[test]
fn checks_past_the_limit_are_not_probed_and_the_rest_share_about_two_probes_a_second() {
    for checks in [128, 1280] {
        let names =
            Vec::from_iter(
                probed(0, 0, checks)
                    .into_iter()
                    .filter_map(|subject| match subject {
                        Subject::Check(name) => Some(name),
                        Subject::Lane(..) => None,
                    }),
            );
        assert!((300..500).contains(&names.len()), "{}", names.len());
        assert_eq!(HashSet::<_>::from_iter(names).len(), 128);
    }
}

fn read(packed: ByteString) -> Option<Report> {
    let map = ConfigMap {
        binary_data: Some([("report.json.gz".into(), packed)].into()),
        ..ConfigMap::default()
    };
    store::read(&map).ok()?
}

#[test]
#[ignore = "slow"]
fn in_full_a_report_of_ten_times_its_packed_limit_keeps_its_faulty_node_and_says_that_it_is_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    // Each node takes about 50 bytes, packed.
    for (count, is_cut) in [(17_000, false), (190_000, true)] {
        let node = |number| Node {
            name: (0..60).map(|_| random.alphanumeric()).collect(),
            verdict: if number == count {
                NodeVerdict::Faulty
            } else {
                NodeVerdict::Healthy
            },
            ..Node::default()
        };
        let report = Report {
            nodes: (1..=count).map(node).collect(),
            ..Report::default()
        };
        let packed = store::patch(&report).unwrap()["binaryData"]["report.json.gz"].take();
        let packed: ByteString = serde_json::from_value(packed).unwrap();
        assert!(packed.0.len() <= 900 << 10);
        let stored = read(packed).unwrap();
        assert_eq!(stored.incomplete, is_cut);
        assert!(stored.nodes.contains(&report.nodes[count - 1]));
    }
}

#[test]
#[ignore = "slow"]
fn in_full_a_report_that_unpacks_past_its_limit_is_not_read() {
    let json = br#"{"formatVersion": 1}"#;
    for (size, is_read) in [(64 << 20, true), (640 << 20, false)] {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&vec![b' '; size - json.len()]).unwrap();
        packer.write_all(json).unwrap();
        assert_eq!(
            read(ByteString(packer.finish().unwrap())).is_some(),
            is_read
        );
    }
}
