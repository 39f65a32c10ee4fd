//! The agent's link to its canary. It stays on the node, so it outlasts a lost route.

#[cfg(test)]
mod limits_tests;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use criscope_net::why::Reply;
use criscope_proto::probes::control::{
    FromCanary, NumberedErrand, OrErrand, Outcome, Probe, ToCanary,
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::refusals::Refusals;
use super::stalls::{BEAT, STALL};
use crate::control::{self, Error, Role};
use crate::ports::CONTROL_PORT;
use crate::probe::TARGET_TIMEOUT;
use crate::time::{Millis, millis, now};

const QUEUE_LIMIT: usize = 64;

#[derive(Default)]
pub struct CanaryLink {
    address: watch::Sender<Option<IpAddr>>,
    session: Mutex<Option<Session>>,
    /// As the canary last told them.
    pub refusals: Arc<Refusals>,
}

struct Session {
    requests: mpsc::Sender<OrErrand<ToCanary>>,
    waiting: HashMap<u64, oneshot::Sender<Outcome>>,
    steady_since: Option<Millis>,
    follows: bool,
    /// Errands come one at a time.
    awaited: Option<(u64, oneshot::Sender<Result<Reply, String>>)>,
}

impl CanaryLink {
    pub fn set_address(&self, new: Option<IpAddr>) {
        let replace = |address: &mut _| std::mem::replace(address, new) != new;
        if self.address.send_if_modified(replace) {
            tracing::debug!(address = ?new, "the canary's address has changed");
        }
    }

    /// `None` while the canary is not heard from.
    pub fn steady_ms(&self) -> Option<Millis> {
        Some(now() - self.session.lock().as_ref()?.steady_since?)
    }

    pub async fn probe(&self, probe: Probe) -> Outcome {
        let Some(outcome) = self.request(probe) else {
            tracing::debug!("the canary is not connected, or has too many probes queued");
            return Outcome::Void;
        };
        let Ok(Ok(outcome)) = timeout(2 * TARGET_TIMEOUT, outcome).await else {
            tracing::debug!("the canary has not told how a probe went");
            return Outcome::Void;
        };
        outcome
    }

    fn request(&self, probe: Probe) -> Option<oneshot::Receiver<Outcome>> {
        let mut session = self.session.lock();
        let session = session.as_mut()?;
        let id = fastrand::u64(..);
        let request = OrErrand::Usual(ToCanary { id, probe });
        session.requests.try_send(request).ok()?;
        let (done, outcome) = oneshot::channel();
        session.waiting.retain(|_, waiting| !waiting.is_closed());
        session.waiting.insert(id, done);
        Some(outcome)
    }

    pub async fn send_on(&self, errand: Box<NumberedErrand>) -> Result<Reply, String> {
        const SILENT: &str = "the canary does not answer its agent";
        let (done, reply) = oneshot::channel();
        match self
            .session
            .lock()
            .as_mut()
            .filter(|it| it.steady_since.is_some())
        {
            None => return Err(SILENT.into()),
            Some(session) if !session.follows => {
                return Err("the canary is too old to follow a packet".into());
            }
            Some(session) => {
                session.awaited = Some((errand.id, done));
                session
                    .requests
                    .try_send(OrErrand::Errand(errand))
                    .map_err(|_| SILENT)?;
            }
        }
        reply.await.map_err(|_| SILENT)?
    }

    pub async fn keep_linked(&self, connector: TlsConnector) {
        let mut address = self.address.subscribe();
        loop {
            let to = *address.borrow_and_update();
            let linked = async {
                if let Some(to) = to
                    && let Err(error) = self.converse(&connector, to).await
                {
                    tracing::debug!(%to, %error, "there is no link to the canary");
                }
                *self.session.lock() = None;
                sleep(millis(BEAT)).await;
            };
            tokio::select! {
                () = linked => {}
                _ = address.changed() => *self.session.lock() = None,
            }
        }
    }

    async fn converse(&self, connector: &TlsConnector, to: IpAddr) -> Result<(), Error> {
        let stream = control::dial(connector, (to, CONTROL_PORT).into(), Role::Canary).await?;
        tracing::debug!(%to, "linked to the canary");
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (requests, mut queue) = mpsc::channel(QUEUE_LIMIT);
        *self.session.lock() = Some(Session {
            requests,
            waiting: HashMap::new(),
            steady_since: None,
            follows: false,
            awaited: None,
        });
        let send = async {
            while let Some(request) = queue.recv().await {
                control::send(&mut writer, &request).await?;
            }
            Ok(())
        };
        let receive = async {
            loop {
                let message = control::receive(&mut reader);
                self.heard(timeout(millis(BEAT + 2 * STALL), message).await??);
            }
        };
        tokio::select! { ended = send => ended, ended = receive => ended }
    }

    fn heard(&self, message: FromCanary) {
        self.refusals.set(message.refused);
        let Some(session) = &mut *self.session.lock() else {
            return;
        };
        session.steady_since = Some(now() - message.steady_ms.clamp(0, i64::from(u32::MAX)));
        session.follows = message.follows;
        if let Some((id, reply)) = message.reply
            && let Some((_, done)) = session.awaited.take_if(|(awaited, _)| *awaited == id)
        {
            let _ = done.send(reply);
        }
        if let Some((id, outcome)) = message.outcome
            && let Some(done) = session.waiting.remove(&id)
        {
            let _ = done.send(outcome);
        }
    }
}
