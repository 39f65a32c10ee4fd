//! Wires the driver to the rest of the shim.

use std::path::PathBuf;
use std::sync::Arc;

use criscope_proto::admin::{self, CheckReport, Empty, FeatureState};
use criscope_proto::cri::Method;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::driver::{Channels, Client, Driver};
use super::gate::Gate;
use super::jobs::Jobs;
use super::kernel::Layout;
use super::kernel::events::Events;
use super::mailbox::{self, HookEnd};
use super::metrics::Metrics;
use super::publish::{self, Teller};
use super::saved::Saved;
use super::settings::Settings;
use super::summary::Summary;
use super::{announcements, hook};
use crate::features::setup::{Context, Feature, Setup};
use crate::hooks::{Call, Hook, Observer, Outgoing};
use crate::pods::resync;

/// A kibibyte for each sandbox of a full index. Once it is read, it takes many times its size.
const STATE_LIMIT: u64 = 4 << 20;
pub const STATE_FILE: &str = "sandbox-checks.json";

struct SandboxChecks {
    cx: Context,
    mailbox: Arc<HookEnd>,
    gate: Arc<Gate>,
    clients: mpsc::Sender<Client>,
    summary: watch::Receiver<Summary>,
    saved: watch::Receiver<Arc<Saved>>,
    state_file: PathBuf,
    metrics: Metrics,
    /// Why the kernel's events cannot be followed.
    netlink_error: Option<String>,
}

pub(in crate::features) fn start(setup: &mut Setup<'_>) -> Arc<dyn Feature> {
    let cx = setup.cx.clone();
    let metrics = Metrics::default();
    let gate = Arc::new(Gate::new(cx.pods.clone()));
    let layout = Arc::new(Layout::default());

    let state_file = cx.state_dir.join(STATE_FILE);
    let stored = crate::files::read(&state_file, STATE_LIMIT);
    let restored = Saved::decode(&stored.unwrap_or_default());
    let (to_save, saved) = watch::channel(Arc::new(restored.clone()));
    let saving = publish::keep_saved(state_file.clone(), restored.encode(), saved.clone());
    setup.spawn(saving);

    let (teller, posting) = Teller::new(&cx, metrics.events_dropped.clone());
    setup.spawn(posting);

    let (to_driver, from_kernel) = mpsc::channel(1);
    let following = Events::subscribe()
        .map(|events| announcements::follow(events, layout.clone(), metrics.clone(), to_driver));
    let netlink_error = following.map(|task| setup.spawn(task)).err();

    let (hook_end, driver_end) = mailbox::new();
    let (clients, from_clients) = mpsc::channel(1);
    let channels = Channels {
        hook: driver_end,
        kernel: from_kernel,
        clients: from_clients,
        saved: to_save,
        teller,
    };
    let jobs = Jobs {
        cx: cx.clone(),
        gate: gate.clone(),
        cache: Arc::default(),
        places: Arc::default(),
        layout,
        watching: netlink_error.is_none(),
        metrics: metrics.clone(),
    };
    let driver = Driver::new(restored, jobs, channels);
    let summary = driver.summary();
    setup.spawn(driver.run());
    metrics.register(&mut cx.registry(), summary.clone());

    let checks = Arc::new(SandboxChecks {
        cx,
        mailbox: hook_end.into(),
        gate,
        clients,
        summary,
        saved,
        state_file,
        metrics,
        netlink_error: netlink_error.map(|error| error.to_string()),
    });
    let routes = &mut setup.routes;
    routes.method(admin::CHECK, &checks, |this, Empty {}| this.check_all());
    checks
}

impl SandboxChecks {
    /// For `criscope check`.
    async fn check_all(self: Arc<Self>) -> tonic::Result<CheckReport> {
        if !Settings::is_enabled_anywhere(&self.cx.config()) {
            return Err(Status::failed_precondition(
                "sandboxChecks.enabled is false",
            ));
        }
        // An empty report from a runtime that is down would read as good news.
        let synced = resync::resync(&self.cx.pods, &self.cx.runtime).await;
        synced.map_err(|error| Status::unavailable(error.to_string()))?;

        let (report, reported) = oneshot::channel();
        let gone = CancellationToken::new();
        let _until_we_go = gone.clone().drop_guard();
        let _ = self.clients.send(Client { report, gone }).await;
        let stopped = |_| Status::unavailable("sandbox checks stopped before they had a report");
        reported.await.map_err(stopped)
    }
}

impl Hook for SandboxChecks {
    fn wants(&self, method: Method) -> bool {
        hook::wants(method)
    }

    fn on_request(
        self: Arc<Self>,
        call: &Call,
        outgoing: &mut Outgoing<'_>,
    ) -> Option<Box<dyn Observer>> {
        hook::on_request(&self.mailbox, &self.gate, call, outgoing)
    }
}

impl Feature for SandboxChecks {
    fn status(&self) -> (FeatureState, String) {
        let config = self.cx.config();
        if !Settings::is_enabled_anywhere(&config) {
            return (FeatureState::Off, "sandboxChecks.enabled is false".into());
        }
        if !nix::unistd::geteuid().is_root() {
            let detail = "entering a pod's network namespace needs root";
            return (FeatureState::Unavailable, detail.into());
        }
        let actions = Settings::describe_actions(&config);
        let mut detail = self.summary.borrow().describe(&actions);
        if let Some(error) = &self.netlink_error {
            detail += &format!("; no netlink events: {error}");
        }
        (FeatureState::On, detail)
    }

    fn events_dropped(&self) -> u64 {
        self.metrics.events_dropped.get()
    }

    fn stopped(&self) -> BoxFuture<'static, ()> {
        let written = publish::write(self.state_file.clone(), self.saved.borrow().encode());
        Box::pin(async move { drop(written.await) })
    }
}
