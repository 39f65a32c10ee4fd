//! libcni's record of each ADD. The file in `/etc/cni/net.d` may have changed since, so this is what CHECK is given.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};

const FILE_LIMIT: u64 = 4 << 20;
/// Two changes to a directory this close together can leave it with one time.
const STAMP_GRAIN: Duration = Duration::from_secs(2);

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

/// Listing the directory for each check would make a round of checks grow with the square of the pods.
#[derive(Default)]
pub struct Cache(Mutex<Option<Listing>>);

struct Listing {
    /// The directory's device and inode, and when it last changed.
    stamp: (u64, u64, SystemTime),
    names: Arc<[String]>,
}

impl Cache {
    /// Every attachment of a sandbox but its loopback. Never an empty list.
    pub fn attachments(&self, cache_dir: &Path, sandbox: &str) -> Result<Vec<Attachment>, CacheError> {
        let dir = cache_dir.join("results");
        let names = self.names(&dir).map_err(|error| CacheError::Io(dir.clone(), error))?;
        // NETWORK-SANDBOX-INTERFACE, where the other two can hold dashes.
        let infix = format!("-{sandbox}-");
        let mut ours: Vec<_> =
            names.iter().filter(|name| !name.starts_with("cni-loopback-") && name.contains(&infix)).collect();
        ours.sort();
        let mut attachments = ours.iter().map(|name| read(&dir.join(name))).collect::<Result<Vec<_>, _>>()?;
        attachments.retain(|attachment| attachment.sandbox == sandbox && attachment.interface != "lo");
        // Calico's result names no namespace, and the loopback's always does.
        for attachment in attachments.iter_mut().filter(|attachment| attachment.netns().is_none()) {
            let loopback = read(&dir.join(format!("cni-loopback{infix}lo")));
            attachment.netns = loopback.ok().and_then(|loopback| loopback.netns().map(Into::into));
        }
        if attachments.is_empty() { Err(CacheError::Missing(dir)) } else { Ok(attachments) }
    }

    fn names(&self, dir: &Path) -> io::Result<Arc<[String]>> {
        let metadata = fs::metadata(dir)?;
        let stamp = (metadata.dev(), metadata.ino(), metadata.modified()?);
        if let Some(listing) = self.0.lock().as_ref().filter(|listing| listing.stamp == stamp) {
            return Ok(listing.names.clone());
        }
        let settled = stamp.2.elapsed().is_ok_and(|age| age > STAMP_GRAIN);
        let entries = fs::read_dir(dir)?.flatten();
        let names: Arc<[_]> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        *self.0.lock() = settled.then(|| Listing { stamp, names: names.clone() });
        Ok(names)
    }
}

fn read(path: &Path) -> Result<Attachment, CacheError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| CacheError::Io(path.into(), error))?;
    Attachment::parse(&bytes).map_err(|problem| CacheError::Invalid(path.into(), problem))
}

impl Attachment {
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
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
