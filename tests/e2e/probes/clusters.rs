//! What clouds, CNIs and tenants do to the probes, mimicked with nftables and with objects that no kubelet backs.

use super::faults::{on_the_wire, rules, sh};
use super::*;

/// As Cilium does in kube-proxy's place, a connection to any node's NodePort never leaves the sender's node.
fn translate_node_ports(lab: &Lab, node: usize) {
    let rule = format!("tcp dport 30000-32767 dnat to 198.18.0.1{node}:9754");
    lab.node(node)
        .sh(&rules("ip", "nat hook output priority -150", &[&rule]).0);
}

fn absent_node(name: &str, mut labels: Value, taints: Value) -> Value {
    labels["kubernetes.io/os"] = json!(if name == "windows" {
        "windows"
    } else {
        "linux"
    });
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}})
}

fn set_shim_condition(lab: &Lab, node: &str, status: &str, reason: &str, message: &str) {
    let condition = json!({"type": "SandboxNetworkProblem", "status": status, "reason": reason, "message": message});
    let patch = json!({"status": {"conditions": [condition]}}).to_string();
    lab.kubectl(&["patch", "node", node, "--subresource=status", "-p", &patch])
        .ok();
}

/// One field of each entry in one of the report's lists.
fn column<'a>(report: &'a Value, list: &str, field: &str) -> Vec<&'a str> {
    items(&report[list])
        .iter()
        .filter_map(|entry| entry[field].as_str())
        .collect()
}

fn assert_all_is_apart(report: &Value) {
    let udp = [
        "pod-to-pod/udp",
        "node-to-node/udp",
        "node-to-pod/udp",
        "pod-to-node/udp",
    ];
    let paths = [
        &udp[..],
        &["pod-to-pod/mtu", "node-to-node/mtu", "node-port"],
    ]
    .concat();
    let paths: Vec<_> = paths.iter().map(|path| format!("{path}/ipv4")).collect();
    assert_eq!(column(report, "neverWorked", "path"), paths, "{report:#}");
    assert_eq!(
        column(report, "leftOut", "name"),
        ["fargate", "reserved", "windows"],
        "{report:#}"
    );
    assert_eq!(column(report, "leftOut", "standing"), ["excused"; 3]);
    assert_eq!(
        column(report, "history", "verdict"),
        ["healthy"],
        "{report:#}"
    );
}

#[test]
#[ignore = "needs the lab"]
fn in_full_firewalls_proxies_and_tenants_leave_a_cluster_healthy_and_a_node_with_no_cni_does_not() {
    let lab = Lab::up(3);
    sh(
        &lab,
        "hub",
        &on_the_wire(&["udp dport != 53 udp sport != 53 drop"]).0,
    );
    (1..=3).for_each(|node| translate_node_ports(&lab, node));
    lab.apply([
        absent_node(
            "fargate",
            json!({"eks.amazonaws.com/compute-type": "fargate"}),
            json!([]),
        ),
        absent_node(
            "reserved",
            json!({}),
            json!([{"key": "gpu", "effect": "NoSchedule"}]),
        ),
        absent_node("windows", json!({}), json!([])),
        json!({"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]},
            "metadata": {"name": "empty", "annotations": {"criscope.io/probe": "tcp"}}}),
    ]);
    set_shim_condition(
        &lab,
        "node1",
        "True",
        "SandboxCreationFailing",
        "invalid bandwidth",
    );
    lab.load_image();
    lab.helm(
        "install",
        &[
            "--set-json=probes.tolerations=[]",
            "--set=probes.recycleCanaryEvery=",
        ],
    )
    .ok();
    validate(&lab);
    let before = report(&lab);
    assert_all_is_apart(&before);
    assert_eq!(
        column(&before, "failingServices", "name"),
        ["service/default/empty"]
    );
    assert!(
        before["notes"].to_string().contains("invalid bandwidth"),
        "{before:#}"
    );

    let (_, old_leader) = leader(&lab);
    lab.ours(&["delete", "pod", &old_leader]).ok();
    let updated = report(&lab)["updated"].clone();
    let after = wait_for("a new leader to hear every agent", secs(60), || {
        let report = report(&lab);
        (report["updated"] != updated && column(&report, "nodes", "verdict") == ["healthy"; 3])
            .then_some(report)
    });
    assert_all_is_apart(&after);

    lab.node(3).sh("mv /etc/cni/net.d/*.conflist /etc/cni/");
    let (report, _) = expect(&lab, "degraded", &["node3"], "NetworkReady=false");
    assert_eq!(
        [
            &report["leftOut"][0]["name"],
            &report["leftOut"][0]["standing"]
        ],
        ["node3", "problem"]
    );
}

#[test]
#[ignore = "needs the lab"]
fn in_full_a_shims_complaint_blames_its_node_once_a_new_canary_has_failed_there_for_minutes() {
    let lab = cluster(3, false, &["--set=probes.recycleCanaryEvery=20s"]);
    validate(&lab);
    set_shim_condition(
        &lab,
        "node2",
        "True",
        "NodeNetworkBroken",
        "forwarding is off",
    );
    expect(&lab, "node-fault", &["node2"], "forwarding is off");
    set_shim_condition(&lab, "node2", "False", "SandboxNetworksHealthy", "");
    expect(&lab, "healthy", &[], "");

    // As with a CNI whose agent is down, ADD fails and DEL passes.
    let failing = r#"#!/bin/sh
[ "$CNI_COMMAND" = ADD ] || exec /opt/cni-1.1/portmap
echo '{"code": 11, "msg": "the agent is down"}'; exit 1"#;
    lab.node(2).write("/etc/failing-plugin", failing);
    lab.node(2)
        .sh("chmod +x /etc/failing-plugin; mount --bind /etc/failing-plugin /opt/cni/bin/portmap");
    set_shim_condition(
        &lab,
        "node2",
        "True",
        "SandboxCreationFailing",
        "the agent is down",
    );
    let began = Instant::now();
    wait_for("node2's new canary to fail", secs(120), || {
        report(&lab)["leftOut"]
            .to_string()
            .contains("agent is down")
    });
    wait_for("node2 to be blamed", secs(240), || {
        blamed(&lab) == ["node2"]
    });
    assert!(
        began.elapsed() > secs(170),
        "it had no time for its agent to restart"
    );
    expect(&lab, "node-fault", &["node2"], "new pods get no network");
}
