//! The fuzzer's way in.

use std::collections::VecDeque;
use std::time::Instant;

use jiff::Timestamp;

use super::config::{Config, Goal};
use super::ledger::Ledger;
use super::machine::Machine;
use super::messages::{Action, Applied, Event, Now, Write};

/// A ledger on each line, which node `a` finds in the Lease each time that it reads it.
///
/// What it writes can be read again, and it changes its node only while the Lease gives it a turn.
pub fn turns(input: &[u8]) {
    let config = Config {
        node: "a".into(),
        revision: "r".into(),
        at_once: 2,
        goal: Goal::Remove,
    };
    let (mut machine, mut lines) = (Machine::new(config, 0), input.split(|byte| *byte == b'\n'));
    let start = Instant::now();
    let (mut instant, mut stored) = (start, None::<Ledger>);
    let mut events = VecDeque::from([Event::Started]);
    while let Some(event) = events.pop_front() {
        let wall = Timestamp::UNIX_EPOCH + (instant - start);
        for action in machine.handle(Now { instant, wall }, event) {
            events.push_back(match action {
                Action::DryRun => Event::DryRunEnded(Ok(Applied::Steps(5))),
                Action::ReadLedger => {
                    let Some(line) = lines.next() else { return };
                    let read = serde_json::from_slice(line).map_err(|_| "damaged".into());
                    stored = read.clone().unwrap_or_default();
                    Event::LedgerRead(read)
                }
                Action::WriteLedger(ledger) => {
                    stored = serde_json::from_str(&serde_json::json!(ledger).to_string()).ok();
                    assert_eq!(stored, Some(ledger));
                    Event::LedgerWritten(Ok(Write::Stored))
                }
                Action::Change => {
                    let turn = stored.as_ref().and_then(|ledger| ledger.turn_of("a"));
                    assert!(matches!(turn, Some(("r", _))), "{stored:?}");
                    Event::ChangeEnded(Ok(Applied::Steps(5)))
                }
                _ => continue,
            });
        }
        if let Some(due) = machine.wake_at().filter(|_| events.is_empty()) {
            instant = due;
            events.push_back(Event::Timer);
        }
    }
}
