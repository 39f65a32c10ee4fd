//! criscope's wire formats. Nothing here does I/O.

pub mod admin;
pub mod cri;
pub mod duration;
pub mod frames;
pub mod grpc;
pub mod probes;
pub mod text;
pub mod wire;
