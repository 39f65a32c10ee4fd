//! One client's connection to the runtime: made on demand, and made again when it is lost.

use std::path::PathBuf;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::TokioExecutor;
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use super::body::RequestBody;
use super::{CONNECTION_WINDOW, HEADER_LIST_LIMIT, STREAM_WINDOW, buffered};
use crate::socket::DialError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the connection to the runtime was lost")]
    Http(#[from] hyper::Error),
}

impl Failure {
    /// Whether the runtime itself reset the call, in which case the client gets the same reset.
    pub fn is_reset(&self) -> bool {
        let Self::Http(error) = self else { return false };
        let h2 = std::error::Error::source(error).and_then(|source| source.downcast_ref::<h2::Error>());
        h2.is_some_and(|h2| h2.is_reset() && h2.is_remote())
    }
}

pub struct Upstream {
    path: PathBuf,
    sender: Mutex<Option<SendRequest<RequestBody>>>,
}

impl Upstream {
    pub fn new(path: PathBuf) -> Self {
        Self { path, sender: Mutex::new(None) }
    }

    /// A request is tried again only if none of it was sent, since most CRI calls are not safe to repeat.
    pub async fn send(&self, request: Request<RequestBody>) -> Result<Response<Incoming>, Failure> {
        match self.sender().await?.try_send_request(request).await {
            Ok(response) => Ok(response),
            Err(mut error) => match error.take_message() {
                Some(unsent) => Ok(self.sender().await?.send_request(unsent).await?),
                None => {
                    let failure = Failure::from(error.into_error());
                    if !failure.is_reset() {
                        // After a GOAWAY a connection looks open until its last call ends, and takes no new ones.
                        *self.sender.lock().await = None;
                    }
                    Err(failure)
                }
            },
        }
    }

    async fn sender(&self) -> Result<SendRequest<RequestBody>, Failure> {
        let mut current = self.sender.lock().await;
        if let Some(sender) = current.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let stream = UnixStream::connect(&self.path).await.map_err(|error| DialError::runtime(&self.path, error))?;
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .max_header_list_size(HEADER_LIST_LIMIT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .handshake(buffered(stream))
            .await?;
        tokio::spawn(connection);
        Ok(current.insert(sender).clone())
    }
}
