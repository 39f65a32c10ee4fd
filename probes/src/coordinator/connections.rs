//! The leader's connection to each agent, each in a task of its own.

#[cfg(test)]
mod limits_tests;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use criscope_proto::probes::control::{Name, Results, ToAgent};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::events::LeaderEvent;
use super::mailbox::Mailbox;
use crate::control::{self, Error, Role};
use crate::ports::CONTROL_PORT;
use crate::time::{Millis, millis};

const SILENCE_LIMIT: Millis = 8000;
/// While it is full, no agent is read from. Results tell only what has changed, so none may be dropped.
const QUEUE_LIMIT: usize = 256;

/// Where the messages for an agent go, when its link has asked for them.
pub type Asker = oneshot::Sender<Vec<ToAgent>>;
type Queued = (LeaderEvent, Option<Asker>);

/// Dropping this closes them all.
pub struct Connections {
    pub mailbox: Mailbox,
    term: i32,
    connector: TlsConnector,
    tasks: HashMap<Name, (Arc<Notify>, AbortOnDropHandle<()>)>,
    sender: mpsc::Sender<Queued>,
    queue: mpsc::Receiver<Queued>,
}

impl Connections {
    pub fn new(term: i32, connector: TlsConnector) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE_LIMIT);
        Self {
            mailbox: Mailbox::default(),
            term,
            connector,
            tasks: HashMap::new(),
            sender,
            queue,
        }
    }

    pub async fn next(&mut self) -> Option<Queued> {
        self.queue.recv().await
    }

    pub fn dial(&mut self, node: Name, address: IpAddr) {
        let wake = Arc::new(Notify::new());
        let connection = Connection {
            node: node.clone(),
            address,
            term: self.term,
            connector: self.connector.clone(),
            wake: wake.clone(),
            queue: self.sender.clone(),
            mailbox: self.mailbox.clone(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(connection.run()));
        self.tasks.insert(node, (wake, task));
    }

    pub fn hang_up(&mut self, node: &Name) {
        self.tasks.remove(node);
    }

    pub fn wake(&self, node: &Name) {
        if let Some((wake, _)) = self.tasks.get(node) {
            wake.notify_one();
        }
    }
}

struct Connection {
    node: Name,
    address: IpAddr,
    term: i32,
    connector: TlsConnector,
    wake: Arc<Notify>,
    queue: mpsc::Sender<Queued>,
    mailbox: Mailbox,
}

impl Connection {
    async fn run(self) {
        let Err(error) = Box::pin(self.converse()).await;
        let ended = LeaderEvent::Disconnected {
            node: self.node.clone(),
            address: self.address,
            error: error.to_string(),
        };
        self.tell(ended, None).await;
    }

    async fn converse(&self) -> Result<Infallible, Error> {
        let to = (self.address, CONTROL_PORT).into();
        let stream = control::connect(to).await?;
        self.tell(LeaderEvent::Reached(self.node.clone()), None)
            .await;
        let stream = Box::pin(control::shake_hands(&self.connector, stream, Role::Agent)).await?;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let send = async {
            control::send(&mut writer, &ToAgent::Hello { term: self.term }).await?;
            let mut messages = self.ask(LeaderEvent::Connected).await;
            loop {
                for message in messages {
                    control::send(&mut writer, &message).await?;
                }
                for errand in self.mailbox.take_errands(&self.node) {
                    Box::pin(control::send(&mut writer, &errand)).await?;
                }
                self.wake.notified().await;
                messages = self.ask(LeaderEvent::Writable).await;
            }
        };
        let receive = async {
            let mut registration = None;
            loop {
                let mut results: Results =
                    timeout(millis(SILENCE_LIMIT), control::receive(&mut reader)).await??;
                let register = || {
                    self.mailbox
                        .register(&self.node, &self.wake, results.follows)
                };
                registration.get_or_insert_with(register);
                results
                    .replies
                    .drain(..)
                    .for_each(|reply| self.mailbox.deliver(reply));
                self.tell(LeaderEvent::Results(self.node.clone(), results), None)
                    .await;
            }
        };
        tokio::select! { ended = send => ended, ended = receive => ended }
    }

    async fn ask(&self, event: fn(Name) -> LeaderEvent) -> Vec<ToAgent> {
        let (asker, answer) = oneshot::channel();
        self.tell(event(self.node.clone()), Some(asker)).await;
        answer.await.unwrap_or_default()
    }

    async fn tell(&self, event: LeaderEvent, asker: Option<Asker>) {
        // The queue is closed only as this task is aborted.
        let _ = self.queue.send((event, asker)).await;
    }
}
