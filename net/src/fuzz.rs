//! The fuzzer's way in to the parsers that are not public.

pub use crate::netlink::fuzz::netlink;
pub use crate::packets::fuzz::answers;
pub use crate::why::fuzz::{dns, iptables_save, packet, resolver, trace};
