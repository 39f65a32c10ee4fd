//! A client built from a kubeconfig, and knowing when to build it again. Everything here blocks.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kube::client::ClientBuilder;
use kube::config::{
    ExecConfig, ExecInteractiveMode, KubeConfigOptions, Kubeconfig, KubeconfigError,
};
use kube::{Client, Config};
use tower::layer::layer_fn;

use super::guard::{Guard, Health};
use super::kubeconfig;
use crate::error::ApiError;

const FILE_LIMIT: u64 = 4 << 20;
const TIMEOUT_PROGRAM: &str = "/usr/bin/timeout";
const PLUGIN_LIMIT: &str = "10";

pub struct Credentials {
    pub kubeconfig: PathBuf,
    pub client: Client,
    pub health: Arc<Health>,
    /// Each digest is taken before kube reads the file, so a change in between costs a rebuild and is never missed.
    files: Vec<(PathBuf, u64)>,
}

impl Credentials {
    /// Needs a tokio runtime's blocking thread.
    pub fn load(path: PathBuf) -> Result<Self, ApiError> {
        let unusable = |error| ApiError::Unusable {
            path: path.clone(),
            reason: describe(&error).into(),
        };
        let text = read(&path)?;
        let mut files = vec![(path.clone(), hash(&text))];
        let kubeconfig =
            kubeconfig::parse(&text, path.parent().unwrap_or(&path)).map_err(|error| {
                ApiError::Unusable {
                    path: path.clone(),
                    reason: format!("it is not a valid kubeconfig: {error}"),
                }
            })?;
        for file in named_files(&kubeconfig) {
            files.push((file.into(), digest(Path::new(file))?));
        }
        let names_proxy = kubeconfig
            .clusters
            .iter()
            .flat_map(|named| &named.cluster)
            .any(|c| c.proxy_url.is_some());
        let mut config = tokio::runtime::Handle::current()
            .block_on(Config::from_custom_kubeconfig(
                kubeconfig,
                &KubeConfigOptions::default(),
            ))
            .map_err(unusable)?;
        // Like kubelet, never send loopback traffic to the environment's proxy.
        if !names_proxy && config.cluster_url.host().is_some_and(is_loopback) {
            config.proxy_url = None;
        }
        // Callers pace their own retries; kube's would spend the time limit and hide the server's answer.
        config.default_retry = false;
        if let Some(exec) = &mut config.auth_info.exec {
            restrain(exec);
        }
        let health = Arc::new(Health::default());
        let guard = layer_fn(|inner| Guard {
            inner,
            health: health.clone(),
        });
        let client = ClientBuilder::try_from(config)?.with_layer(&guard).build();
        Ok(Self {
            kubeconfig: path,
            client,
            health,
            files,
        })
    }

    pub fn are_stale(&self) -> bool {
        self.health.was_unauthorized()
            || self
                .client
                .valid_until()
                .is_some_and(|end| end <= jiff::Timestamp::now())
            || self
                .files
                .iter()
                .any(|(path, before)| digest(path).ok() != Some(*before))
    }
}

/// Of the content, so that a swapped link and a rewrite in place both show.
fn digest(path: &Path) -> Result<u64, ApiError> {
    read(path).map(|content| hash(&content))
}

fn read(path: &Path) -> Result<Vec<u8>, ApiError> {
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut content))
        .map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => ApiError::Missing(path.into()),
            _ => ApiError::Unusable {
                path: path.into(),
                reason: cause.to_string(),
            },
        })?;
    // kube reads the files that a kubeconfig names again, with no limit of its own.
    if content.len() as u64 > FILE_LIMIT {
        return Err(ApiError::Unusable {
            path: path.into(),
            reason: "it is over 4 MiB".into(),
        });
    }
    Ok(content)
}

fn hash(content: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    hasher.finish()
}

/// The files that the current context reads. Data given inline wins over a file.
fn named_files(kubeconfig: &Kubeconfig) -> Vec<&String> {
    let current = kubeconfig
        .contexts
        .iter()
        .find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let Some(context) = current.and_then(|named| named.context.as_ref()) else {
        return Vec::new();
    };
    let cluster = kubeconfig
        .clusters
        .iter()
        .find(|named| named.name == context.cluster);
    let user = kubeconfig
        .auth_infos
        .iter()
        .find(|named| Some(&named.name) == context.user.as_ref());
    let mut files = Vec::new();
    if let Some(cluster) = cluster.and_then(|named| named.cluster.as_ref()) {
        files.extend(
            cluster
                .certificate_authority
                .as_ref()
                .filter(|_| cluster.certificate_authority_data.is_none()),
        );
    }
    if let Some(user) = user.and_then(|named| named.auth_info.as_ref()) {
        files.extend(
            user.client_certificate
                .as_ref()
                .filter(|_| user.client_certificate_data.is_none()),
        );
        files.extend(
            user.client_key
                .as_ref()
                .filter(|_| user.client_key_data.is_none()),
        );
        files.extend(user.token_file.as_ref().filter(|_| user.token.is_none()));
    }
    files.retain(|file| !file.is_empty());
    files
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// kube gives a plugin our standard error, which is the log, and waits for it for ever, on a thread that nothing can stop.
fn restrain(exec: &mut ExecConfig) {
    exec.interactive_mode = Some(ExecInteractiveMode::Never);
    if let Some(plugin) = exec
        .command
        .take_if(|_| Path::new(TIMEOUT_PROGRAM).exists())
    {
        exec.command = Some(TIMEOUT_PROGRAM.into());
        exec.args
            .get_or_insert_default()
            .splice(..0, ["-s", "KILL", PLUGIN_LIMIT, &plugin].map(String::from));
    }
}

fn describe(error: &KubeconfigError) -> &'static str {
    use KubeconfigError::*;
    match error {
        CurrentContextNotSet | LoadContext(_) => "it has no current context",
        LoadClusterOfContext(_) | MissingClusterUrl | ParseClusterUrl(_) => {
            "its context names no valid server"
        }
        LoadCertificateAuthority(_) | ParseCertificates(_) => {
            "its certificate authority cannot be loaded"
        }
        LoadClientCertificate(_) | LoadClientKey(_) => {
            "its client certificate or key cannot be loaded"
        }
        ParseProxyUrl(_) | ParseNoProxy(_) => "the proxy settings are not valid",
        _ => "it is not a valid kubeconfig",
    }
}
