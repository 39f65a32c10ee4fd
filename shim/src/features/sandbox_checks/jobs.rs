//! The I/O behind each action that ends in an event.

use std::sync::Arc;

use criscope_report::{Condition, ConditionType, remove_condition};

use super::check::{Check, Found, Inquiry};
use super::checker::Checker;
use super::circumstances::circumstances;
use super::cni::{Cache, KnownPlaces};
use super::event::{Event, Written};
use super::gate::Gate;
use super::kernel::Layout;
use super::metrics::Metrics;
use super::repair::permission;
use super::repair::questions::Question;
use super::settings::Settings;
use crate::features::event_queue::write_condition;
use crate::features::setup::Context;
use crate::pods::Sandbox;

pub struct Jobs {
    pub cx: Context,
    pub gate: Arc<Gate>,
    pub cache: Arc<Cache>,
    pub places: Arc<KnownPlaces>,
    pub layout: Arc<Layout>,
    /// Whether netlink events are being followed.
    pub watching: bool,
    pub metrics: Metrics,
}

impl Jobs {
    fn checker(&self) -> Checker<'_> {
        Checker {
            config: self.cx.config(),
            runtime: &self.cx.runtime,
            cache: self.cache.clone(),
            places: self.places.clone(),
            layout: self.layout.clone(),
            watching: self.watching,
        }
    }

    pub async fn examine(
        self: Arc<Self>,
        check: Check,
        settings: Settings,
        inquiry: Inquiry,
    ) -> Event {
        let checker = self.checker();
        let evidence = checker.examine(&check.sandbox, &settings, inquiry).await;
        self.metrics.checked(check.kind);
        Event::Checked(check, Found::Kernel(evidence))
    }

    pub async fn ask_plugins(self: Arc<Self>, check: Check) -> Event {
        let (checker, sandbox) = (self.checker(), &check.sandbox);
        let ask = async |stop| checker.ask_plugins(sandbox, &stop).await;
        let answer = self.gate.pass(&sandbox.id, ask).await;
        if answer.is_some() {
            self.metrics.checked(check.kind);
        }
        Event::Checked(check, Found::Plugins(answer))
    }

    pub async fn ask_runtime(self: Arc<Self>, check: Check, found: Found) -> Event {
        let answer = circumstances(&self.cx.runtime, &self.cx.pods, &check.sandbox).await;
        tracing::debug!(answer = ?answer.as_ref().ok(), "asked the runtime about the sandbox");
        Event::RuntimeAsked(check, found, answer.ok())
    }

    pub async fn ask(self: Arc<Self>, question: Question, sandbox: Sandbox) -> Event {
        let Context { runtime, api, .. } = &self.cx;
        Event::Replied(permission::ask(question, &sandbox.pod.name, runtime, api).await)
    }

    pub async fn set_condition(self: Arc<Self>, condition: Condition) -> Event {
        let written = write_condition(&self.cx.api, &condition, &self.metrics.events_dropped);
        Event::Condition(match written.await {
            Ok(()) => Written::Set(condition),
            Err(error) => {
                tracing::debug!(%error, "cannot write the node's condition");
                Written::NotSet
            }
        })
    }

    pub async fn remove_condition(self: Arc<Self>) -> Event {
        let removed = async {
            let session = self.cx.api.session().await?;
            let kind = ConditionType::SandboxNetworkProblem;
            remove_condition(&session.client, &session.node, kind).await
        };
        Event::Condition(match removed.await {
            Ok(_) => Written::Removed,
            Err(_) => Written::NotRemoved,
        })
    }
}
