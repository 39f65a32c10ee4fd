use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    /// The node's name, if the shim knows it.
    pub node: Option<String>,
    pub pid: u32,
    pub started: Timestamp,
    pub listen: String,
    pub mode: Mode,
    /// Why the configuration file, as it was last read, is not in use.
    pub config_error: Option<String>,
    pub runtime: RuntimeStatus,
    /// The state of the link to the API server.
    pub api: Option<String>,
    pub clients: Vec<Client>,
    pub features: Vec<FeatureStatus>,
    /// The start of the configuration file's SHA-256, which tells nodes that differ. The command adds it.
    pub config: Option<String>,
    /// What is wrong with the installation. The command adds these.
    pub warnings: Vec<String>,
    /// What is wrong with the node, and stops no roll-out. The command adds these too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_problems: Vec<String>,
    /// The longest first.
    #[serde(default)]
    pub stuck: Vec<StuckCall>,
    /// Since the shim started, because its standard error was not read fast enough.
    #[serde(default)]
    pub log_lines_dropped: u64,
}

/// A call that hangs, or that fails each time that it is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StuckCall {
    pub method: String,
    /// Both are empty for a call that is about no pod.
    pub namespace: String,
    pub name: String,
    /// Since the first try.
    pub seconds: u64,
    pub cause: String,
}

impl fmt::Display for StuckCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.method)?;
        if !self.name.is_empty() {
            write!(f, " of {}/{}", self.namespace, self.name)?;
        }
        write!(f, " is stuck for {} s: {}", self.seconds, self.cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    Normal,
    Bypass,
    BadConfig,
    Crashing,
}

impl Mode {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Normal => "relaying, with its features",
            Self::Bypass => "a plain relay, because bypass is on; `criscope bypass off` ends that",
            Self::BadConfig => {
                "a plain relay, because its configuration is bad; mend that, then `systemctl reload criscope`"
            }
            Self::Crashing => {
                "a plain relay, because it kept crashing; `systemctl reload criscope` tries the features again"
            }
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeStatus {
    pub endpoint: String,
    pub reachable: bool,
    pub name: Option<String>,
    pub version: Option<String>,
    pub error: Option<String>,
    /// Its reasons for `RuntimeReady=false` and `NetworkReady=false`, or how it failed to say.
    #[serde(default)]
    pub not_ready: Vec<String>,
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
    /// What keeps it from doing all of its work, and needs an operator. It stops no roll-out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Its Events that were over a budget, found no room, or could not be written.
    #[serde(default)]
    pub events_dropped: u64,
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

/// Running containers, by whether their systemd scope has their grace period.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GraceCoverage {
    pub kept: usize,
    /// They started without their drop-in, and systemd has not been reloaded since.
    pub awaiting_reload: usize,
    pub without_scope: usize,
}
