//! Looking a name up as a pod's programs do: in its hosts file, and then along its search list.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use resolv_conf::Config;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

use crate::prefix::Prefix;
use crate::why::order::Resolution;

const PORT: u16 = 53;
const PATIENCE: Duration = Duration::from_millis(1500);
/// The C library's limit, and that of Kubernetes.
const SERVER_LIMIT: usize = 3;
const SEARCH_LIMIT: usize = 32;

pub fn resolve(
    name: &str,
    wants_ipv6: bool,
    hosts: &str,
    resolv_conf: &str,
) -> io::Result<Resolution> {
    if let Some(ip) = in_hosts(hosts, name, wants_ipv6) {
        return Ok(Resolution::Found(ip));
    }
    // A resolver passes over the lines that it cannot read.
    let (config, _) = Config::parse_with_errors(resolv_conf.as_bytes());
    let names = candidates(&config, name);
    let mut first_silent = None;
    for server in config.get_nameservers_or_local().iter().take(SERVER_LIMIT) {
        let server = SocketAddr::new(server.into(), PORT);
        match search(server, &names, wants_ipv6)? {
            Some(resolution) => return Ok(resolution),
            None => first_silent = first_silent.or(Some(Resolution::Silent { server })),
        }
    }
    first_silent.ok_or_else(|| io::Error::other("no DNS server is configured"))
}

/// One that any server answers by itself, if only to refuse it.
pub fn harmless_question() -> Vec<u8> {
    query("localhost", TYPE::A).unwrap_or_default()
}

pub(super) fn in_hosts(hosts: &str, name: &str, wants_ipv6: bool) -> Option<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let ip: IpAddr = words.next()?.parse().ok()?;
        words.any(|it| it.eq_ignore_ascii_case(name)).then_some(ip)
    };
    let usable = hosts
        .lines()
        .filter_map(address)
        .filter(|ip| ip.is_ipv6() || !wants_ipv6);
    usable.min_by_key(IpAddr::is_ipv6)
}

pub(super) fn candidates(config: &Config, name: &str) -> Vec<String> {
    if let Some(absolute) = name.strip_suffix('.') {
        return vec![absolute.into()];
    }
    let suffixes = config.get_last_search_or_domain().take(SEARCH_LIMIT);
    let mut names =
        Vec::from_iter(suffixes.map(|it| format!("{name}.{}", it.trim_end_matches('.'))));
    let is_tried_first = name.matches('.').count() >= config.ndots as usize;
    names.insert(if is_tried_first { 0 } else { names.len() }, name.into());
    names
}

/// `None` if the server is silent.
fn search(
    server: SocketAddr,
    names: &[String],
    wants_ipv6: bool,
) -> io::Result<Option<Resolution>> {
    let kinds: &[TYPE] = if wants_ipv6 {
        &[TYPE::AAAA]
    } else {
        &[TYPE::A, TYPE::AAAA]
    };
    let mut answers = Vec::new();
    for name in names {
        for kind in kinds {
            match ask(server, &query(name, *kind)?) {
                None => return Ok(None),
                Some(Ok(ip)) => return Ok(Some(Resolution::Found(ip))),
                Some(Err(code)) => answers.push((code, name)),
            }
        }
    }
    // Most names of a search list do not exist, so any other answer says more.
    let telling = answers.iter().find(|(code, _)| *code != RCODE::NameError);
    let answer = match telling {
        Some((RCODE::NoError, name)) if wants_ipv6 => format!("that {name} has no IPv6 address"),
        Some((RCODE::NoError, name)) => format!("that {name} has no address"),
        Some((RCODE::ServerFailure, name)) => format!("SERVFAIL for {name}"),
        Some((code, name)) => format!("{} for {name}", format!("{code:?}").to_uppercase()),
        None => format!("NXDOMAIN for {}", criscope_base::text::list(names, 4)),
    };
    Ok(Some(Resolution::Denied { server, answer }))
}

pub(super) fn query(name: &str, kind: TYPE) -> io::Result<Vec<u8>> {
    let invalid = |_| io::Error::other(format!("{name} is not a valid name"));
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let name = Name::new(name).map_err(invalid)?;
    query
        .questions
        .push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    query.build_bytes_vec().map_err(invalid)
}

/// `None` for silence, and for any error: following the packet will show the reason.
fn ask(server: SocketAddr, query: &[u8]) -> Option<Result<IpAddr, RCODE>> {
    let socket = UdpSocket::bind((Prefix::default_of(server.ip()).address, 0)).ok()?;
    socket.set_read_timeout(Some(PATIENCE)).ok()?;
    socket.connect(server).ok()?;
    socket.send(query).ok()?;
    let mut bytes = [0; 4096];
    let length = socket.recv(&mut bytes).ok()?;
    read_answer(&bytes[..length])
}

/// Its first address, or else its code. `None` if it is not DNS.
pub(super) fn read_answer(datagram: &[u8]) -> Option<Result<IpAddr, RCODE>> {
    let reply = Packet::parse(datagram).ok()?;
    let address = reply.answers.iter().find_map(|answer| match &answer.rdata {
        RData::A(a) => Some(IpAddr::from(Ipv4Addr::from(a.address))),
        RData::AAAA(aaaa) => Some(Ipv6Addr::from(aaaa.address).into()),
        _ => None,
    });
    Some(address.ok_or(reply.rcode()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_few_dots_goes_through_the_search_list_first() {
        let config = Config::parse("search shop.svc.corp corp.\noptions ndots:2\n").unwrap();
        assert_eq!(
            candidates(&config, "db"),
            ["db.shop.svc.corp", "db.corp", "db"]
        );
        assert_eq!(
            candidates(&config, "a.b.c")[..2],
            ["a.b.c", "a.b.c.shop.svc.corp"]
        );
        assert_eq!(candidates(&config, "db."), ["db"]);
    }

    #[test]
    fn the_hosts_file_is_read_with_its_comments_case_and_line_ends() {
        let hosts = "# 10.0.0.9 db\r\nfd00::1 db\r\n10.0.0.1\tx DB # y\r\n";
        assert_eq!(in_hosts(hosts, "db", false), "10.0.0.1".parse().ok());
        assert_eq!(in_hosts(hosts, "db", true), "fd00::1".parse().ok());
        assert_eq!(in_hosts(hosts, "y", false), None);
    }
}
