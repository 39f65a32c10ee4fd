//! What must hold of each parser, whatever its input. A target panics if it does not.

mod node;
mod probes;
mod relay;
mod why;

use std::path::Path;

use base64::Engine;
use criscope_shim::config::Config;
use criscope_shim::features::sandbox_checks;
use criscope_shim::features::tracing::Traceparent;

pub type Target = fn(&[u8]);

/// Each has a directory of inputs under `seeds`.
pub const TARGETS: &[(&str, Target)] = &[
    ("frames", relay::frames),
    ("wire", relay::wire),
    ("cri", relay::cri),
    ("cni", cni),
    ("traceparent", traceparent),
    ("config", config),
    ("packets", probes::packets),
    ("control", probes::control),
    ("authority", relay::authority),
    ("netlink", criscope_net::fuzz::netlink),
    ("ip", why::ip),
    ("nftrace", why::trace),
    ("iptables", criscope_net::fuzz::iptables_save),
    ("resolver", criscope_net::fuzz::resolver),
    ("dns", criscope_net::fuzz::dns),
    ("why", why::messages),
    ("process", node::process),
    ("mounts", criscope_shim::fuzz::mounts),
    ("containerd", node::containerd),
    ("crio", criscope_shim::fuzz::crio_config),
    ("pod", node::pod),
    ("yaml", node::yaml),
    ("unit", criscope_node::fuzz::unit),
    ("turns", criscope_node::fuzz::turns),
];

/// A cache file or a plugin's output. A second line takes the place of `@`, in base64, as a configuration is stored.
fn cni(input: &[u8]) {
    sandbox_checks::parse_cni(input);
    if let Some((file, config)) = String::from_utf8_lossy(input).split_once('\n') {
        sandbox_checks::parse_cni(
            file.replacen('@', &base64::prelude::BASE64_STANDARD.encode(config), 1)
                .as_bytes(),
        );
    }
}

fn traceparent(input: &[u8]) {
    if let Ok(parent) = String::from_utf8_lossy(input).parse::<Traceparent>() {
        let written = parent.to_string();
        assert_eq!((written.len(), written.parse().ok()), (55, Some(parent)));
        assert!(parent.trace != 0.into() && parent.span != 0.into());
    }
}

fn config(input: &[u8]) {
    if let Err(error) = Config::parse(input, Path::new("file")) {
        assert!(error.to_string().starts_with("file: line "), "{error}");
    }
}

/// The seeds include every input that has ever failed.
#[test]
fn every_target_holds_for_its_seeds() {
    for (name, target) in TARGETS {
        let seeds = std::fs::read_dir(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("seeds")
                .join(name),
        )
        .unwrap();
        assert!(
            seeds
                .map(|seed| target(&std::fs::read(seed.unwrap().path()).unwrap()))
                .count()
                > 0,
            "{name}"
        );
    }
}
