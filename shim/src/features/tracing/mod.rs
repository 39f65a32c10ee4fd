//! Each pod's calls in a timeline, for `criscope trace`.

mod ids;
mod timeline;

use std::collections::HashMap;
use std::sync::Arc;

use criscope_proto::admin::{self, FeatureState, PodName, Trace};
use criscope_proto::cri::Method;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Feature, Setup};
use crate::hooks::{Call, Hook, Observer, Outcome, Outgoing};
use crate::pods::PodUid;
use ids::SpanId;
use timeline::Timeline;

const POD_LIMIT: usize = 2048;

#[derive(Default)]
struct Tracing(Mutex<HashMap<PodUid, Timeline>>);

pub(super) fn start(setup: &mut Setup<'_>) -> Arc<dyn Feature> {
    let tracing = Arc::new(Tracing::default());
    setup.routes.method(admin::TRACE, &tracing, |this, name| std::future::ready(this.trace(&name)));
    tracing
}

impl Tracing {
    fn trace(&self, name: &PodName) -> tonic::Result<Trace> {
        let timelines = self.0.lock();
        let newest = timelines.values().filter(|timeline| timeline.pod.name == *name).max_by_key(|t| t.first_seen);
        let missing = || tonic::Status::not_found(format!("the shim has seen no call for pod {name} on this node"));
        newest.map(|timeline| timeline.view(Timestamp::now())).ok_or_else(missing)
    }
}

impl Feature for Tracing {
    fn status(&self) -> (FeatureState, String) {
        (FeatureState::On, format!("{} pods", self.0.lock().len()))
    }
}

impl Hook for Tracing {
    fn wants(&self, method: Method) -> bool {
        !method.is_polling()
    }

    fn on_request(self: Arc<Self>, call: &Call, _: &mut Outgoing<'_>) -> Option<Box<dyn Observer>> {
        let pod = call.subject.pod.clone()?;
        let mut timelines = self.0.lock();
        if timelines.len() >= POD_LIMIT && !timelines.contains_key(&pod.uid) {
            let oldest = timelines.values().min_by_key(|timeline| timeline.first_seen)?.pod.uid.clone();
            timelines.remove(&oldest);
        }
        let timeline = timelines.entry(pod.uid.clone()).or_insert_with(|| Timeline::new(pod.clone(), call.start));
        let detail =
            call.subject.container.as_ref().map(|container| container.name.clone()).or(call.subject.image.clone());
        let span = timeline.open(&call.method.path()[1..], detail, call.start);
        drop(timelines);
        Some(Box::new(Open { tracing: self, pod: pod.uid.clone(), span }))
    }
}

struct Open {
    tracing: Arc<Tracing>,
    pod: PodUid,
    span: SpanId,
}

impl Observer for Open {
    fn on_end(self: Box<Self>, _: &Call, outcome: &Outcome) {
        if let Some(timeline) = self.tracing.0.lock().get_mut(&self.pod) {
            timeline.close(self.span, outcome.error.clone(), Timestamp::now());
        }
    }
}
