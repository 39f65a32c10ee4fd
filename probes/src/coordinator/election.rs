//! One leader, by a Lease. Its age is measured on our own clock, from when we saw it change.

use std::sync::atomic::{AtomicI64, Ordering};

use criscope_report::ApiError;
use criscope_report::k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use criscope_report::k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use criscope_report::kube::Api;
use criscope_report::kube::api::PostParams;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{Complaint, NAME, bounded};
use crate::{Millis, NEVER, millis, now};

const DURATION: Millis = 10_000;
const RENEW: Millis = 2000;
const POLL: Millis = 1000;

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    renewed: AtomicI64,
}

pub struct Term {
    pub number: i32,
    /// Whether the last leader gave it up.
    pub handed_over: bool,
}

impl Election {
    pub fn new(leases: Api<Lease>, identity: String) -> Self {
        Self { leases, identity, renewed: NEVER.into() }
    }

    /// Whether no other can have taken the Lease yet. A leader writes only while this holds.
    pub fn is_sure(&self) -> bool {
        now() - self.renewed.load(Ordering::Relaxed) < DURATION - RENEW
    }

    async fn write(&self, mut lease: Lease, holder: Option<&str>, term: i32) -> Result<(), ApiError> {
        let began = now();
        lease.spec = Some(LeaseSpec {
            holder_identity: holder.map(Into::into),
            lease_duration_seconds: Some((DURATION / 1000) as i32),
            lease_transitions: Some(term),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        });
        bounded(self.leases.replace(NAME, &PostParams::default(), &lease)).await?;
        self.renewed.store(if holder.is_some() { began } else { NEVER }, Ordering::Relaxed);
        Ok(())
    }

    pub async fn acquire(&self) -> Term {
        let (mut seen, mut complaint) = (None::<(LeaseSpec, Millis)>, Complaint::about("cannot read the Lease"));
        loop {
            // Time in which we could not see the Lease is no sign that its holder has gone.
            let before = seen.take();
            if let Some(lease) = complaint.check(bounded(self.leases.get(NAME)).await) {
                let spec = lease.spec.clone().unwrap_or_default();
                let since = before.filter(|(known, _)| *known == spec).map_or(now(), |(_, since)| since);
                let holder = spec.holder_identity.as_deref().filter(|holder| !holder.is_empty());
                let last = spec.lease_transitions.unwrap_or(0);
                let term = Term { number: last.wrapping_add(1), handed_over: holder.is_none() && last > 0 };
                let free = holder.is_none_or(|holder| holder == self.identity) || now() - since > DURATION;
                if free && self.write(lease, Some(&self.identity), term.number).await.is_ok() {
                    return term;
                }
                seen = Some((spec, since));
            }
            sleep(millis(POLL)).await;
        }
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.identity)
    }

    /// Returns when another holds the Lease. While the API server is away, the leader goes on judging.
    pub async fn hold(&self, term: &Term) {
        let mut complaint = Complaint::about("cannot renew the Lease");
        loop {
            sleep(millis(RENEW)).await;
            let renewed = match bounded(self.leases.get(NAME)).await {
                Ok(lease) if !self.is_ours(&lease) => return self.renewed.store(NEVER, Ordering::Relaxed),
                Ok(lease) => self.write(lease, Some(&self.identity), term.number).await,
                Err(error) => Err(error),
            };
            complaint.check(renewed);
        }
    }

    /// If this fails, the Lease runs out by itself.
    pub async fn release(&self) {
        if let Some(lease) = bounded(self.leases.get(NAME)).await.ok().filter(|lease| self.is_ours(lease)) {
            let term = lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0);
            let _ = self.write(lease, None, term).await;
        }
    }
}
