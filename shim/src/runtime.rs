//! The shim's own calls to the runtime. They only read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use criscope_base::text;
use criscope_proto::admin::RuntimeStatus;
use criscope_proto::cri::{
    self, Method, Readiness, StatusRequest, StatusResponse, VersionResponse,
};
use criscope_proto::wire;
use http::uri::PathAndQuery;
use prost::Message;
use serde_json::Value;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::runtimes::{self, Runtime};
use crate::socket::{self, DialError};

const TIMEOUT: Duration = Duration::from_secs(30);
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// kubelet's own limit, so a node whose lists are longer has stopped working already.
const REPLY_LIMIT: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the runtime did not answer {} within {}", .0.name(), text::duration(*.1))]
    Timeout(Method, Duration),
    #[error("the runtime does not serve CRI v1; is its CRI plugin disabled?")]
    NoCri,
    #[error("the runtime failed {}: {}", .0.name(), text::one_line(.1.message(), 300))]
    Failed(Method, Box<Status>),
}

impl RuntimeError {
    /// Our requests hold no secret, but the runtime may repeat one from an earlier call of kubelet's.
    fn failed(method: Method, status: &Status) -> Self {
        let message = cri::redact_values([], status.message());
        Self::Failed(method, Status::new(status.code(), message).into())
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Failed(_, status) if status.code() == Code::NotFound)
    }
}

#[derive(Clone)]
pub struct RuntimeClient {
    path: PathBuf,
    grpc: Grpc<Channel>,
}

impl RuntimeClient {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            grpc: Grpc::new(socket::channel(path)).max_decoding_message_size(REPLY_LIMIT),
        }
    }

    pub async fn call<Reply: Message + Default + 'static>(
        &self,
        method: Method,
        request: impl Message + 'static,
    ) -> Result<Reply, RuntimeError> {
        self.call_within(TIMEOUT, method, request).await
    }

    pub(crate) async fn call_within<Reply: Message + Default + 'static>(
        &self,
        timeout: Duration,
        method: Method,
        request: impl Message + 'static,
    ) -> Result<Reply, RuntimeError> {
        let mut grpc = self.grpc.clone();
        let call = async {
            grpc.ready()
                .await
                .map_err(|error| Status::unavailable(error.to_string()))?;
            grpc.unary(
                tonic::Request::new(request),
                PathAndQuery::from_static(method.path()),
                ProstCodec::default(),
            )
            .await
        };
        match tokio::time::timeout(timeout, call)
            .await
            .map_err(|_| RuntimeError::Timeout(method, timeout))?
        {
            Ok(reply) => Ok(reply.into_inner()),
            Err(status) if status.code() == Code::Unimplemented => Err(RuntimeError::NoCri),
            // tonic buries the reason for a failed dial, and the reason is what the operator needs.
            Err(status) => Err(match tokio::net::UnixStream::connect(&self.path).await {
                Ok(_) => RuntimeError::failed(method, &status),
                Err(error) => DialError::runtime(&self.path, error).into(),
            }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Which runtime this is, and its version.
    pub(crate) async fn identify(&self) -> Result<(&'static Runtime, String), RuntimeError> {
        let reply: VersionResponse = self.call(Method::Version, ()).await?;
        Ok((runtimes::named(&reply.runtime_name), reply.runtime_version))
    }

    /// A sandbox's or a container's OCI specification, from its verbose `status`. Null if that has none.
    /// It holds variables and annotations, so read one fact and drop it.
    pub(crate) async fn specification(
        &self,
        status: Method,
        id: &str,
    ) -> Result<Value, RuntimeError> {
        let reply: VerboseStatus = self
            .call(
                status,
                VerboseRequest {
                    id: id.into(),
                    verbose: true,
                },
            )
            .await?;
        Ok(reply.specification())
    }

    /// The process that made the socket.
    pub async fn pid(&self) -> Option<u32> {
        tokio::net::UnixStream::connect(&self.path)
            .await
            .ok()?
            .peer_cred()
            .ok()?
            .pid()?
            .try_into()
            .ok()
    }

    /// The runtime's reason, if it says `NetworkReady=false`.
    pub async fn network_not_ready(&self) -> Result<Option<String>, RuntimeError> {
        Ok(self.conditions().await?.why_not(Readiness::Network))
    }

    /// The reason for each condition that keeps the node from being Ready, or how the runtime failed to say.
    pub async fn not_ready(&self) -> Vec<String> {
        match self.conditions().await {
            Ok(said) => Readiness::ALL
                .into_iter()
                .filter_map(|unmet| said.why_not(unmet))
                .collect(),
            Err(error) => vec![error.to_string()],
        }
    }

    async fn conditions(&self) -> Result<StatusResponse, RuntimeError> {
        self.call_within(
            STATUS_TIMEOUT,
            Method::Status,
            StatusRequest { verbose: false },
        )
        .await
    }

    pub async fn status(&self) -> RuntimeStatus {
        let status = RuntimeStatus {
            endpoint: format!("unix://{}", self.path.display()),
            ..RuntimeStatus::default()
        };
        match self.call_within(STATUS_TIMEOUT, Method::Version, ()).await {
            Ok(VersionResponse {
                runtime_name,
                runtime_version,
            }) => RuntimeStatus {
                reachable: true,
                name: Some(runtime_name),
                version: Some(runtime_version),
                ..status
            },
            Err(error) => RuntimeStatus {
                error: Some(error.to_string()),
                ..status
            },
        }
    }
}

#[derive(Message)]
struct VerboseRequest {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

#[derive(Message)]
#[prost(skip_debug)]
struct VerboseStatus {
    /// The entries of a map, whose values are JSON.
    #[prost(bytes = "vec", repeated, tag = "2")]
    info: Vec<Vec<u8>>,
}

impl VerboseStatus {
    fn specification(&self) -> Value {
        let values = self.info.iter().flat_map(|entry| wire::find(entry, &[2]));
        let mut values = values.filter_map(|json| serde_json::from_slice::<Value>(json).ok());
        values
            .find_map(|mut info| info.get_mut("runtimeSpec").map(Value::take))
            .unwrap_or_default()
    }
}

#[test]
fn the_specification_is_found_among_whatever_else_a_verbose_status_holds() {
    let status = |values: &[&str]| VerboseStatus {
        info: values
            .iter()
            .map(|json| wire::delimited(2, json.as_bytes()))
            .collect(),
    };
    assert_eq!(
        status(&["junk", "[1]", r#"{"runtimeSpec": {"hostname": "web"}}"#]).specification()["hostname"],
        "web"
    );
    assert_eq!(status(&["{}"]).specification(), Value::Null);
}

#[test]
fn a_failure_keeps_its_code_and_shows_no_credential() {
    let status = Status::not_found("no image at https://bob:hunter2@registry.test/v2");
    let error = RuntimeError::failed(Method::ImageStatus, &status);
    assert!(error.is_not_found());
    assert_eq!(
        error.to_string(),
        "the runtime failed ImageStatus: no image at https://[redacted]@registry.test/v2"
    );
}
