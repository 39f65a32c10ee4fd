//! Watches whether kubelet does publish the IPs, and turns the feature off if it keeps failing to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::mpsc;

use super::trust::Trust;
use crate::features::setup::{Activity, Context};
use crate::pods::{Pod, specs};

/// kubelet's own retry of a failed sync comes after 10 s, so an IP that takes longer shows that we delayed the pod.
const PUBLISHED_WITHIN: Duration = Duration::from_secs(10);
/// Pods whose outcome is being watched. Past this, it goes unverified.
const WATCH_LIMIT: usize = 512;

pub struct Verifier {
    cx: Context,
    trust: Mutex<Trust>,
    queue: mpsc::Sender<Arc<Pod>>,
    outcomes: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Verifier {
    pub fn new(cx: Context) -> (Arc<Self>, mpsc::Receiver<Arc<Pod>>) {
        let (queue, queued) = mpsc::channel(WATCH_LIMIT);
        let outcomes = Family::default();
        let help = "Pods whose IP kubelet was made to publish early";
        cx.registry().register("early_ips", help, outcomes.clone());
        let verifier = Self {
            cx,
            trust: Mutex::default(),
            queue,
            outcomes,
        };
        (verifier.into(), queued)
    }

    pub fn trusts_kubelet(&self) -> bool {
        self.trust.lock().holds(Instant::now())
    }

    /// For `criscope status`.
    pub fn counts(&self) -> String {
        let (published, late) = (self.count("published").get(), self.count("late").get());
        format!("{published} published early, {late} late")
    }

    /// For a pod whose first sync has been ended.
    pub fn watch(&self, pod: Arc<Pod>) {
        if let Err(full) = self.queue.try_send(pod) {
            tracing::debug!(pod = %full.into_inner().name, "too many early IPs to watch this one");
            self.count("unverified").inc();
        }
    }

    pub async fn verify_all(self: Arc<Self>, mut queued: mpsc::Receiver<Arc<Pod>>) {
        let pods = futures_util::stream::poll_fn(|cx| queued.poll_recv(cx));
        pods.for_each_concurrent(WATCH_LIMIT, |pod| self.verify(pod))
            .await;
    }

    pub async fn trust_again_at_reloads(self: Arc<Self>) {
        let mut config = self.cx.config.clone();
        while config.changed().await.is_ok() {
            tracing::debug!("a reload forgets kubelet's failures to publish IPs early");
            *self.trust.lock() = Trust::default();
        }
    }

    fn count(&self, outcome: &'static str) -> Counter {
        self.outcomes.get_or_create(&[("outcome", outcome)]).clone()
    }

    async fn verify(&self, pod: Arc<Pod>) {
        let (start, began) = (Timestamp::now(), Instant::now());
        let published = self.is_published(&pod).await;
        let outcome = match published {
            Some(true) => "published",
            Some(false) => "late",
            None => "unverified",
        };
        tracing::debug!(pod = %pod.name, outcome, after = ?began.elapsed(), "watched for an early IP");
        self.count(outcome).inc();
        let Some(published) = published else { return };
        if self.trust.lock().record(published, began, Instant::now()) {
            tracing::warn!(
                "early pod IPs are off for an hour: kubelet keeps failing to publish them"
            );
        }
        let message = match published {
            true => "kubelet published the pod's IP before starting its containers",
            false => "kubelet did not publish the pod's IP early",
        };
        let activity = Activity {
            pod,
            name: "EarlyPodIP",
            start,
            end: Timestamp::now(),
            failed: !published,
            message: message.into(),
        };
        let _ = self.cx.activity.send(activity);
    }

    /// `None` if the API server cannot say, which is no fault of kubelet's.
    async fn is_published(&self, pod: &Pod) -> Option<bool> {
        let mut changes = self.cx.specs.changes();
        let seen =
            changes.wait_for(|()| self.cx.specs.get(&pod.uid).is_some_and(|spec| spec.has_ip));
        if tokio::time::timeout(PUBLISHED_WITHIN, seen).await.is_ok() {
            return Some(true);
        }
        let spec = specs::read_now(&self.cx.api.session().await.ok()?, &pod.name)
            .await
            .ok()?;
        (spec.pod.uid == pod.uid && !spec.is_ending()).then_some(spec.has_ip)
    }
}

#[tokio::test(start_paused = true)]
async fn pods_past_those_that_are_watched_and_those_that_wait_are_counted_as_unverified() {
    let dir = tempfile::tempdir().unwrap();
    let (verifier, queue) = Verifier::new(Context::example(dir.path()));
    tokio::spawn(verifier.clone().verify_all(queue));
    let pod = specs::PodSpec::example().pod;
    for (count, unverified) in [(512, 0), (512, 0), (4096, 4096)] {
        (0..count).for_each(|_| verifier.watch(pod.clone()));
        // The clock stands still until every task waits.
        tokio::time::sleep(Duration::from_millis(1)).await;
        assert_eq!(verifier.count("unverified").get(), unverified);
    }
    assert!(verifier.trusts_kubelet());
}
