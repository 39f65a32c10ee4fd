use futures_util::FutureExt;
use tokio::task::unconstrained;

use super::*;
use crate::control::Keys;

#[tokio::test]
async fn messages_past_the_queues_limit_wait_and_none_is_lost() {
    let keys = Keys::generate().unwrap();
    for count in [256, 2560] {
        let connector = keys.connector(Role::Coordinator, Role::Agent).unwrap();
        let mut connections = Connections::new(1, connector.clone());
        let connection = Connection {
            node: "n".into(),
            address: [127, 0, 0, 1].into(),
            term: 1,
            connector,
            wake: Arc::default(),
            queue: connections.sender.clone(),
            mailbox: Mailbox::default(),
        };
        let tell = async {
            for _ in 0..count {
                let results = LeaderEvent::Results("n".into(), Results::default());
                connection.tell(results, None).await;
            }
        };
        let mut telling = Box::pin(unconstrained(tell).fuse());
        let has_waited = telling.as_mut().now_or_never().is_none();
        assert_eq!((connections.queue.len(), has_waited), (256, count > 256));
        for _ in 0..count {
            assert!(connections.queue.try_recv().is_ok());
            telling.as_mut().now_or_never();
        }
    }
}
