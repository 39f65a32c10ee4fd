//! What the shim knows of its sandboxes' networks, and the part of it that outlasts a restart.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::node::AddFailures;
use super::repair::policy::Repairs;
use super::verdict::{Case, Judgement, Memory};
use crate::budget::Budget;
use crate::pods::{Sandbox, SandboxId};

const FORMAT_VERSION: u32 = 1;

/// When to consult one source about one sandbox.
#[derive(Default)]
pub struct Lane {
    pub due: Option<Instant>,
    pub running: bool,
    /// When the newest result that was kept began.
    pub last: Option<Instant>,
}

impl Lane {
    /// Asks for a run in `delay`, but no sooner than `spacing` after the last. A run that is under way may have
    /// missed the cause, so it does not count.
    pub fn request(&mut self, delay: Duration, spacing: Duration) {
        let at = (Instant::now() + delay).max(self.last.map_or_else(Instant::now, |last| last + spacing));
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let taken = !self.running && self.due.take_if(|due| *due <= now).is_some();
        self.running |= taken;
        taken
    }
}

pub struct Watched {
    pub sandbox: Sandbox,
    pub case: Case,
    pub judgement: Option<Judgement>,
    pub kernel: Lane,
    pub plugins: Lane,
    /// Examinations in a row that confirmed a fault, and when the first was.
    pub strikes: Option<(u32, Timestamp)>,
    pub events: Budget,
    /// Why it is not being repaired, or that it is.
    pub repair: Option<String>,
}

impl Watched {
    /// Whether a fault has been confirmed three times over at least two seconds.
    pub fn has_failed_repeatedly(&self, now: Timestamp) -> bool {
        self.strikes.is_some_and(|(count, since)| count >= 3 && now.duration_since(since).as_secs() >= 2)
    }
}

#[derive(Default)]
pub struct State {
    pub watched: HashMap<SandboxId, Watched>,
    /// Memories from the last process, until the index says which sandboxes still exist.
    pub restored: BTreeMap<SandboxId, Memory>,
    pub repairs: Repairs,
    pub add_failures: AddFailures,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Saved {
    format_version: u32,
    sandboxes: BTreeMap<SandboxId, Memory>,
    repairs: Repairs,
    add_failures: AddFailures,
}

impl State {
    /// Forgetting is safe: a sandbox that is not known to have been healthy is never repaired.
    pub fn load(path: &Path) -> Self {
        let saved = std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice::<Saved>(&bytes).ok());
        let Saved { sandboxes, repairs, add_failures, .. } =
            saved.filter(|saved| saved.format_version == FORMAT_VERSION).unwrap_or_default();
        Self { watched: HashMap::new(), restored: sandboxes, repairs, add_failures }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut sandboxes = self.restored.clone();
        sandboxes.extend(self.watched.iter().map(|(id, watched)| (id.clone(), watched.case.memory.clone())));
        let (repairs, add_failures) = (self.repairs.clone(), self.add_failures.clone());
        serde_json::to_vec(&Saved { format_version: FORMAT_VERSION, sandboxes, repairs, add_failures })
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_of_format_1_opens_whole() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let stored = include_str!("format-1.json");
        std::fs::write(&file, stored).unwrap();
        let [before, after]: [serde_json::Value; 2] =
            [stored.as_bytes(), &State::load(file.path()).encode()].map(|json| serde_json::from_slice(json).unwrap());
        assert_eq!(before, after);
    }
}
