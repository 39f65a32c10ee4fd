//! The commands, as a user runs them, against a fake runtime.

#[path = "../support/collector.rs"]
mod collector;
#[path = "../support/mod.rs"]
mod support;

mod api;
mod capped;
mod checks;
mod config;
mod exporting;
mod failing_open;
mod full_answers;
mod full_files;
mod full_index;
mod full_node;
mod full_queues;
mod layout;
mod left_out;
mod limits;
mod logging;
mod losses;
mod manual;
mod not_ready;
mod observing;
mod page;
mod probers;
mod relay_limits;
mod released;
mod sockets;
mod starving;
mod state;
mod stuck;
mod trace;
mod validate;
