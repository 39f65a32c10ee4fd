//! Each of the relay's limits, at its size and at ten times that, under the cap of 128 MiB.

use std::process::Stdio;

use bytes::Bytes;
use criscope_proto::cri::{Method, WITHHELD, keys};
use criscope_proto::frames::frame;
use criscope_proto::wire::{delimited, set_varint};
use criscope_shim::pods::specs::PodSpec;
use futures_util::future::join_all;
use h2::client::ResponseFuture;
use http::HeaderMap;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdout};

use crate::capped::MIB;
use crate::limits::{assert_unharmed, capped};
use crate::support::*;

/// Compares as it reads, so that the test holds no more than the shim may.
async fn assert_carries(body: &mut h2::RecvStream, expected: &[u8]) {
    let mut rest = expected;
    while let Some(data) = tokio::time::timeout(PATIENCE, body.data()).await.unwrap() {
        let data = data.unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        rest = rest.strip_prefix(&data[..]).expect("the bytes changed");
    }
    assert!(rest.is_empty());
}

async fn assert_replies(call: ResponseFuture, expected: &[u8]) {
    let mut body = call.await.unwrap().into_body();
    assert_carries(&mut body, expected).await;
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
}

/// Makes `count` calls, and returns when the runtime has read them all.
async fn open(
    (runtime, client): (&mut Runtime, &Client),
    count: usize,
    method: Method,
    request: &Bytes,
) -> (Vec<ResponseFuture>, Vec<Received>) {
    let send = |_| client.send_raw(method.path(), HeaderMap::new(), request.clone());
    let calls = join_all((0..count).map(send)).await;
    let mut reading = Vec::new();
    for _ in 0..count {
        let (mut call, request) = (runtime.next().await, request.clone());
        reading.push(tokio::spawn(async move {
            assert_carries(&mut call.body, &request).await;
            call
        }));
    }
    let received = join_all(reading).await.into_iter().map(Result::unwrap);
    (calls, received.collect())
}

async fn exchange(
    ends: (&mut Runtime, &Client),
    count: usize,
    method: Method,
    [request, reply]: [&Bytes; 2],
) {
    let (calls, received) = open(ends, count, method, request).await;
    for call in received {
        call.reply_raw(reply.clone());
    }
    join_all(calls.into_iter().map(|call| assert_replies(call, reply))).await;
}

/// Returns a request that names the container.
async fn pod_with_a_container(runtime: &mut Runtime, client: &Client) -> Bytes {
    runtime.run_pod(client, "web", "uid", &[]).await;
    let create = [id("web"), delimited(2, &delimited(1, &id("main")))].concat();
    let (create, container) = (frame(&create), frame(&id("c")));
    exchange(
        (runtime, client),
        1,
        Method::CreateContainer,
        [&create, &container],
    )
    .await;
    container
}

fn message_of(size: usize) -> Bytes {
    frame(&delimited(99, &vec![7; size - 16]))
}

struct Tap {
    lines: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Tap {
    async fn start(node: &Node) -> Self {
        let mut tap = tokio::process::Command::from(node.command("tap --all -o json"));
        let tap = tap.stdout(Stdio::piped()).kill_on_drop(true);
        let mut _process = tap.spawn().unwrap();
        wait_for("tap", async || {
            (node.feature("tap").await["detail"] == "1 reading").then_some(())
        })
        .await;
        let lines = BufReader::new(_process.stdout.take().unwrap()).lines();
        Self { lines, _process }
    }

    async fn next(&mut self) -> Value {
        let line = tokio::time::timeout(PATIENCE, self.lines.next_line()).await;
        serde_json::from_str(&line.unwrap().unwrap().unwrap()).unwrap()
    }
}

#[tokio::test]
async fn the_output_of_many_execs_is_streamed_and_the_exit_code_is_read_at_any_size() {
    let (node, mut runtime, client) = capped().await;
    let container = pod_with_a_container(&mut runtime, &client).await;
    for (count, size, code) in [(40, 15 * MIB, 3), (1, 160 * MIB, 4)] {
        let output = [
            delimited(1, &vec![7; size]),
            set_varint(b"", 3, code).unwrap(),
        ];
        let reply = frame(&output.concat());
        exchange(
            (&mut runtime, &client),
            count,
            Method::ExecSync,
            [&container, &reply],
        )
        .await;
        let trace = node.run("trace shop/web -o json").await.stdout;
        assert!(
            trace.contains(&format!("exited with code {code}")),
            "{trace}"
        );
    }
}

#[tokio::test]
async fn many_of_the_largest_messages_that_hooks_read_pass_at_once_in_both_directions() {
    let (node, mut runtime, client) = capped().await;
    for (count, size) in [(10, 16 * MIB), (1, 160 * MIB)] {
        let message = message_of(size);
        exchange(
            (&mut runtime, &client),
            count,
            Method::CreateContainer,
            [&message; 2],
        )
        .await;
    }
    assert_unharmed(&node, &mut runtime).await;
}

#[tokio::test]
async fn a_large_request_is_read_only_if_there_is_room_and_an_ordinary_one_always() {
    let (node, mut runtime, client) = capped().await;
    let mut tap = Tap::start(&node).await;
    let mut error_kept_of = async |runtime: &mut Runtime, size| {
        let (mut calls, mut received) =
            open((runtime, &client), 1, Method::ExecSync, &message_of(size)).await;
        received.remove(0).fail("no");
        assert_eq!(finish(calls.remove(0)).await.message(), "no");
        loop {
            let call = tap.next().await;
            if call["method"] == "ExecSync" {
                return call["error"].clone();
            }
        }
    };
    let (mut calls, mut received) = open(
        (&mut runtime, &client),
        1,
        Method::PullImage,
        &message_of(16 * MIB),
    )
    .await;
    assert_eq!(error_kept_of(&mut runtime, 64 << 10).await, "no");
    assert_eq!(error_kept_of(&mut runtime, MIB).await, WITHHELD);
    received.remove(0).reply(b"");
    finish(calls.remove(0)).await;
    assert_eq!(error_kept_of(&mut runtime, MIB).await, "no");
}

#[tokio::test]
async fn open_calls_with_very_many_labels_are_not_kept_decoded() {
    let (node, mut runtime, client) = capped().await;
    for (count, labels) in [(100, 1024), (100, 10_240), (4, MIB - 8)] {
        let request = frame(&delimited(1, &delimited(6, b"").repeat(labels)));
        exchange(
            (&mut runtime, &client),
            count,
            Method::RunPodSandbox,
            [&request, &frame(b"")],
        )
        .await;
    }
    assert_unharmed(&node, &mut runtime).await;
}

#[tokio::test]
async fn hundreds_of_replies_that_are_not_read_share_one_limit_and_give_it_back_when_cancelled() {
    let (node, mut runtime, client) = capped().await;
    let (request, reply) = (frame(b""), message_of(2 * MIB));
    for count in [640, 64] {
        let (calls, received) = open(
            (&mut runtime, &client),
            count,
            Method::ListContainers,
            &request,
        )
        .await;
        for call in received {
            call.reply_raw(reply.clone());
        }
        // The shim reads all that it will, until its peak stays the same while another client is served.
        let mut peak = 0;
        while std::mem::replace(&mut peak, node.peak_memory()) != peak {
            let other = node.client().await;
            exchange(
                (&mut runtime, &other),
                1,
                Method::Version,
                [&request, &message_of(4 * MIB)],
            )
            .await;
        }
        drop(calls);
        exchange(
            (&mut runtime, &client),
            20,
            Method::ListContainers,
            [&request, &reply],
        )
        .await;
    }
    assert_unharmed(&node, &mut runtime).await;
}

#[tokio::test]
async fn thousands_of_calls_and_a_hundred_clients_are_served_at_once() {
    let (node, mut runtime, client) = capped().await;
    let (message, mut clients) = (frame(&id("c")), Vec::new());
    for _ in 0..100 {
        let client = node.client().await;
        exchange((&mut runtime, &client), 1, Method::Version, [&message; 2]).await;
        clients.push(client);
    }
    exchange(
        (&mut runtime, &client),
        5000,
        Method::ContainerStatus,
        [&message; 2],
    )
    .await;
    assert_unharmed(&node, &mut runtime).await;
}

#[tokio::test]
async fn long_errors_do_not_pile_up_behind_a_client_that_has_stopped_reading() {
    let (node, mut runtime, _) = capped().await;
    // The client has a thread of its own, which the test can stop.
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let (resume, resumed) = std::sync::mpsc::channel();
    let (socket, text) = (node.path("cri.sock"), "e".repeat(MIB / 2));
    let expected = text.clone();
    let client = tokio::task::spawn_blocking(move || {
        let mut executor = tokio::runtime::Builder::new_current_thread();
        executor.enable_all().build().unwrap().block_on(async {
            let client = Client::connect(&socket).await;
            let calls = join_all((0..40).map(|_| client.send(Method::Version.path(), b""))).await;
            stopped.await.unwrap();
            resumed.recv().unwrap();
            for call in calls {
                assert!(finish(call).await.message() == expected);
            }
        });
    });
    let mut received = Vec::new();
    for _ in 0..40 {
        received.push(runtime.next().await);
    }
    let before = node.peak_memory();
    stop.send(()).unwrap();
    for call in received {
        call.fail(&text);
    }
    // The shim reads all that it will, until its peak stays the same while another client is served.
    let (mut peak, other) = (0, node.client().await);
    while std::mem::replace(&mut peak, node.peak_memory()) != peak {
        exchange(
            (&mut runtime, &other),
            1,
            Method::Version,
            [&frame(b""), &message_of(4 * MIB)],
        )
        .await;
    }
    assert!(peak - before < 10 * MIB, "{} MiB", (peak - before) / MIB);
    resume.send(()).unwrap();
    client.await.unwrap();
    assert_unharmed(&node, &mut runtime).await;
}

#[tokio::test]
async fn an_error_just_within_the_limit_on_headers_passes() {
    let (_node, mut runtime, client) = capped().await;
    let (call, text) = (
        client.send(Method::Version.path(), b"").await,
        "e".repeat(16 * MIB - 1024),
    );
    runtime.next().await.fail(&text);
    assert!(finish(call).await.message() == text);
}

/// A call without a body, as HTTP/2 frames, with one header of `size` bytes. h2 would take minutes to compress that.
fn call_with_header(stream: u32, authority: &str, size: usize) -> Vec<u8> {
    // HPACK for POST, http and `/`, and then the authority and a header `x`, both as they are.
    let mut block = vec![0x83, 0x86, 0x84, 0x01, authority.len() as u8];
    block.extend(authority.as_bytes());
    block.extend([0, 1, b'x', 0x7f]);
    prost::encoding::encode_varint(size as u64 - 0x7f, &mut block);
    block.extend_from_slice(&vec![b'v'; size]);
    let (parts, mut frames) = (block.chunks(16 << 10), Vec::new());
    let last = parts.len() - 1;
    for (at, part) in parts.enumerate() {
        // HEADERS with END_STREAM, then CONTINUATION. The last has END_HEADERS.
        let (kind, flags) = if at == 0 { (1, 1) } else { (9, 0) };
        frames.extend(&(part.len() as u32).to_be_bytes()[1..]);
        frames.extend([kind, flags | if at == last { 4 } else { 0 }]);
        frames.extend(stream.to_be_bytes());
        frames.extend_from_slice(part);
    }
    frames
}

#[tokio::test]
async fn headers_of_ten_times_their_limit_cost_only_their_connection() {
    let (node, mut runtime, _) = capped().await;
    for (authority, limit) in [("localhost", 16 * MIB), ("/run/cri.sock", MIB)] {
        let mut socket = UnixStream::connect(node.path("cri.sock")).await.unwrap();
        let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
        let opening = [&preface[..], &call_with_header(1, authority, 200)].concat();
        socket.write_all(&opening).await.unwrap();
        let too_large = call_with_header(3, authority, 10 * limit);
        let sent = tokio::time::timeout(PATIENCE, socket.write_all(&too_large)).await;
        assert!(sent.unwrap().is_err(), "the shim read it all");
    }
    assert_unharmed(&node, &mut runtime).await;
}

#[tokio::test]
async fn what_is_kept_of_errors_secrets_and_names_is_cut() {
    let (node, mut runtime, client) = capped().await;
    let mut tap = Tap::start(&node).await;
    let mut kept = async |path: &str, request: &[u8], error: &str| {
        let call = client.send(path, request).await;
        runtime.next().await.fail(error);
        assert_eq!(finish(call).await.message(), error);
        let call = tap.next().await;
        ["method", "error"].map(|key| call[key].as_str().unwrap().to_owned())
    };
    let exec = Method::ExecSync.path();
    for times in [1, 10] {
        let [_, error] = kept(Method::Version.path(), b"", &"e".repeat(times * 8192)).await;
        assert!((1000..=1024).contains(&error.chars().count()));
        let [name, _] = kept(&format!("/{}", "m".repeat(times * 128)), b"", "no").await;
        assert!((120..=128).contains(&name.chars().count()));

        let secrets = delimited(2, b"\x07hunter2").repeat(times * 4096);
        let [_, error] = kept(exec, &secrets, "it failed").await;
        assert_eq!(error == "it failed", times == 1, "{error}");
        let nested = (0..times * 16).fold(b"hunter2".to_vec(), |inner, _| delimited(2, &inner));
        let [_, error] = kept(exec, &nested, "no hunter2").await;
        assert_eq!(error, "no [redacted]");
    }
    assert_unharmed(&node, &mut runtime).await;
}

#[tokio::test]
async fn the_shims_own_time_is_told_for_each_call_and_each_pods_start() {
    let (node, mut runtime, client) = capped().await;
    let mut tap = Tap::start(&node).await;
    let container = pod_with_a_container(&mut runtime, &client).await;
    exchange(
        (&mut runtime, &client),
        1,
        Method::StartContainer,
        [&container, &frame(b"")],
    )
    .await;
    for _ in 0..3 {
        assert!(tap.next().await["shimMs"].as_f64() > Some(0.0));
    }
    assert!(
        node.get("/metrics")
            .await
            .contains("criscope_pod_start_shim_seconds_count 1\n")
    );
}

#[tokio::test]
async fn a_containers_and_an_images_name_are_cut_in_a_span() {
    let (node, mut runtime, client) = capped().await;
    runtime.run_pod(&client, "web", "uid", &[]).await;
    for (letter, length) in [("ä", 512), ("ö", 5120)] {
        let name = id(&letter.repeat(length));
        let config = [delimited(1, &name), delimited(2, &name)].concat();
        let create = frame(&[id("web"), delimited(2, &config)].concat());
        let (peers, created) = ((&mut runtime, &client), frame(&id(letter)));
        exchange(peers, 1, Method::CreateContainer, [&create, &created]).await;
    }
    let trace = node.run("trace shop/web -o json").await.stdout;
    for kept in ["ä".repeat(512) + "\"", "ö".repeat(511) + "…\""] {
        assert!(trace.contains(&kept), "{trace}");
    }
    assert!(!trace.contains(&"ö".repeat(512)));
}

#[test]
fn an_annotations_value_is_cut() {
    for length in [1024, 10_240] {
        let annotations = serde_json::json!({keys::TRACESTATE: "x".repeat(length)});
        let pod = serde_json::json!({"metadata": {"annotations": annotations}, "spec": {}});
        let spec = PodSpec::from_json(&pod).unwrap();
        assert_eq!(spec.pod.annotations[0].value.len(), 1024);
    }
}
