//! Owns the machine, takes its looks, and passes on its notes and Events.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

use super::machine::{Action, EVENTS, Event, Machine};
use super::reader::Reader;
use crate::features::event_queue::EventQueue;
use crate::features::setup::Context;
use crate::features::tracing::event::Event as Traced;
use crate::features::tracing::followed::{OpenCall, next_change};
use crate::features::tracing::shared::SharedMachine;

pub async fn run(
    cx: Context,
    timelines: Arc<SharedMachine>,
    open: watch::Receiver<Vec<OpenCall>>,
    events_dropped: Counter,
) {
    let (events, posting) = EventQueue::new(cx.api, EVENTS.burst as usize, events_dropped);
    tokio::join!(
        follow(Reader::new(cx.runtime), &timelines, open, events),
        posting
    );
}

async fn follow(
    mut reader: Reader,
    timelines: &SharedMachine,
    mut open: watch::Receiver<Vec<OpenCall>>,
    events: EventQueue,
) {
    let mut machine = Machine::default();
    loop {
        let changed = next_change(&mut open, machine.timer()).await;
        let event = changed.map_or(Event::Timer, Event::Open);
        let mut actions = VecDeque::from(machine.handle(Timestamp::now(), event));
        while let Some(action) = actions.pop_front() {
            match action {
                Action::Look(calls) => {
                    let look = reader.look(&calls).await;
                    // Pulls may have begun and ended meanwhile.
                    let calls = open.borrow_and_update().clone();
                    for event in [Event::Open(calls), Event::Looked(look)] {
                        actions.extend(machine.handle(Timestamp::now(), event));
                    }
                }
                Action::Note(call, note) => drop(timelines.handle(Traced::Progress {
                    pod: &call.pod.uid,
                    call: call.id,
                    note,
                })),
                Action::Post(event) => events.post(event),
                Action::CountDroppedEvent => events.count_dropped(),
            }
        }
    }
}
