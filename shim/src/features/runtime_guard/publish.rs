//! Tells of what is stuck: in the log, a metric, the pod's trace and Events, and the node's condition.

use std::time::Duration;

use criscope_base::text;
use criscope_report::{
    About, ApiError, Condition, ConditionType, Event, NodeApi, remove_condition,
};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{broadcast, watch};
use tokio::time::sleep;

use super::events::Stuck;
use crate::budget::{Budget, Rate};
use crate::features::event_queue::{EventQueue, write_condition};
use crate::features::setup::{Activity, Context};

const REASON: &str = "RuntimeCallStuck";
/// Of log lines and Events. When the runtime hangs, every pod's calls are stuck.
const ANNOUNCEMENTS: Rate = Rate {
    burst: 20,
    per_minute: 6.0,
};
const WRITE_SPACING: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(300);
const LINE_LIMIT: usize = 1000;

pub struct Publisher {
    activity: broadcast::Sender<Activity>,
    events: EventQueue,
    /// `None` for no condition.
    condition: watch::Sender<Option<Condition>>,
    count: Gauge,
    budget: Budget,
}

impl Publisher {
    /// Also returns the task that writes to the API server, so that a slow one holds nothing up.
    pub fn new(cx: &Context, events_dropped: Counter) -> (Self, impl Future<Output = ()> + use<>) {
        let count = Gauge::default();
        cx.registry().register(
            "runtime_calls_stuck",
            "Calls that hang or keep failing",
            count.clone(),
        );
        let limit = ANNOUNCEMENTS.burst as usize;
        let (events, posting) = EventQueue::new(cx.api.clone(), limit, events_dropped.clone());
        let is_enabled = cx.config().runtime_guard.enabled;
        let (condition, wanted) = watch::channel(is_enabled.then(|| condition(&[], false)));
        let api = cx.api.clone();
        let writers = async move {
            tokio::join!(posting, keep_condition(wanted, &api, &events_dropped));
        };
        let publisher = Self {
            activity: cx.activity.clone(),
            events,
            condition,
            count,
            budget: Budget::default(),
        };
        (publisher, writers)
    }

    pub fn enable(&self, is_enabled: bool) {
        if self.condition.borrow().is_some() != is_enabled {
            self.condition
                .send_replace(is_enabled.then(|| condition(&[], false)));
        }
    }

    pub fn show(&self, stuck: &[Stuck], runtime_hangs: bool) {
        self.count.set(stuck.len() as i64);
        let new = condition(stuck, runtime_hangs);
        let update = |wanted: &mut Option<Condition>| {
            wanted
                .as_mut()
                .is_some_and(|wanted| std::mem::replace(wanted, new.clone()) != new)
        };
        self.condition.send_if_modified(update);
    }

    pub fn announce(&mut self, stuck: &Stuck) {
        let (message, now) = (
            text::one_line(&stuck.view().to_string(), LINE_LIMIT),
            Timestamp::now(),
        );
        let is_allowed = self.budget.take(ANNOUNCEMENTS, now);
        if is_allowed {
            tracing::warn!("{message}");
        }
        let Some(pod) = &stuck.pod else { return };
        let _ = self.activity.send(Activity {
            pod: pod.clone(),
            name: REASON,
            start: now.saturating_sub(stuck.since.elapsed()).unwrap_or(now),
            end: now,
            failed: true,
            message: message.clone(),
        });
        if is_allowed {
            let (name, uid) = (pod.name.clone(), pod.uid.to_string());
            let about = About::Pod {
                namespace: name.namespace,
                name: name.name,
                uid,
            };
            self.events.post(Event {
                about,
                warning: true,
                reason: REASON.into(),
                message,
            });
        } else {
            self.events.count_dropped();
        }
    }
}

/// Its message has no times in it, so that it is written only when something has changed.
fn condition(stuck: &[Stuck], runtime_hangs: bool) -> Condition {
    let (reason, message) = match stuck {
        [] => ("NoCallStuck", "The runtime answers every call".into()),
        [first, ..] if runtime_hangs => ("RuntimeHung", first.cause.clone()),
        [first, rest @ ..] => {
            let of = first
                .pod
                .as_ref()
                .map(|pod| format!(" of {}", pod.name))
                .unwrap_or_default();
            let more = (!rest.is_empty()).then_some("; `criscope status` lists more");
            let method = first.method.name();
            (
                "CallsStuck",
                format!(
                    "{method}{of} is stuck: {}{}",
                    first.cause,
                    more.unwrap_or_default()
                ),
            )
        }
    };
    Condition {
        kind: ConditionType::RuntimeProblem,
        problem: !stuck.is_empty(),
        reason: reason.into(),
        message: text::one_line(&message, LINE_LIMIT),
    }
}

/// It has no heartbeat, so that an idle node wakes for nothing.
async fn keep_condition(
    mut wanted: watch::Receiver<Option<Condition>>,
    api: &NodeApi,
    events_dropped: &Counter,
) {
    let mut retry = FIRST_RETRY;
    loop {
        let condition = wanted.borrow_and_update().clone();
        // A node that has not joined yet has no stale condition, and gets ours with the next change.
        let has_failed = write(condition, api, events_dropped)
            .await
            .is_err_and(|error| !error.is_absent());
        let changed = match has_failed {
            true => tokio::time::timeout(retry, wanted.changed())
                .await
                .unwrap_or(Ok(())),
            false => wanted.changed().await,
        };
        if changed.is_err() {
            return;
        }
        retry = if has_failed {
            LAST_RETRY.min(retry * 2)
        } else {
            FIRST_RETRY
        };
        // Calls become stuck, and come free, in bursts.
        sleep(WRITE_SPACING).await;
    }
}

async fn write(
    condition: Option<Condition>,
    api: &NodeApi,
    events_dropped: &Counter,
) -> Result<(), ApiError> {
    if let Some(condition) = condition {
        return write_condition(api, &condition, events_dropped).await;
    }
    let session = api.session().await?;
    remove_condition(
        &session.client,
        &session.node,
        ConditionType::RuntimeProblem,
    )
    .await
}
