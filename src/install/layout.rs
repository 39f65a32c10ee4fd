//! The files of an installation, and what goes into them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use criscope_shim::socket::{DEFAULT_LISTEN, parse_endpoint};

use super::Root;
use super::kubelet::{IMAGE_FLAG, Kubelet, RUNTIME_FLAG};
use super::record::Record;
use super::unit_file::quote;

pub const DEFAULT_PREFIX: &str = "/opt/criscope";
pub const RUN_DIR: &str = "/run/criscope";
pub const SOCKET_UNIT: &str = "/etc/systemd/system/criscope.socket";
pub const SERVICE_UNIT: &str = "/etc/systemd/system/criscope.service";
/// Named to sort last, since the last `ExecStart` wins.
pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-criscope.conf";
/// kubelet recognises CRI-O by this ending, and takes its container statistics from elsewhere if it does not.
const CRIO_ENDING: &str = "run/crio/crio.sock";

pub struct Layout {
    pub prefix: PathBuf,
    pub runtime: PathBuf,
}

pub fn binary(prefix: &Path) -> PathBuf {
    prefix.join("bin/criscope")
}

/// `/var/run` is a link to `/run`, and an image has neither socket yet.
pub fn same_path(a: &Path, b: &Path) -> bool {
    let plain = |path: &Path| path.strip_prefix("/var/run").map_or(path.into(), |rest| Path::new("/run").join(rest));
    plain(a) == plain(b)
}

/// Without the shim, a kubelet that was pointed at it by hand would have no runtime.
pub fn refuse_own_socket(runtime: &Path) -> Result<()> {
    if runtime.ancestors().any(|dir| same_path(dir, Path::new(RUN_DIR))) {
        bail!("kubelet's own files already point at {}; point them back at the runtime first", runtime.display());
    }
    Ok(())
}

impl Layout {
    pub fn new(prefix: PathBuf, runtime: PathBuf) -> Result<Self> {
        if !prefix.is_absolute() {
            bail!("--prefix must be an absolute path");
        }
        refuse_own_socket(&runtime)?;
        Ok(Self { prefix, runtime })
    }

    pub fn listen(&self) -> PathBuf {
        if self.runtime.ends_with(CRIO_ENDING) { Path::new(RUN_DIR).join(CRIO_ENDING) } else { DEFAULT_LISTEN.into() }
    }

    pub fn socket_unit(&self) -> String {
        include_str!("../../deploy/systemd/criscope.socket").replace("@LISTEN@", &self.listen().to_string_lossy())
    }

    pub fn service_unit(&self) -> Result<String> {
        // Split at the markers first, so that a marker inside a user's path stays text.
        let parts = include_str!("../../deploy/systemd/criscope.service").split('@');
        parts
            .map(|part| match part {
                "BINARY" => quote(&binary(&self.prefix)),
                "LISTEN_ARGUMENT" => quote(&self.listen()),
                "RUNTIME" => quote(&self.runtime),
                text => Ok(text.into()),
            })
            .collect()
    }

    /// Whether kubelet's image calls go to the runtime, and so can go through the shim.
    pub fn carries_images(&self, kubelet: &Kubelet) -> bool {
        let is_runtime = |endpoint: &String| parse_endpoint(endpoint).is_ok_and(|path| same_path(&path, &self.runtime));
        kubelet.image_endpoint.as_ref().is_none_or(is_runtime)
    }

    /// A flag wins over kubelet's files, and a later flag over an earlier one, so this outlasts `kubeadm upgrade`.
    pub fn drop_in(&self, kubelet: &Kubelet) -> String {
        let endpoint = format!("unix://{}", self.listen().display());
        let mut command = format!("{} {RUNTIME_FLAG}={endpoint}", kubelet.command);
        if kubelet.image_endpoint.is_some() && self.carries_images(kubelet) {
            command += &format!(" {IMAGE_FLAG}={endpoint}");
        }
        include_str!("../../deploy/systemd/kubelet-drop-in.conf").replace("@COMMAND@", &command)
    }
}

/// What has changed in kubelet's own files since the install, and is hidden from kubelet by our drop-in.
pub fn drift(root: &Root) -> Result<Option<String>> {
    let Some(record) = Record::read(root)? else { return Ok(None) };
    let kubelet = Kubelet::find(root)?;
    let (runtime, _) = kubelet.runtime(root, Some(&record.runtime))?;
    if !same_path(&runtime, &record.runtime) {
        return Ok(Some(format!(
            "kubelet's files now name the runtime {}; uninstall, then install again",
            runtime.display()
        )));
    }
    let drop_in = Layout::new(record.prefix, record.runtime)?.drop_in(&kubelet);
    let stale = root.read_text(DROP_IN)? != Some(drop_in);
    Ok(stale.then(|| format!("{DROP_IN} does not match kubelet's command line; run `criscope install` again")))
}
