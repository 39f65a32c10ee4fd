//! No client of the admin socket or of the metrics port can use up the files or the memory that CRI needs.

use std::fs;

use bytes::Bytes;
use criscope_proto::admin::{self, TapRequest};
use criscope_proto::frames::frame;
use criscope_shim::admin::{AdminClient, AdminError};
use http::HeaderMap;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use crate::capped::{self, assert_serves};
use crate::support::*;

/// The tests hold more connections than the shim may have files.
pub fn take_all_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

async fn shim() -> (Node, Runtime) {
    take_all_files();
    let (mut node, runtime) = capped::node();
    capped::start(&mut node).await;
    (node, runtime)
}

fn of_process(node: &Node, file: &str) -> String {
    format!("/proc/{}/{file}", node.shim.as_ref().unwrap().id())
}

fn open_files(node: &Node) -> usize {
    capped::open_files(node).len()
}

async fn idle_admin_clients(node: &Node, count: usize) -> Vec<UnixStream> {
    let mut clients = Vec::new();
    for _ in 0..count {
        let connect = async || UnixStream::connect(node.path("admin.sock")).await.ok();
        clients.push(wait_for("room in the backlog", connect).await);
    }
    clients
}

async fn metrics_address(node: &Node) -> String {
    node.get("/metrics").await;
    let detail = &node.feature("metrics").await["detail"];
    detail.as_str().unwrap().split('/').nth(2).unwrap().into()
}

async fn tap(node: &Node) -> Result<tonic::Streaming<admin::TapEvent>, AdminError> {
    let mut client = AdminClient::connect(&node.path("admin.sock")).await?;
    let request = TapRequest {
        pod: None,
        all: false,
    };
    client.stream(admin::TAP, request).await
}

#[tokio::test]
async fn idle_admin_clients_starve_neither_cri_nor_status_and_end_no_tap() {
    let (node, mut runtime) = shim().await;
    let mut calls = tap(&node).await.unwrap();
    let _idle = idle_admin_clients(&node, 1100).await;
    assert_serves(&node, &mut runtime).await;
    assert!(open_files(&node) < 160, "{}", open_files(&node));
    let call = calls.message().await.unwrap().unwrap();
    assert_eq!(call.method, "RunPodSandbox");
}

#[tokio::test]
async fn taps_past_their_limit_are_refused_until_one_ends() {
    let (node, mut runtime) = shim().await;
    let mut taps = Vec::new();
    for _ in 0..160 {
        match tap(&node).await {
            Ok(tap) => taps.push(tap),
            Err(error) => assert!(error.to_string().contains("16 other taps"), "{error}"),
        }
    }
    assert_eq!(taps.len(), 16);
    assert_serves(&node, &mut runtime).await;
    assert_eq!(node.run("trace shop/web").await.code, 0);
    taps.pop();
    wait_for("a free seat", async || tap(&node).await.ok()).await;
}

#[tokio::test]
async fn calls_past_the_limit_of_one_admin_connection_wait_for_their_turn() {
    let (node, _runtime) = shim().await;
    let client = Client::connect(&node.path("admin.sock")).await;
    // With its answer, the client has learnt the limit.
    finish(client.send("/none", b"").await).await;
    let mut taps = Vec::new();
    for _ in 0..20 {
        taps.push(client.send(admin::TAP.path, br#"{"all": true}"#).await);
    }
    let mut answered = std::collections::VecDeque::new();
    for tap in taps {
        let reply = tokio::time::timeout(PATIENCE, tap).await.unwrap().unwrap();
        assert!(!reply.headers().contains_key("grpc-status"));
        answered.push_back(reply);
        if answered.len() == 2 {
            assert_eq!(node.feature("tap").await["detail"], "2 reading");
            answered.pop_front();
        }
    }
}

#[tokio::test]
async fn admin_requests_that_never_end_starve_neither_cri_nor_status_nor_bypass() {
    let (node, mut runtime) = shim().await;
    let mut stalled = Vec::new();
    // The start of a request of the largest size allowed, and of one of 4 MB.
    for start in [b"\0\0\0\x40\0", b"\0\0\x3f\0\0"].repeat(160) {
        for path in [admin::TRACE.path, admin::STATUS.path] {
            let client = Client::connect(&node.path("admin.sock")).await;
            let (reply, mut request) = client.open(path, HeaderMap::new()).await;
            request.send_data(Bytes::from_static(start), false).unwrap();
            stalled.push((reply, request));
        }
        // Its answer shows that the shim has caught up.
        let client = Client::connect(&node.path("admin.sock")).await;
        assert_eq!(finish(client.send("/none", b"").await).await.code(), "12");
    }
    assert_serves(&node, &mut runtime).await;
    let refusal = node.run("trace shop/web").await.stderr;
    assert!(refusal.contains("32 other commands"), "{refusal}");
    assert_eq!(node.run("bypass on").await.code, 0);
}

#[tokio::test]
async fn status_calls_share_one_connection_to_a_runtime_that_hangs() {
    let mut node = Node::new();
    let hung = std::os::unix::net::UnixListener::bind(node.path("runtime.sock")).unwrap();
    capped::start(&mut node).await;
    let mut calls = Vec::new();
    for _ in 0..40 {
        let client = Client::connect(&node.path("admin.sock")).await;
        calls.push(
            client
                .send_raw(admin::STATUS.path, HeaderMap::new(), frame(b"{}"))
                .await,
        );
    }
    for call in calls {
        assert_eq!(finish(call).await.code(), "0");
    }
    hung.set_nonblocking(true).unwrap();
    let dialled = hung.incoming().map_while(Result::ok).count();
    assert!(dialled < 20, "{dialled}");
}

#[tokio::test]
async fn idle_clients_of_the_metrics_port_starve_neither_cri_nor_a_scrape() {
    let (node, mut runtime) = shim().await;
    let (address, mut idle) = (metrics_address(&node).await, Vec::new());
    let unfinished = format!("GET /metrics HTTP/1.1\r\ncookie: {}", "x".repeat(60 << 10));
    for at in 0..1280 {
        let mut client = TcpStream::connect(&address).await.unwrap();
        let sent = if at < 256 { unfinished.len() } else { 0 };
        client
            .write_all(&unfinished.as_bytes()[..sent])
            .await
            .unwrap();
        idle.push(client);
    }
    assert!(node.get("/metrics").await.contains("200 OK"));
    assert_serves(&node, &mut runtime).await;
    assert!(open_files(&node) < 192, "{}", open_files(&node));
}

#[tokio::test]
async fn a_scrape_whose_headers_are_past_their_limit_is_refused() {
    let (node, _runtime) = shim().await;
    let address = metrics_address(&node).await;
    for (kibibytes, is_served) in [(60, true), (200, false), (640, false)] {
        let cookie = "x".repeat(kibibytes << 10);
        let request = format!("GET /metrics HTTP/1.0\r\ncookie: {cookie}\r\n\r\n");
        let (mut client, mut reply) = (TcpStream::connect(&address).await.unwrap(), Vec::new());
        // A refusal can cut either short.
        let _ = client.write_all(request.as_bytes()).await;
        let _ = client.read_to_end(&mut reply).await;
        assert_eq!(reply.starts_with(b"HTTP/1.0 200"), is_served, "{kibibytes}");
    }
}

#[tokio::test]
async fn the_shim_takes_the_files_that_its_hard_limit_allows() {
    let (mut node, _runtime) = capped::node();
    capped::start_after("ulimit -n 4096; ulimit -Sn 1024", &mut node).await;
    let limits = fs::read_to_string(of_process(&node, "limits")).unwrap();
    let files = limits
        .lines()
        .find_map(|it| it.strip_prefix("Max open files"));
    assert_eq!(files.unwrap().split_whitespace().next(), Some("4096"));
}
