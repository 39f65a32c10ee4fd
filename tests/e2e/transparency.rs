//! grpcurl and containerd, both on grpc-go, cannot tell the shim from a direct connection.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::lab::{Lab, Node, Output, Pod, secs, wait_for};

const DIRECT: &str = "unix:///run/containerd/containerd.sock";
const SHIM: &str = "unix:///run/criscope/cri.sock";

// grpcurl exits with 64 plus the gRPC code.
const DEADLINE_EXCEEDED: i32 = 64 + 4;
const NOT_FOUND: i32 = 64 + 5;
const UNIMPLEMENTED: i32 = 64 + 12;

#[test]
#[ignore = "needs the lab"]
fn grpcurl_gets_the_same_from_containerd_through_the_shim() {
    let lab = Lab::up(1);
    let node = lab.node(1).with_shim();
    node.write("/opt/protos/cri.proto", include_str!("protos/cri.proto"));
    node.write("/opt/protos/content.proto", include_str!("protos/content.proto"));
    lab.start([Pod::new("web", &node)]);
    let status = &lab.get("pod/web")["status"]["containerStatuses"][0];
    let container = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");

    replies_are_the_same(&node, container);
    errors_are_the_same(&node);
    a_reply_of_many_megabytes_is_the_same(&node, container);
    a_server_stream_is_the_same(&node);
    a_deadline_reaches_the_runtime(&lab, &node, container);
    events_arrive_while_their_stream_is_open(&lab, &node);
}

fn replies_are_the_same(node: &Node, container: &str) {
    let version = Call::runtime("Version", json!({})).same(node).ok();
    assert!(version.stdout.contains(r#""name": "containerd""#), "{version:#?}");
    assert!(version.stdout.contains("content-type: application/grpc"), "{version:#?}");
    assert!(Call::runtime("ListContainers", json!({})).same(node).ok().stdout.contains(container));
    let image = json!({"image": {"name": "lab.test/busybox:1"}});
    assert!(Call::new("runtime.v1.ImageService/ImageStatus", image).same(node).ok().stdout.contains("sha256:"));
    assert!(Call::exec(container, "echo oops >&2; exit 7").same(node).ok().stdout.contains(r#""code": 7"#));
}

fn errors_are_the_same(node: &Node) {
    // gRPC percent-encodes these characters in a status message.
    let missing = Call::runtime("ContainerStatus", json!({"id": "naïve 100%"})).same(node).exits(NOT_FOUND);
    assert!(missing.stderr.contains("naïve 100%"), "{missing:#?}");
    let unknown = Call::runtime("FromTheFuture", json!({})).same(node).exits(UNIMPLEMENTED);
    assert!(unknown.stderr.contains("FromTheFuture"), "{unknown:#?}");
}

fn a_reply_of_many_megabytes_is_the_same(node: &Node, container: &str) {
    let expected: String = (1..=1_000_000).map(|n| format!("{n}\n")).collect();
    assert!(expected.len() > 6 << 20, "more than gRPC's default limit");
    let reply = Call::exec(container, "seq 1000000").same(node).ok();
    assert!(reply.stdout.contains(&BASE64_STANDARD.encode(expected)), "the output changed");
}

fn a_server_stream_is_the_same(node: &Node) {
    let blobs = "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256";
    let by_size = node.on(&["ls", "-S", blobs]).ok().stdout;
    let layer = json!({"digest": format!("sha256:{}", by_size.lines().next().unwrap())});
    // containerd finds the blob only if the request's metadata names its namespace.
    let read = Call::new("containerd.services.content.v1.Content/Read", layer).flag("-H=containerd-namespace: k8s.io");
    assert!(read.same(node).ok().stdout.matches("Response contents").count() > 1);
}

fn a_deadline_reaches_the_runtime(lab: &Lab, node: &Node, container: &str) {
    // The message is not compared: it depends on which end notices the deadline first.
    for socket in [DIRECT, SHIM] {
        node.on(&Call::exec(container, "exec sleep 4321").flag("-max-time=1").command(socket)).exits(DEADLINE_EXCEEDED);
        wait_for("containerd to kill the command", secs(20), || !lab.exec("web", "ps").ok().stdout.contains("4321"));
    }
}

fn events_arrive_while_their_stream_is_open(lab: &Lab, node: &Node) {
    let events = Call::runtime("GetContainerEvents", json!({}));
    if node.on(&["containerd", "--version"]).ok().stdout.contains(" 1.6.") {
        events.same(node).exits(UNIMPLEMENTED);
        return;
    }
    let stream = node.spawn(&events.command(SHIM));
    lab.start([Pod::new("later", node)]);
    let status = &lab.get("pod/later")["status"]["containerStatuses"][0];
    let container = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
    wait_for("the new container's event", secs(20), || stream.stdout().contains(container));
}

struct Call {
    method: String,
    request: String,
    flags: Vec<&'static str>,
}

impl Call {
    fn new(method: &str, request: Value) -> Self {
        Self { method: method.to_owned(), request: request.to_string(), flags: Vec::new() }
    }

    fn runtime(method: &str, request: Value) -> Self {
        Self::new(&format!("runtime.v1.RuntimeService/{method}"), request)
    }

    fn exec(container: &str, script: &str) -> Self {
        Self::runtime("ExecSync", json!({"id": container, "argv": ["sh", "-c", script]}))
    }

    fn flag(mut self, flag: &'static str) -> Self {
        self.flags.push(flag);
        self
    }

    fn command<'a>(&'a self, socket: &'a str) -> Vec<&'a str> {
        // With -v, grpcurl prints the headers and trailers as well.
        let grpcurl = ["grpcurl", "-v", "-plaintext", "-max-time=120", "-max-msg-sz=16777216"];
        let protos = ["-import-path=/opt/protos", "-proto=cri.proto", "-proto=content.proto"];
        [&grpcurl[..], &protos, &self.flags, &["-d", &self.request, socket, &self.method]].concat()
    }

    /// Makes the call both ways, and returns what both printed.
    #[track_caller]
    fn same(&self, node: &Node) -> Output {
        let [direct, through] = [DIRECT, SHIM].map(|socket| node.on(&self.command(socket)));
        assert_eq!((through.code, &through.stderr), (direct.code, &direct.stderr), "{}", self.method);
        // Cut short, since a reply can be megabytes long.
        assert!(through.stdout == direct.stdout, "direct: {:.2000}\nshim: {:.2000}", direct.stdout, through.stdout);
        through
    }
}
