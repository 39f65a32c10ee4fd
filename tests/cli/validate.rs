//! `validate` against an API server that fails every other request.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::{Ran, criscope};

/// Every good answer is one object, which reads as the report, and as a list of reports, nodes or canaries.
async fn validate(failure: u16, flags: &[&str]) -> Ran {
    let (dir, api) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", api.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    std::fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let mut report: Value = serde_json::from_str(include_str!("../../probes/src/coordinator/format-1.json")).unwrap();
    tokio::spawn(async move {
        let node = report["nodes"][0]["name"].clone();
        for (turn, code) in [failure, 200].into_iter().cycle().enumerate() {
            let (mut stream, _) = api.accept().await.unwrap();
            let _ = stream.read(&mut [0; 4096]).await;
            report["updated"] = json!(jiff::Timestamp::now());
            let item = json!({"metadata": {"name": node, "namespace": "n", "uid": turn.to_string()},
                "spec": {"nodeName": node}, "status": {"phase": "Running"}});
            let body = json!({"metadata": {}, "items": [item], "data": {"report.json": report.to_string()}});
            let body = if code == 200 { body.to_string() } else { "not now".into() };
            let _ = stream.write_all(format!("HTTP/1.1 {code} X\r\nconnection: close\r\n\r\n{body}").as_bytes()).await;
        }
    });
    let mut command = tokio::process::Command::from(criscope());
    command.args(["validate", "--new-pods", "--nodes=a=b", "--kubeconfig"]).arg(dir.path().join("kubeconfig"));
    command.args(flags).output().await.unwrap().into()
}

#[tokio::test]
async fn with_wait_a_failing_api_server_is_asked_again_at_every_step() {
    // The report proves nothing, so the time runs out; only a command that got through every step says what it awaits.
    let ran = validate(500, &["--wait=20s"]).await;
    assert!(ran.stderr.contains("Waiting for"), "{}{}", ran.stdout, ran.stderr);
}

#[tokio::test]
async fn a_refusal_that_will_not_pass_ends_it_and_without_wait_any_does() {
    for (failure, flags) in [(401, &["--wait=1h"][..]), (500, &[])] {
        let ran = validate(failure, flags).await;
        assert_eq!((ran.code, ran.stderr.contains(&format!("answered {failure}"))), (2, true), "{}", ran.stderr);
    }
}
