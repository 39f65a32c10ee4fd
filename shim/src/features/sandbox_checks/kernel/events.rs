//! The kernel's announcements of changes to links, addresses, routes, rules and forwarding, on the node and in every
//! pod, through one socket. A socket in each pod would keep its namespace alive.

use std::collections::HashSet;
use std::io::{self, ErrorKind, IoSliceMut};
use std::os::fd::AsRawFd;

use netlink_packet_core::{NetlinkMessage, NetlinkPayload, NlasIterator};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::route::RouteAttribute;
use netlink_packet_route::rule::RuleAttribute;
use netlink_sys::Socket;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use tokio::io::unix::AsyncFd;

use super::netlink::ip;
use super::{Examination, Prefix};

const GROUPS: [u32; 9] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_IPV4_NETCONF,
    libc::RTNLGRP_IPV6_NETCONF,
];
const RECEIVE_BUFFER: usize = 1 << 20;
const BATCH_LIMIT: usize = 512;
const HEADER: usize = 16;
const LINK_HEADER: usize = 16;
const IFLA_EVENT: u16 = 44;
const IFLA_EVENT_FEATURES: u32 = 2;

/// What a batch of events was about.
#[derive(Default)]
pub struct Changes {
    /// The kernel dropped events, so anything may have changed.
    pub overflowed: bool,
    everything: bool,
    namespaces: HashSet<i32>,
    links: HashSet<u32>,
    prefixes: Vec<Prefix>,
}

impl Changes {
    pub fn touch(&self, sandbox: &Examination) -> bool {
        self.everything
            || sandbox.namespace.is_some_and(|namespace| self.namespaces.contains(&namespace))
            || sandbox.host_links.iter().any(|link| self.links.contains(link))
            || sandbox.addresses.iter().any(|&address| self.prefixes.iter().any(|prefix| prefix.contains(address)))
    }

    fn add(&mut self, message: &[u8]) -> Option<()> {
        let number = |at: usize| Some(u32::from_ne_bytes(*message.get(at..)?.first_chunk()?));
        match u16::from_ne_bytes(*message.get(4..)?.first_chunk()?) {
            // A bridge says this whenever any pod comes or goes, and all of its pods would be examined each time.
            libc::RTM_NEWLINK if is_about_offloads(message) => {}
            // Both have the link's index at the same place, and a link's message is long and costly to parse.
            libc::RTM_NEWLINK | libc::RTM_DELLINK | libc::RTM_NEWADDR | libc::RTM_DELADDR => {
                self.links.insert(number(HEADER + 4)?);
            }
            // The first attribute is the link's index, or a negative number for "all" and "default".
            libc::RTM_NEWNETCONF => match number(HEADER + 8)? {
                link if link as i32 > 0 => drop(self.links.insert(link)),
                _ => self.everything = true,
            },
            libc::RTM_DELNETCONF => {}
            _ => self.add_parsed(NetlinkMessage::<Message>::deserialize(message).ok()?.payload),
        }
        Some(())
    }

    fn add_parsed(&mut self, payload: NetlinkPayload<Message>) {
        match payload {
            NetlinkPayload::InnerMessage(Message::NewRoute(route) | Message::DelRoute(route)) => {
                let to = route
                    .attributes
                    .iter()
                    .find_map(|a| if let RouteAttribute::Destination(to) = a { ip(to) } else { None });
                self.prefixes.extend(to.map(|to| Prefix(to, route.header.destination_prefix_length)));
            }
            NetlinkPayload::InnerMessage(Message::NewRule(rule) | Message::DelRule(rule)) => {
                let before = self.prefixes.len();
                self.prefixes.extend(rule.attributes.iter().filter_map(|attribute| match *attribute {
                    RuleAttribute::Destination(to) => Some(Prefix(to, rule.header.dst_len)),
                    RuleAttribute::Source(from) => Some(Prefix(from, rule.header.src_len)),
                    _ => None,
                }));
                self.everything |= self.prefixes.len() == before;
            }
            _ => {}
        }
    }
}

fn is_about_offloads(link_message: &[u8]) -> bool {
    let attributes = NlasIterator::new(link_message.get(HEADER + LINK_HEADER..).unwrap_or_default());
    let event = attributes.map_while(Result::ok).find(|attribute| attribute.kind() == IFLA_EVENT);
    event.is_some_and(|event| event.value() == IFLA_EVENT_FEATURES.to_ne_bytes())
}

pub struct Events {
    socket: AsyncFd<Socket>,
    buffer: Vec<u8>,
}

impl Events {
    pub fn subscribe() -> io::Result<Self> {
        let mut socket = Socket::new(netlink_sys::protocols::NETLINK_ROUTE)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        socket.set_listen_all_namespaces(true)?;
        setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER)?;
        GROUPS.iter().try_for_each(|&group| socket.add_membership(group))?;
        // SAFETY: the socket owns its descriptor, and keeps the same one open until it is dropped.
        let socket = unsafe { AsyncFd::register(socket) }?;
        Ok(Self { socket, buffer: vec![0; 32 << 10] })
    }

    /// Waits for an event, and takes those that are queued behind it too.
    pub async fn next(&mut self) -> io::Result<Changes> {
        let (mut changes, mut ready) = (Changes::default(), self.socket.readable().await?);
        for _ in 0..BATCH_LIMIT {
            match receive(ready.get_inner(), &mut self.buffer) {
                Ok((_, Some(namespace))) => drop(changes.namespaces.insert(namespace)),
                Ok((length, None)) => changes.everything |= changes.add(&self.buffer[..length]).is_none(),
                Err(error) if error.raw_os_error() == Some(Errno::ENOBUFS as i32) => changes.overflowed = true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready.clear_ready();
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(changes)
    }
}

/// One event's length, and the number of its namespace unless that is ours.
fn receive(socket: &Socket, buffer: &mut [u8]) -> io::Result<(usize, Option<i32>)> {
    let (mut control, mut slices) = (nix::cmsg_space!(i32), [IoSliceMut::new(buffer)]);
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(&mut control), MsgFlags::empty())?;
    let namespace = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::Unknown(control) => Some(i32::from_ne_bytes(*control.data_bytes.first_chunk()?)),
        _ => None,
    });
    Ok((message.bytes, namespace))
}
