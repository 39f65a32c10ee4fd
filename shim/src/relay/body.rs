//! The two directions of a call. Each pulls only when it is pulled, so back-pressure reaches the far end.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use criscope_proto::frames::{self, Piece, Splitter};
use criscope_proto::grpc::{Code, Status};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::upstream::Failure;
use crate::hooks::Exchange;

/// kubelet's own limit. A larger message streams through without being read.
const READABLE_MESSAGE_LIMIT: usize = 16 << 20;

type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

pub fn unavailable(failure: &Failure) -> Status {
    Status::new(Code::Unavailable, format!("criscope: {failure}"))
}

pub fn handed_over() -> Status {
    Status::new(Code::Unavailable, "criscope: the shim is being replaced; call again")
}

/// A request, including whatever was read ahead for the hooks.
pub struct RequestBody {
    read_ahead: VecDeque<Frame<Bytes>>,
    rest: Incoming,
}

impl RequestBody {
    pub fn new(body: Incoming) -> Self {
        Self { read_ahead: VecDeque::new(), rest: body }
    }

    /// The first message, if it can be read. The runtime still gets it.
    pub async fn peek_message(&mut self) -> Result<Option<Bytes>, hyper::Error> {
        let mut splitter = Splitter::new(READABLE_MESSAGE_LIMIT);
        let (mut chunk, mut first, mut trailers) = (Bytes::new(), None, None);
        while first.is_none() && trailers.is_none() {
            match self.rest.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => chunk = data,
                Some(Err(frame)) => trailers = Some(frame),
                None => break,
            }
            first = splitter.next(&mut chunk);
        }
        let first = first.or_else(|| splitter.finish());
        let message = first.as_ref().and_then(Piece::message);
        let data = first.map(Piece::into_bytes).into_iter().chain([chunk]).filter(|data| !data.is_empty());
        self.read_ahead = data.map(Frame::data).chain(trailers).collect();
        Ok(message)
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<hyper::Error> {
        match self.read_ahead.pop_front() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read_ahead.is_empty() && self.rest.is_end_stream()
    }
}

/// A reply, shown to the hooks on its way. Dropping it early cancels the call at the runtime and ends the exchange.
pub struct ReplyBody {
    /// `None` once the runtime has nothing more to say.
    source: Option<Incoming>,
    exchange: Exchange,
    /// Only when a hook wants the messages.
    splitter: Option<Splitter>,
    chunk: Bytes,
    trailers: Option<Frame<Bytes>>,
    cut_off: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl ReplyBody {
    pub fn new(source: Incoming, exchange: Exchange, cut_off: Option<CancellationToken>) -> Self {
        Self {
            source: (!source.is_end_stream()).then_some(source),
            splitter: exchange.reads_replies().then(|| Splitter::new(READABLE_MESSAGE_LIMIT)),
            exchange,
            cut_off: cut_off.map(|token| Box::pin(token.cancelled_owned())),
            ..Self::empty()
        }
    }

    pub fn empty() -> Self {
        let exchange = Exchange::default();
        Self { source: None, exchange, splitter: None, chunk: Bytes::new(), trailers: None, cut_off: None }
    }

    fn next_data(&mut self) -> Option<Bytes> {
        let Some(splitter) = &mut self.splitter else {
            return (!self.chunk.is_empty()).then(|| std::mem::take(&mut self.chunk));
        };
        let piece = splitter.next(&mut self.chunk).or_else(|| self.source.is_none().then(|| splitter.finish())?)?;
        let edited = piece.message().and_then(|message| self.exchange.on_reply(message));
        Some(edited.map_or_else(|| piece.into_bytes(), |message| frames::frame(&message)))
    }

    fn end(&mut self, status: Option<Status>, trailers: Option<Frame<Bytes>>) {
        self.exchange.end(status.unwrap_or_else(|| Status::new(Code::Internal, "the reply ended without a status")));
        self.source = None;
        self.trailers = trailers;
    }

    fn fail(&mut self, status: Status) {
        // Half a message before the status would only make the client report a different error.
        self.splitter = None;
        let trailers = Frame::trailers(status.to_headers());
        self.end(Some(status), Some(trailers));
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<Failure> {
        let this = self.get_mut();
        loop {
            if let Some(data) = this.next_data() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
            let Some(source) = &mut this.source else { return Poll::Ready(this.trailers.take().map(Ok)) };
            if this.cut_off.as_mut().is_some_and(|cut_off| cut_off.as_mut().poll(cx).is_ready()) {
                this.fail(handed_over());
                continue;
            }
            match ready!(Pin::new(source).poll_frame(cx)).transpose().map_err(Failure::from) {
                Ok(Some(frame)) => match frame.into_data() {
                    Ok(data) => this.chunk = data,
                    Err(trailers) => this.end(trailers.trailers_ref().and_then(Status::from_headers), Some(trailers)),
                },
                Ok(None) => this.end(None, None),
                Err(failure) if failure.is_reset() => return Poll::Ready(Some(Err(failure))),
                Err(failure) => this.fail(unavailable(&failure)),
            }
        }
    }

    /// True from the start for a trailers-only reply, which must stay one frame.
    fn is_end_stream(&self) -> bool {
        self.source.is_none() && self.trailers.is_none() && self.splitter.is_none()
    }
}
