//! Nodes that are laid out as k3s and RKE2 lay them out.

use super::*;
use crate::lab::{skipped_on_crio, state_dir};

const BRINGS_CONTAINERD: &str = "k3s and RKE2 bring their own containerd";

fn convert(lab: &Lab, distribution: &str) -> Node {
    let node = lab.node(1).with_installer();
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/embedded");
    lab.hub(&[
        "cp",
        "-r",
        scripts,
        &format!("{}/node1/root/opt", state_dir().display()),
    ])
    .ok();
    node.on(&["timeout", "120", "/opt/embedded/convert", distribution])
        .ok();
    node
}

/// The shim finds the node's credentials, and what it is given there survives a restart of the whole unit.
fn installs(lab: &Lab, node: &Node, unit: &str) {
    lab.start([Pod::new("steady", node)]);
    let container =
        || lab.get("pod/steady")["status"]["containerStatuses"][0]["containerID"].clone();
    let before = container();
    let said = installer(node, &["install"]).ok().stdout;
    assert!(
        said.contains(&format!("restart kubelet, with the rest of {unit}")),
        "{said}"
    );
    assert_eq!(
        installer(node, &["install", "-o", "json"]).ok().json()["steps"],
        json!([])
    );
    wait_for("the shim's condition", secs(60), || has_condition(lab));
    wait_for("a clean status", secs(30), || {
        node.criscope(&["status"]).code == 0
    });
    lab.start([Pod::new("new", node)]);
    node.criscope(&["trace", "default/new"]).ok();
    assert_eq!(container(), before);
}

fn uninstalls(lab: &Lab, node: &Node, pristine: &str) {
    installer(node, &["uninstall"]).ok();
    assert_eq!(files(node), pristine);
    assert!(!has_condition(lab));
    lab.start([Pod::new("without", node)]);
}

#[test]
#[ignore = "needs the lab"]
fn k3s_is_served_and_fails_open() {
    if skipped_on_crio(BRINGS_CONTAINERD) {
        return;
    }
    let lab = Lab::up(1);
    let node = convert(&lab, "k3s");
    let pristine = files(&node);
    installs(&lab, &node, "k3s.service");
    node.sh(&format!(
        "rm {BINARY}; systemctl kill --kill-whom=main -s KILL criscope"
    ));
    lab.start([Pod::new("through-the-proxy", &node)]);
    uninstalls(&lab, &node, &pristine);
}

#[test]
#[ignore = "needs the lab"]
fn in_full_rke2_is_served_and_boots_though_its_unit_waits_for_a_pod() {
    if skipped_on_crio(BRINGS_CONTAINERD) {
        return;
    }
    let lab = Lab::up(1);
    let node = convert(&lab, "rke2");
    let pristine = files(&node);
    installs(&lab, &node, "rke2-server.service");

    // As after a reboot, only without its race between kubelet's first container and the shim's first drop-in.
    node.sh("rm /run/control-plane/up; systemctl restart --no-block rke2-server");
    let state = || node.sh("systemctl show --value -p ActiveState rke2-server");
    wait_for("the unit to wait for its pod", secs(30), || {
        state() == "activating\n"
    });
    wait_for(
        "the static pod's container to start again",
        secs(90),
        || {
            state() == "active\n" || {
                node.sh("[ -e /run/control-plane/up ] || pkill -f 'touch /out/[u]p' || true");
                false
            }
        },
    );

    lab.reboot(&node);
    wait_for("the unit to start", secs(90), || state() == "active\n");
    status(&node);
    assert_eq!(
        node.sh("systemctl show --value -p After criscope-runtime.target")
            .matches("rke2-server")
            .count(),
        1
    );
    uninstalls(&lab, &node, &pristine);
}

#[test]
#[ignore = "needs the lab"]
fn in_full_k3s_and_rke2_come_through_every_fault_unharmed() {
    if skipped_on_crio(BRINGS_CONTAINERD) {
        return;
    }
    for distribution in ["k3s", "rke2"] {
        let lab = Lab::up(1);
        comes_through_every_fault(&lab, &convert(&lab, distribution));
    }
}

#[test]
#[ignore = "needs the lab"]
fn in_full_an_install_on_rke2_that_fails_or_is_killed_leaves_a_working_node() {
    if skipped_on_crio(BRINGS_CONTAINERD) {
        return;
    }
    let lab = Lab::up(1);
    survives_failed_and_killed_installs(&lab, &convert(&lab, "rke2"), "rke2-server");
}
