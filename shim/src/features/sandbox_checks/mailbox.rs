//! All that passes between the hook, on the relay's thread, and the driver. Neither end ever waits
//! for the other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{mpsc, watch};

use super::add_failures::Add;
use super::event::Event;
use crate::pods::SandboxId;

const QUEUE_LIMIT: usize = 1024;

pub struct HookEnd {
    statuses: mpsc::Sender<SandboxId>,
    /// Apart from the statuses, so that a flood of those cannot crowd one of these out.
    adds: mpsc::Sender<Add>,
    missed_adds: Arc<AtomicBool>,
    not_ready: watch::Receiver<Option<SandboxId>>,
}

pub struct DriverEnd {
    statuses: mpsc::Receiver<SandboxId>,
    adds: mpsc::Receiver<Add>,
    missed_adds: Arc<AtomicBool>,
    not_ready: watch::Sender<Option<SandboxId>>,
}

pub fn new() -> (HookEnd, DriverEnd) {
    let statuses = mpsc::channel(QUEUE_LIMIT);
    let adds = mpsc::channel(QUEUE_LIMIT);
    let missed_adds = Arc::new(AtomicBool::new(false));
    let not_ready = watch::channel(None);
    let hook = HookEnd {
        statuses: statuses.0,
        adds: adds.0,
        missed_adds: missed_adds.clone(),
        not_ready: not_ready.1,
    };
    let driver = DriverEnd {
        statuses: statuses.1,
        adds: adds.1,
        missed_adds,
        not_ready: not_ready.0,
    };
    (hook, driver)
}

impl HookEnd {
    /// One that finds the queue full is dropped, which only leaves a check to the timer.
    pub fn status_asked(&self, sandbox: SandboxId) {
        let _ = self.statuses.try_send(sandbox);
    }

    /// Any of these may hold back a repair or clear the node, so the driver learns of a loss.
    pub fn add_ended(&self, add: Add) {
        if self.adds.try_send(add).is_err() {
            self.missed_adds.store(true, Ordering::SeqCst);
        }
    }

    /// The sandbox that kubelet is to see as not ready.
    pub fn not_ready(&self) -> Option<SandboxId> {
        self.not_ready.borrow().clone()
    }
}

impl DriverEnd {
    pub fn show_not_ready(&self, sandbox: Option<SandboxId>) {
        self.not_ready.send_replace(sandbox);
    }

    /// `None` once the hook is gone.
    pub async fn next(&mut self) -> Option<Event> {
        tokio::select! {
            sandbox = self.statuses.recv() => sandbox.map(Event::StatusAsked),
            add = self.adds.recv() => add.map(Event::AddEnded),
        }
    }

    /// All that the hook sent before this call.
    pub fn drain(&mut self) -> Vec<Event> {
        // Read first and told last, so that it follows every end that came before the lost one.
        let missed_adds = self.missed_adds.swap(false, Ordering::SeqCst);
        let statuses = queued(&mut self.statuses).map(Event::StatusAsked);
        let adds = queued(&mut self.adds).map(Event::AddEnded);
        let missed = missed_adds.then_some(Event::AddsMissed);
        statuses.chain(adds).chain(missed).collect()
    }
}

fn queued<T>(queue: &mut mpsc::Receiver<T>) -> impl Iterator<Item = T> {
    std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE_LIMIT)
}

#[test]
fn a_full_queue_drops_a_status_in_silence_and_tells_of_a_missed_end() {
    for (count, is_missed) in [(1024, false), (10_240, true)] {
        let (hook, mut driver) = new();
        (0..count).for_each(|_| hook.status_asked("a".into()));
        (0..count).for_each(|_| hook.add_ended(Add::Succeeded));
        let events = driver.drain();
        let count = |is_it: fn(&&Event) -> bool| events.iter().filter(is_it).count();
        assert_eq!(count(|it| matches!(it, Event::StatusAsked(_))), 1024);
        assert_eq!(count(|it| matches!(it, Event::AddEnded(_))), 1024);
        assert_eq!(matches!(events.last(), Some(Event::AddsMissed)), is_missed);
        assert!(driver.drain().is_empty());
    }
}
