//! Questions to the kernel about one link, address or route at a time: a node can have 100,000 routes.

use std::io;
use std::net::IpAddr;
use std::os::fd::RawFd;

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::{Socket, SocketAddr};
use nix::errno::Errno;

use super::netns::Netns;

/// The kernel's ways to say "there is no such thing", or "no way there".
const ABSENT: [Errno; 6] =
    [Errno::ENODEV, Errno::ENOENT, Errno::ENETUNREACH, Errno::EHOSTUNREACH, Errno::EACCES, Errno::EINVAL];
const NAME_LIMIT: usize = 15;
/// A pod with `NET_ADMIN` can add addresses without end.
const DUMP_LIMIT: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub up: bool,
    pub mac: Vec<u8>,
    pub is_veth: bool,
    pub is_bridge: bool,
    pub master: Option<u32>,
    /// A veth's other end, by its index in its own namespace.
    pub peer: Option<u32>,
    /// In both directions.
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub is_local: bool,
    pub link: u32,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
}

pub struct Netlink(Socket);

impl Netlink {
    pub fn open(netns: &Netns) -> io::Result<Self> {
        let socket = netns.socket(|| Socket::new(netlink_sys::protocols::NETLINK_ROUTE))?;
        socket.connect(&SocketAddr::new(0, 0))?;
        // Kernels before 4.20 lack it, and then send more than was asked for.
        let _ = socket.set_netlink_get_strict_chk(true);
        socket2::SockRef::from(&socket).set_read_timeout(Some(std::time::Duration::from_secs(5)))?;
        Ok(Self(socket))
    }

    fn ask(&self, question: Message, flags: u16) -> io::Result<Vec<Message>> {
        let mut request = NetlinkMessage::from(question);
        request.header.flags = NLM_F_REQUEST | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        let mut answers = Vec::new();
        while answers.len() < DUMP_LIMIT {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let message = NetlinkMessage::<Message>::deserialize(rest).map_err(io::Error::other)?;
                rest = rest.get((message.header.length as usize).max(1).next_multiple_of(4)..).unwrap_or_default();
                match message.payload {
                    NetlinkPayload::InnerMessage(answer) if flags & NLM_F_DUMP == 0 => return Ok(vec![answer]),
                    NetlinkPayload::InnerMessage(answer) => answers.push(answer),
                    NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                    _ => return Ok(answers),
                }
            }
        }
        Err(io::Error::other("the kernel's answer is too long"))
    }

    fn get(&self, question: Message) -> io::Result<Option<Message>> {
        match self.ask(question, 0) {
            Err(error) if error.raw_os_error().is_some_and(|code| ABSENT.contains(&Errno::from_raw(code))) => Ok(None),
            answers => Ok(answers?.pop()),
        }
    }

    pub fn link_named(&self, name: &str) -> io::Result<Option<Link>> {
        let mut question = LinkMessage::default();
        question.attributes.push(LinkAttribute::IfName(name.into()));
        if name.len() > NAME_LIMIT { Ok(None) } else { self.get_link(question) }
    }

    pub fn link(&self, index: u32) -> io::Result<Option<Link>> {
        let mut question = LinkMessage::default();
        question.header.index = index;
        self.get_link(question)
    }

    fn get_link(&self, question: LinkMessage) -> io::Result<Option<Link>> {
        let Some(Message::NewLink(message)) = self.get(Message::GetLink(question))? else { return Ok(None) };
        let mut link =
            Link { index: message.header.index, up: message.header.flags.contains(LinkFlags::Up), ..Link::default() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Address(mac) => link.mac = mac,
                LinkAttribute::Controller(master) => link.master = Some(master),
                LinkAttribute::Link(peer) => link.peer = Some(peer),
                LinkAttribute::Stats64(stats) => {
                    link.packets = stats.rx_packets.wrapping_add(stats.tx_packets);
                    link.bytes = stats.rx_bytes.wrapping_add(stats.tx_bytes);
                }
                LinkAttribute::LinkInfo(info) => {
                    link.is_veth = info.contains(&LinkInfo::Kind(InfoKind::Veth));
                    link.is_bridge = info.contains(&LinkInfo::Kind(InfoKind::Bridge));
                }
                _ => {}
            }
        }
        Ok(Some(link))
    }

    /// The link's addresses, less any that IPv6 has found to be someone else's.
    pub fn addresses(&self, link: u32) -> io::Result<Vec<IpAddr>> {
        let mut question = AddressMessage::default();
        question.header.index = link;
        let usable = |answer| match answer {
            Message::NewAddress(address)
                if address.header.index == link && !address.header.flags.contains(AddressHeaderFlags::Dadfailed) =>
            {
                address.attributes
            }
            _ => Vec::new(),
        };
        let attributes = self.ask(Message::GetAddress(question), NLM_F_DUMP)?.into_iter().flat_map(usable);
        let address = |attribute| match attribute {
            AddressAttribute::Local(ip) | AddressAttribute::Address(ip) => Some(ip),
            _ => None,
        };
        Ok(attributes.filter_map(address).collect())
    }

    /// Where the kernel would send a packet, through whatever rules and tables there are. Nothing is sent.
    pub fn route(&self, to: IpAddr, from: Option<IpAddr>) -> io::Result<Option<Route>> {
        let (mut question, bits) = (RouteMessage::default(), if to.is_ipv4() { 32 } else { 128 });
        question.header.address_family = family(to);
        question.header.destination_prefix_length = bits;
        question.header.source_prefix_length = from.map_or(0, |_| bits);
        question.attributes.push(RouteAttribute::Destination(to.into()));
        question.attributes.extend(from.map(|from| RouteAttribute::Source(from.into())));
        let Some(Message::NewRoute(message)) = self.get(Message::GetRoute(question))? else { return Ok(None) };
        let mut route =
            Route { is_local: message.header.kind == RouteType::Local, link: 0, gateway: None, source: None };
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Oif(link) => route.link = *link,
                RouteAttribute::Gateway(gateway) => route.gateway = ip(gateway),
                RouteAttribute::PrefSource(source) => route.source = ip(source),
                _ => {}
            }
        }
        Ok(Some(route).filter(|_| {
            !matches!(message.header.kind, RouteType::BlackHole | RouteType::Unreachable | RouteType::Prohibit)
        }))
    }

    /// The hardware address of a neighbour entry that the kernel will never correct by itself.
    pub fn pinned_neighbour(&self, link: u32, address: IpAddr) -> Option<Vec<u8>> {
        let mut question = NeighbourMessage::default();
        (question.header.family, question.header.ifindex) = (family(address), link);
        question.attributes.push(NeighbourAttribute::Destination(match address {
            IpAddr::V4(address) => NeighbourAddress::Inet(address),
            IpAddr::V6(address) => NeighbourAddress::Inet6(address),
        }));
        let Message::NewNeighbour(entry) = self.get(Message::GetNeighbour(question)).ok()?? else { return None };
        let pinned = entry.header.state == NeighbourState::Permanent;
        entry.attributes.into_iter().find_map(|attribute| match attribute {
            NeighbourAttribute::LinkLayerAddress(mac) if pinned => Some(mac),
            _ => None,
        })
    }

    /// The number by which this namespace knows another. It hears the events only of one that has a number, which a
    /// veth gives it and a macvlan may not.
    pub fn number(&self, other: RawFd) -> Option<i32> {
        let message = |attributes: Vec<NsidAttribute>| {
            let mut message = NsidMessage::default();
            message.attributes = [vec![NsidAttribute::Fd(other as u32)], attributes].concat();
            message
        };
        let _ = self.ask(Message::NewNsId(message(vec![NsidAttribute::Id(-1)])), NLM_F_ACK);
        let Message::NewNsId(answer) = self.get(Message::GetNsId(message(Vec::new()))).ok()?? else { return None };
        answer
            .attributes
            .iter()
            .find_map(|attribute| if let NsidAttribute::Id(id) = attribute { Some(*id) } else { None })
    }
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

pub fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}
