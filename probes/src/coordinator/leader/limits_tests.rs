//! What a leader takes on at once, at each limit and at ten times.

use criscope_proto::probes::report::{FailingService, Node, NodeVerdict, Report};

use super::dialling::{CONNECTING, Dialling};
use super::explanations::subjects;

#[test]
fn agents_past_the_limit_are_dialled_as_places_come_free() {
    for count in [64, 640] {
        let mut dialling = Dialling::default();
        (0..count).for_each(|node| dialling.add(node.to_string().into()));
        for now in (0..count / 64).map(|turn| turn * CONNECTING) {
            assert_eq!(
                [now, now + 1].map(|now| dialling.take_due(now).len()),
                [64, 0]
            );
        }
        assert!(!dialling.is_any_due(60_000));
    }
}

#[test]
fn blamed_nodes_and_failing_services_past_the_limits_get_no_cause() {
    for times in [1, 10] {
        let node = Node {
            verdict: NodeVerdict::Faulty,
            ..Node::default()
        };
        let service = FailingService {
            name: "service".into(),
            ..FailingService::default()
        };
        let subjects = subjects(&Report {
            nodes: vec![node; 16 * times],
            failing_services: vec![service; 8 * times],
            ..Report::default()
        });
        let services = subjects.iter().filter(|(name, _)| name == "service");
        assert_eq!((subjects.len(), services.count()), (16 + 8, 8));
    }
}
