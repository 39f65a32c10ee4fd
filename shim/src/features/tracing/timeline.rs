//! One pod's calls and the gaps between them. It takes the time as an argument and does no I/O.

use std::sync::Arc;

use criscope_proto::admin::{Span, SpanKind, Trace};
use jiff::{SignedDuration, Timestamp};

use super::ids::{SpanId, TraceId};
use crate::pods::Pod;

/// Spans kept for each pod. When there are more, the first half stays, since it holds the pod's start.
const SPAN_LIMIT: usize = 128;
const SHORTEST_GAP: SignedDuration = SignedDuration::from_millis(20);

pub struct Timeline {
    pub pod: Arc<Pod>,
    pub first_seen: Timestamp,
    spans: Vec<Span>,
    dropped: u64,
    /// When the last call ended, if none is open.
    idle_since: Option<Timestamp>,
}

impl Timeline {
    pub fn new(pod: Arc<Pod>, now: Timestamp) -> Self {
        Self { pod, first_seen: now, spans: Vec::new(), dropped: 0, idle_since: None }
    }

    pub fn open(&mut self, name: &str, detail: Option<String>, now: Timestamp) -> SpanId {
        if let Some(since) = self.idle_since.take().filter(|since| now.duration_since(*since) >= SHORTEST_GAP) {
            self.push("kubelet", SpanKind::Gap, None, since, Some(now));
        }
        self.push(name, SpanKind::Call, detail, now, None)
    }

    pub fn close(&mut self, id: SpanId, error: Option<String>, now: Timestamp) {
        let id = id.to_string();
        if let Some(span) = self.spans.iter_mut().rfind(|span| span.span_id == id) {
            span.duration_ms = Some(now.duration_since(span.start).as_millis_f64());
            span.error = error;
        }
        self.idle_since = self.spans.iter().all(|span| span.duration_ms.is_some()).then_some(now);
    }

    pub fn view(&self, now: Timestamp) -> Trace {
        let root = Span {
            name: format!("pod {}", self.pod.name),
            kind: SpanKind::Pod,
            span_id: self.root().to_string(),
            parent_span_id: None,
            start: self.first_seen,
            duration_ms: self.idle_since.map(|end| end.duration_since(self.first_seen).as_millis_f64()),
            error: None,
            detail: None,
        };
        Trace {
            trace_id: TraceId::of_pod(&self.pod.uid).to_string(),
            namespace: self.pod.name.namespace.clone(),
            name: self.pod.name.name.clone(),
            uid: self.pod.uid.to_string(),
            now,
            spans: std::iter::once(root).chain(self.spans.iter().cloned()).collect(),
            dropped_spans: self.dropped,
        }
    }

    fn root(&self) -> SpanId {
        SpanId::derive(&self.pod.uid, "root")
    }

    fn push(
        &mut self,
        name: &str,
        kind: SpanKind,
        detail: Option<String>,
        start: Timestamp,
        end: Option<Timestamp>,
    ) -> SpanId {
        let id = SpanId::derive(&self.pod.uid, &format!("{start}/{}", self.spans.len() as u64 + self.dropped));
        if self.spans.len() >= SPAN_LIMIT {
            self.spans.remove(SPAN_LIMIT / 2);
            self.dropped += 1;
        }
        self.spans.push(Span {
            name: name.into(),
            kind,
            span_id: id.to_string(),
            parent_span_id: Some(self.root().to_string()),
            start,
            duration_ms: end.map(|end| end.duration_since(start).as_millis_f64()),
            error: None,
            detail,
        });
        id
    }
}
