use std::path::Path;

use anyhow::{Result, bail};
use criscope_proto::admin::{self, Empty, FeatureState, Mode, Status};
use criscope_proto::text;
use criscope_shim::socket::DEFAULT_ADMIN;

use super::{Found, Global};
use crate::install::{self, Root};
use crate::output::table;

pub async fn run(global: &Global) -> Result<Found> {
    let installed = global.admin_socket == Path::new(DEFAULT_ADMIN) && Path::new(install::SERVICE_UNIT).exists();
    let mut shim = match global.shim().await {
        Err(error) if installed && error.is_absent() => {
            bail!("the shim is installed but not running; `systemctl status criscope` says what is relaying, and why")
        }
        shim => shim?,
    };
    let mut status = shim.call(admin::STATUS, Empty {}).await?;
    if installed {
        status.warnings.extend(install::drift(&Root::new(None)?).unwrap_or_else(|error| Some(format!("{error:#}"))));
        if !status.clients.iter().any(|client| client.name == "kubelet") {
            status.warnings.push("kubelet is not connected to the shim".into());
        }
    }
    global.output.print(&status, render)?;
    Ok(Found::problem_if(
        !status.runtime.reachable
            || !matches!(status.mode, Mode::Normal | Mode::Bypass)
            || status.config_error.is_some()
            || !status.warnings.is_empty()
            || status.features.iter().any(|feature| feature.state == FeatureState::Failed),
    ))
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
    let mut rows = vec![
        ["Shim".into(), format!("{} at {} (pid {}, up {age})", status.version, status.listen, status.pid)],
        ["Mode".into(), status.mode.describe().into()],
        ["Runtime".into(), runtime],
        ["Clients".into(), if clients.is_empty() { "none".into() } else { clients.join(", ") }],
    ];
    rows.extend(status.api.clone().map(|api| ["API".into(), api]));
    rows.extend(
        status
            .config_error
            .iter()
            .flat_map(|error| error.lines())
            .map(|error| ["Config".into(), format!("not in use: {error}")]),
    );
    rows.extend(status.warnings.iter().map(|warning| ["Warning".into(), warning.clone()]));
    let features = status
        .features
        .iter()
        .map(|feature| [feature.name.clone(), format!("{:?}", feature.state).to_lowercase(), feature.detail.clone()]);
    table(rows) + "\n" + &table(std::iter::once(["FEATURE", "STATE", "DETAIL"].map(String::from)).chain(features))
}
