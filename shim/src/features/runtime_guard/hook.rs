//! Notes each call's start and end. While nothing is stuck or failing, that is all that happens.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use criscope_base::text;
use criscope_proto::admin::{FeatureState, PodName, StuckCall};
use criscope_proto::cri::Method;
use criscope_proto::grpc::Code;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{mpsc, oneshot};

use super::call::{Watched, should_never_fail};
use super::events::{End, Ended, Stuck};
use super::open_calls::{OpenCalls, Ticket};
use crate::features::setup::{Context, Feature};
use crate::features::waits::Source;
use crate::hooks::{Call, Hook, Observer, Outcome, Outgoing, may_be_ended};

const ERROR_LIMIT: usize = 400;

pub struct Guard {
    pub cx: Context,
    pub calls: Mutex<OpenCalls>,
    /// An error if the kernel has no timer to give.
    pub alarm: nix::Result<Arc<Alarm>>,
    pub stuck: Mutex<Vec<Stuck>>,
    pub contained: Counter,
    pub events_dropped: Counter,
    ends: mpsc::Sender<Ended>,
}

pub struct Alarm(TimerFd);

impl Alarm {
    /// Takes note that it has gone off.
    pub fn hear(&self) -> std::io::Result<()> {
        Ok(nix::unistd::read(&self.0, &mut [0; 8]).map(drop)?)
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Guard {
    pub fn new(cx: Context, ends: mpsc::Sender<Ended>) -> Self {
        let contained = Counter::default();
        let help = "Status calls that the guard has ended";
        cx.registry()
            .register("runtime_calls_contained", help, contained.clone());
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        );
        Self {
            cx,
            calls: Mutex::default(),
            alarm: timer.map(|timer| Arc::new(Alarm(timer))),
            stuck: Mutex::default(),
            contained,
            events_dropped: Counter::default(),
            ends,
        }
    }

    /// Call this with the calls locked, so that the last to set it is the last to have chosen a time.
    pub fn set_alarm(&self, at: Option<Instant>) {
        if let (Some(at), Ok(alarm)) = (at, &self.alarm) {
            // A span of zero would turn it off.
            let span = at.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            let _ = alarm
                .0
                .set(Expiration::OneShot(span.into()), TimerSetTimeFlags::empty());
        }
    }
}

impl Hook for Guard {
    /// A trace tells of its pod's open calls even while the guard is off.
    fn wants(&self, _: Method) -> bool {
        let config = self.cx.config.borrow();
        config.runtime_guard.enabled || config.tracing.enabled
    }

    fn on_request(
        self: Arc<Self>,
        call: &Call,
        outgoing: &mut Outgoing<'_>,
    ) -> Option<Box<dyn Observer>> {
        let watched = Watched::of(call, Instant::now())?;
        let config = self.cx.config.borrow().runtime_guard.clone();
        let mut calls = self.calls.lock();
        let mut end = None;
        if config.contains() && may_be_ended(call.method) {
            let (sender, ending) = oneshot::channel();
            outgoing.end_on(ending);
            if let Some(reason) = calls.reason_to_fail(&watched.key) {
                self.contained.inc();
                let _ = sender.send(reason.to_string());
                return None;
            }
            end = Some(sender);
        }
        let (ticket, alarm) = calls.begin(watched, config.stuck_after, end);
        self.set_alarm(alarm);
        drop(calls);
        Some(Box::new(Watching {
            guard: self,
            ticket,
        }))
    }
}

struct Watching {
    guard: Arc<Guard>,
    ticket: Ticket,
}

impl Observer for Watching {
    fn on_end(self: Box<Self>, call: &Call, outcome: &Outcome) {
        let end = match (outcome.code, &outcome.error) {
            (Code::DeadlineExceeded, _) => End::TimedOut,
            (Code::Cancelled, _) => End::Cancelled,
            (Code::Unavailable, _) => End::Cut,
            // kubelet routinely asks after what it has just removed.
            (code, Some(error)) if code != Code::NotFound && should_never_fail(call.method) => {
                End::Failed(text::one_line(error, ERROR_LIMIT))
            }
            _ => End::Answered,
        };
        let has_failed =
            matches!(end, End::TimedOut | End::Failed(_)) && call.method != Method::ExecSync;
        if let Some((call, was_overdue)) = self.guard.calls.lock().end(self.ticket, has_failed) {
            let _ = self.guard.ends.try_send(Ended {
                call,
                was_overdue,
                end,
            });
        }
    }
}

impl Feature for Guard {
    fn status(&self) -> (FeatureState, String) {
        let config = self.cx.config().runtime_guard.clone();
        let action = if config.contains() {
            "contain"
        } else {
            "report"
        };
        match &self.alarm {
            _ if !config.enabled => (FeatureState::Off, "runtimeGuard.enabled is false".into()),
            Err(error) => (
                FeatureState::Unavailable,
                format!("the kernel gives no timer: {error}"),
            ),
            Ok(_) => (
                FeatureState::On,
                format!("{} stuck; action: {action}", self.stuck.lock().len()),
            ),
        }
    }

    fn events_dropped(&self) -> u64 {
        self.events_dropped.get()
    }
}

impl Source for Guard {
    fn stuck(&self) -> Vec<StuckCall> {
        self.stuck.lock().iter().map(Stuck::view).collect()
    }

    fn slowest(&self, pod: &PodName) -> Option<(Method, Duration)> {
        self.calls.lock().slowest(pod, Instant::now())
    }
}
