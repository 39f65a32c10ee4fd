use std::time::Instant;

use super::*;
use crate::lab::{Pod, full, in_vm};

#[test]
#[ignore = "needs the lab"]
fn a_broken_pod_is_recreated_unless_that_would_do_harm() {
    let lab = Lab::up(1);
    let node = lab.node(1);
    use_network(&node, &network("bridge", "1.0.0"));
    let node = node.with_config(RECREATE).with_shim();
    let graceful = Pod::new("graceful", &node)
        .with_log()
        .container("lifecycle", json!({"preStop": {"exec": {"command": ["sh", "-c", "echo preStop >>/log/it"]}}}))
        .script("trap 'sleep 3; echo finished >>/log/it; exit' TERM");
    let budget = |minimum: u32| {
        let spec = json!({"minAvailable": minimum, "selector": {"matchLabels": {"app": "guarded"}}});
        lab.apply([json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guard"}, "spec": spec})]);
    };
    budget(1);
    let pod = |name| Pod::new(name, &node);
    let quick = [
        ("veth", "ip link del $VETH"),
        ("route", "pod ip route del default"),
        ("detached", "ip link set $VETH nomaster"),
    ];
    let special = [
        graceful,
        pod("guarded").label("app", "guarded"),
        pod("once").spec("restartPolicy", "Never"),
        pod("asks").annotation("criscope.io/sandbox-checks", "report"),
    ];
    lab.start(special.into_iter().chain(quick.map(|(name, _)| pod(name))));
    all_sound(&node, 7);
    let repaired = |name: &str| {
        wait_for(&format!("{name} to be repaired"), secs(60), || {
            !events(&lab, name, "SandboxRepaired").is_empty() && works(&lab, name)
        })
    };

    for (name, script) in &quick[..if full() { 3 } else { 1 }] {
        let started = Instant::now();
        against(&node, name, script);
        repaired(name);
        println!("{name}: working again after {:.1?}", started.elapsed());
    }
    against(&node, "graceful", "ip link set $VETH down");
    repaired("graceful");
    assert_eq!(node.read("/root/log/it"), "preStop\nfinished\n");
    assert!(node.criscope(&["trace", "default/graceful"]).ok().stdout.contains("SandboxRepaired"));

    let before = restarts(&lab);
    ["asks", "once", "guarded"].iter().for_each(|name| drop(against(&node, name, "ip link set $VETH down")));
    for (name, why) in [("once", "runs to completion"), ("guarded", "disruption budget")] {
        wait_for(&format!("{name} to be held back"), secs(30), || {
            events(&lab, name, "SandboxRepairHeldBack").concat().contains(why)
        });
    }
    await_condition(&lab, "True", "SandboxesBroken");
    assert_eq!(restarts(&lab), before);
    // What the shim knew of these sandboxes has to outlast it.
    node.sh("systemctl kill --kill-whom=main -s KILL criscope");
    budget(0);
    repaired("guarded");
    await_condition(&lab, "False", "SandboxNetworksHealthy");
    assert_eq!((restarts(&lab), events(&lab, "node1", "SandboxesBroken").len()), (before + 1, 1));
    lab.delete_pods();

    a_broken_bridge_costs_one_pod_at_most(&lab, &node);
    a_node_with_no_addresses_left_is_reported(&lab, &node);
}

fn a_broken_bridge_costs_one_pod_at_most(lab: &Lab, node: &Node) {
    let names = ["a", "b", "c", "d"];
    lab.start(names.map(|name| Pod::new(name, node)));
    all_sound(node, names.len());
    node.sh(
        "nft 'add table bridge fault; add chain bridge fault in { type filter hook input priority 0; policy drop; }'",
    );
    check(node);
    let held = |name: &&&str| events(lab, name, "SandboxRepairHeldBack").concat().contains("did not help");
    wait_for("repairs to halt", secs(60), || names.iter().filter(held).count() >= 3);
    await_condition(lab, "True", "SandboxesBroken");
    assert_eq!((restarts(lab), node.metrics().sum("criscope_sandbox_repairs_halted", &[])), (1, 1.0));

    node.sh("nft delete table bridge fault");
    await_condition(lab, "False", "SandboxNetworksHealthy");
    all_sound(node, names.len());
    assert_eq!((restarts(lab), node.metrics().sum("criscope_sandbox_repairs_halted", &[])), (1, 0.0));
}

fn a_node_with_no_addresses_left_is_reported(lab: &Lab, node: &Node) {
    node.sh(
        "cd /var/lib/cni/networks/lab; for n in $(seq 2 254); do [ -e 10.244.1.$n ] || echo leaked >10.244.1.$n; done",
    );
    lab.apply(["x", "y", "z"].map(|name| Pod::new(name, node)));
    await_condition(lab, "True", "SandboxCreationFailing");
    node.sh("grep -l leaked /var/lib/cni/networks/lab/* | xargs rm");
    lab.apply([Pod::new("fits", node)]);
    await_condition(lab, "False", "SandboxNetworksHealthy");
}

/// It deletes a bridge as the catalogue does, so it runs where the catalogue runs.
#[test]
#[ignore = "needs the lab"]
fn in_a_vm_every_pod_follows_a_repair_that_helped() {
    assert!(in_vm(), "run this with `tests/run --vm`");
    let lab = Lab::up(1);
    let node = lab.node(1);
    use_network(&node, &network("bridge", "1.0.0"));
    let node = node.with_config(RECREATE).with_shim();
    let names = ["a", "b", "c"];
    lab.start(names.map(|name| Pod::new(name, &node)));
    all_sound(&node, names.len());
    // ADD makes the bridge again.
    node.sh("ip link del cni0");
    wait_for("every pod to work", secs(90), || restarts(&lab) == 3 && names.iter().all(|name| works(&lab, name)));
}
