//! Gives each container's systemd scope its pod's grace period, its stop signal and a place in the shutdown order.
//!
//! A running scope refuses a new timeout, so the settings go in a drop-in, for which `StartContainer` waits a moment.
//! A survey after each change finds the containers that started without one, and the drop-ins that are left over.

pub(crate) mod config;
mod driver;
mod drop_ins;
mod events;
mod hook;
mod host;
mod images;
#[cfg(test)]
mod limits_tests;
mod machine;
mod policy;
mod schedule;
mod signal;
mod snapshot;
mod survey;
mod systemd;
#[cfg(test)]
mod tests;
pub mod units;
mod view;

use std::sync::Arc;

use criscope_proto::admin::{self, Empty};

use crate::features::setup::{Feature, Setup};
use driver::Driver;
use hook::GracePeriods;

pub(super) fn start(setup: &mut Setup<'_>) -> Arc<dyn Feature> {
    let (driver, handle) = Driver::new(setup.cx.clone());
    let handle = Arc::new(handle);
    setup.spawn(driver.run());
    setup.routes.method(
        admin::GRACE_PERIODS,
        &handle,
        |handle, Empty {}| async move { Ok(handle.settle().await) },
    );
    Arc::new(GracePeriods::new(setup.cx.clone(), handle))
}
