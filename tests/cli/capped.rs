//! A shim that may take 128 MiB and 1,024 files, and is ended if it asks for more memory.

use std::process::Command;

use criscope_proto::cri::Method;

use crate::support::*;

pub const MIB: usize = 1 << 20;

/// `ulimit` sets the hard limits too, so the shim cannot raise them.
pub fn limits() -> String {
    // qemu takes 128 MiB for the code that it translates, and some more for itself.
    let mebibytes = 128 + if runner().is_some() { 192 } else { 0 };
    format!("ulimit -d {}; ulimit -n 1024", mebibytes << 10)
}

pub async fn start(node: &mut Node) -> Client {
    start_after(&limits(), node).await
}

pub async fn start_after(script: &str, node: &mut Node) -> Client {
    let (shim, mut command) = (node.shim_command(), Command::new("sh"));
    command
        .args(["-c", &format!(r#"{script}; exec "$@" 2>log"#), "sh"])
        .arg(shim.get_program())
        .args(shim.get_args())
        .current_dir(node.path(""));
    node.start_as(command).await;
    node.client().await
}

pub fn node() -> (Node, Runtime) {
    let node = Node::new();
    let runtime = Runtime::listen(&node.path("runtime.sock"));
    (node, runtime)
}

/// A new client can start a pod, `status` answers, and no feature has failed.
pub async fn assert_serves(node: &Node, runtime: &mut Runtime) {
    let client = node.client().await;
    runtime.run_pod(&client, "web", "uid", &[]).await;
    let status = node.run("status -o json").await.json();
    assert_eq!(status["runtime"]["reachable"], true, "{status}");
    let features = status["features"].as_array().unwrap();
    assert!(
        features.iter().all(|it| it["state"] != "failed"),
        "{status}"
    );
    eprintln!("peak memory: {} MiB", node.peak_memory() >> 20);
}

/// Sends a hundred at a time. `answer` gets each with its number.
pub async fn call_often(
    (client, runtime): (&Client, &mut Runtime),
    method: Method,
    count: usize,
    request: impl Fn(usize) -> Vec<u8>,
    answer: impl Fn(Received, usize),
) {
    for first in (0..count).step_by(100) {
        let (numbers, mut calls) = (first..count.min(first + 100), Vec::new());
        for number in numbers.clone() {
            calls.push(client.send(method.path(), &request(number)).await);
        }
        for number in numbers {
            answer(runtime.next().await, number);
        }
        for call in calls {
            assert_ne!(finish(call).await.code(), "14", "the relay failed a call");
        }
    }
}

/// Where each of its open files leads.
pub fn open_files(node: &Node) -> Vec<String> {
    let dir = format!("/proc/{}/fd", node.shim.as_ref().unwrap().id());
    let links = std::fs::read_dir(dir).unwrap().flatten();
    let targets = links.filter_map(|link| std::fs::read_link(link.path()).ok());
    Vec::from_iter(targets.map(|target| target.display().to_string()))
}
