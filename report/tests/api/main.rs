//! The client, conditions and events, against a fake API server on loopback.

mod credentials;
mod limits;
mod released;
mod server;
mod writing;
