//! The configuration and the saved state, at their limits and at ten times, in a shim that may take 128 MiB.

use std::fs;

use serde_json::{Value, json};

use crate::capped::{self, MIB, assert_serves};
use crate::support::*;

/// `text`, and spaces up to `size` bytes.
fn padded(text: &str, size: usize) -> String {
    text.to_owned() + &" ".repeat(size - text.len())
}

#[tokio::test]
async fn a_configuration_is_read_up_to_each_limit_and_refused_at_ten_times() {
    type Yaml = fn(usize) -> String;
    // Each has a mistake that is found only if it is read. The mistake and the metrics' port are 8 values.
    let cases: [(Yaml, usize, &str); 4] = [
        (|size| padded("1", size - 64), MIB, "larger than 1 MiB"),
        (
            |depth| "- ".repeat(depth - 1) + "a",
            32,
            "nested too deeply",
        ),
        (
            |values| format!("[{}]", "a,".repeat(values - 8)),
            32_768,
            "too many values",
        ),
        (
            |size| {
                format!(
                    "[&a {}, {}]",
                    "x".repeat(1 << 16),
                    "*a,".repeat((size >> 16) - 2)
                )
            },
            2 * MIB,
            "too many values",
        ),
    ];
    let (mut node, mut runtime) = capped::node();
    capped::start(&mut node).await;
    for (yaml, limit, refusal) in cases {
        for (times, said) in [(1, "expected a section"), (10, refusal)] {
            node.configure(&format!("tracing:\n  {}", yaml(times * limit)));
            let stderr = node.run("config reload").await.stderr;
            assert!(stderr.contains(said), "{times} times {limit}: {stderr}");
        }
    }
    for mistakes in [50, 500] {
        let handlers = (0..mistakes).map(|at| format!("  h{at}: 1\n"));
        node.configure(&format!(
            "runtimeHandlers:\n{}",
            String::from_iter(handlers)
        ));
        node.run("config reload").await;
        let status = node.run("status -o json").await.json();
        assert_eq!(status["configError"].as_str().unwrap().lines().count(), 50);
    }
    assert_serves(&node, &mut runtime).await;
}

/// Saves a timeline of `size` bytes, most of them in steps.
fn save_trace(node: &Node, number: usize, size: usize) {
    let example = include_str!("../../shim/src/features/tracing/timeline/format-1.json");
    let mut saved: Value = serde_json::from_str(example).unwrap();
    let (uid, timeline) = (format!("{:032x}", number + 1), &mut saved["content"]);
    (timeline["uid"], timeline["name"]["name"]) = (json!(uid), json!(format!("p{number}")));
    let mut step = timeline["steps"][1].clone();
    step["note"] = json!("x".repeat(size / 128 - 400));
    timeline["steps"] = json!(vec![step; 128]);
    fs::create_dir_all(node.path("state/traces/pods")).unwrap();
    let file = node.path(format!("state/traces/pods/{uid}.json"));
    fs::write(file, padded(&saved.to_string(), size)).unwrap();
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_saved_traces_are_loaded_up_to_their_limits_and_the_rest_are_counted() {
    for (count, size, loaded) in [(32, MIB, 32), (320, MIB, 32), (1, 10 * MIB, 0)] {
        let (mut node, mut runtime) = capped::node();
        (0..count).for_each(|number| save_trace(&node, number, size));
        capped::start(&mut node).await;
        let tracing = node.feature("tracing").await;
        let detail = tracing["detail"].as_str().unwrap();
        assert!(detail.starts_with(&format!("{loaded} pods")), "{detail}");
        let discarded = detail.split_once("saved timelines discarded: ");
        assert_eq!(
            discarded.map_or(0, |(_, n)| n.parse().unwrap()),
            count - loaded
        );
        assert_serves(&node, &mut runtime).await;
    }
}

/// Of sandboxes that have each passed twenty tests. It says that repairs are halted.
fn sandbox_checks_state(size: usize) -> String {
    let passed = Vec::from_iter((0..20).map(|test| format!("eth0/IPv4/test-number-{test}")));
    let memory = json!({"wasHealthy": true, "passed": passed, "veths": {"eth0": 7}}).to_string();
    let entry = |number: usize| format!(r#""{number:064x}":{memory}"#);
    let entries = Vec::from_iter((0..size / (entry(0).len() + 1) - 1).map(entry));
    let halted =
        json!({"breaker": {"name": {"namespace": "shop", "name": "db"}, "faults": ["eth0/veth"]}});
    let state = format!(
        r#"{{"formatVersion": 1, "repairs": {halted}, "sandboxes": {{{}}}}}"#,
        entries.join(",")
    );
    padded(&state, size)
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_the_sandbox_checks_state_is_read_at_its_limit_and_not_past_it() {
    for (size, halted) in [(4 * MIB, 1), (16 * MIB, 0), (40 * MIB, 0)] {
        let (mut node, mut runtime) = capped::node();
        fs::create_dir(node.path("state")).unwrap();
        fs::write(
            node.path("state/sandbox-checks.json"),
            sandbox_checks_state(size),
        )
        .unwrap();
        capped::start(&mut node).await;
        let series = format!("criscope_sandbox_repairs_halted {halted}");
        assert!(node.get("/metrics").await.contains(&series), "{size}");
        assert_serves(&node, &mut runtime).await;
    }
}

#[tokio::test]
async fn the_count_of_crashes_is_read_at_its_limit_and_not_at_ten_times() {
    for (size, mode) in [(4 << 10, "crashing"), (40 << 10, "normal")] {
        let (mut node, _runtime) = capped::node();
        fs::write(node.path("admin.starts"), "1\n".repeat(size / 2)).unwrap();
        capped::start(&mut node).await;
        assert_eq!(node.run("status -o json").await.json()["mode"], mode);
    }
}
