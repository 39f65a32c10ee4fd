//! libcni's record of each ADD. The file in `/etc/cni/net.d` may have changed since, so this is what CHECK is given.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value};

const FILE_LIMIT: u64 = 4 << 20;

/// One interface of a sandbox on one network. No `Debug`: some plugins keep tokens in their configuration.
pub struct Attachment {
    pub sandbox: String,
    pub network: String,
    pub interface: String,
    pub config: Map<String, Value>,
    pub args: Vec<(String, String)>,
    pub capability_args: Map<String, Value>,
    pub result: Value,
    netns: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("the CNI cache file {} {}", .0.display(), .1)]
    Invalid(PathBuf, &'static str),
    #[error("no CNI result is cached for this sandbox in {}", .0.display())]
    Missing(PathBuf),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cached {
    kind: String,
    container_id: String,
    config: String,
    if_name: String,
    network_name: String,
    netns: Option<String>,
    cni_args: Option<Vec<(String, String)>>,
    capability_args: Option<Map<String, Value>>,
    result: Value,
}

/// Every attachment of a sandbox but its loopback. Never an empty list.
pub fn attachments(cache_dir: &Path, sandbox: &str) -> Result<Vec<Attachment>, CacheError> {
    let dir = cache_dir.join("results");
    let entries = fs::read_dir(&dir).map_err(|error| CacheError::Io(dir.clone(), error))?;
    // NETWORK-SANDBOX-INTERFACE, where the other two can hold dashes.
    let infix = format!("-{sandbox}-");
    let is_ours = |name: &str| name.contains(&infix) && !name.starts_with("cni-loopback-");
    let mut paths: Vec<_> = entries
        .flatten()
        .filter(|entry| is_ours(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    let mut attachments = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
    attachments.retain(|attachment| attachment.sandbox == sandbox && attachment.interface != "lo");
    // Calico's result names no namespace, and the loopback's always does.
    for attachment in attachments.iter_mut().filter(|attachment| attachment.netns().is_none()) {
        let loopback = read(&dir.join(format!("cni-loopback{infix}lo")));
        attachment.netns = loopback.ok().and_then(|loopback| loopback.netns().map(Into::into));
    }
    if attachments.is_empty() { Err(CacheError::Missing(dir)) } else { Ok(attachments) }
}

fn read(path: &Path) -> Result<Attachment, CacheError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| CacheError::Io(path.into(), error))?;
    Attachment::parse(&bytes).map_err(|problem| CacheError::Invalid(path.into(), problem))
}

impl Attachment {
    fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        match bytes.len() as u64 {
            0 => return Err("is empty"),
            1..=FILE_LIMIT => {}
            _ => return Err("is over 4 MiB"),
        }
        let cached = serde_json::from_slice::<Cached>(bytes).ok().filter(|cached| cached.kind == "cniCacheV1");
        let cached = cached.ok_or("is not in the cniCacheV1 format")?;
        let config = BASE64_STANDARD.decode(&cached.config).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Ok(Self {
            sandbox: cached.container_id,
            network: cached.network_name,
            interface: cached.if_name,
            config: config.ok_or("holds no readable network configuration")?,
            args: cached.cni_args.unwrap_or_default(),
            capability_args: cached.capability_args.unwrap_or_default(),
            result: cached.result,
            netns: cached.netns.filter(|netns| !netns.is_empty()),
        })
    }

    /// containerd before 2.0 records the path only in the result. Plugins compare it as text, so it stays as written.
    pub fn netns(&self) -> Option<&str> {
        let interfaces = self.result["interfaces"].as_array().into_iter().flatten();
        let mut paths = interfaces.filter_map(|interface| interface["sandbox"].as_str());
        self.netns.as_deref().or_else(|| paths.find(|path| path.starts_with('/')))
    }

    /// With `cniVersions`, the runtime chose among several, and the result shows which.
    pub fn cni_version(&self) -> &str {
        let chosen = self.result["cniVersion"].as_str().filter(|_| self.config.contains_key("cniVersions"));
        chosen.or_else(|| self.config.get("cniVersion")?.as_str()).unwrap_or("0.1.0")
    }

    /// A list's plugins, or the one plugin of a plain configuration.
    pub fn plugins(&self) -> Vec<&Map<String, Value>> {
        match self.config.get("plugins").and_then(Value::as_array) {
            Some(plugins) => plugins.iter().filter_map(Value::as_object).collect(),
            None => vec![&self.config],
        }
    }
}
