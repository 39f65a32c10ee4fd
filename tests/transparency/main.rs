//! The shim changes nothing. `tests/e2e` shows the same with grpcurl and containerd at the two ends.

#[path = "../support/mod.rs"]
mod support;

mod content;
mod lifetime;

use criscope_proto::cri::Method;

/// One of each kind: read in both directions, read on the way in, not read, and unknown.
fn paths() -> [&'static str; 4] {
    [
        Method::CreateContainer.path(),
        Method::PullImage.path(),
        Method::ListContainers.path(),
        "/runtime.v9.Future/Teleport",
    ]
}
