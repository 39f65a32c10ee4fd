//! A feature's Events on their way to the API server, and the count of those that do not get there.

use std::time::Duration;

use criscope_report::conditions::write_condition_or_tell;
use criscope_report::{ApiError, Condition, Event, NodeApi, post_event};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::mpsc;
use tokio::time::sleep;

/// Between two Events of one feature.
const PAUSE: Duration = Duration::from_millis(100);

pub struct EventQueue {
    queue: mpsc::Sender<Event>,
    dropped: Counter,
}

impl EventQueue {
    /// Also returns the task that posts them, so that a slow API server holds nothing else up.
    pub fn new(api: NodeApi, limit: usize, dropped: Counter) -> (Self, impl Future<Output = ()>) {
        let (queue, queued) = mpsc::channel(limit);
        let posting = post_all(queued, api, dropped.clone());
        (Self { queue, dropped }, posting)
    }

    pub fn post(&self, event: Event) {
        if self.queue.try_send(event).is_err() {
            self.count_dropped();
        }
    }

    /// For one that was over its budget.
    pub fn count_dropped(&self) {
        self.dropped.inc();
    }
}

async fn post_all(mut queued: mpsc::Receiver<Event>, api: NodeApi, dropped: Counter) {
    while let Some(event) = queued.recv().await {
        let posted = async {
            let session = api.session().await?;
            post_event(&session.client, &session.node, event).await
        };
        match posted.await {
            Err(error) if !error.is_absent() => {
                tracing::debug!(%error, "an Event was not written");
                dropped.inc();
            }
            _ => {}
        }
        sleep(PAUSE).await;
    }
}

/// A change of its status has an Event too, which `dropped` counts if it fails.
pub async fn write_condition(
    api: &NodeApi,
    condition: &Condition,
    dropped: &Counter,
) -> Result<(), ApiError> {
    let (session, count) = (api.session().await?, || _ = dropped.inc());
    write_condition_or_tell(&session.client, &session.node, condition, count).await
}

#[tokio::test(start_paused = true)]
async fn an_event_that_finds_no_room_is_counted_and_one_on_a_node_with_no_credentials_is_not() {
    let (dir, dropped) = (tempfile::tempdir().unwrap(), Counter::default());
    let api = NodeApi::new(Some(dir.path().join("kubeconfig")), None);
    let (events, posting) = EventQueue::new(api, 2, dropped.clone());
    for _ in 0..20 {
        events.post(Event {
            about: criscope_report::About::Node,
            warning: false,
            reason: "Why".into(),
            message: String::new(),
        });
    }
    drop(events);
    posting.await;
    assert_eq!(dropped.get(), 18);
}
