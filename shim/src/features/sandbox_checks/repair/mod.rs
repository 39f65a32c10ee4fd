//! Has kubelet recreate a broken sandbox. The shim stops nothing itself: it shows the sandbox as not ready, and
//! kubelet does the rest, with preStop and grace.

pub mod edit;
pub mod policy;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use criscope_report::ApiError;
use criscope_report::k8s_openapi::api::core::v1::Pod as ApiPod;
use criscope_report::kube::api::{Api, DeleteParams, EvictParams, PostParams};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{sleep, timeout};

use super::SandboxChecks;
use super::settings::Settings;
use super::state::{State, Watched};
use crate::config::Action;
use crate::pods::specs::{self, PodSpec};
use crate::pods::{Pod, Sandbox, SandboxId, SandboxState};
use policy::{Objection, Outcome, Progress, Repair};

const PACE: Duration = Duration::from_millis(200);
const WHILE_BUSY: Duration = Duration::from_secs(1);
/// How often the API server is asked again about a pod that it ruled out.
const ASK_AGAIN: SignedDuration = SignedDuration::from_secs(10);
/// How long the next repair waits for the API server to hear of the last, so that disruption budgets count it.
const API_CATCH_UP: SignedDuration = SignedDuration::from_secs(15);

impl SandboxChecks {
    pub(super) async fn repair(self: Arc<Self>) {
        let (mut changed, mut asked) = (self.changed.subscribe(), HashMap::<SandboxId, Timestamp>::new());
        loop {
            self.follow_current();
            asked.retain(|_, at| Timestamp::now().duration_since(*at) < ASK_AGAIN);
            if let Some(sandbox) = self.candidates().into_iter().find(|sandbox| !asked.contains_key(&sandbox.id)) {
                asked.insert(sandbox.id.clone(), Timestamp::now());
                let permission = self.permission(&sandbox).await;
                self.decide(&sandbox, permission);
            }
            sleep(PACE).await;
            let busy =
                |state: &State| state.repairs.current.is_some() || state.watched.values().any(|w| w.strikes.is_some());
            let patience = if busy(&self.state.lock()) { WHILE_BUSY } else { Duration::MAX };
            let _ = timeout(patience, changed.changed()).await;
        }
    }

    /// The sandboxes to which the node itself has no objection, longest broken first.
    fn candidates(&self) -> Vec<Sandbox> {
        let (mut state, now) = (self.state.lock(), Timestamp::now());
        let State { watched, repairs, add_failures, .. } = &mut *state;
        let mut candidates = Vec::new();
        for watched in
            watched.values_mut().filter(|watched| watched.has_failed_repeatedly(now) && repairs.current.is_none())
        {
            if self.settings(&watched.sandbox).action != Action::Recreate {
                continue;
            }
            let pod = &watched.sandbox.pod.uid;
            let objection = self.cx.specs.get(pod).and_then(|spec| policy::objection_to(&spec));
            match objection.or(repairs.objection(
                pod,
                watched.case.memory.was_healthy,
                add_failures.current(now) > 0,
                now,
            )) {
                Some(objection) => self.object(watched, &objection),
                // It may have mended itself since it was last looked at.
                None if watched.kernel.last.is_some_and(|last| last.elapsed() > WHILE_BUSY * 3) => {
                    watched.kernel.request(Duration::ZERO, Duration::ZERO);
                    self.wake.notify_one();
                }
                None => candidates.push((watched.strikes.map(|(_, since)| since), watched.sandbox.clone())),
            }
        }
        candidates.sort_by_key(|(since, _)| *since);
        candidates.into_iter().map(|(_, sandbox)| sandbox).collect()
    }

    /// A CNI plugin that needs the API server cannot make a new sandbox without it, so it has to answer now.
    async fn permission(&self, sandbox: &Sandbox) -> Result<PodSpec, Objection> {
        let failed = |error: ApiError| Objection::Api(error.to_string());
        let (session, name) = (self.cx.api.session().await.map_err(failed)?, &sandbox.pod.name);
        let spec = specs::read_now(&session, name).await.map_err(failed)?;
        if let Some(objection) = policy::objection_to(&spec) {
            return Err(objection);
        } else if spec.pod.uid != sandbox.pod.uid {
            return Err(Objection::Terminating);
        } else if Settings::of(&self.cx.config(), sandbox, Some(&spec.pod)).action != Action::Recreate {
            return Err(Objection::ReportOnly);
        }
        // It is a dry run by the request and by its body, since a real one would delete the pod.
        let dry_run = EvictParams {
            delete_options: Some(DeleteParams::default().dry_run()),
            post_options: PostParams { dry_run: true, ..PostParams::default() },
        };
        match Api::<ApiPod>::namespaced(session.client, &name.namespace)
            .evict(&name.name, &dry_run)
            .await
            .map_err(ApiError::from)
        {
            Ok(_) => Ok(spec),
            Err(error) if error.code() == Some(429) => Err(Objection::Disruption),
            Err(error) => Err(failed(error)),
        }
    }

    fn decide(&self, sandbox: &Sandbox, permission: Result<PodSpec, Objection>) {
        let (mut state, now) = (self.state.lock(), Timestamp::now());
        let State { watched, repairs, add_failures, .. } = &mut *state;
        let Some(watched) = watched.get_mut(&sandbox.id).filter(|watched| watched.has_failed_repeatedly(now)) else {
            return;
        };
        let Some(judgement) = watched.judgement.clone() else { return };
        match permission {
            Err(objection) => self.object(watched, &objection),
            Ok(_) if add_failures.current(now) > 0 => {}
            Ok(spec) => {
                repairs.begin(&spec, sandbox.id.clone(), judgement.confirmed, watched.case.memory.passed.clone(), now);
                watched.repair = Some("kubelet is recreating it".into());
                self.metrics.repair("started");
                let message =
                    format!("Having kubelet recreate the pod's sandbox, because {}", judgement.reasons.join("; "));
                self.tell(&sandbox.pod, true, "SandboxRecreating", message, now);
                self.changed.send_replace(());
            }
        }
    }

    fn object(&self, watched: &mut Watched, objection: &Objection) {
        let note = format!("not recreated: {objection}");
        if watched.repair.replace(note.clone()) != Some(note) {
            self.metrics.repair("held_back");
            self.tell_within_budget(
                watched,
                true,
                "SandboxRepairHeldBack",
                format!("The pod is not recreated: {objection}"),
            );
        }
    }

    fn follow_current(&self) {
        let (mut state, now) = (self.state.lock(), Timestamp::now());
        let Some(progress) = state.repairs.current.as_ref().and_then(|repair| self.progress(&state, repair, now))
        else {
            return;
        };
        let Some((repair, outcome)) = state.repairs.advance(progress, now) else { return };
        let (label, warning, reason, message) = match outcome {
            Outcome::Helped => {
                ("helped", false, "SandboxRepaired", "The pod has a new sandbox, and its network is healthy")
            }
            Outcome::InVain => {
                ("in_vain", true, "SandboxRepairFailed", "A new sandbox did not help; repairs on this node are halted")
            }
            Outcome::Withdrawn => (
                "withdrawn",
                true,
                "SandboxRepairFailed",
                "kubelet did not stop the sandbox, so it is shown as ready again",
            ),
            Outcome::Abandoned => {
                ("abandoned", false, "SandboxRepairAbandoned", "The pod was deleted during its repair")
            }
        };
        self.metrics.repair(label);
        let pod = Arc::new(Pod { uid: repair.pod, name: repair.name, labels: Vec::new(), annotations: Vec::new() });
        self.tell(&pod, warning, reason, message.into(), repair.began);
        self.changed.send_replace(());
    }

    fn progress(&self, state: &State, repair: &Repair, now: Timestamp) -> Option<Progress> {
        let spec = self.cx.specs.get(&repair.pod);
        let successor =
            state.watched.values().find(|new| new.sandbox.pod.uid == repair.pod && new.sandbox.id != repair.sandbox);
        let counted = |new: &Watched| {
            spec.as_ref().is_some_and(|spec| spec.restarts() > repair.restarts)
                || now.duration_since(new.sandbox.created) > API_CATCH_UP
        };
        let old = self.cx.pods.sandbox(repair.sandbox.as_str()).map(|old| old.state);
        self.cx.pods.is_synced().then(|| match successor {
            Some(new) if new.has_failed_repeatedly(now) => Progress::BackBroken,
            Some(new) if new.judgement.as_ref().is_some_and(|judgement| judgement.sound.is_some()) && counted(new) => {
                Progress::BackHealthy
            }
            _ if spec.as_ref().map_or(self.cx.specs.is_synced(), |spec| spec.deleting) => Progress::PodGone,
            None if old == Some(SandboxState::Ready) => Progress::NotStopped,
            _ => Progress::Underway,
        })
    }
}
