//! Carries gRPC calls to the runtime and back as opaque bytes. It knows HTTP/2 and gRPC's framing, and no CRI.

mod body;
mod call;
mod clients;
mod upstream;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::BufStream;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use clients::Clients;
use upstream::Upstream;

use crate::hooks::Dispatcher;

/// An error's text travels in a header, and runtimes send megabytes of it.
const HEADER_LIST_LIMIT: u32 = 16 << 20;
/// What one call can have in flight, and so what a slow reader costs in memory.
const STREAM_WINDOW: u32 = 1 << 20;
/// So large that calls whose reader has stalled never starve the others.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// h2 reads and writes a 16 KiB frame at a time; this turns several into one system call.
const SOCKET_BUFFER: usize = 128 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub struct Relay {
    pub runtime: PathBuf,
    pub dispatcher: Arc<Dispatcher>,
    pub clients: Clients,
    /// Once cancelled, the relay takes no new calls.
    pub draining: CancellationToken,
}

impl Relay {
    /// Returns when draining has begun and the last call has ended.
    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        let connections = TaskTracker::new();
        while let Some(accepted) = self.draining.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => drop(connections.spawn(self.clone().serve_client(stream))),
                // Out of descriptors, most likely. The connection waits in the backlog.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }

    /// Each client gets a connection of its own to the runtime, as it would have without the shim.
    async fn serve_client(self: Arc<Self>, stream: UnixStream) {
        let client = self.clients.connected(&stream);
        let upstream = Arc::new(Upstream::new(self.runtime.clone()));
        let service = service_fn(|request| {
            client.count_call();
            call::forward(self.clone(), upstream.clone(), request)
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(None)
            .max_header_list_size(HEADER_LIST_LIMIT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // Exec probes that time out cancel calls all day, which h2 would take for an attack.
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .serve_connection(buffered(stream), service);
        let mut connection = std::pin::pin!(connection);
        // However a connection ends, its calls have reported their own ends.
        if self.draining.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

fn buffered(stream: UnixStream) -> TokioIo<BufStream<UnixStream>> {
    TokioIo::new(BufStream::with_capacity(SOCKET_BUFFER, SOCKET_BUFFER, stream))
}
