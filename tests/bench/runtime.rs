//! A runtime that answers at once from memory, so that what is measured is the proxy.

use std::convert::Infallible;
use std::future::ready;
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

pub const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);

#[derive(Clone)]
pub struct Workload {
    pub label: &'static str,
    pub path: &'static str,
    pub reply: Bytes,
    pub calls_per_round: usize,
}

impl Workload {
    pub fn version() -> Self {
        let message = [field(1, "0.1.0"), field(2, "bench"), field(3, "0".repeat(80)), field(4, "v1")].concat();
        Self { label: "100 B", path: "/runtime.v1.RuntimeService/Version", reply: frame(message), calls_per_round: 200 }
    }

    /// Well-formed containers, so that the shim pays for whatever it decodes of a real list.
    pub fn list_containers() -> Self {
        let (mut message, mut n) = (Vec::new(), 0);
        while message.len() < 150 << 10 {
            message.extend(field(1, container(n)));
            n += 1;
        }
        let path = "/runtime.v1.RuntimeService/ListContainers";
        Self { label: "150 KiB", path, reply: frame(message), calls_per_round: 50 }
    }
}

fn container(n: usize) -> Vec<u8> {
    let entry = |number, key: &str, value: &str| field(number, [field(1, key), field(2, value)].concat());
    let image = format!("sha256:{n:064x}");
    [
        field(1, format!("c{n:063x}")),
        field(2, format!("5{n:063x}")),
        field(3, field(1, "main")),
        field(4, field(1, &image)),
        field(5, &image),
        entry(8, "io.kubernetes.container.name", "main"),
        entry(8, "io.kubernetes.pod.name", &format!("pod-{n}")),
        entry(8, "io.kubernetes.pod.namespace", "default"),
        entry(8, "io.kubernetes.pod.uid", &format!("{n:036}")),
        entry(9, "io.kubernetes.container.restartCount", "0"),
        entry(9, "io.kubernetes.container.terminationMessagePath", "/dev/termination-log"),
        entry(9, "io.kubernetes.pod.terminationGracePeriod", "30"),
    ]
    .concat()
}

/// A length-delimited protobuf field whose number is below 16.
fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(value.as_ref().len(), &mut bytes).expect("a Vec grows");
    bytes.extend(value.as_ref());
    bytes
}

fn frame(message: Vec<u8>) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()
}

/// Serves on a thread of its own until the process ends. Other calls, such as the shim's own, get an empty message.
pub fn serve(socket: &Path, workloads: Vec<Workload>) -> Result<()> {
    let listener = UnixListener::bind(socket)?;
    listener.set_nonblocking(true)?;
    let executor = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::spawn(move || executor.block_on(accept(listener, workloads.leak())).expect("the runtime failed"));
    Ok(())
}

async fn accept(listener: UnixListener, workloads: &'static [Workload]) -> Result<()> {
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let answer = move |request: Request<Incoming>| async move {
        let workload = workloads.iter().find(|workload| workload.path == request.uri().path());
        let _ = request.collect().await;
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", HeaderValue::from_static("0"));
        let reply = workload.map_or(EMPTY_MESSAGE, |workload| workload.reply.clone());
        let body = Full::new(reply).with_trailers(ready(Some(Ok::<_, Infallible>(trailers))));
        Response::builder().header("content-type", "application/grpc").body(body)
    };
    loop {
        let (stream, _) = listener.accept().await?;
        let mut server = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.auto_date_header(false).serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}
