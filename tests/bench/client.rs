//! A stand-in for kubelet: one connection, one call at a time.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::runtime::{EMPTY_MESSAGE, Workload};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Client(http2::SendRequest<Full<Bytes>>);

impl Client {
    /// Waits for the socket, since its proxy may still be starting.
    pub async fn connect(socket: &Path) -> Result<Self> {
        let started = Instant::now();
        let stream = loop {
            match UnixStream::connect(socket).await {
                Err(_) if started.elapsed() < PATIENCE => sleep(Duration::from_millis(10)).await,
                result => break result.with_context(|| format!("connecting to {}", socket.display()))?,
            }
        };
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// The time until the trailers arrive. A reply that is not the runtime's is an error, however fast.
    pub async fn call(&mut self, workload: &Workload) -> Result<Duration> {
        let request = http::Request::post(format!("http://localhost{}", workload.path))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("grpc-timeout", "120S")
            .body(Full::new(EMPTY_MESSAGE))?;
        let started = Instant::now();
        let reply = timeout(PATIENCE, async { self.0.send_request(request).await?.collect().await }).await??;
        let latency = started.elapsed();
        let status = reply.trailers().and_then(|trailers| trailers.get("grpc-status"));
        ensure!(status.is_some_and(|status| status == "0"), "{} ended with {status:?}", workload.path);
        ensure!(reply.to_bytes() == workload.reply, "the reply to {} changed", workload.path);
        Ok(latency)
    }
}
