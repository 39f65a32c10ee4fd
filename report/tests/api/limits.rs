//! Files and messages at their limits, and at ten times.

use std::fs;

use criscope_report::{Condition, ConditionType, remove_condition, write_condition};
use serde_json::json;

use crate::server::Server;

#[tokio::test]
async fn a_kubeconfig_or_a_file_that_it_names_is_refused_past_its_limit() {
    for name in ["kubeconfig", "ca.pem", "token"] {
        for (size, is_read) in [(4 << 20, true), (40 << 20, false)] {
            let server = Server::start().await;
            fs::write(server.path("token"), "t").unwrap();
            server.join(json!({"tokenFile": "token", "token": if name == "token" { None } else { Some("t") }}));
            let mut content = fs::read(server.path(name)).unwrap();
            content.resize(size, b' ');
            fs::write(server.path(name), content).unwrap();
            let error = server.api(Some("n1")).session().await.err();
            let refusal = format!(
                "cannot use {}: it is over 4 MiB",
                server.path(name).display()
            );
            assert_eq!(
                error.map(|it| it.to_string()),
                (!is_read).then_some(refusal)
            );
        }
    }
}

#[tokio::test]
async fn an_answer_past_its_limit_is_an_error_that_status_shows() {
    let server = Server::start().await;
    server.join(json!({"token": "t"}));
    server.state.lock().conditions = vec![json!({"type": "Ready", "status": "x".repeat(32 << 20)})];
    let api = server.api(Some("n1"));
    let client = api.session().await.unwrap().client;
    assert!(
        remove_condition(&client, "n1", ConditionType::RuntimeProblem)
            .await
            .is_err()
    );
    assert!(
        api.status()
            .ends_with("the API server's answer is over 32 MiB")
    );
}

#[tokio::test]
async fn a_conditions_message_and_its_events_are_cut() {
    let server = Server::start().await;
    server.join(json!({"token": "t"}));
    let client = server.api(Some("n1")).session().await.unwrap().client;
    for length in [1024, 10_240] {
        let condition = Condition {
            kind: ConditionType::RuntimeProblem,
            problem: true,
            reason: "Why".into(),
            message: "x".repeat(length),
        };
        write_condition(&client, "n1", &condition).await.unwrap();
        let calls = server.calls();
        for written in [&calls[1].body["status"]["conditions"][0], &calls[2].body] {
            assert_eq!(written["message"].as_str().unwrap().len(), 1024);
        }
    }
}
