//! One trace for each pod: kept in the shim for `criscope trace`, and exported while the pod is
//! still starting.
//!
//! The `hook` and the `driver` send events to the `machine`, which keeps a `timeline` for each pod.
//! The driver hands what comes out to `export` and to the `store`.
//! `pulls` and `plugins` look inside the calls that the hook lists as `followed`.

mod compat;
pub(crate) mod config;
mod context;
mod driver;
mod event;
pub mod export;
mod followed;
mod holdup;
mod hook;
mod id;
mod losses;
mod machine;
mod metrics;
mod outbox;
mod plugins;
mod pulls;
pub mod rollout;
mod sentence;
mod shared;
mod span_data;
mod spans;
mod store;
#[cfg(test)]
mod tests;
mod timeline;
mod timelines;
mod traceparent;
mod workload;

use std::sync::Arc;

use criscope_proto::admin::{self, FeatureState};
use criscope_proto::cri::Method;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;

#[allow(deprecated, reason = "they stay at their released paths")]
pub use compat::{Rollout, ids};
#[doc(hidden)]
pub use plugins::fuzz::plugin as fuzz_plugin;
#[doc(hidden)]
pub use pulls::fuzz::pull as fuzz_pull;
pub use traceparent::{Malformed, Traceparent};

use crate::features::setup::{Feature, Setup};
use crate::hooks::{Call, Hook, Observer, Outgoing};
use driver::Driver;
use followed::Followed;
use hook::Calls;
use machine::Machine;
use shared::SharedMachine;
use store::Store;
use timelines::{POD_LIMIT, Timelines};

struct Tracing {
    calls: Arc<Calls>,
    driver: Arc<Driver>,
    /// Only pulls have Events.
    events_dropped: Counter,
}

pub(super) fn start(setup: &mut Setup<'_>) -> Arc<dyn Feature> {
    let cx = setup.cx.clone();
    let store = Store::new(&cx.state_dir);
    let saved = store.load(POD_LIMIT);
    tracing::debug!(pods = saved.timelines.len(), "loaded the saved timelines");
    let now = Timestamp::now();
    let machine = Machine::new(Timelines::restore(saved, now), now);
    let machine = Arc::new(SharedMachine::new(machine));

    let driver = Arc::new(Driver::new(cx.clone(), machine.clone(), store));
    setup.routes.method(admin::TRACE, &driver, |driver, name| {
        std::future::ready(driver.trace(&name))
    });
    setup.spawn(driver.clone().run());
    setup.spawn(driver.clone().listen(cx.activity.subscribe()));

    let (pulls, sandboxes) = (Followed::default(), Followed::default());
    let events_dropped = Counter::default();
    setup.spawn(pulls::run(
        cx.clone(),
        machine.clone(),
        pulls.changes(),
        events_dropped.clone(),
    ));
    setup.spawn(plugins::run(
        cx.runtime.clone(),
        machine.clone(),
        sandboxes.changes(),
    ));
    let calls = Arc::new(Calls {
        cx,
        machine,
        pulls,
        sandboxes,
    });
    Arc::new(Tracing {
        calls,
        driver,
        events_dropped,
    })
}

impl Hook for Tracing {
    fn wants(&self, method: Method) -> bool {
        self.calls.wants(method)
    }

    fn on_request(
        self: Arc<Self>,
        call: &Call,
        outgoing: &mut Outgoing<'_>,
    ) -> Option<Box<dyn Observer>> {
        self.calls.clone().on_request(call, outgoing)
    }
}

impl Feature for Tracing {
    fn status(&self) -> (FeatureState, String) {
        self.driver.status()
    }

    fn problem(&self) -> Option<String> {
        self.driver.problem()
    }

    fn events_dropped(&self) -> u64 {
        self.events_dropped.get()
    }

    fn stopped(&self) -> BoxFuture<'static, ()> {
        let exporters = self.driver.stop();
        Box::pin(async { drop(exporters.finish().await) })
    }
}
