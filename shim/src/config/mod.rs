//! The shim's configuration file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};

pub const DEFAULT_PATH: &str = "/etc/criscope/config.yaml";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "endpoint")]
    pub runtime_endpoint: Option<PathBuf>,
    pub metrics: Metrics,
    pub sandbox_checks: SandboxChecks,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Metrics {
    pub listen: Option<SocketAddr>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { listen: Some(([127, 0, 0, 1], 9753).into()) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SandboxChecks {
    pub enabled: bool,
    #[serde(deserialize_with = "duration")]
    pub interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub plugin_timeout: Duration,
    pub cni_cache_dir: PathBuf,
    /// Empty means the runtime's own.
    pub cni_bin_dirs: Vec<PathBuf>,
}

impl Default for SandboxChecks {
    fn default() -> Self {
        Self {
            enabled: true,
            interval: Duration::from_secs(300),
            plugin_timeout: Duration::from_secs(10),
            cni_cache_dir: "/var/lib/cni".into(),
            cni_bin_dirs: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", .0.display(), .1)]
pub struct ConfigError(PathBuf, String);

impl Config {
    /// Reads `path`, or else the default file if there is one.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let Some(path) = path.or(Some(Path::new(DEFAULT_PATH)).filter(|path| path.exists())) else {
            return Ok(Self::default());
        };
        let text = std::fs::read_to_string(path).map_err(|error| ConfigError(path.into(), error.to_string()))?;
        serde_saphyr::from_str(&text).map_err(|error| ConfigError(path.into(), error.to_string()))
    }
}

fn endpoint<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    crate::socket::parse_endpoint(&String::deserialize(deserializer)?).map(Some).map_err(serde::de::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    jiff::SignedDuration::deserialize(deserializer)?.try_into().map_err(serde::de::Error::custom)
}
