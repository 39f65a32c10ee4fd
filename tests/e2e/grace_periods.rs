//! A real poweroff of a node.

use std::io::Write;

use serde_json::json;

use crate::lab::{INSTALLER, Lab, Node, Pod, full, in_vm, secs, skipped_on_crio, wait_for};

/// Works for `seconds` after SIGTERM, and then notes whether it still reaches the hub.
fn slow(name: &str, node: &Node, seconds: u64, grace: u64) -> Pod {
    // systemd goes on signalling for as long as it finds new processes, which may include the handler's own.
    let work = format!(
        "trap \"\" TERM; sleep {seconds}; ping -c1 -W5 198.18.0.1 && echo $(date +%s) >/log/{name}; exit"
    );
    Pod::new(name, node)
        .with_log()
        .spec("terminationGracePeriodSeconds", grace)
        .script(&format!("trap '{work}' TERM"))
}

fn noted(node: &Node, name: &str) -> u64 {
    node.read(&format!("/root/log/{name}"))
        .lines()
        .last()
        .unwrap()
        .parse()
        .unwrap()
}

fn drop_ins(node: &Node) -> usize {
    node.sh("ls /run/systemd/system")
        .matches(".scope.d")
        .count()
}

fn await_status(node: &Node, words: &str) {
    wait_for(words, secs(90), || {
        Some(node.criscope(&["status"]).stdout)
            .filter(|status| !status.contains(words))
            .map_or(Ok(()), Err)
    });
}

#[test]
#[ignore = "needs the lab"]
fn pods_keep_their_grace_periods_and_their_network_through_a_poweroff() {
    if skipped_on_crio("grace periods, which CRI-O gives its scopes itself") {
        return;
    }
    let lab = Lab::up(1);
    let node = lab.node(1);
    // The short run is the same story with systemd's 90 s made 5 s.
    let (needs, limit) = if full() { (100, 110) } else { (9, 14) };
    if !full() {
        node.write(
            "/etc/systemd/system.conf",
            "[Manager]\nDefaultTimeoutStopSec=5s\n",
        );
    }
    let quick: Vec<_> = (0..3)
        .map(|n| Pod::new(&format!("quick-{n}"), &node))
        .collect();
    lab.start(quick.clone());
    let stock = lab.reboot(&node);

    lab.start([slow("before-install", &node, needs, 300)]);
    let node = node.with_shim();
    let heartbeat = "trap '' TERM; while :; do date +%s >>/log/deaf; sleep 1; done";
    let critical = r#"trap 'trap "" TERM; date +%s >/log/critical; exit' TERM"#;
    lab.start([
        slow("plain", &node, needs, 300),
        slow("shared-pids", &node, needs, 300).spec("shareProcessNamespace", true),
        Pod::new("deaf", &node)
            .with_log()
            .spec("terminationGracePeriodSeconds", limit)
            .script(heartbeat),
        Pod::new("critical", &node)
            .with_log()
            .spec("priorityClassName", "system-node-critical")
            .script(critical),
        Pod::new("own-signal", &node)
            .with_log()
            .container("image", "lab.test/quits:1")
            .script(r#"trap 'trap "" QUIT; date +%s >/log/own-signal; exit' QUIT"#),
    ]);
    await_status(&node, "kept for 9 containers\n");
    let began: u64 = node.sh("date +%s").trim().parse().unwrap();
    let took = lab.reboot(&node);
    let after = |name| noted(&node, name) - began;
    let ends = [
        "before-install",
        "plain",
        "shared-pids",
        "deaf",
        "critical",
        "own-signal",
    ]
    .map(after);
    println!("down after {took:.1?}; the pods ended after {ends:?} s");
    assert!(ends[..3].iter().all(|end| *end >= needs));
    assert!(
        (limit - 2..limit + if in_vm() { 30 } else { 5 }).contains(&ends[3]),
        "killed at its limit"
    );
    assert!(ends[4] >= ends[3], "a critical pod outlives the others");
    if in_vm() {
        // An emulated systemd is too busy at boot to answer within a start's hold.
        println!("Skipped what follows the poweroff: emulation is too slow for it.");
        return;
    }

    let doomed = [
        "before-install",
        "plain",
        "shared-pids",
        "deaf",
        "critical",
        "own-signal",
    ];
    lab.kubectl(&[&["delete", "pod", "--grace-period=1"], &doomed[..]].concat())
        .ok();
    await_status(&node, "kept for 3 containers\n");
    wait_for("ended containers' drop-ins to go", secs(30), || {
        drop_ins(&node) == 3
    });
    println!(
        "quick pods: down after {:.1?} with the shim, and {stock:.1?} without",
        lab.reboot(&node)
    );
    await_status(&node, "kept for 3 containers\n");
    assert_eq!(
        node.sh("journalctl -o cat | grep -i 'ordering cycle' || true"),
        ""
    );

    a_start_waits_for_no_answer_from_the_bus_and_still_comes_before_runc(&lab, &node);
    containers_start_while_systemd_is_out_of_reach(&lab, &node);
    node.on(&[INSTALLER, "uninstall"]).ok();
    assert_eq!(
        node.sh("ls /run/systemd/system | grep -E 'criscope|scope.d' || true"),
        ""
    );
    assert_eq!(
        node.sh("systemctl show -p DropInPaths 'cri-containerd-*' | grep criscope || true"),
        ""
    );
}

/// A halted bus is the worst case for the order: it finds the shim's request and runc's greeting waiting together.
fn a_start_waits_for_no_answer_from_the_bus_and_still_comes_before_runc(lab: &Lab, node: &Node) {
    let misses = || {
        node.metrics()
            .sum("criscope_grace_period_misses_total", &[])
    };
    let misses_before = misses();
    // kubelet starts the second container once the first one's hook has had an answer.
    let hub = lab.listen(8080);
    hub.set_nonblocking(true).unwrap();
    let hook = json!({"postStart": {"httpGet": {"host": "198.18.0.1", "port": 8080}}});
    let containers = json!([
        {"name": "first", "image": "lab.test/busybox:1", "lifecycle": hook},
        {"name": "second", "image": "lab.test/busybox:1"},
    ]);
    lab.apply([Pod::new("halted", node).spec("containers", containers)]);
    let (mut hook, _) = wait_for("the hook", secs(60), || hub.accept());
    await_status(node, "kept for 4 containers\n");

    node.sh("systemctl kill --signal STOP dbus");
    hook.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        .unwrap();
    wait_for("runc to wait for the bus", secs(30), || {
        !node.sh("pgrep -f '[r]unc .* create' || true").is_empty()
    });
    node.sh("systemctl kill --signal CONT dbus");

    await_status(node, "kept for 5 containers\n");
    assert_eq!(misses(), misses_before);
    lab.kubectl(&["delete", "pod", "--grace-period=1", "halted"])
        .ok();
    await_status(node, "kept for 3 containers\n");
    wait_for("its drop-ins to go", secs(30), || drop_ins(node) == 3);
}

fn containers_start_while_systemd_is_out_of_reach(lab: &Lab, node: &Node) {
    // And a drop-in that a crash has left.
    node.write(
        "/etc/default/criscope",
        "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/no-bus\n",
    );
    node.sh(
        "cd /run/systemd/system; mkdir cri-containerd-0a.scope.d; touch cri-containerd-0a.scope.d/50-criscope.conf",
    );
    node.sh("systemctl restart criscope");
    await_status(node, "cannot talk to systemd");
    lab.start([Pod::new("missed", node).spec("terminationGracePeriodSeconds", json!(86_400))]);
    assert_eq!(
        node.metrics()
            .sum("criscope_grace_period_misses_total", &[]),
        1.0
    );

    node.sh("rm /etc/default/criscope; systemctl restart criscope");
    await_status(node, "kept for 3 containers; 1 started without it");
    assert_eq!(drop_ins(node), 4);
    node.on(&[INSTALLER, "install"]).ok();
    await_status(node, "kept for 4 containers\n");
    assert!(
        node.sh("systemctl show -p TimeoutStopUSec 'cri-containerd-*'")
            .contains("=10min\n")
    );
}
