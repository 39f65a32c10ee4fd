//! Gathers the evidence on one sandbox. It changes nothing, and `criscope check` uses it with no shim.

use std::net::IpAddr;
use std::sync::Arc;

use criscope_proto::admin::{CheckReport, SandboxVerdict, Verdict};
use criscope_proto::cri::{Method, PodSandboxState, PodSandboxStatusResponse};
use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::cni::{self, Answer, Attachment, Plugins};
use super::kernel::{self, Brief, Examination, host_ports};
use super::settings::Settings;
use super::verdict::{Case, Evidence, Finding, Judgement, Memory, Side, Source};
use crate::config::Config;
use crate::pods::{PodIndex, Sandbox, SandboxState, resync};
use crate::runtime::{RuntimeClient, RuntimeError};

/// Sandboxes whose plugins run at once.
pub const CONCURRENCY: usize = 4;
/// IPv6 takes a second or two to accept an address.
pub const SETTLES_IN: SignedDuration = SignedDuration::from_secs(4);

pub struct Checker<'a> {
    pub config: Arc<Config>,
    pub runtime: &'a RuntimeClient,
    pub pods: &'a PodIndex,
    pub cache: Arc<cni::Cache>,
    /// Whether netlink events are being followed.
    pub watching: bool,
}

/// What the runtime says of a sandbox that looks broken.
pub enum Circumstances {
    /// It is being torn down, by someone who did not go through this process.
    Gone,
    Running {
        owns_namespace: bool,
    },
}

impl Checker<'_> {
    async fn attachments(&self, sandbox: &Sandbox) -> Result<Vec<Attachment>, String> {
        let (dir, id) = (self.config.sandbox_checks.cni_cache_dir.clone(), sandbox.id.clone());
        let cache = self.cache.clone();
        blocking(move || cache.attachments(&dir, id.as_str()).map_err(|error| error.to_string())).await
    }

    pub async fn examine(&self, sandbox: &Sandbox, settings: &Settings, memory: &Memory) -> Evidence {
        if let Some(reason) = &settings.exempt {
            return Evidence::Exempt(reason.clone());
        }
        let attachments = match self.attachments(sandbox).await {
            Ok(attachments) => Arc::new(attachments),
            Err(reason) => return Evidence::Unavailable(reason),
        };
        let settled = Timestamp::now().duration_since(sandbox.created) >= SETTLES_IN;
        let (brief, shared) =
            (Brief { veths: memory.veths.clone(), settled, watching: self.watching }, attachments.clone());
        let mut examination = blocking(move || kernel::examine(&shared, &brief)).await;
        if examination.doubts.is_empty() {
            for attachment in attachments.iter() {
                examination.findings.extend(host_ports::examine(attachment).await);
            }
        }
        Evidence::Examined(examination)
    }

    /// The worst answer of any attachment.
    pub async fn ask_plugins(&self, sandbox: &Sandbox, stop: &CancellationToken) -> Answer {
        let config = &self.config.sandbox_checks;
        let attachments = match self.attachments(sandbox).await {
            Ok(attachments) => attachments,
            Err(reason) => return Answer::Unknown(reason),
        };
        let dirs = match config.cni_bin_dirs.is_empty() {
            true => stop.run_until_cancelled(cni::plugin_dirs(self.runtime)).await.unwrap_or_default(),
            false => config.cni_bin_dirs.clone(),
        };
        let (plugins, mut answers) = (Plugins { dirs, timeout: config.plugin_timeout }, Vec::new());
        for attachment in &attachments {
            answers.push(plugins.check(attachment, stop).await);
        }
        answers.into_iter().max().unwrap_or(Answer::Passed)
    }

    /// Asked only when a sandbox looks broken, since a verbose status is costly.
    pub async fn circumstances(&self, sandbox: &Sandbox) -> Result<Circumstances, RuntimeError> {
        let request = |id: &str, verbose| StatusRequest { id: id.into(), verbose };
        match self.runtime.call(Method::PodSandboxStatus, request(sandbox.id.as_str(), false)).await {
            Ok(PodSandboxStatusResponse { status })
                if status.as_ref().is_none_or(|s| s.state() == PodSandboxState::Ready) => {}
            Err(error) if !error.is_not_found() => return Err(error),
            _ => return Ok(Circumstances::Gone),
        }
        // One that has exited counts too: an init container may have set the network up its own way.
        for container in self.pods.containers().into_iter().filter(|container| container.sandbox == sandbox.id) {
            match self
                .runtime
                .call::<VerboseStatus>(Method::ContainerStatus, request(container.id.as_str(), true))
                .await
            {
                Ok(status) if status.has_net_admin() => return Ok(Circumstances::Running { owns_namespace: true }),
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(Circumstances::Running { owns_namespace: false })
    }
}

/// A panic there is a panic here, and so turns the feature off.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_shutting_down)) => std::future::pending().await,
    }
}

#[derive(Message)]
struct StatusRequest {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

/// It holds the container's environment, so it is read for one fact and dropped.
#[derive(Message)]
#[prost(skip_debug)]
struct VerboseStatus {
    #[prost(bytes = "vec", repeated, tag = "2")]
    info: Vec<Vec<u8>>,
}

impl VerboseStatus {
    /// A privileged container has every capability.
    fn has_net_admin(&self) -> bool {
        let values = self.info.iter().flat_map(|entry| criscope_proto::wire::find(entry, &[2]));
        values.filter_map(|json| serde_json::from_slice::<serde_json::Value>(json).ok()).any(|info| {
            let capabilities = info["runtimeSpec"]["process"]["capabilities"]["bounding"].as_array();
            capabilities.is_some_and(|all| all.iter().any(|capability| capability == "CAP_NET_ADMIN"))
        })
    }
}

/// Adds the finding that only a view of the whole node gives: another pod has one of this one's addresses.
pub fn compare_addresses<'a>(own: &mut Examination, others: impl Iterator<Item = (&'a Sandbox, &'a [IpAddr])>) {
    let mut twins = others.filter_map(|(other, held)| Some((other, held.iter().find(|ip| own.held.contains(ip))?)));
    let fault = twins.next().map(|(other, ip)| format!("pod {} has this pod's address, {ip}, too", other.pod.name));
    if !own.held.is_empty() {
        own.findings.push(Finding {
            key: "eth0/unique".into(),
            side: Side::Host,
            source: Source::Kernel,
            promised: true,
            fault,
        });
    }
}

pub fn ready_sandboxes(pods: &PodIndex) -> Vec<Sandbox> {
    pods.sandboxes().into_iter().filter(|sandbox| sandbox.state == SandboxState::Ready).collect()
}

pub fn shown(sandbox: &Sandbox, judgement: &Judgement, repair: Option<String>) -> SandboxVerdict {
    SandboxVerdict {
        id: sandbox.id.to_string(),
        namespace: sandbox.pod.name.namespace.clone(),
        name: sandbox.pod.name.name.clone(),
        verdict: judgement.verdict,
        reasons: judgement.reasons.clone(),
        confirmed: !judgement.confirmed.is_empty(),
        repair,
    }
}

pub fn report(mut sandboxes: Vec<SandboxVerdict>) -> CheckReport {
    sandboxes.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    CheckReport { sandboxes }
}

/// Checks every sandbox of a node that has no shim. With no memory of them, only what ADD promised can fail.
pub async fn audit(config: Config, runtime: &RuntimeClient) -> Result<CheckReport, RuntimeError> {
    let pods = PodIndex::default();
    resync::resync(&pods, runtime).await?;
    let checker = Checker { config: config.into(), runtime, pods: &pods, cache: Arc::default(), watching: false };
    let sandboxes = ready_sandboxes(&pods);
    let gather = async |sandbox| {
        let settings = Settings::of(&checker.config, sandbox, None);
        let memory = Memory { owns_namespace: settings.host_side_only, ..Memory::default() };
        let evidence = Some(checker.examine(sandbox, &settings, &memory).await);
        let answer = match settings.exempt.is_some() || settings.host_side_only {
            true => None,
            false => Some(checker.ask_plugins(sandbox, &CancellationToken::new()).await),
        };
        Case { memory, evidence, answer }
    };
    let mut cases: Vec<Case> = stream::iter(&sandboxes).map(gather).buffered(CONCURRENCY).collect().await;
    let held: Vec<_> =
        cases.iter().map(|case| case.examination().map(|found| found.held.clone()).unwrap_or_default()).collect();

    let mut verdicts = Vec::new();
    for (sandbox, case) in sandboxes.iter().zip(&mut cases) {
        if let Some(Evidence::Examined(own)) = &mut case.evidence {
            let all = sandboxes.iter().zip(held.iter().map(Vec::as_slice));
            compare_addresses(own, all.filter(|(other, _)| other.id != sandbox.id));
        }
        if case.judge().is_some_and(|judgement| judgement.verdict != Verdict::Healthy) {
            match checker.circumstances(sandbox).await? {
                Circumstances::Gone => continue,
                Circumstances::Running { owns_namespace } => case.memory.owns_namespace |= owns_namespace,
            }
        }
        verdicts.extend(case.judge().map(|judgement| shown(sandbox, &judgement, None)));
    }
    Ok(report(verdicts))
}
