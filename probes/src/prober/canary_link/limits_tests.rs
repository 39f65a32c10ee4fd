use std::net::Ipv4Addr;

use tokio::net::TcpListener;

use super::*;
use crate::control::Keys;

const CANARY: Ipv4Addr = Ipv4Addr::new(127, 76, 0, 2);

#[tokio::test]
async fn probes_past_the_queues_limit_count_for_nothing() {
    let (keys, link) = (Keys::generate().unwrap(), CanaryLink::default());
    let listener = TcpListener::bind((CANARY, CONTROL_PORT)).await.unwrap();
    link.set_address(Some(CANARY.into()));
    let fill = async {
        let acceptor = keys.acceptor(Role::Canary, Role::Agent).unwrap();
        let _canary = acceptor
            .accept(listener.accept().await.unwrap().0)
            .await
            .unwrap();
        while link.session.lock().is_none() {
            tokio::task::yield_now().await;
        }
        // Nothing here waits, so the link has no turn in which to send any.
        let probe = || Probe::Connect {
            address: String::new(),
        };
        assert_eq!((0..640).filter_map(|_| link.request(probe())).count(), 64);
        assert_eq!(link.probe(probe()).await, Outcome::Void);
    };
    tokio::select! {
        () = link.keep_linked(keys.connector(Role::Agent, Role::Canary).unwrap()) => {}
        () = fill => {}
    }
}
