//! The commands, as a user runs them, against a fake runtime.

#[path = "../support/mod.rs"]
mod support;

mod checks;
mod config;
mod failing_open;
mod observing;
mod sockets;
