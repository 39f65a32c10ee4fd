//! The log, on standard error, and its level, which can change while the process runs.
//!
//! A line that cannot be queued is dropped, so logging never blocks.

mod level;
mod output;

pub use level::{BadLevel, Level};
pub use output::{Extra, Format, Log, dropped_lines, set_level, start};
