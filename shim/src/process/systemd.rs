//! The shim's side of its unit. Without systemd, all of this does nothing.

use std::io;
use std::os::unix::net::UnixListener;

use sd_notify::NotifyState;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

/// In watchdog limits. Calls still pass while the features hang, and a restart fails those in flight.
const FEATURES_PATIENCE: u32 = 6;

/// The socket that `criscope.socket` holds open across restarts.
pub fn listener() -> io::Result<Option<UnixListener>> {
    listenfd::ListenFd::from_env().take_unix_listener(0)
}

/// Sending blocks while systemd is not reading, so it happens on another thread.
pub async fn notify(state: NotifyState<'static>) {
    let _ = tokio::task::spawn_blocking(move || sd_notify::notify(&[state])).await;
}

pub fn show_status(text: String) {
    tokio::task::spawn_blocking(move || sd_notify::notify(&[NotifyState::Status(&text)]));
}

/// Must run on the relay's thread: that it still turns is what the watchdog is told. Returns if the features hang.
pub async fn feed_watchdog(features: Handle) {
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return;
    };
    let feed = async {
        loop {
            notify(NotifyState::Watchdog).await;
            sleep(limit / 8).await;
        }
    };
    let features_hang = async {
        // A thread that has ended answers at once.
        while timeout(limit * FEATURES_PATIENCE, features.spawn(async {}))
            .await
            .is_ok()
        {
            sleep(limit).await;
        }
    };
    tokio::select! {
        () = feed => {}
        () = features_hang => tracing::error!("the features' thread hangs, so systemd will start the shim again"),
    }
}
