//! The coordinator's page in Chromium, against an API server that has only a report.

use std::process::Command;

use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::support::{criscope, wait_for};

const HOSTILE: &str = "<img src=x onerror=alert(1)><b>";

fn report(nodes: usize, hostile: &str) -> Value {
    let mut report: Value =
        serde_json::from_str(include_str!("../../probes/src/coordinator/format-1.json")).unwrap();
    let node = |n: usize| {
        let mut node = report["nodes"][usize::from(n == 1)].clone();
        (node["name"], node["group"]) = (
            json!(format!("node{n}")),
            json!(format!("zone-{}{hostile}", n % 3)),
        );
        node["reasons"] = json!([hostile]);
        node
    };
    report["nodes"] = (0..nodes).map(node).collect();
    report["leftOut"] = json!([{"name": "fargate-1", "standing": "excused", "reason": hostile}]);
    report["neverWorked"] = json!([{"path": "node-port/ipv4", "reason": hostile}]);
    report["failingServices"] =
        json!([{"name": "service/a/b", "reason": hostile, "failingFrom": 2, "probedFrom": 4}]);
    let hop = |node, place, summary| json!({"node": node, "way": "out", "place": place, "summary": summary});
    report["explanations"] = json!([{
        "subject": "node/node1", "probe": "a probe", "at": report["updated"], "verdict": "blocked", "cause": null,
        "hops": [hop("node0", "route", "leaves by eth0"), hop("node1", "DROPPED", hostile)],
    }]);
    (report["updated"], report["summary"]) = (
        json!(jiff::Timestamp::now()),
        json!(format!("node1 is at fault{hostile}")),
    );
    report
}

/// Returns the page's DOM, and a picture of it in each colour scheme.
async fn render(report: Value, address: &str) -> (String, [Vec<u8>; 2]) {
    let dir = tempfile::tempdir().unwrap();
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}, "data": {"report.json": report.to_string()}})
            .to_string();
    let kubeconfig = crate::api::serve(dir.path(), move |_| (200, map.clone())).await;
    let mut coordinator = tokio::process::Command::from(criscope());
    coordinator
        .args([
            "probes",
            "coordinator",
            "--identity=a",
            "--page",
            address,
            "--kubeconfig",
        ])
        .arg(kubeconfig);
    let _coordinator = coordinator
        .stderr(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    wait_for("the page", async || TcpStream::connect(address).await.ok()).await;

    let mut shown = Vec::new();
    for scheme in [1, 0] {
        let (picture, mut browser) = (dir.path().join("page.png"), Command::new("chromium"));
        browser.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
        ]);
        browser.args([
            "--disable-component-update",
            "--disable-sync",
            "--virtual-time-budget=2000",
            "--window-size=1300,800",
            "--dump-dom",
        ]);
        browser.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        browser.args([
            format!("--blink-settings=preferredColorScheme={scheme}"),
            format!("--screenshot={}", picture.display()),
        ]);
        browser.args([
            format!("--user-data-dir={}/{scheme}", dir.path().display()),
            format!("http://{address}/#node=node1"),
        ]);
        let output = tokio::process::Command::from(browser)
            .output()
            .await
            .expect("this test needs chromium on PATH");
        shown.push((
            String::from_utf8(output.stdout).unwrap(),
            std::fs::read(picture).unwrap(),
        ));
    }
    let ((dom, light), (_, dark)) = (shown.remove(0), shown.remove(0));
    (dom, [light, dark])
}

#[tokio::test]
#[ignore = "needs Chromium; tests/run includes it"]
async fn the_page_draws_four_nodes_and_five_thousand_in_light_and_dark_and_html_stays_text() {
    for (nodes, named, address) in [(4, 4, "127.0.0.1:19756"), (5000, 1, "127.0.0.1:19757")] {
        let (dom, [light, dark]) = render(report(nodes, HOSTILE), address).await;
        assert!(!dom.contains("<img") && !dom.contains("<b>"));
        assert_eq!(
            dom.matches("&lt;img src=x").count(),
            1 + 3 + 4 + 1,
            "in the summary, the groups, the reasons and the packet's way"
        );
        assert!(
            [
                "fargate-1",
                "node-port/ipv4",
                "from 2 of 4 nodes",
                "<li class=\"failing\"><strong>node1"
            ]
            .iter()
            .all(|text| dom.contains(text))
        );
        assert_eq!(
            (
                dom.matches("<small>").count(),
                dom.matches("class=\"node healthy\"").count()
            ),
            (named, nodes - 1)
        );
        assert!(dom.contains("<td class=\"word failing\">failing</td>") && light != dark);
    }
}

#[tokio::test]
#[ignore = "slow, and needs Chromium"]
async fn in_full_a_list_shows_twenty_rows_and_counts_the_rest() {
    let mut report = report(4, "");
    let rows = |count, row: Value| Value::from(vec![row; count]);
    report["leftOut"] = rows(200, json!({"name": "fargate-1", "standing": "excused"}));
    report["failingServices"] = rows(20, json!({"name": "service/a/b"}));
    let (dom, _) = render(report, "127.0.0.1:19758").await;
    let counts = [
        "fargate-1",
        "service/a/b",
        "The JSON has 180 more.",
        " more.<",
    ];
    assert_eq!(counts.map(|text| dom.matches(text).count()), [20, 20, 1, 1]);
}
