//! Nodes take turns through one Lease. A new DaemonSet starts everywhere at once, whatever its `maxUnavailable`.

mod commands;
mod config;
mod driver;
pub mod fuzz;
mod ledger;
mod machine;
mod member;
mod messages;
mod state;
#[cfg(test)]
mod tests;

pub use config::{Config, Goal};
pub use driver::run;
pub use state::{SKIPPED, State};
