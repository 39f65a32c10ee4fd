//! The layer around every call: limits on its time and its answer, errors with no secrets, and a note of how the call went.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use kube::client::{Body, DynBody};
use parking_lot::Mutex;
use tower::{BoxError, Service};

use crate::error::ApiError;

const CALL_LIMIT: Duration = Duration::from_secs(15);
/// A page of 500 pods fits, at 64 KiB each.
const ANSWER_LIMIT: usize = 32 << 20;

#[derive(Default)]
pub struct Health {
    unauthorized: AtomicBool,
    last_failure: Mutex<Option<ApiError>>,
}

impl Health {
    pub fn was_unauthorized(&self) -> bool {
        self.unauthorized.load(Ordering::Relaxed)
    }

    pub fn last_failure(&self) -> Option<ApiError> {
        self.last_failure.lock().clone()
    }

    fn note(&self, outcome: Result<StatusCode, &ApiError>) {
        self.unauthorized.fetch_or(
            matches!(outcome, Ok(StatusCode::UNAUTHORIZED)),
            Ordering::Relaxed,
        );
        *self.last_failure.lock() = match outcome {
            // Other refusals, such as 404 and 409, are ordinary answers about one object.
            Ok(status) if matches!(status.as_u16(), 401 | 403 | 429 | 500..) => {
                Some(ApiError::Refused {
                    code: status.as_u16(),
                    message: status.canonical_reason().unwrap_or("").into(),
                })
            }
            outcome => outcome.err().cloned(),
        };
    }
}

pub struct Guard<S> {
    pub inner: S,
    pub health: Arc<Health>,
}

impl<S> Service<Request<Body>> for Guard<S>
where
    S: Service<
            Request<Body>,
            Response = Response<Box<DynBody>>,
            Error = BoxError,
            Future: Send + 'static,
        >,
{
    type Response = Response<UnsyncBoxBody<Bytes, BoxError>>;
    type Error = ApiError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, ApiError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ApiError>> {
        self.inner
            .poll_ready(cx)
            .map_err(|error| ApiError::from_transport(&*error))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let watch = request
            .uri()
            .query()
            .is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let (call, health) = (self.inner.call(request), self.health.clone());
        let exchange = async move {
            let failed = |error: BoxError| ApiError::from_transport(&*error);
            let (head, body) = call.await.map_err(failed)?.into_parts();
            if watch {
                return Ok(Response::from_parts(head, body.boxed_unsync()));
            }
            // Reading the body here puts it under the time limit too.
            let limited = Limited::new(body, ANSWER_LIMIT).boxed_unsync();
            let whole = match limited.collect().await {
                Err(error) if error.is::<LengthLimitError>() => {
                    return Err(ApiError::Client("the API server's answer is over 32 MiB"));
                }
                read => Full::new(read.map_err(failed)?.to_bytes()),
            };
            Ok(Response::from_parts(
                head,
                whole.map_err(|never| match never {}).boxed_unsync(),
            ))
        };
        Box::pin(async move {
            let late = ApiError::TimedOut {
                what: "a call to the API server",
                limit: CALL_LIMIT,
            };
            let result = if watch {
                exchange.await
            } else {
                tokio::time::timeout(CALL_LIMIT, exchange)
                    .await
                    .unwrap_or(Err(late))
            };
            health.note(result.as_ref().map(Response::status));
            result
        })
    }
}
