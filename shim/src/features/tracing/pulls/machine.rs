//! When to look at the open pulls, and what to say of each.

use std::collections::BTreeMap;
use std::time::Duration;

use criscope_base::text;
use criscope_report::{About, Event as PodEvent};
use jiff::{SignedDuration, Timestamp};

use super::history::{History, Pace, elapsed};
use super::look::{Digest, Look};
use super::standing::{self, Standing};
use super::{tie, words};
use crate::budget::{Budget, Rate};
use crate::features::tracing::followed::OpenCall;

/// Also the time before the first look, so that a quick pull costs nothing.
const LOOK_EVERY: SignedDuration = SignedDuration::from_secs(2);
const AFTER_FAILURE: SignedDuration = SignedDuration::from_secs(30);
/// Each later Event of progress comes when the pull is three times as old.
const FIRST_EVENT: Duration = Duration::from_secs(20);
const STALL_EVENT_LIMIT: u32 = 3;
pub const EVENTS: Rate = Rate {
    burst: 20,
    per_minute: 6.0,
};

pub enum Event {
    /// All the pulls that are open now.
    Open(Vec<OpenCall>),
    Timer,
    /// Answers [`Action::Look`]. `None` if the runtime did not tell.
    Looked(Option<Look>),
}

#[derive(Debug)]
pub enum Action {
    Look(Vec<OpenCall>),
    Note(OpenCall, Option<String>),
    Post(PodEvent),
    /// One was over the budget.
    CountDroppedEvent,
}

#[derive(Default)]
pub struct Machine {
    pulls: Vec<Pull>,
    next_look: Timestamp,
    unfinished: BTreeMap<Digest, u64>,
    events: Budget,
}

struct Pull {
    call: OpenCall,
    history: History,
    note: Option<String>,
    /// The age at which its progress is next worth an Event.
    next_event: Duration,
    is_stalled: bool,
    stalls: u32,
}

impl Machine {
    pub fn handle(&mut self, now: Timestamp, event: Event) -> Vec<Action> {
        match event {
            Event::Open(calls) => self.follow(calls),
            Event::Timer if self.timer().is_some_and(|at| at <= now) => {
                let calls = self.pulls.iter().map(|pull| pull.call.clone());
                return vec![Action::Look(calls.collect())];
            }
            Event::Timer => {}
            Event::Looked(look) => {
                let pause = look.as_ref().map_or(AFTER_FAILURE, |_| LOOK_EVERY);
                self.next_look = now + pause;
                return self.judge(now, look.unwrap_or_default());
            }
        }
        Vec::new()
    }

    /// When to send [`Event::Timer`]. Never, on a node that pulls nothing.
    pub fn timer(&self) -> Option<Timestamp> {
        let oldest = self.pulls.iter().map(|pull| pull.call.start).min()?;
        Some(self.next_look.max(oldest + LOOK_EVERY))
    }

    fn follow(&mut self, calls: Vec<OpenCall>) {
        self.pulls
            .retain(|pull| calls.iter().any(|call| call.id == pull.call.id));
        for call in calls {
            if !self.pulls.iter().any(|pull| pull.call.id == call.id) {
                self.pulls.push(Pull::new(call));
            }
        }
    }

    fn judge(&mut self, now: Timestamp, look: Look) -> Vec<Action> {
        let node_has_moved = look.unfinished != self.unfinished;
        let calls = Vec::from_iter(self.pulls.iter().map(|pull| &pull.call));
        let candidates = tie::candidates(&calls, &look.leases);
        let mut actions = Vec::new();
        for (pull, candidates) in self.pulls.iter_mut().zip(candidates) {
            let standing = standing::of(&candidates, &look);
            let pace = pull.pace(now, standing.as_ref(), node_has_moved);
            let note = standing.map(|standing| words::note(&standing, pace));
            if note != pull.note {
                pull.note = note.clone();
                actions.push(Action::Note(pull.call.clone(), note));
            }
            if let Some(event) = pull.event(now, pace) {
                actions.push(match self.events.take(EVENTS, now) {
                    true => Action::Post(event),
                    false => Action::CountDroppedEvent,
                });
            }
        }
        self.unfinished = look.unfinished;
        actions
    }
}

impl Pull {
    fn new(call: OpenCall) -> Self {
        Self {
            call,
            history: History::default(),
            note: None,
            next_event: FIRST_EVENT,
            is_stalled: false,
            stalls: 0,
        }
    }

    fn pace(&mut self, now: Timestamp, standing: Option<&Standing>, node_has_moved: bool) -> Pace {
        if let Some(Standing::Downloading(download)) = standing {
            return self.history.record(now, download, node_has_moved);
        }
        self.history = History::default();
        Pace::Unknown
    }

    /// The Event that is due, if one is.
    fn event(&mut self, now: Timestamp, pace: Pace) -> Option<PodEvent> {
        let note = self.note.as_ref()?;
        let is_stalled = matches!(pace, Pace::Stalled(_));
        let was_stalled = std::mem::replace(&mut self.is_stalled, is_stalled);
        let age = elapsed(self.call.start, now);
        let reason = if is_stalled && !was_stalled && self.stalls < STALL_EVENT_LIMIT {
            self.stalls += 1;
            "PullStalled"
        } else if !is_stalled && age >= self.next_event {
            self.next_event = age.saturating_mul(3);
            "PullProgress"
        } else {
            return None;
        };
        let (pod, image) = (&self.call.pod, self.call.image.as_ref()?);
        Some(PodEvent {
            about: About::Pod {
                namespace: pod.name.namespace.clone(),
                name: pod.name.name.clone(),
                uid: pod.uid.to_string(),
            },
            warning: is_stalled,
            reason: reason.into(),
            message: format!("Pulling image {image} for {}: {note}", text::duration(age)),
        })
    }
}
