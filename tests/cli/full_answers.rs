//! Answers that are too long or never come: to a shim that may take 128 MiB, and to a command.

use criscope_proto::frames::frame;
use criscope_report::NodeApi;
use criscope_shim::pods::specs::read_now;
use serde_json::json;
use tokio::task::JoinSet;

use crate::api;
use crate::capped::{self, MIB, assert_serves};
use crate::support::*;

#[tokio::test]
async fn a_backends_answer_is_read_at_its_limit_and_at_ten_times_the_batch_is_dropped() {
    for (size, said) in [(64 << 10, " sent, 0 dropped"), (640 << 10, " 0 sent, ")] {
        let (mut node, mut runtime) = capped::node();
        let backend = api::serve(&node.path(""), move |_| (202, " ".repeat(size))).await;
        node.configure(&format!(
            "tracing: {{exporters: [{{protocol: zipkin, endpoint: '{}'}}]}}",
            api::url(&backend)
        ));
        capped::start(&mut node).await;
        assert_serves(&node, &mut runtime).await;
        let shown = wait_for("a batch to end", async || {
            let shown = node.run("status").await.stdout;
            (!shown.contains(" 0 sent, 0 dropped")).then_some(shown)
        });
        let shown = shown.await;
        assert!(shown.contains(said), "{shown}");
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_a_page_of_pods_is_read_at_its_limit_and_not_at_ten_times() {
    // The last is how early IPs say that they know the pods.
    for (size, said) in [
        (320 * MIB, "answer is over 32 MiB"),
        (32 * MIB, "mode: auto; 0 published"),
    ] {
        let (mut node, mut runtime) = capped::node();
        let pod = |number: usize| {
            let annotations = json!({"others": "x".repeat(size / 500 - 100)});
            json!({"metadata": {"uid": number.to_string(), "annotations": annotations}, "spec": {}})
        };
        let items = Vec::from_iter((0..500).map(pod));
        let mut page = json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string();
        page += &" ".repeat(size - page.len());
        let answer = move |request: &str| match request.contains("/pods?") {
            true if !request.contains("watch=true") => (200, page.clone()),
            _ => (api::HANG, String::new()),
        };
        let kubeconfig = api::route(&node.path(""), answer).await;
        node.configure(&format!(
            "kubeconfig: {}\nnodeName: node1",
            kubeconfig.display()
        ));
        capped::start(&mut node).await;
        node.status_says(said).await;
        assert_serves(&node, &mut runtime).await;
    }
}

#[tokio::test]
async fn sixteen_pods_are_read_at_once_and_the_others_wait() {
    let dir = tempfile::tempdir().unwrap();
    let (counted, mut reads) = tokio::sync::watch::channel(0);
    let answer = move |request: &str| match request.contains("/pods/") {
        true => {
            counted.send_modify(|reads| *reads += 1);
            (api::HANG, String::new())
        }
        false => (404, String::new()),
    };
    let api = NodeApi::new(
        Some(api::route(dir.path(), answer).await),
        Some("node1".into()),
    );
    let session = api.session().await.unwrap();
    let mut batches = Vec::from_iter((0..10).map(|_| JoinSet::new()));
    for number in 0..160 {
        let (session, pod) = (session.clone(), "shop/web".parse().unwrap());
        batches[number / 16].spawn(async move { read_now(&session, &pod).await.is_ok() });
    }
    for (ended, batch) in batches.into_iter().enumerate() {
        let expected = 16 * (ended + 1);
        let arrived = reads.wait_for(|reads| *reads >= expected);
        drop(tokio::time::timeout(PATIENCE, arrived).await.unwrap());
        // The server takes requests in turn, so it has now had all that were sent.
        session.client.apiserver_version().await.unwrap_err();
        assert_eq!(*reads.borrow(), expected);
        drop(batch);
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_a_list_that_never_comes_is_given_up() {
    let mut node = Node::new();
    let _hung = std::os::unix::net::UnixListener::bind(node.path("runtime.sock")).unwrap();
    capped::start(&mut node).await;
    node.logs("did not answer ListPodSandbox within 30.0s")
        .await;
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_a_command_reads_a_shims_answer_at_its_limit_and_not_at_ten_times() {
    let node = Node::new();
    let listener = tokio::net::UnixListener::bind(node.path("admin.sock")).unwrap();
    for (size, is_read) in [(64 * MIB, true), (640 * MIB, false)] {
        let mut answer = b"{}".to_vec();
        answer.resize(size, b' ');
        let shim = async {
            loop {
                // The command's first connection only shows that a shim is there.
                let stream = listener.accept().await.unwrap().0;
                let Ok(mut connection) = h2::server::handshake(stream).await else {
                    continue;
                };
                while let Some(Ok((request, respond))) = connection.accept().await {
                    let (head, body) = request.into_parts();
                    Received {
                        head,
                        body,
                        respond,
                    }
                    .reply_raw(frame(&answer));
                }
            }
        };
        let ran = tokio::select! {
            ran = node.run("bypass on") => ran,
            () = shim => unreachable!(),
        };
        assert_eq!(ran.code == 0, is_read, "{}", ran.stderr);
        assert_eq!(ran.stderr.contains("too large"), !is_read);
    }
}

#[tokio::test]
async fn a_workloads_pods_past_the_limit_get_no_row_and_are_counted() {
    for (count, dropped) in [(50, 0), (500, 450)] {
        let dir = tempfile::tempdir().unwrap();
        let answer = move |request: &str| {
            let pod = |number: usize| {
                let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db"});
                json!({"metadata": {"name": format!("db-{number}"), "namespace": "shop", "uid": number.to_string(),
                    "creationTimestamp": "2026-01-01T00:00:00Z", "ownerReferences": [owner]}, "spec": {}})
            };
            let pods = if request.contains("/shop/pods?") {
                count
            } else {
                0
            };
            let spec = json!({"replicas": count, "selector": {"matchLabels": {"app": "db"}}});
            let items = Vec::from_iter((0..pods).map(pod));
            (
                200,
                json!({"metadata": {"name": "db", "uid": "db"}, "spec": spec, "items": items})
                    .to_string(),
            )
        };
        let mut command = tokio::process::Command::from(criscope());
        command.args([
            "trace",
            "--workload",
            "statefulset/db",
            "-n",
            "shop",
            "-o",
            "json",
            "--kubeconfig",
        ]);
        command.arg(api::route(dir.path(), answer).await);
        let trace = Ran::from(command.output().await.unwrap()).json();
        // The first row is the rollout's own.
        assert_eq!(trace["spans"].as_array().unwrap().len(), 1 + 50, "{trace}");
        assert_eq!(trace["droppedSpans"], dropped);
    }
}
