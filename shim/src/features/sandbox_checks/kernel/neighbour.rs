//! Asks a neighbour for its hardware address, by ARP or NDP, which NetworkPolicy cannot block.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6};
use std::time::{Duration, Instant};

use nix::libc;
use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};

use super::netlink::Link;
use super::netns::Netns;

const ATTEMPTS: u32 = 3;
/// The far end is in the same kernel, which answers before `send` returns.
const PATIENCE: Duration = Duration::from_millis(60);

/// Ethernet, IPv4, and the lengths of their addresses.
const ARP_HEADER: [u8; 6] = [0, 1, 8, 0, 6, 4];
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;

type Mac = Vec<u8>;

/// The neighbour's answer, which is empty if it names no address.
pub fn ask(netns: &Netns, link: &Link, from: IpAddr, target: IpAddr) -> io::Result<Option<Mac>> {
    match (from, target) {
        _ if link.mac.len() != 6 => Ok(None),
        (IpAddr::V4(from), IpAddr::V4(target)) => arp(netns, link, from, target),
        (_, IpAddr::V6(target)) => ndp(netns, link, target),
        _ => Ok(None),
    }
}

fn arp(netns: &Netns, link: &Link, from: Ipv4Addr, target: Ipv4Addr) -> io::Result<Option<Mac>> {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is a socket address type, the storage is large enough for any, and zeroes are valid in it.
    let address = unsafe { storage.view_as::<libc::sockaddr_ll>() };
    (address.sll_family, address.sll_protocol) = (libc::AF_PACKET as u16, (libc::ETH_P_ARP as u16).to_be());
    (address.sll_ifindex, address.sll_halen, address.sll_addr) = (link.index as i32, 6, [0xff; 8]);
    // SAFETY: the storage holds a `sockaddr_ll`, as its family and this length say.
    let everyone = unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t) };

    let socket = netns.socket(|| Socket::new(Domain::PACKET, Type::DGRAM, None))?;
    socket.bind(&everyone)?;
    let request = [&ARP_HEADER[..], &[0, 1], &link.mac, &from.octets(), &[0; 6], &target.octets()].concat();
    exchange(&socket, &everyone, &request, |reply| {
        let (sender_mac, sender) = reply.strip_prefix(&ARP_HEADER)?.strip_prefix(&[0, 2])?.split_at_checked(6)?;
        sender.starts_with(&target.octets()).then(|| sender_mac.into())
    })
}

fn ndp(netns: &Netns, link: &Link, target: Ipv6Addr) -> io::Result<Option<Mac>> {
    let socket = netns.socket(|| Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6)))?;
    socket.bind_device(Some(link.name.as_bytes()))?;
    socket.set_multicast_hops_v6(255)?;
    socket.set_multicast_loop_v6(false)?;
    let solicited_nodes = Ipv6Addr::from_bits(0xff02_0000_0000_0000_0000_0001_ff00_0000 | target.to_bits() & 0xff_ffff);
    // The kernel fills in the checksum. The option is our own hardware address.
    let request = [&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0][..], &target.octets(), &[1, 1], &link.mac].concat();
    exchange(&socket, &SocketAddrV6::new(solicited_nodes, 0, 0, link.index).into(), &request, |reply| {
        let options = reply.strip_prefix(&[ADVERTISEMENT])?.get(7..)?.strip_prefix(&target.octets())?;
        Some(options.strip_prefix(&[2, 1]).and_then(|mac| mac.get(..6)).unwrap_or_default().into())
    })
}

fn exchange(
    mut socket: &Socket,
    to: &SockAddr,
    request: &[u8],
    read: impl Fn(&[u8]) -> Option<Mac>,
) -> io::Result<Option<Mac>> {
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut reply = [0; 256];
    for _ in 0..ATTEMPTS {
        // A filter that drops the packet on its way out shows as an error here, and is silence all the same.
        let _ = socket.send_to_with_flags(request, to, libc::MSG_DONTWAIT);
        let sent = Instant::now();
        // At least one read, however long this thread was kept waiting.
        loop {
            match socket.read(&mut reply).map(|length| read(&reply[..length])) {
                Ok(Some(mac)) => return Ok(Some(mac)),
                Ok(None) if sent.elapsed() < PATIENCE => {}
                Ok(None) => break,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                Err(error) => return Err(error),
            }
        }
    }
    Ok(None)
}
