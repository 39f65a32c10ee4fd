//! A time limit for a call to the API server, since kube's own is minutes long.

use std::time::Duration;

use crate::error::ApiError;

pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(5);

pub async fn bounded<T>(
    call: impl Future<Output = Result<T, impl Into<ApiError>>>,
) -> Result<T, ApiError> {
    bounded_by(CALL_LIMIT, call).await
}

pub async fn bounded_by<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, impl Into<ApiError>>>,
) -> Result<T, ApiError> {
    let late = ApiError::TimedOut {
        what: "a call to the API server",
        limit,
    };
    tokio::time::timeout(limit, call)
        .await
        .map_err(|_| late)?
        .map_err(Into::into)
}
