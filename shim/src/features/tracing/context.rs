//! Which trace a pod joins, unless it joins its [workload's](super::workload).

use std::collections::HashMap;
use std::time::Duration;

use criscope_proto::cri::Lookup;
use criscope_proto::cri::keys::{TRACE_STARTED, TRACEPARENT, TRACESTATE};
use jiff::Timestamp;
use opentelemetry::trace::{SpanId, TraceId};
use serde::{Deserialize, Serialize};

use super::config::{GroupBy, Layout};
use super::id::{self, Id};
use super::traceparent::Traceparent;
use crate::pods::Pod;

const REMEMBERED_LIMIT: usize = 4096;
/// What W3C asks everyone to carry.
const TRACESTATE_LIMIT: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceContext {
    #[serde(with = "id::hex")]
    pub trace: TraceId,
    /// The span above the pod's root.
    #[serde(default, with = "id::optional_hex")]
    pub parent: Option<SpanId>,
    pub sampled: bool,
    pub state: Option<String>,
    /// An annotation that was too old to join.
    pub link: Option<Traceparent>,
}

/// When this node first saw each annotation's trace. A `traceparent` does not say how old it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FirstSeen(HashMap<String, Timestamp>);

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    pub max_annotation_age: Duration,
    pub sample_ratio: f64,
    pub group_by: GroupBy,
    pub layout: Layout,
}

/// kubelet's own context, when it sampled the call.
#[derive(Clone)]
pub struct Caller {
    pub parent: Traceparent,
    pub state: Option<String>,
}

pub fn has_malformed_annotation(pod: &Pod) -> bool {
    pod.annotations
        .lookup(TRACEPARENT)
        .is_some_and(|text| text.parse::<Traceparent>().is_err())
}

impl TraceContext {
    /// Whether the pod's annotation chose the trace.
    pub fn is_annotated_on(&self, pod: &Pod) -> bool {
        annotation(pod).is_some_and(|annotation| annotation.trace == self.trace)
    }
}

pub fn annotation(pod: &Pod) -> Option<Traceparent> {
    pod.annotations.lookup(TRACEPARENT)?.parse().ok()
}

impl FirstSeen {
    pub fn choose(
        &mut self,
        pod: &Pod,
        kubelet: Option<&Caller>,
        policy: &Policy,
        now: Timestamp,
    ) -> TraceContext {
        let annotation = annotation(pod);
        let fresh = annotation
            .filter(|annotation| self.age(pod, annotation.trace, now) <= policy.max_annotation_age);
        let link = annotation.filter(|_| fresh.is_none());
        let under = |parent: Traceparent, state: Option<&str>| {
            let state = state.filter(|state| {
                state.len() <= TRACESTATE_LIMIT && state.bytes().all(|b| (b' '..=b'~').contains(&b))
            });
            TraceContext {
                trace: parent.trace,
                parent: Some(parent.span),
                sampled: parent.sampled,
                state: state.map(Into::into),
                link,
            }
        };
        match (fresh, kubelet) {
            (Some(annotation), _) => under(annotation, pod.annotations.lookup(TRACESTATE)),
            (None, Some(kubelet)) => under(kubelet.parent, kubelet.state.as_deref()),
            (None, None) => {
                let trace = id::trace_of(&pod.uid);
                TraceContext {
                    trace,
                    parent: None,
                    sampled: id::is_sampled(trace, policy.sample_ratio),
                    state: None,
                    link,
                }
            }
        }
    }

    fn age(&mut self, pod: &Pod, trace: TraceId, now: Timestamp) -> Duration {
        if self.0.len() >= REMEMBERED_LIMIT && !self.0.contains_key(&trace.to_string()) {
            let oldest = self.0.values().min().copied();
            self.0.retain(|_, seen| Some(*seen) != oldest);
        }
        // It names its trace, so that it does not outlive a traceparent that someone else replaces.
        let declared = pod
            .annotations
            .lookup(TRACE_STARTED)
            .and_then(|text| text.split_once(' '));
        let declared = declared
            .filter(|(id, _)| TraceId::parse(id) == Some(trace))
            .and_then(|(_, time)| time.parse().ok());
        let seen = *self.0.entry(trace.to_string()).or_insert(now);
        now.duration_since(seen.min(declared.unwrap_or(now)))
            .unsigned_abs()
    }
}

#[cfg(test)]
mod tests {
    use criscope_proto::cri::Entry;
    use jiff::ToSpan;

    use super::*;

    const POLICY: Policy = Policy {
        max_annotation_age: Duration::from_secs(3600),
        sample_ratio: 1.0,
        group_by: GroupBy::Pod,
        layout: Layout::Flat,
    };

    fn parent(id: u8) -> Traceparent {
        Traceparent {
            trace: u128::from(id).into(),
            span: u64::from(id).into(),
            sampled: true,
        }
    }

    fn pod(annotations: &[(&str, &str)]) -> Pod {
        let annotations = annotations
            .iter()
            .map(|(key, value)| Entry::new(key, value))
            .collect();
        Pod {
            uid: TraceId::from(3).to_string().as_str().into(),
            name: "a/b".parse().unwrap(),
            labels: Vec::new(),
            annotations,
        }
    }

    #[test]
    fn the_annotation_wins_over_kubelet_and_kubelet_over_the_uid() {
        let kubelet = Caller {
            parent: parent(2),
            state: None,
        };
        let trace = |pod: Pod, kubelet| {
            FirstSeen::default()
                .choose(&pod, kubelet, &POLICY, Timestamp::UNIX_EPOCH)
                .trace
        };
        assert_eq!(
            trace(
                pod(&[(TRACEPARENT, &parent(1).to_string())]),
                Some(&kubelet)
            ),
            1.into()
        );
        assert_eq!(
            trace(pod(&[(TRACEPARENT, "junk")]), Some(&kubelet)),
            2.into()
        );
        assert_eq!(trace(pod(&[]), None), 3.into());
    }

    /// Whether each of `asked` is still known to be old, after so many traces were seen a millisecond apart.
    fn are_remembered<const N: usize>(count: i64, asked: [i64; N]) -> [bool; N] {
        let (pod, mut seen) = (pod(&[]), FirstSeen::default());
        let mut age = |trace: i64, millisecond| {
            let now = Timestamp::from_millisecond(millisecond).unwrap();
            seen.age(&pod, (trace as u128).into(), now)
        };
        (0..count).for_each(|trace| _ = age(trace, trace));
        asked.map(|trace| !age(trace, count).is_zero())
    }

    #[test]
    fn the_oldest_trace_is_forgotten_only_to_make_room_for_a_new_one() {
        assert_eq!(are_remembered(4096, [0, 1, 0]), [true; 3]);
        assert_eq!(are_remembered(4097, [1, 0]), [true, false]);
    }

    #[test]
    #[ignore = "slow"]
    fn in_full_of_ten_times_as_many_traces_the_newest_are_remembered() {
        assert_eq!(are_remembered(40_960, [36_864, 36_863]), [true, false]);
    }

    #[test]
    fn a_tracestate_past_its_limit_is_left_out() {
        for (length, kept) in [(512, Some(512)), (5120, None)] {
            let (parent, state) = (parent(1).to_string(), "x".repeat(length));
            let pod = pod(&[(TRACEPARENT, &parent), (TRACESTATE, &state)]);
            let context = FirstSeen::default().choose(&pod, None, &POLICY, Timestamp::UNIX_EPOCH);
            assert_eq!(context.state.map(|state| state.len()), kept);
        }
    }

    #[test]
    fn an_old_annotation_becomes_a_link() {
        let (start, later) = (Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH + 2.hours());
        let (annotation, mut seen) = (parent(1).to_string(), FirstSeen::default());
        let plain = pod(&[(TRACEPARENT, &annotation)]);
        assert_eq!(seen.choose(&plain, None, &POLICY, start).link, None);
        let context = seen.choose(&plain, None, &POLICY, later);
        assert_eq!((context.trace, context.link), (3.into(), Some(parent(1))));

        // On a node that has never seen it, only the rollout's own date can tell.
        for (named, link) in [(1, Some(parent(1))), (9, None)] {
            let dated = pod(&[
                (TRACEPARENT, &annotation),
                (TRACE_STARTED, &format!("{} {start}", TraceId::from(named))),
            ]);
            assert_eq!(
                FirstSeen::default()
                    .choose(&dated, None, &POLICY, later)
                    .link,
                link
            );
        }
    }
}
