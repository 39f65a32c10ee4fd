//! Puts the shim on nodes: `install` and `uninstall` on one, and the chart's shim pod across a cluster.
//!
//! What differs between platforms is in `platforms/`. What differs between runtimes is in [`criscope_shim::runtimes`],
//! since the shim needs that too.

#[doc(hidden)]
pub mod fuzz;
pub mod install;
mod kubelet_flags;
pub mod leases;
pub mod network_state;
mod platforms;
mod refusal;
mod root;
pub mod shim_pod;
pub mod status;
mod unit_file;
pub mod why;

pub use refusal::Refusal;
