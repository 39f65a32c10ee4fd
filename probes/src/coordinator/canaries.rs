//! Replaces canaries, slowly, since old pods keep working when new ones cannot start.

use criscope_proto::probes::report::Verdict;
use criscope_proto::text;
use criscope_report::k8s_openapi::api::core::v1::{self as core, Event};
use criscope_report::kube::Api;
use criscope_report::kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams};

use super::inventory::Pod;
use super::{Complaint, Leader, State, bounded};
use crate::{Millis, millis, now};

const LEAST_AGE: Millis = 600_000;
/// CNI can fail once or twice on a node whose CNI agent is restarting.
const STUCK_AFTER: Millis = 20_000;
/// With this many failing to start, CNI may be failing everywhere, and no working canary is given up.
const STUCK_LIMIT: usize = 2;
const ASKED_ABOUT_LIMIT: usize = 10;
const PAUSE: Millis = 3000;
const CONTROL_SPACING: Millis = 30_000;

/// Those on nodes that are Ready, and have been for long enough to start one.
fn canaries(state: &State) -> impl Iterator<Item = &Pod> {
    let is_settled = |pod: &&Pod| {
        let member = state.evidence.id(&pod.node).map(|id| &state.evidence.members()[id]);
        member.and_then(|member| member.facts.ready_since).is_some_and(|since| now() - since > STUCK_AFTER)
    };
    state.pods.items.values().filter(|pod| pod.is_canary).filter(is_settled)
}

impl Leader {
    pub(super) async fn recycle_canaries(&self) {
        let (mut last, mut complaint) = (now(), Complaint::about("cannot replace a canary"));
        loop {
            tokio::time::sleep(millis(PAUSE)).await;
            self.ask_about_stuck_canaries().await;
            let Some(pod) = self.to_recycle(last).filter(|_| self.election.is_sure()) else { continue };
            last = now();
            let kind = ApiResource::erase::<core::Pod>(&());
            let pods = Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &kind);
            complaint.check(bounded(pods.delete(&pod, &DeleteParams::default())).await);
        }
    }

    fn to_recycle(&self, last: Millis) -> Option<String> {
        let (state, every) = (self.state.lock(), self.config.recycle_every()?.as_millis() as Millis);
        let calm = matches!(state.judge.verdict(), Verdict::Healthy | Verdict::Degraded | Verdict::NodeFault);
        let (running, starting): (Vec<&Pod>, Vec<&Pod>) = canaries(&state).partition(|pod| pod.running);
        let oldest = running.iter().filter(|pod| !state.judge.is_troubled(&pod.node)).min_by_key(|pod| pod.created)?;
        // A node is blamed for a canary that cannot start only once a newer one has started elsewhere.
        let unproved = |stuck: &&Pod| {
            state.canary_errors.contains_key(&stuck.uid) && running.iter().all(|pod| pod.created < stuck.created)
        };
        let as_control =
            starting.iter().any(unproved) && running.len() > 1 && now() - last > CONTROL_SPACING.min(every);
        let due = now() - last >= every && now() - oldest.created >= LEAST_AGE.min(10 * every);
        (calm && starting.len() < STUCK_LIMIT && (due || as_control)).then(|| oldest.name.clone())
    }

    /// Only kubelet's Events tell a failing CNI from a slow pull or a missing volume.
    async fn ask_about_stuck_canaries(&self) {
        let stuck: Vec<String> = {
            let mut state = self.state.lock();
            let stuck = canaries(&state).filter(|pod| pod.addresses.is_empty() && now() - pod.created > STUCK_AFTER);
            let mut stuck: Vec<_> = stuck.map(|pod| pod.uid.clone()).collect();
            state.canary_errors.retain(|uid, _| stuck.contains(uid));
            stuck.retain(|uid| !state.canary_errors.contains_key(uid));
            stuck
        };
        for uid in fastrand::choose_multiple(stuck, ASKED_ABOUT_LIMIT) {
            let about = ListParams::default()
                .fields(&format!("involvedObject.uid={uid},reason=FailedCreatePodSandBox"))
                .limit(5);
            let events = bounded(Api::<Event>::namespaced(self.client.clone(), &self.namespace).list(&about)).await;
            let mut messages = events.into_iter().flatten().filter_map(|event| event.message);
            if let Some(message) = messages.find(|message| message.contains("network")) {
                // What comes before names the sandbox, and differs with each try.
                let cause = message.split_once("\": ").map_or(&*message, |(_, cause)| cause);
                let mut state = self.state.lock();
                state.canary_errors.insert(uid, text::one_line(cause, 300));
                state.changed = true;
            }
        }
    }
}
