//! What a report keeps, at each limit and at ten times.

use std::collections::BTreeMap;

use criscope_proto::probes::report::{Report, Verdict};
use jiff::Timestamp;

use super::history::History;
use crate::judge::labels::separator;
use crate::judge::symptoms::{SymptomAges, Symptoms};

#[test]
fn the_oldest_change_goes() {
    for count in [50, 500] {
        let (mut history, mut kept) = (History::default(), Vec::new());
        for second in 0..count {
            let verdict = [Verdict::Healthy, Verdict::Degraded][second as usize % 2];
            let report = Report {
                verdict,
                ..Report::default()
            };
            kept = history.update(&report, Timestamp::from_second(second).unwrap());
        }
        assert!(
            kept.iter()
                .map(|change| change.at.as_second())
                .eq(count - 50..count)
        );
    }
}

#[test]
fn a_nodes_reasons_past_the_limit_are_left_out() {
    for count in [8, 80] {
        let mut ages = SymptomAges::default();
        let [_, lasting] = [0, 60_000].map(|now| {
            let mut symptoms = Symptoms::default();
            (0..count).for_each(|key| symptoms.add(&"n".into(), &key.to_string(), String::new));
            ages.update(symptoms, now)
        });
        assert_eq!(lasting["n"].len(), 8);
    }
}

#[test]
fn a_label_past_the_limit_is_not_tried() {
    for (count, found) in [(256, Some("rack")), (2560, None)] {
        // The only one that differs is the last by its name.
        let [left, right] = ["a", "b"].map(|rack| {
            let same = (1..count).map(|key| (key.to_string(), String::new()));
            BTreeMap::from_iter(same.chain([("rack".into(), rack.into())]))
        });
        let separator = separator(&[vec![&left; 4], vec![&right; 4]]);
        assert_eq!(separator.map(|it| it.key).as_deref(), found);
    }
}
