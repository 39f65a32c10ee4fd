//! What the chart's shim pod runs: it installs or removes the shim in its turn, and answers remote commands.

mod gateway;
mod on_host;
mod readiness;
mod turns;

use anyhow::Result;
use criscope_report::kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub use on_host::enter_host;
#[doc(hidden)]
pub use turns::fuzz::turns as fuzz_turns;
pub use turns::{Config, Goal, SKIPPED};

/// Returns once the pod is told to go, though never in the middle of its turn.
pub async fn run(client: Client, config: Config) -> Result<()> {
    let (state, shown) = watch::channel(turns::State::Starting);
    open_gateway(&client, shown).await?;
    turns::run(&client, &config, state).await
}

/// Answers remote commands, and leaves the node as it is.
pub async fn stand_by(client: Client) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (_state, shown) = watch::channel(turns::State::Standby);
    open_gateway(&client, shown).await?;
    readiness::become_ready().await?;
    terminate.recv().await;
    Ok(())
}

async fn open_gateway(client: &Client, state: watch::Receiver<turns::State>) -> Result<()> {
    let namespace = client.default_namespace().into();
    tokio::spawn(gateway::serve(gateway::listen().await?, namespace, state));
    Ok(())
}
