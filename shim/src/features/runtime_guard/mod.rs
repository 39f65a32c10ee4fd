//! Finds the calls that are stuck, says what on, and if asked keeps them from taking the node down.
//!
//! kubelet's relist asks for each changed pod's status in turn. If one pod's never comes, no pod is
//! looked at, and after three minutes the node is NotReady.
//!
//! `hook` keeps the table of `open_calls`, whose alarm goes off only for a call that is overdue.
//! `machine` gathers a pod's tries into an episode and asks for a `survey`, which puts questions to
//! the runtime and looks at the node's `processes`. `causes` says what that shows.

mod call;
mod causes;
pub(crate) mod config;
mod driver;
mod events;
mod health;
mod hook;
mod machine;
mod open_calls;
mod processes;
mod publish;
mod survey;
#[cfg(test)]
mod tests;

pub(crate) use processes::fuzz;

use std::sync::{Arc, Weak};

use tokio::sync::mpsc;

use crate::features::setup::{Feature, Setup};
use hook::Guard;

/// Only calls that fail or were overdue are told of.
const QUEUE_LIMIT: usize = 4096;

pub(super) fn start(setup: &mut Setup<'_>) -> Arc<dyn Feature> {
    let (ends, ended) = mpsc::channel(QUEUE_LIMIT);
    let guard = Arc::new(Guard::new(setup.cx.clone(), ends));
    setup.cx.waits.take_from(Arc::downgrade(&guard) as Weak<_>);
    let (publisher, writers) = publish::Publisher::new(setup.cx, guard.events_dropped.clone());
    setup.spawn(writers);
    setup.spawn(driver::run(guard.clone(), publisher, ended));
    guard
}
