//! One call, from its headers to the start of its reply.

use std::sync::Arc;

use criscope_proto::grpc::{Code, Status};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response};
use hyper::body::Incoming;

use super::Relay;
use super::body::{ReplyBody, RequestBody, handed_over, unavailable};
use super::upstream::{Failure, Upstream};
use crate::hooks::{self, Exchange};

/// An `Err` makes hyper reset the client's stream, with the runtime's own reason if it gave one.
pub async fn forward(
    relay: Arc<Relay>,
    upstream: Arc<Upstream>,
    request: Request<Incoming>,
) -> Result<Response<ReplyBody>, Failure> {
    let (mut head, body) = request.into_parts();
    let mut body = RequestBody::new(body);
    let mut exchange = Exchange::default();
    if let Some(opening) = relay.dispatcher.open(head.uri.path()) {
        let message = if opening.reads_request() { body.peek_message().await? } else { None };
        exchange = opening.begin(&mut head, message).await;
    }
    // Draining waits for every call, so one that never ends by itself has to be ended.
    let cut_off = hooks::is_endless(head.uri.path()).then(|| relay.draining.clone());

    let sent = upstream.send(Request::from_parts(head, body));
    let response = match &cut_off {
        Some(cut_off) => cut_off.run_until_cancelled(sent).await,
        None => Some(sent.await),
    };
    match response {
        Some(Ok(response)) => {
            if let Some(status) = Status::from_headers(response.headers()) {
                exchange.end(status);
            }
            Ok(response.map(|body| ReplyBody::new(body, exchange, cut_off)))
        }
        Some(Err(failure)) if failure.is_reset() => Err(failure),
        Some(Err(failure)) => Ok(trailers_only(unavailable(&failure), exchange)),
        None => Ok(trailers_only(handed_over(), exchange)),
    }
}

fn trailers_only(status: Status, mut exchange: Exchange) -> Response<ReplyBody> {
    debug_assert_eq!(status.code, Code::Unavailable, "the relay invents no other answer");
    let mut response = Response::new(ReplyBody::empty());
    *response.headers_mut() = status.to_headers();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    exchange.end(status);
    response
}
