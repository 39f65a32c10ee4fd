//! What the kernel has for a sandbox, on both sides of each interface, and whether the two sides answer each other.
//! It only observes: which findings are faults is for [`super::verdict`].

pub mod events;
mod expected;
pub mod host_ports;
mod neighbour;
mod netlink;
mod netns;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::{fs, io};

use criscope_proto::text;

pub use expected::{Expected, Prefix};

use super::cni::Attachment;
use super::verdict::{Finding, Side, Source};
use expected::Address;
use netlink::{Link, Netlink, Route};
use netns::Netns;

#[derive(Clone, Debug, Default)]
pub struct Examination {
    pub findings: Vec<Finding>,
    /// What could not be looked at, and why.
    pub doubts: Vec<String>,
    /// The host's end of each interface's veth.
    pub veths: BTreeMap<String, u32>,
    /// The pod's own addresses that it really has.
    pub held: Vec<IpAddr>,
    /// What a netlink event must mention to concern this sandbox.
    pub host_links: Vec<u32>,
    pub addresses: Vec<IpAddr>,
    pub namespace: Option<i32>,
}

#[derive(Clone)]
pub struct Brief {
    /// From the last examination: a veth can be renamed.
    pub veths: BTreeMap<String, u32>,
    /// False while IPv6 may still be making sure of its addresses.
    pub settled: bool,
    /// Whether the sandbox's events are wanted.
    pub watching: bool,
}

/// Blocks, for up to a few hundred milliseconds if a neighbour is silent.
pub fn examine(attachments: &[Attachment], brief: &Brief) -> Examination {
    let mut found = Examination::default();
    for attachment in attachments {
        let expected = Expected::of(attachment);
        if !expected.has_interface {
            continue;
        }
        let examined = Netlink::open(&Netns::Host).and_then(|host| {
            let path = attachment.netns().ok_or(io::Error::other("the CNI result names no namespace"))?;
            let netns = Netns::open(path)?;
            let pod = Netlink::open(&netns)?;
            found.namespace = netns.descriptor().filter(|_| brief.watching).and_then(|netns| host.number(netns));
            Examiner { attachment, expected: &expected, brief, host, pod, netns, found: &mut found }.run()
        });
        found.doubts.extend(examined.err().map(|error| format!("cannot examine {}: {error}", attachment.interface)));
    }
    found
}

struct Examiner<'a> {
    attachment: &'a Attachment,
    expected: &'a Expected,
    brief: &'a Brief,
    host: Netlink,
    pod: Netlink,
    netns: Netns,
    found: &'a mut Examination,
}

/// The host's side of a veth, if it is all there and up.
struct Uplink {
    veth: Link,
    master: Option<Link>,
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

/// Whether a link carried real traffic between two looks. A shaper that is full drops ARP like anything else, so
/// silence then proves nothing. ARP and NDP themselves, which a bridge brings from every pod, are small and few.
fn is_busy(before: &Link, after: &Link) -> bool {
    let (packets, bytes) = (after.packets.saturating_sub(before.packets), after.bytes.saturating_sub(before.bytes));
    packets > 400 || bytes > packets * 128 + 2000
}

impl Examiner<'_> {
    /// Records a finding, and returns whether it holds. Its key names no address, so a new sandbox has the same keys.
    fn note(&mut self, (side, source): (Side, Source), key: &str, promised: bool, holds: bool, fault: String) -> bool {
        let key = format!("{}/{key}", self.attachment.interface);
        self.found.findings.push(Finding {
            key,
            side,
            source,
            promised,
            fault: (!holds).then(|| text::one_line(&fault, 300)),
        });
        holds
    }

    fn inside(&mut self, key: &str, promised: bool, holds: bool, fault: String) -> bool {
        self.note((Side::Pod, Source::Kernel), key, promised, holds, fault)
    }

    fn on_host(&mut self, key: &str, promised: bool, holds: bool, fault: String) -> bool {
        self.note((Side::Host, Source::Kernel), key, promised, holds, fault)
    }

    /// Whatever depends on something that is missing is left out, so that the reasons name causes.
    fn run(mut self) -> io::Result<()> {
        let (name, expected) = (&self.attachment.interface, self.expected);
        let link = self.pod.link_named(name)?;
        let uplink = self.uplink(link.as_ref())?;
        self.inside("exists", true, link.is_some(), format!("the pod's interface {name} is gone"));
        let link = link.filter(|link| self.inside("up", true, link.up, format!("the pod's interface {name} is down")));
        let held = link.as_ref().map(|link| self.pod.addresses(link.index)).transpose()?.unwrap_or_default();

        for address in &expected.addresses {
            self.found.addresses.push(address.ip);
            self.lease(address.ip);
            let to_pod = uplink.as_ref().map(|uplink| self.host_routing(uplink, address)).transpose()?.flatten();
            let Some(link) = &link else { continue };
            let (ip, key) = (address.ip, format!("{}/address", family(address.ip)));
            if !self.inside(&key, true, held.contains(&ip), format!("the pod's address {ip} is gone from {name}")) {
                continue;
            }
            self.found.held.extend((name == "eth0").then_some(ip));
            let gateway = self.pod_routing(link, ip)?.or(address.gateway);
            if self
                .found
                .findings
                .iter()
                .all(|finding| finding.fault.is_none() || !finding.promised || finding.source != Source::Kernel)
            {
                self.behaviour(link, ip, gateway, to_pod)?;
            }
        }
        Ok(())
    }

    fn uplink(&mut self, in_pod: Option<&Link>) -> io::Result<Option<Uplink>> {
        let (mut named, mut missing) = (Vec::new(), Vec::new());
        for name in &self.expected.host_links {
            match self.host.link_named(name)? {
                Some(link) => named.push(link),
                None => missing.push(name.as_str()),
            }
        }
        let known = self.brief.veths.get(&self.attachment.interface).copied();
        let veth = match named.iter().find(|link| link.is_veth) {
            Some(veth) => Some(veth.clone()),
            None => {
                let index = known.or(in_pod.filter(|link| link.is_veth).and_then(|link| link.peer));
                let is_peer =
                    |link: &Link| link.is_veth && (known.is_some() || link.peer == in_pod.map(|link| link.index));
                index.map(|index| self.host.link(index)).transpose()?.flatten().filter(is_peer)
            }
        };
        // A result can name an interface that never was, so a missing one counts only if the pod's is not there either.
        let lost = veth.is_none() && (known.is_some() || in_pod.is_none() && !missing.is_empty());
        let which = missing.first().map(|name| format!(" ({name})")).unwrap_or_default();
        self.on_host("veth", true, !lost, format!("the node's end of the pod's veth{which} is gone"));
        let Some(veth) = veth else { return Ok(None) };
        self.found.veths.insert(self.attachment.interface.clone(), veth.index);
        let bridge = named.iter().find(|link| link.is_bridge);
        self.found
            .host_links
            .extend([Some(veth.index), veth.master, bridge.map(|bridge| bridge.index)].into_iter().flatten());

        let mut sound =
            self.on_host("veth-up", true, veth.up, format!("the node's end of the pod's veth, {}, is down", veth.name));
        let master = veth.master.map(|master| self.host.link(master)).transpose()?.flatten();
        let configured =
            self.attachment.plugins().iter().any(|plugin| plugin.get("type").is_some_and(|kind| kind == "bridge"));
        let promised = bridge.is_some() || configured;
        let attached = master.as_ref().is_some_and(|master| bridge.is_none_or(|bridge| bridge.index == master.index));
        let fault = match (bridge, missing.first()) {
            (None, Some(name)) => format!("bridge {name} is gone"),
            (bridge, _) => format!(
                "the pod's veth, {}, is detached from bridge {}",
                veth.name,
                bridge.map_or("", |bridge| &bridge.name)
            ),
        };
        sound &= self.on_host("attached", promised, attached, fault) || !promised;
        // Open vSwitch's master is always down.
        if let Some(bridge) = master.as_ref().filter(|master| master.is_bridge && attached) {
            sound &= self.on_host("bridge-up", true, bridge.up, format!("bridge {} is down", bridge.name));
        }
        Ok(sound.then_some(Uplink { veth, master }))
    }

    /// Returns the node's route to the pod, if it leads straight there.
    fn host_routing(&mut self, uplink: &Uplink, &Address { ip, gateway }: &Address) -> io::Result<Option<Route>> {
        let (family, door) = (family(ip), uplink.master.as_ref().unwrap_or(&uplink.veth));
        let promised = self.expected.host_is_gateway && (ip.is_ipv4() || self.brief.settled);
        if let Some(gateway) = gateway {
            let is_local = self.host.route(gateway, None)?.is_some_and(|route| route.is_local);
            let fault = format!("the pod's gateway address, {gateway}, is gone from {}", door.name);
            if !self.on_host(&format!("{family}/gateway-address"), promised, is_local, fault) && promised {
                return Ok(None);
            }
        }
        let route = self.host.route(ip, None)?;
        let direct = route.filter(|route| route.link == door.index && route.gateway.is_none() && !route.is_local);
        let fault = match route {
            Some(Route { is_local: true, .. }) => format!("the node itself has taken the pod's address, {ip}"),
            _ => format!("the node has no route to {ip} through {}", door.name),
        };
        self.on_host(&format!("{family}/host-route"), promised, direct.is_some(), fault);

        let knob = if ip.is_ipv4() { format!("ipv4/conf/{}", door.name) } else { "ipv6/conf/all".into() };
        if let (Some(_), Ok(value)) = (direct, fs::read_to_string(format!("/proc/sys/net/{knob}/forwarding"))) {
            let fault = format!("the node does not forward {family} from {}", door.name);
            self.on_host(&format!("{family}/forwarding"), promised, value.trim() != "0", fault);
        }
        Ok(direct)
    }

    /// Returns the gateway that the pod uses on this link.
    fn pod_routing(&mut self, link: &Link, ip: IpAddr) -> io::Result<Option<IpAddr>> {
        let (family, default, mut gateway) = (family(ip), Prefix::default_of(ip), None);
        let listed = self
            .expected
            .routes
            .iter()
            .copied()
            .filter(|prefix| prefix.0.is_ipv4() == ip.is_ipv4() && *prefix != default);
        for prefix in std::iter::once(default).chain(listed) {
            let key = format!("{}/{}", prefix.0, prefix.1);
            let what = if prefix == default { format!("{family} default route") } else { format!("route to {key}") };
            let route = self.pod.route(prefix.sample(), Some(ip))?;
            // A meta-plugin can take a default route away on purpose, after the result was made.
            let promised = self.expected.routes.contains(&prefix) && (prefix != default || link.name == "eth0");
            self.inside(&format!("route/{key}"), promised, route.is_some(), format!("the pod's {what} is gone"));
            if let Some(route) = route.filter(|route| !route.is_local) {
                let fault = format!("the pod's {what} no longer leads through {}", link.name);
                if self.inside(&format!("route/{key}/link"), false, route.link == link.index, fault) {
                    gateway = gateway.or(route.gateway);
                }
            }
        }
        Ok(gateway)
    }

    fn behaviour(&mut self, link: &Link, ip: IpAddr, gateway: Option<IpAddr>, to_pod: Option<Route>) -> io::Result<()> {
        let (family, protocol) = (family(ip), if ip.is_ipv4() { "ARP" } else { "NDP" });
        let mut tests = Vec::new();
        if let Some(gateway) = gateway {
            let answer = neighbour::ask(&self.netns, link, ip, gateway)?;
            let silence = format!("the pod's gateway, {gateway}, does not answer {protocol}");
            tests.push(("gateway", answer, silence, self.pod.pinned_neighbour(link.index, gateway), "pod", gateway));
        }
        if let Some(Route { link: door, source: Some(source), .. }) = to_pod
            && let Some(door) = self.host.link(door)?
        {
            let answer = neighbour::ask(&Netns::Host, &door, source, ip)?;
            let silence = format!("the pod does not answer the node's {protocol} for {ip}");
            tests.push(("pod", answer, silence, self.host.pinned_neighbour(door.index, ip), "node", ip));
        }
        let busy = self.pod.link(link.index)?.is_some_and(|now| is_busy(link, &now));
        for (who, answer, silence, pinned, holder, target) in tests {
            if answer.is_some() || !busy {
                self.note(
                    (Side::Pod, Source::Behaviour),
                    &format!("{family}/{who}-answers"),
                    false,
                    answer.is_some(),
                    silence,
                );
            }
            if let Some(mac) = answer.filter(|mac| !mac.is_empty()) {
                let fault = format!(
                    "the {holder} has a permanent neighbour entry for {target} with the wrong hardware address"
                );
                self.inside(&format!("{family}/{who}-entry"), false, pinned.is_none_or(|pinned| pinned == mac), fault);
            }
        }
        Ok(())
    }

    fn lease(&mut self, ip: IpAddr) {
        let (dir, promised) = &self.expected.leases;
        let holder = match fs::read_to_string(dir.join(ip.to_string())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return,
            lease => lease.unwrap_or_default(),
        };
        let holds = holder.lines().next().map(str::trim) == Some(&self.attachment.sandbox);
        let fault = format!("the IPAM lease on {ip} is lost, so another pod can be given that address");
        self.note((Side::Host, Source::Records), &format!("{}/lease", family(ip)), *promised, holds, fault);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_pods_probes_do_not_make_a_link_busy_and_a_slow_download_does() {
        let busy =
            |(packets, size)| is_busy(&Link::default(), &Link { packets, bytes: packets * size, ..Link::default() });
        assert_eq!([(80, 86), (3, 1500), (1000, 60)].map(busy), [false, true, true]);
    }
}
