//! The rounds of one run: watch, send, and ask what was seen, until the whole way was watched.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use futures_util::future::join_all;

use super::answer::{Answer, Kind};
use super::case::{Case, Owner, Place, Service};
use super::evidence::{Action, Evidence};
use super::flow::{Ends, Flow, Protocol};
use super::gather::harmless_question;
use super::judge::{Way, judge, names};
use super::order::{Order, Outcome, Reply, Request, Resolution};
use crate::prefix::Prefix;

const ROUND_LIMIT: usize = 5;
/// For the first round, which is enough to see a rule or to find out where the packet is sent.
const SHORT_PATIENCE_MS: u64 = 300;
/// TCP tries a second time after one second, and so does ARP.
const PATIENCE_MS: u64 = 1200;
const DNS_PORT: u16 = 53;

/// How an inquiry reaches the places on the way, and learns whose an address is.
#[allow(async_fn_in_trait)]
pub trait Cluster {
    /// An error is in words for the user.
    async fn ask(&self, place: &Place, order: Order) -> Result<Reply, String>;

    async fn owner(&self, address: IpAddr) -> Owner;

    /// `is_on_node` if the address is a node's, so that the port may be a NodePort.
    async fn service(
        &self,
        address: SocketAddr,
        protocol: Protocol,
        is_on_node: bool,
    ) -> Option<Service>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub origin: Place,
    pub target: Target,
    pub protocol: Protocol,
    /// For UDP: one that the other end answers. Without it, an empty one is sent.
    pub datagram: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Address(SocketAddr),
    Name {
        name: String,
        port: u16,
        wants_ipv6: bool,
    },
    /// Nothing is sent to the address that the name turns out to have.
    LookUp(String),
}

/// No packet could be sent.
#[derive(Debug)]
pub struct NotTried(pub String);

impl fmt::Display for NotTried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotTried {}

pub async fn inquire(cluster: &impl Cluster, question: &Question) -> Result<Answer, NotTried> {
    let origin = &question.origin;
    let follow = |to, protocol, datagram| Inquiry::run(cluster, origin, to, protocol, datagram);
    let (name, port, wants_ipv6) = match question.target.clone() {
        Target::Address(to) => {
            return follow(to, question.protocol, question.datagram.clone()).await;
        }
        Target::Name {
            name,
            port,
            wants_ipv6,
        } => (name, Some(port), wants_ipv6),
        Target::LookUp(name) => (name, None, false),
    };
    let order = Order::Resolve {
        name: name.clone(),
        wants_ipv6,
    };
    let Reply::Resolved(resolution) = cluster.ask(origin, order).await.map_err(NotTried)? else {
        return Err(out_of_turn());
    };
    Ok(match resolution {
        Resolution::Found(ip) => {
            let answer = match port {
                Some(port) => {
                    follow(
                        (ip, port).into(),
                        question.protocol,
                        question.datagram.clone(),
                    )
                    .await?
                }
                None => names::resolved(),
            };
            names::found(origin, &name, ip, answer)
        }
        Resolution::Denied { server, answer } => names::denied(origin, server, &answer),
        Resolution::Silent { server } => names::silent(
            origin,
            &name,
            server,
            follow(server, Protocol::Udp, None).await?,
        ),
    })
}

struct Inquiry<'a, C> {
    cluster: &'a C,
    /// The latest round's.
    case: Case,
    datagram: Vec<u8>,
    flow: Flow,
    places: BTreeSet<Place>,
}

impl<'a, C: Cluster> Inquiry<'a, C> {
    async fn run(
        cluster: &'a C,
        origin: &Place,
        to: SocketAddr,
        protocol: Protocol,
        datagram: Option<Vec<u8>>,
    ) -> Result<Answer, NotTried> {
        let prepared = cluster.ask(origin, Order::Prepare { protocol, to }).await;
        let Reply::Prepared { port } = prepared.map_err(NotTried)? else {
            return Err(out_of_turn());
        };
        let from = SocketAddr::new(Prefix::default_of(to.ip()).address, port);
        let is_dns = protocol == Protocol::Udp && to.port() == DNS_PORT;
        let datagram = datagram.or_else(|| is_dns.then(harmless_question));
        let owner = cluster.owner(to.ip()).await;
        let service = match &owner {
            Owner::Place(Place { pod: Some(_), .. }) => None,
            owner => {
                cluster
                    .service(to, protocol, matches!(owner, Owner::Place(_)))
                    .await
            }
        };
        let case = Case {
            origin: origin.clone(),
            to,
            protocol,
            expects_answer: protocol == Protocol::Tcp || datagram.is_some(),
            outcome: Outcome::Silent,
            service,
            owners: [(to.ip(), owner)].into(),
            evidence: BTreeMap::new(),
        };
        let mut inquiry = Self {
            cluster,
            places: Way::of(&case).places.into_iter().collect(),
            case,
            datagram: datagram.unwrap_or_default(),
            flow: Flow::new(protocol, Ends { from, to }),
        };
        Ok(judge(&inquiry.rounds().await?))
    }

    /// The round to judge by.
    async fn rounds(&mut self) -> Result<Case, NotTried> {
        let mut failed: Option<Case> = None;
        let mut is_patient = false;
        for _ in 0..ROUND_LIMIT {
            let watched_for = self.flow.clone();
            self.round(if is_patient {
                PATIENCE_MS
            } else {
                SHORT_PATIENCE_MS
            })
            .await?;
            let way = Way::of(&self.case);
            if self.case.outcome == Outcome::Answered {
                // If another backend answered, the one that did not is tried for again.
                match &failed {
                    Some(failed) if Way::of(failed).destination != way.destination => continue,
                    _ => return Ok(self.case.clone()),
                }
            }
            let was_watched = way.places.iter().all(|place| self.places.contains(place));
            let has_waited = is_patient || self.case.outcome != Outcome::Silent;
            let is_whole = was_watched && has_waited && watched_for.has_ports_of(&self.flow);
            if is_whole || is_dropped_by_a_rule(&self.case) {
                return Ok(self.case.clone());
            }
            self.places.extend(way.places);
            failed = Some(self.case.clone());
            is_patient = true;
        }
        Ok(failed.unwrap_or_else(|| self.case.clone()))
    }

    async fn round(&mut self, patience_ms: u64) -> Result<(), NotTried> {
        let watching = self.ask_all(|_| Order::Watch(self.flow.clone())).await;
        let order = Order::Send {
            datagram: self.datagram.clone(),
            patience_ms,
        };
        let sent = self.cluster.ask(&self.case.origin, order).await;
        let Reply::Sent(sent) = sent.map_err(NotTried)? else {
            return Err(out_of_turn());
        };
        self.flow.learn(Ends {
            from: sent.source,
            to: self.case.to,
        });
        self.case.outcome = sent.outcome;

        let destination = Way::of(&self.case).destination;
        let reports = self.ask_all(|place| {
            Order::Report(self.request(place, sent.source, destination, &watching))
        });
        let reports = reports.await;
        let evidence = reports.into_iter().map(|(place, report)| {
            let failure = watching.get(&place).and_then(|it| it.clone().err());
            (place, evidence(failure.map_or(report, Err)))
        });
        self.case.evidence = evidence.collect();
        self.learn().await;
        Ok(())
    }

    fn request(
        &self,
        place: &Place,
        from: SocketAddr,
        destination: SocketAddr,
        watching: &Replies,
    ) -> Request {
        let case = &self.case;
        let is_origins_node = *place == case.origin.its_node();
        let is_untranslated = *place == case.origin || is_origins_node;
        let pods = watching
            .iter()
            .filter(|(pod, _)| pod.its_node() == *place && pod.pod.is_some());
        let pod_links = pods.flat_map(|(_, reply)| match reply {
            Ok(Reply::Watching { peers }) => peers.clone(),
            _ => Vec::new(),
        });
        Request {
            flow: self.flow.clone(),
            expected: Ends {
                from,
                to: if is_untranslated {
                    case.to
                } else {
                    destination
                },
            },
            pod_links: pod_links.collect(),
            has_failed: case.outcome != Outcome::Answered,
            wants_translations: is_origins_node
                && case.service.is_some()
                && case.protocol == Protocol::Udp,
        }
    }

    /// What NAT made of the packet, and whose the new addresses are.
    async fn learn(&mut self) {
        for learnt in self
            .case
            .evidence
            .values()
            .filter_map(|it| it.flow.as_ref())
        {
            self.flow.learn_from(learnt);
        }
        for ip in self.flow.destinations.iter().map(SocketAddr::ip) {
            if !self.case.owners.contains_key(&ip) {
                let owner = self.cluster.owner(ip).await;
                self.case.owners.insert(ip, owner);
            }
        }
    }

    async fn ask_all(&self, order: impl Fn(&Place) -> Order) -> Replies {
        let asked = self
            .places
            .iter()
            .map(|place| self.cluster.ask(place, order(place)));
        let replies = join_all(Vec::from_iter(asked)).await;
        self.places.iter().cloned().zip(replies).collect()
    }
}

type Replies = BTreeMap<Place, Result<Reply, String>>;

/// Neither a longer wait nor a wider watch would change that. A queue may yet give the packet back.
fn is_dropped_by_a_rule(case: &Case) -> bool {
    let passages = case.evidence.values().flat_map(|it| [&it.out, &it.back]);
    let mut stops = passages.filter_map(|passage| passage.stop.as_ref());
    let is_blamed = || judge(case).cause.is_some_and(|it| it.kind == Kind::Rule);
    stops.any(|stop| stop.action != Action::Queue) && is_blamed()
}

fn evidence(report: Result<Reply, String>) -> Evidence {
    let gap = match report {
        Ok(Reply::Seen(evidence)) => return *evidence,
        Ok(_) => out_of_turn().0,
        Err(reason) => reason,
    };
    Evidence {
        gaps: vec![format!("nothing could be looked at: {gap}")],
        ..Evidence::default()
    }
}

fn out_of_turn() -> NotTried {
    NotTried("the node answered another question".into())
}
