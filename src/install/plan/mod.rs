//! Works out the steps of an install, an uninstall or a rollback from what is on the node now. It changes nothing.

mod install;
mod undo;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use criscope_shim::config::{self, Config};
use criscope_shim::files;
use criscope_shim::socket::DEFAULT_STATE_DIR;

use super::kubelet::Kubelet;
use super::layout::{self, DEFAULT_PREFIX, DROP_IN, Layout, RUN_DIR, SERVICE_UNIT, SOCKET_UNIT, same_path};
use super::live::{self, Facts};
use super::record::{FORMAT_VERSION, Phase, Record, sha256};
use super::step::{Step, saved};
use super::{Root, platform};

const DAEMON_RELOAD: &[&str] = &["daemon-reload"];

pub struct Wanted {
    pub binary: Vec<u8>,
    /// A file's name and content.
    pub config: Option<(PathBuf, Vec<u8>)>,
    pub prefix: Option<PathBuf>,
}

#[derive(Default)]
pub struct Plan {
    pub findings: Vec<String>,
    pub warnings: Vec<String>,
    pub steps: Vec<Step>,
}

impl Plan {
    /// Whether the plan would take GPUs from running containers.
    pub fn endangers_gpus(&self, root: &Root) -> bool {
        platform::reload_takes_gpus(root)
            && self.steps.iter().any(|step| matches!(step, Step::Systemctl(DAEMON_RELOAD) | Step::AdoptContainers))
    }

    fn with_warnings(mut self, root: &Root, facts: &Facts) -> Self {
        if self.steps.iter().any(|step| matches!(step, Step::RestartKubelet)) {
            self.warnings.push(
                "restarting kubelet can mark pods with probes NotReady for a moment; containers keep running".into(),
            );
            if facts.units_changed {
                self.warnings
                    .push("kubelet's unit files have changes that systemd has not loaded; they will apply too".into());
            }
        }
        if self.endangers_gpus(root) {
            self.warnings.push("reloading systemd can take NVIDIA GPUs from running containers".into());
        }
        self
    }
}

impl Record {
    fn new(prefix: PathBuf, runtime: PathBuf) -> Self {
        let (version, configs, created_dirs) = (env!("CARGO_PKG_VERSION").into(), BTreeSet::new(), BTreeSet::new());
        Self {
            format_version: FORMAT_VERSION,
            phase: Phase::Installing,
            version,
            prefix,
            runtime,
            configs,
            created_dirs,
        }
    }
}

fn owned(prefix: &Path) -> [PathBuf; 5] {
    [layout::binary(prefix), config::DEFAULT_PATH.into(), SOCKET_UNIT.into(), SERVICE_UNIT.into(), DROP_IN.into()]
}

/// Saved and half-written files from a run that was killed.
fn leftovers(root: &Root, prefix: &Path) -> Vec<PathBuf> {
    owned(prefix)
        .iter()
        .flat_map(|path| [saved(path), files::temporary(path)])
        .filter(|path| root.exists(path))
        .collect()
}
