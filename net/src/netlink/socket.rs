//! One question and its answers, in any netlink protocol.

use std::io;
use std::time::Duration;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable,
};
use netlink_sys::SocketAddr;
use nix::errno::Errno;
use nix::libc;

/// The length of every message's header.
pub const HEADER: usize = 16;

/// The kernel's ways to say "there is no such thing", or "no way there".
const ABSENT: [Errno; 6] = [
    Errno::ENODEV,
    Errno::ENOENT,
    Errno::ENETUNREACH,
    Errno::EHOSTUNREACH,
    Errno::EACCES,
    Errno::EINVAL,
];
/// Whoever has `NET_ADMIN` in a namespace can add addresses without end.
const ANSWER_LIMIT: usize = 16_384;
const PATIENCE: Duration = Duration::from_secs(5);

pub trait Protocol: NetlinkSerializable + NetlinkDeserializable {}

impl<M: NetlinkSerializable + NetlinkDeserializable> Protocol for M {}

pub struct Socket(netlink_sys::Socket);

impl Socket {
    /// It speaks of the namespace that this thread is in.
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = netlink_sys::Socket::new(protocol)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        // Kernels before 4.20 lack it, and then send more than was asked for.
        let _ = socket.set_netlink_get_strict_chk(true);
        socket2::SockRef::from(&socket).set_read_timeout(Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// `None` if the kernel has no such thing.
    pub fn get<M: Protocol>(&self, question: M) -> io::Result<Option<M>> {
        let is_absent = |code| ABSENT.contains(&Errno::from_raw(code));
        match self.ask(question, 0, |_| true) {
            Err(error) if error.raw_os_error().is_some_and(is_absent) => Ok(None),
            answers => Ok(answers?.pop()),
        }
    }

    pub fn set<M: Protocol>(&self, request: M) -> io::Result<()> {
        self.ask(request, NLM_F_ACK, |_| true).map(drop)
    }

    pub fn list<M: Protocol>(&self, question: M) -> io::Result<Vec<M>> {
        self.list_only(question, |_| true)
    }

    /// `wanted` sees each answer's bytes after the header, so that the rest need not be parsed.
    pub fn list_only<M: Protocol>(
        &self,
        question: M,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<M>> {
        self.ask(question, NLM_F_DUMP, wanted)
    }

    fn ask<M: Protocol>(
        &self,
        question: M,
        flags: u16,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<M>> {
        self.send(question, flags)?;
        let is_list = flags & NLM_F_DUMP != 0;
        let is_kept = |message: &&[u8]| is_control(message) || wanted(&message[HEADER..]);
        let mut answers = Vec::new();
        while answers.len() <= ANSWER_LIMIT {
            let (datagram, _) = self.0.recv_from_full()?;
            for message in messages(&datagram).filter(is_kept) {
                match parse(message)? {
                    Some(answer) if is_list => answers.push(answer),
                    Some(answer) => return Ok(vec![answer]),
                    None => return Ok(answers),
                }
            }
        }
        Err(io::Error::other("the kernel's answer is too long"))
    }

    /// Sends messages that are already serialized, of which only the last that can fail asks for an
    /// acknowledgement. The first error is the answer.
    pub fn send_batch<M: Protocol>(&self, batch: &[u8]) -> io::Result<()> {
        socket2::SockRef::from(&self.0).set_send_buffer_size(batch.len() * 2)?;
        self.0.send(batch, 0)?;
        let (datagram, _) = self.0.recv_from_full()?;
        messages(&datagram).try_for_each(|message| parse::<M>(message).map(drop))
    }

    fn send<M: Protocol>(&self, question: M, flags: u16) -> io::Result<()> {
        self.0.send(&serialize(question, flags), 0).map(drop)
    }
}

pub fn serialize<M: Protocol>(message: M, flags: u16) -> Vec<u8> {
    let payload = NetlinkPayload::InnerMessage(message);
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), payload);
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    bytes
}

/// `None` for an acknowledgement, or the end of a list.
pub fn parse<M: Protocol>(message: &[u8]) -> io::Result<Option<M>> {
    let message = NetlinkMessage::<M>::deserialize(message).map_err(io::Error::other)?;
    match message.payload {
        NetlinkPayload::InnerMessage(answer) => Ok(Some(answer)),
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(None),
    }
}

/// A message's type, such as `RTM_NEWLINK`.
pub fn kind(message: &[u8]) -> Option<u16> {
    Some(u16::from_ne_bytes(*message.get(4..)?.first_chunk()?))
}

/// Whether it is an error, or the end of a list.
fn is_control(message: &[u8]) -> bool {
    kind(message).is_some_and(|kind| i32::from(kind) < libc::NLMSG_MIN_TYPE)
}

/// The messages of a datagram, each with at least its header.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = (u32::from_ne_bytes(*datagram.first_chunk()?) as usize).max(HEADER);
        let message = datagram.get(..length)?;
        let next = length.next_multiple_of(4);
        datagram = datagram.get(next..).unwrap_or_default();
        Some(message)
    })
}
