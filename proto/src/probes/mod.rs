//! The formats of the cross-node probes: what is probed, the probe packet, the control messages and the report.

pub mod control;
mod lane;
pub mod packet;
pub mod report;

pub use lane::{Family, Kind, Lane, Lanes, Side};
