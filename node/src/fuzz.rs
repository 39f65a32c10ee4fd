//! The fuzzer's way in to the parsers that are not public.

pub use crate::shim_pod::fuzz_turns as turns;
pub use crate::unit_file::fuzz::unit;
