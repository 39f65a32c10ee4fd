use anyhow::Result;
use criscope_proto::admin::{self, Empty, FeatureState, Status};
use criscope_proto::text;

use super::{Found, Global};
use crate::output::table;

pub async fn run(global: &Global) -> Result<Found> {
    let status = global.shim().await?.call(admin::STATUS, Empty {}).await?;
    global.output.print(&status, render)?;
    let failed = status.features.iter().any(|feature| feature.state == FeatureState::Failed);
    Ok(Found::problem_if(failed || !status.runtime.reachable))
}

fn render(status: &Status) -> String {
    let age = text::duration(jiff::Timestamp::now().duration_since(status.started).unsigned_abs());
    let runtime = &status.runtime;
    let runtime = match (&runtime.error, &runtime.name, &runtime.version) {
        (None, Some(name), Some(version)) => format!("{name} {version} at {}", runtime.endpoint),
        (error, ..) => format!("DOWN: {}", error.as_deref().unwrap_or_default()),
    };
    let clients: Vec<_> =
        status.clients.iter().map(|c| format!("{} (pid {}, {} calls)", c.name, c.pid, c.calls)).collect();
    let summary = table([
        ["Shim".into(), format!("{} at {} (pid {}, up {age})", status.version, status.listen, status.pid)],
        ["Runtime".into(), runtime],
        ["Clients".into(), if clients.is_empty() { "none".into() } else { clients.join(", ") }],
    ]);
    let features = status
        .features
        .iter()
        .map(|feature| [feature.name.clone(), format!("{:?}", feature.state).to_lowercase(), feature.detail.clone()]);
    summary + "\n" + &table(std::iter::once(["FEATURE", "STATE", "DETAIL"].map(String::from)).chain(features))
}
