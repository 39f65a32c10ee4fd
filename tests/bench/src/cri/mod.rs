//! Both ends of a CRI connection.

mod client;
pub mod messages;
pub mod runtime;

pub use client::Client;
