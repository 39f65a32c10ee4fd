//! What the shim has lost, `status` and `trace` own up to.

use std::fs;

use criscope_proto::cri::Method;

use crate::collector::Collector;
use crate::support::*;

const UID: &str = "0af7651916cd43dd8448eb211c80319c";

#[tokio::test]
async fn spans_over_a_pods_budget_are_counted_in_status() {
    let (node, collector) = (Node::new(), Collector::on_loopback(None));
    node.configure(&format!(
        "tracing: {{exporters: [{{protocol: zipkin, endpoint: 'http://{}'}}]}}",
        collector.address
    ));
    let (node, mut runtime, client) = node.start_all().await;
    let request = run_sandbox_request("web", UID, &[]);
    for _ in 0..200 {
        let call = client.send(Method::RunPodSandbox.path(), &request).await;
        runtime.next().await.fail("no");
        finish(call).await;
    }
    node.status_says("spans dropped by rate limits: ").await;
}

#[tokio::test]
async fn a_state_directory_that_cannot_be_written_is_a_problem_before_any_pod_comes() {
    let node = Node::new();
    // Permissions would not stop root.
    fs::write(node.path("state"), "").unwrap();
    let (node, mut runtime, client) = node.start_all().await;
    assert_eq!(node.status_says("cannot write in state").await.code, 1);
    runtime.run_pod(&client, "web", UID, &[]).await;
    assert_eq!(node.run("trace shop/web").await.code, 0);
}

#[tokio::test]
async fn a_pod_whose_file_was_cut_short_is_not_said_to_be_older_than_the_shim() {
    let (mut node, mut runtime, client) = Node::relaying().await;
    runtime.run_pod(&client, "web", UID, &[]).await;
    let file = node.path(format!("state/traces/pods/{UID}.json"));
    let saved = wait_for("the file", async || fs::read(&file).ok()).await;
    node.kill();
    fs::write(&file, &saved[..saved.len() / 2]).unwrap();
    node.start().await;

    let why = "its saved timeline could not be read";
    let refusal = wait_for("the shim to list the pod", async || {
        let refusal = node.run("trace shop/web").await.stderr;
        (!refusal.contains("not on this node")).then_some(refusal)
    })
    .await;
    assert!(refusal.contains(why), "{refusal}");
    node.status_says("saved timelines discarded: 1").await;

    // This call begins a new timeline.
    let (client, update) = (node.client().await, Method::UpdatePodSandboxResources);
    let call = client.send(update.path(), &id("web")).await;
    runtime.next().await.reply(b"");
    finish(call).await;
    let ran = node.run("trace shop/web").await;
    assert!(ran.stdout.contains(why), "{}{}", ran.stdout, ran.stderr);
}

#[tokio::test]
async fn events_that_the_api_server_refuses_are_counted_for_their_feature() {
    let node = crate::checks::node("1h");
    fs::write(
        node.path("plugin.sh"),
        r#"echo '{"code": 999, "msg": "gone"}'; exit 1"#,
    )
    .unwrap();
    let answer = |request: &str| match request.contains("/nodes/") {
        true => (200, r#"{"metadata": {}}"#.into()),
        false => (403, String::new()),
    };
    let kubeconfig = crate::api::route(&node.path(""), answer).await;
    let checks = fs::read_to_string(node.path("config.yaml")).unwrap();
    node.configure(&format!(
        "{checks}\nkubeconfig: {}\nnodeName: node1\nruntimeGuard: {{stuckAfter: 1s}}",
        kubeconfig.display()
    ));
    let (node, mut runtime, client) = node.start_all().await;
    assert_eq!(node.feature("runtimeGuard").await["eventsDropped"], 0);
    runtime.run_pod(&client, "web", UID, &[]).await;
    let _call = client
        .send(Method::PodSandboxStatus.path(), &id("web"))
        .await;
    let _stuck = runtime.next().await;

    // One Event is the pod's, and one tells of the node's condition.
    node.status_says("action: report; Events not written: 2")
        .await;
    for (feature, dropped) in [("runtimeGuard", 2), ("sandboxChecks", 1), ("tracing", 0)] {
        wait_for(feature, async || {
            (node.feature(feature).await["eventsDropped"] == dropped).then_some(())
        })
        .await;
    }
}
