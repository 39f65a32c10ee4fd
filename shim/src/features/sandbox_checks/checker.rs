//! One check of one sandbox. It changes nothing.

use criscope_proto::admin::{CheckReport, SandboxVerdict, Verdict};
use criscope_proto::cri::Lookup;
use criscope_proto::cri::keys::SANDBOX_CHECKS;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::cni::{self, Answer, Plugins};
use crate::config::SandboxChecks;
use crate::pods::{PodIndex, Sandbox, SandboxState, resync};
use crate::runtime::{RuntimeClient, RuntimeError};

/// Sandboxes checked at once.
pub const CONCURRENCY: usize = 4;

pub struct Checker {
    cache_dir: std::path::PathBuf,
    plugins: Plugins,
}

impl Checker {
    pub async fn new(config: &SandboxChecks, runtime: &RuntimeClient) -> Self {
        let dirs = match config.cni_bin_dirs.is_empty() {
            true => cni::plugin_dirs(runtime).await,
            false => config.cni_bin_dirs.clone(),
        };
        Self { cache_dir: config.cni_cache_dir.clone(), plugins: Plugins { dirs, timeout: config.plugin_timeout } }
    }

    pub async fn check(&self, sandbox: &Sandbox, stop: &CancellationToken) -> SandboxVerdict {
        let (verdict, reasons) = self.judge(sandbox, stop).await;
        let name = sandbox.pod.name.clone();
        SandboxVerdict { id: sandbox.id.to_string(), namespace: name.namespace, name: name.name, verdict, reasons }
    }

    async fn judge(&self, sandbox: &Sandbox, stop: &CancellationToken) -> (Verdict, Vec<String>) {
        if sandbox.host_network == Some(true) {
            return (Verdict::Unsupported, vec!["the pod uses the host's network".into()]);
        }
        if sandbox.pod.annotations.lookup(SANDBOX_CHECKS).is_some_and(|value| value.eq_ignore_ascii_case("disabled")) {
            return (Verdict::Unsupported, vec![format!("the pod's {SANDBOX_CHECKS} annotation turns checks off")]);
        }
        let attachments = match cni::attachments(&self.cache_dir, sandbox.id.as_str()) {
            Ok(attachments) => attachments,
            Err(error) => return (Verdict::Unknown, vec![error.to_string()]),
        };
        let mut found = Vec::new();
        for attachment in &attachments {
            found.push(match self.plugins.check(attachment, stop).await {
                Answer::Passed => (Verdict::Healthy, None),
                Answer::Failed(reason) => (Verdict::Broken, Some(reason)),
                Answer::Unknown(reason) => (Verdict::Unknown, Some(reason)),
                Answer::Unsupported(reason) => (Verdict::Unsupported, Some(reason)),
            });
        }
        let mut by_weight = [Verdict::Broken, Verdict::Unknown, Verdict::Healthy].into_iter();
        let verdict = by_weight.find(|verdict| found.iter().any(|(found, _)| found == verdict));
        (verdict.unwrap_or(Verdict::Unsupported), found.into_iter().filter_map(|(_, reason)| reason).collect())
    }
}

pub fn ready_sandboxes(pods: &PodIndex) -> Vec<Sandbox> {
    pods.sandboxes().into_iter().filter(|sandbox| sandbox.state == SandboxState::Ready).collect()
}

pub fn report(mut sandboxes: Vec<SandboxVerdict>) -> CheckReport {
    sandboxes.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    CheckReport { sandboxes }
}

/// Checks every sandbox of a node that has no shim.
pub async fn audit(config: &SandboxChecks, runtime: &RuntimeClient) -> Result<CheckReport, RuntimeError> {
    let pods = PodIndex::default();
    resync::resync(&pods, runtime).await?;
    let (checker, never) = (Checker::new(config, runtime).await, CancellationToken::new());
    let sandboxes = ready_sandboxes(&pods);
    let checks = stream::iter(&sandboxes).map(|sandbox| checker.check(sandbox, &never));
    let mut verdicts: Vec<_> = checks.buffer_unordered(CONCURRENCY).collect().await;
    // With no shim to tell us, a pod that was deleted during its check would look broken.
    resync::resync(&pods, runtime).await?;
    verdicts.retain(|verdict| pods.sandbox(&verdict.id).is_some_and(|sandbox| sandbox.state == SandboxState::Ready));
    Ok(report(verdicts))
}
