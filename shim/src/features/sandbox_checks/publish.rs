//! Writes out what the machine has decided to tell and to save. Each writer is a task of its own, so
//! a slow API server or disk holds up no check.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use criscope_base::text;
use criscope_report::{About, Event};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{broadcast, watch};
use tokio::task::spawn_blocking;

use super::notice::Notice;
use super::saved::Saved;
use crate::features::event_queue::EventQueue;
use crate::features::setup::{Activity, Context};
use crate::files;

const EVENT_QUEUE_LIMIT: usize = 512;
const LINE_LIMIT: usize = 2000;

/// Tells of a pod in the log, in its trace, and as an Event.
pub struct Teller {
    activity: broadcast::Sender<Activity>,
    events: EventQueue,
}

impl Teller {
    /// Also returns the task that posts its Events.
    pub fn new(cx: &Context, dropped: Counter) -> (Self, impl Future<Output = ()> + use<>) {
        let (events, posting) = EventQueue::new(cx.api.clone(), EVENT_QUEUE_LIMIT, dropped);
        let teller = Self {
            activity: cx.activity.clone(),
            events,
        };
        (teller, posting)
    }

    pub fn tell(&self, notice: Notice) {
        let Notice {
            pod,
            reason,
            message,
            since,
        } = notice;
        let line = text::one_line(&format!("pod {}: {message}", pod.name), LINE_LIMIT);
        if reason.is_warning() {
            tracing::warn!("{line}");
        } else {
            tracing::info!("{line}");
        }
        let _ = self.activity.send(Activity {
            pod: pod.clone(),
            name: reason.name(),
            start: since,
            end: Timestamp::now(),
            failed: reason.is_warning(),
            message: message.clone(),
        });
        self.events.post(Event {
            about: About::Pod {
                namespace: pod.name.namespace.clone(),
                name: pod.name.name.clone(),
                uid: pod.uid.to_string(),
            },
            warning: reason.is_warning(),
            reason: reason.name().into(),
            message,
        });
    }
}

/// Writes the newest state, unless the file has it. `written` is what the file holds at first.
pub async fn keep_saved(
    path: PathBuf,
    mut written: Vec<u8>,
    mut saved: watch::Receiver<Arc<Saved>>,
) {
    let mut is_failing = false;
    while saved.changed().await.is_ok() {
        let content = saved.borrow_and_update().encode();
        if content == written {
            continue;
        }
        let result = write(path.clone(), content.clone()).await;
        match &result {
            Ok(()) => written = content,
            Err(_) if is_failing => {}
            Err(error) => tracing::warn!("cannot save {}: {error}", path.display()),
        }
        is_failing = result.is_err();
    }
}

pub async fn write(path: PathBuf, content: Vec<u8>) -> io::Result<()> {
    let written = spawn_blocking(move || files::replace(&path, &content, 0o600));
    written.await.unwrap_or(Ok(()))
}
