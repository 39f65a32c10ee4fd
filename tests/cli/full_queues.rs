//! The shim's queues and small inputs, at their limits and at ten times, in a shim that may take 128 MiB.

use criscope_proto::admin::{TAP, TapRequest};
use criscope_proto::cri::{self, Method, keys};
use criscope_proto::frames::frame;
use criscope_shim::admin::AdminClient;
use prost::Message;

use crate::capped::{self, assert_serves, call_often};
use crate::support::*;

#[tokio::test]
async fn a_long_reply_to_status_reaches_kubelet_whole_and_its_reason_is_cut() {
    let (mut node, mut runtime) = capped::node();
    let client = capped::start(&mut node).await;
    for size in [(256 << 10) - 64, 2560 << 10] {
        let conditions = vec![cri::RuntimeCondition {
            r#type: "NetworkReady".into(),
            message: "x".repeat(size),
            ..Default::default()
        }];
        let status = cri::StatusResponse {
            status: Some(cri::RuntimeStatus { conditions }),
            info: Vec::new(),
        };
        let call = client.send(Method::Status.path(), b"").await;
        runtime.next().await.reply(&status.encode_to_vec());
        assert!(finish(call).await.data == frame(&status.encode_to_vec()));
        runtime.status.send_replace(status);
        let shown = node.run("status -o json").await.json();
        let reason = shown["runtime"]["notReady"][0].as_str().unwrap();
        assert!((400..=550).contains(&reason.chars().count()), "{reason}");
    }
    assert_serves(&node, &mut runtime).await;
}

#[tokio::test]
async fn a_log_levels_file_is_read_at_its_limit_and_not_past_it() {
    let (mut node, mut runtime) = capped::node();
    let write = |node: &Node, size: usize| {
        std::fs::write(node.path("new"), format!("{:#<size$}", "debug\n")).unwrap();
        std::fs::rename(node.path("new"), node.path("level")).unwrap();
    };
    write(&node, 40 << 10);
    let script = format!(
        r#"{}; set -- "$@" --log-level-file=level"#,
        capped::limits()
    );
    capped::start_after(&script, &mut node).await;
    node.logs("it is over 4096 bytes").await;
    write(&node, 4 << 10);
    node.logs("the log level is now criscope=debug").await;
    assert_serves(&node, &mut runtime).await;
}

/// Starts pods in a shim whose log is not read, until `status` says that it has dropped so many lines.
async fn overflow_the_log(dropped: u64) {
    let (mut node, mut runtime) = capped::node();
    node.configure("logLevel: debug");
    let log = node.path("log");
    nix::unistd::mkfifo(&log, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let _unread = std::fs::File::options()
        .read(true)
        .write(true)
        .open(&log)
        .unwrap();
    let client = capped::start(&mut node).await;
    // A test that fails would wait for the pipe's end, to print it.
    std::fs::remove_file(log).unwrap();
    let counted = async || {
        node.run("status -o json").await.json()["logLinesDropped"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(counted().await, 0);
    wait_for("dropped lines", async || {
        let (request, fail) = (
            |_| run_sandbox_request("web", "uid", &[]),
            |call: Received, _| call.fail("no"),
        );
        call_often(
            (&client, &mut runtime),
            Method::RunPodSandbox,
            500,
            request,
            fail,
        )
        .await;
        (counted().await >= dropped).then_some(())
    })
    .await;
    assert!(node.run("status").await.stdout.contains("lines dropped: "));
    assert_serves(&node, &mut runtime).await;
}

#[tokio::test]
async fn a_log_that_is_not_read_holds_up_no_call_and_status_counts_its_lost_lines() {
    overflow_the_log(1).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_a_log_that_is_not_read_gets_ten_times_the_lines_that_it_queues() {
    overflow_the_log(9 * 1024).await;
}

#[tokio::test]
async fn eight_exporters_with_all_their_headers_are_used_and_more_are_refused() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let configuration = |exporters: usize, headers: usize| {
        let headers = String::from_iter((0..headers).map(|at| format!("h{at}: v, ")));
        let address = silent.local_addr().unwrap();
        let exporter = |at| {
            format!(
                "{{protocol: zipkin, endpoint: 'http://{address}/{at}', headers: {{{headers}}}}}, "
            )
        };
        format!(
            "tracing: {{exporters: [{}]}}",
            String::from_iter((0..exporters).map(exporter))
        )
    };
    let (mut node, mut runtime) = capped::node();
    capped::start(&mut node).await;
    for (exporters, headers, is_used) in [(8, 64, true), (80, 64, false), (8, 640, false)] {
        node.configure(&configuration(exporters, headers));
        let ran = node.run("config reload").await;
        assert_eq!(ran.code == 0, is_used, "{}", ran.stderr);
    }
    assert_serves(&node, &mut runtime).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_taps_that_are_not_read_hold_up_no_call_and_are_told_what_they_missed() {
    let (mut node, mut runtime) = capped::node();
    let client = capped::start(&mut node).await;
    let mut taps = Vec::new();
    for _ in 0..16 {
        let mut admin = AdminClient::connect(&node.path("admin.sock"))
            .await
            .unwrap();
        let request = TapRequest {
            pod: None,
            all: true,
        };
        taps.push(admin.stream(TAP, request).await.unwrap());
    }
    let (peers, error) = ((&client, &mut runtime), "no ".repeat(300));
    let fail = |call: Received, _| call.fail(&error);
    call_often(peers, Method::Version, 10_240, |_| Vec::new(), fail).await;
    assert_serves(&node, &mut runtime).await;
    let told = async { while taps[0].message().await.unwrap().unwrap().missed == 0 {} };
    tokio::time::timeout(PATIENCE, told).await.unwrap();
}

/// Ten times as many as there is room for among failed ADDs, ends of calls and statuses.
#[tokio::test]
#[ignore = "slow"]
async fn in_full_ten_thousand_annotated_pods_start_or_fail_and_are_asked_about() {
    const PODS: usize = 10_240;
    let (mut node, mut runtime) = capped::node();
    let client = capped::start(&mut node).await;
    let request = |number: usize| {
        let parent = format!("00-{:032x}-00000000000000a1-01", number + 1);
        let state = format!("a={}", "x".repeat([510, 5120][number % 2]));
        let annotations = [(keys::TRACEPARENT, &*parent), (keys::TRACESTATE, &*state)];
        run_sandbox_request(
            &format!("p{number}"),
            &format!("{number:032x}"),
            &annotations,
        )
    };
    // As many run as on a full node.
    let sandbox = |number: usize| id(&format!("{:064x}", number % 250));
    let fail = |call: Received, _| {
        call.fail(r#"failed to setup network for sandbox "a": plugin type="bridge" failed (add): no address"#)
    };
    let start = |call: Received, number| call.reply(&sandbox(number));
    let run = Method::RunPodSandbox;
    call_often((&client, &mut runtime), run, PODS, request, fail).await;
    call_often((&client, &mut runtime), run, PODS, request, start).await;
    let (status, reply) = (Method::PodSandboxStatus, |call: Received, _| {
        call.reply(&[])
    });
    call_often((&client, &mut runtime), status, PODS, sandbox, reply).await;
    assert_serves(&node, &mut runtime).await;
}
