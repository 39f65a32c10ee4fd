use std::cell::Cell;

use super::*;
use crate::why::order::Sent;

/// NAT gives each round's packet a new port, so no round is watched whole. Each fails with its number.
struct Shifting {
    rounds: Cell<u16>,
    answered_in: u16,
}

impl Cluster for Shifting {
    async fn ask(&self, _: &Place, order: Order) -> Result<Reply, String> {
        Ok(match order {
            Order::Prepare { .. } => Reply::Prepared { port: 61_000 },
            Order::Send { .. } => {
                self.rounds.update(|rounds| rounds + 1);
                let round = self.rounds.get();
                let outcome = match round == self.answered_in {
                    true => Outcome::Answered,
                    false => Outcome::Failed(format!("round {round}")),
                };
                let source = ([10, 0, 0, 1], round).into();
                Reply::Sent(Sent { source, outcome })
            }
            _ => Reply::Seen(Box::default()),
        })
    }

    async fn owner(&self, _: IpAddr) -> Owner {
        Owner::Nobody
    }

    async fn service(&self, _: SocketAddr, _: Protocol, _: bool) -> Option<Service> {
        None
    }
}

#[tokio::test]
async fn a_run_has_five_rounds_and_is_judged_by_the_last() {
    let question = Question {
        origin: Place::node("a"),
        target: Target::Address(([10, 0, 0, 2], 80).into()),
        protocol: Protocol::Tcp,
        datagram: None,
    };
    for (answered_in, said) in [(5, "It gets through"), (50, "round 5")] {
        let rounds = 0.into();
        let cluster = Shifting {
            rounds,
            answered_in,
        };
        let sentence = inquire(&cluster, &question).await.unwrap().sentence();
        assert_eq!(
            (cluster.rounds.get(), sentence.contains(said)),
            (5, true),
            "{sentence}"
        );
    }
}
