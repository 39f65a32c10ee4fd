//! What an attachment's ADD result and configuration say should be there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use serde_json::Value;

use crate::features::sandbox_checks::cni::Attachment;

const LEASE_DIR: &str = "/var/lib/cni/networks";

pub struct Address {
    pub ip: IpAddr,
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Prefix(pub IpAddr, pub u8);

pub struct Expected {
    /// Whether the result says anything of an interface in the pod.
    pub has_interface: bool,
    pub addresses: Vec<Address>,
    pub routes: Vec<Prefix>,
    pub host_links: Vec<String>,
    /// Whether the node is the pod's router. A result does not say, and a bridge need not be.
    pub host_is_gateway: bool,
    /// Where host-local would keep its leases, and whether the configuration names it or may only delegate to it.
    pub leases: (PathBuf, bool),
}

impl Prefix {
    fn parse(text: &Value) -> Option<Self> {
        let (address, length) = text.as_str()?.split_once('/')?;
        Some(Self(address.parse().ok()?, length.parse().ok()?))
    }

    pub fn default_of(family: IpAddr) -> Self {
        Self(if family.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }, 0)
    }

    /// An address to look the route up by. For a default route it is one that is set aside for documentation.
    pub fn sample(self) -> IpAddr {
        match self {
            Self(IpAddr::V4(_), 0) => Ipv4Addr::new(203, 0, 113, 1).into(),
            Self(IpAddr::V6(_), 0) => Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1).into(),
            Self(IpAddr::V4(network), length) => Ipv4Addr::from_bits(network.to_bits() | u32::from(length < 32)).into(),
            Self(IpAddr::V6(network), length) => {
                Ipv6Addr::from_bits(network.to_bits() | u128::from(length < 128)).into()
            }
        }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        let differing = match (self.0, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        differing >= self.1.into()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Expected {
    pub fn of(attachment: &Attachment) -> Self {
        let (result, plugins) = (&attachment.result, attachment.plugins());
        let interfaces = list(&result["interfaces"]);
        let in_pod = |interface: &Value| interface["sandbox"].as_str().is_some_and(|sandbox| !sandbox.is_empty());
        let is_ours = |interface: &Value| in_pod(interface) && interface["name"] == attachment.interface;
        // Calico lists only the host's end.
        let on_ours = |ip: &&Value| {
            let interface = ip["interface"].as_u64().and_then(|index| interfaces.get(index as usize));
            interface.is_none_or(is_ours) || !interfaces.iter().any(in_pod)
        };
        // Before CNI 0.3.0, a result had one section for each family.
        let old = [&result["ip4"], &result["ip6"]];
        let addresses = list(&result["ips"]).iter().filter(on_ours).chain(old).filter_map(|entry| {
            let Prefix(ip, _) = Prefix::parse(&entry["address"]).or(Prefix::parse(&entry["ip"]))?;
            Some(Address { ip, gateway: entry["gateway"].as_str().and_then(|gateway| gateway.parse().ok()) })
        });
        let addresses: Vec<_> = addresses.collect();
        // A route in another table is used only by rules that the result does not show.
        let routes = old
            .into_iter()
            .chain([result])
            .flat_map(|section| list(&section["routes"]))
            .filter(|route| route["table"].is_null());
        let is = |plugin: &serde_json::Map<String, Value>, key: &str, value: Value| plugin.get(key) == Some(&value);
        let host_local =
            plugins.iter().filter_map(|plugin| plugin.get("ipam")).find(|ipam| ipam["type"] == "host-local");
        let lease_dir =
            host_local.and_then(|ipam| ipam["dataDir"].as_str()).filter(|dir| !dir.is_empty()).unwrap_or(LEASE_DIR);
        Self {
            has_interface: !addresses.is_empty() || interfaces.iter().any(is_ours),
            addresses,
            routes: routes.filter_map(|route| Prefix::parse(&route["dst"])).collect(),
            host_links: interfaces
                .iter()
                .filter(|i| !in_pod(i))
                .filter_map(|i| Some(i["name"].as_str()?.into()))
                .collect(),
            host_is_gateway: plugins.iter().any(|plugin| {
                let routed = is(plugin, "isGateway", true.into()) || is(plugin, "isDefaultGateway", true.into());
                is(plugin, "type", "ptp".into()) || routed && plugin.get("vlan").is_none_or(|vlan| vlan == 0)
            }),
            leases: (PathBuf::from(lease_dir).join(&attachment.network), host_local.is_some()),
        }
    }
}
