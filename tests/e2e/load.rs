//! The relay on a busy node.

use crate::lab::{Lab, Node, Pod, items, runtime, secs, wait_for};

#[test]
#[ignore = "needs the lab"]
fn in_full_many_pods_start_and_stop() {
    let lab = Lab::up(1);
    let node = lab.node(1).with_shim();
    let count = 50;

    lab.start((0..count).map(|n| Pod::new(&format!("pod-{n}"), &node)));
    let metrics = node.metrics();
    assert_eq!(metrics.calls("RunPodSandbox", "OK"), count);
    assert_eq!(metrics.calls("StartContainer", "OK"), count);
    let report = node.criscope(&["check", "-o", "json"]).ok().json();
    let healthy = items(&report["sandboxes"])
        .iter()
        .filter(|sandbox| sandbox["verdict"] == "healthy");
    assert_eq!(healthy.count(), count, "{report:#}");

    lab.delete_pods();
    assert_nothing_runs(&node);
}

#[test]
#[ignore = "needs the lab"]
fn in_full_a_busy_node_recovers_from_restarts_of_the_runtime() {
    let lab = Lab::up(1);
    let node = lab.node(1).with_shim();
    let (batch, restarts) = (5, 3);
    let mut pods: Vec<_> = (0..batch)
        .map(|n| Pod::new(&format!("probed-{n}"), &node).exec_probe("true"))
        .collect();
    lab.start(pods.clone());
    let invocations = || ["criscope", "kubelet"].map(|unit| node.invocation(unit));
    let before = invocations();

    for round in 0..restarts {
        let unavailable = || node.metrics().calls("ListPodSandbox", "UNAVAILABLE");
        let refused = unavailable();
        let starting: Vec<_> = (0..batch)
            .map(|n| Pod::new(&format!("new-{round}-{n}"), &node))
            .collect();
        lab.apply(starting.clone());
        node.on(&["systemctl", "stop", runtime().program]).ok();
        wait_for(
            "kubelet to be told that the runtime is away",
            secs(20),
            || unavailable() > refused,
        );
        assert_eq!(
            node.criscope(&["status", "-o", "json"]).json()["runtime"]["reachable"],
            false
        );
        node.on(&["systemctl", "start", runtime().program]).ok();
        pods.extend(starting);
        lab.wait_ready(&pods);
    }

    assert_eq!(invocations(), before, "the shim or kubelet restarted");
    for pod in &pods[..batch] {
        assert_eq!(lab.exec(pod.name(), "echo alive").ok().stdout, "alive\n");
    }
    // Not all of them: with no shim at all, restarting a busy containerd 1.7 makes kubelet recreate the odd sandbox.
    let untouched = |pod: &Pod| {
        lab.get(&format!("pod/{}", pod.name()))["status"]["containerStatuses"][0]["restartCount"]
            == 0
    };
    assert!(
        pods[..batch].iter().any(untouched),
        "every running pod was restarted"
    );
    lab.delete_pods();
}

fn assert_nothing_runs(node: &Node) {
    assert_eq!(node.on(&["pgrep", "-a", "sleep"]).stdout, "");
    assert_eq!(
        node.on(&[
            "ip", "-brief", "link", "show", "type", "veth", "master", "cni0"
        ])
        .ok()
        .stdout,
        ""
    );
}
