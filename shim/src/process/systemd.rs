//! The shim's side of its unit. Without systemd, all of this does nothing.

use std::io;
use std::os::unix::net::UnixListener;

use sd_notify::NotifyState;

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

/// Must run on the relay's thread: that it still turns is what the watchdog is told.
pub async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(NotifyState::Watchdog).await;
        tokio::time::sleep(limit / 8).await;
    }
}
