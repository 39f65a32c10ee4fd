//! Gathering evidence in one namespace. Everything here blocks, and nothing here judges.

mod capture;
mod decision;
pub(crate) mod fuzz;
mod headers;
mod journeys;
mod legacy;
#[cfg(test)]
mod limits_tests;
mod links;
mod resolve;
mod send;
mod sizes;
mod station;
mod tracer;
mod watch;

pub use resolve::harmless_question;
pub use station::{Site, Station};
