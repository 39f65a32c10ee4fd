//! The fuzzer's way in.

use std::net::IpAddr;

use resolv_conf::Config;
use simple_dns::TYPE;

use super::headers::Packet;
use super::{journeys, legacy, resolve};
use crate::netlink::fuzz::trace_events;
use crate::why::evidence::Evidence;
use crate::why::flow::{Ends, Flow, Protocol};

/// An IP packet, with whatever it carries or quotes.
pub fn packet(bytes: &[u8]) {
    let mut next = Packet::read(bytes);
    let mut depth = 0;
    while let Some(packet) = next {
        let protocols = [Protocol::Tcp, Protocol::Udp].map(|it| packet.ends(it.number()));
        assert!(protocols.contains(&None));
        assert!(!packet.is_reset() || protocols[0].is_some());
        next =
            (packet.inner().map(|(_, inner)| inner)).or(packet.refused().map(|(_, quoted)| quoted));
        depth += 1;
        assert!(depth <= bytes.len(), "a packet holds itself");
    }
}

/// The evidence in a datagram of nftables' trace, for TCP from 10.0.0.1:1000 to 10.0.0.2:80.
pub fn trace(datagram: &[u8]) -> Evidence {
    let ends = Ends {
        from: ([10, 0, 0, 1], 1000).into(),
        to: ([10, 0, 0, 2], 80).into(),
    };
    let (mut flow, mut evidence) = (Flow::new(Protocol::Tcp, ends), Evidence::default());
    journeys::read(&trace_events(datagram), "own", &mut flow, &mut evidence);
    evidence.flow = Some(flow);
    evidence
}

pub fn iptables_save(bytes: &[u8]) {
    let saved = String::from_utf8_lossy(bytes);
    let drops = legacy::drops(&saved);
    assert!(drops.len() <= saved.matches("DROP").count() + saved.matches("REJECT").count());
}

/// A name, and after its line a text that is read as a pod's `hosts` and as its `resolv.conf`.
pub fn resolver(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (name, file) = text.split_once('\n').unwrap_or_default();
    assert!(resolve::in_hosts(file, name, true).is_none_or(|ip| ip.is_ipv6()));
    let names = resolve::candidates(&Config::parse_with_errors(file.as_bytes()).0, name);
    assert!((1..=33).contains(&names.len()));
    for name in names {
        let _ = resolve::query(&name, TYPE::A);
    }
}

/// A DNS server's answer. Any address that is found was in it.
pub fn dns(datagram: &[u8]) {
    let octets = match resolve::read_answer(datagram) {
        Some(Ok(IpAddr::V4(ip))) => ip.octets().to_vec(),
        Some(Ok(IpAddr::V6(ip))) => ip.octets().to_vec(),
        _ => return,
    };
    assert!(datagram.windows(octets.len()).any(|it| it == octets));
}
