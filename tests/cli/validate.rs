//! `validate` against an API server that fails every other request.

use serde_json::{Value, json};

use crate::support::{Ran, criscope};

/// Every good answer is one object, which reads as the report, and as a list of reports, nodes or canaries.
async fn validate(failure: u16, flags: &[&str]) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    let mut report: Value = serde_json::from_str(include_str!("../../probes/src/coordinator/format-1.json")).unwrap();
    let answer = move |turn: usize| {
        if turn.is_multiple_of(2) {
            return (failure, "not now".into());
        }
        report["updated"] = json!(jiff::Timestamp::now());
        let node = &report["nodes"][0]["name"];
        let item = json!({"metadata": {"name": node, "namespace": "n", "uid": turn.to_string()},
            "spec": {"nodeName": node}, "status": {"phase": "Running"}});
        (200, json!({"metadata": {}, "items": [item], "data": {"report.json": report.to_string()}}).to_string())
    };
    let kubeconfig = crate::api::serve(dir.path(), answer).await;
    let mut command = tokio::process::Command::from(criscope());
    command.args(["validate", "--new-pods", "--nodes=a=b", "--kubeconfig"]).arg(kubeconfig);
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
