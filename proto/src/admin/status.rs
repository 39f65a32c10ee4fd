use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub started: Timestamp,
    pub listen: String,
    pub runtime: RuntimeStatus,
    pub clients: Vec<Client>,
    pub features: Vec<FeatureStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeStatus {
    pub endpoint: String,
    pub reachable: bool,
    pub name: Option<String>,
    pub version: Option<String>,
    pub error: Option<String>,
}

/// A process that is connected to the shim now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Client {
    pub pid: i32,
    pub name: String,
    pub calls: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FeatureStatus {
    pub name: String,
    pub state: FeatureState,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FeatureState {
    On,
    Off,
    /// It cannot work on this node.
    Unavailable,
    /// It panicked, and stays off until the shim restarts.
    Failed,
}
