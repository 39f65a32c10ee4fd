use std::path::Path;

use anyhow::{Result, bail};
use criscope_base::text;
use criscope_node::install::SERVICE_UNIT;
use criscope_node::status::{add_installation, add_node_problems, problems};
use criscope_proto::admin::gateway::Request;
use criscope_proto::admin::{self, Empty, Status};
use criscope_shim::socket::DEFAULT_ADMIN;

use super::place::Place;
use super::{Found, Global};
use crate::nodes;
use crate::output::table;
use crate::remote::Fleet;

const STUCK_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// One line for each node, through the API server
    #[arg(long, conflicts_with = "node")]
    all_nodes: bool,
    #[command(flatten)]
    place: Place,
}

pub async fn run(Args { all_nodes, place }: Args, global: &Global) -> Result<Found> {
    if all_nodes {
        return super::fleet::run(&place, global).await;
    }
    let status = match place.remote(global, None).await? {
        Some((fleet, node)) => there(&fleet, &node).await?,
        None => here(global).await?,
    };
    global.output.print(&status, render)?;
    Ok(Found::problem_if(!problems(&status).is_empty()))
}

/// The Node says what its shim cannot: one may be out of reach, or too old to know of the runtime's conditions.
async fn there(fleet: &Fleet, node: &str) -> Result<Status> {
    let (status, trouble) = tokio::join!(
        fleet.call::<Status>(node, &Request::Status),
        fleet.trouble(node)
    );
    let mut status = nodes::in_light_of(trouble.as_deref(), status)?;
    status.node = Some(node.into());
    status
        .warnings
        .extend(trouble.filter(|_| status.runtime.not_ready.is_empty()));
    Ok(status)
}

pub(super) async fn here(global: &Global) -> Result<Status> {
    let installed =
        global.admin_socket == Path::new(DEFAULT_ADMIN) && Path::new(SERVICE_UNIT).exists();
    let mut shim = match global.shim().await {
        Err(error) if installed && error.is_absent() => {
            bail!(
                "the shim is installed but not running; `systemctl status criscope` says what is relaying, and why"
            )
        }
        shim => shim?,
    };
    let mut status = shim.call(admin::STATUS, Empty {}).await?;
    if installed {
        add_installation(&mut status);
        add_node_problems(&mut status).await;
    }
    Ok(status)
}

fn render(status: &Status) -> String {
    let age = text::duration(
        jiff::Timestamp::now()
            .duration_since(status.started)
            .unsigned_abs(),
    );
    let runtime = &status.runtime;
    let runtime = match (&runtime.error, &runtime.name, &runtime.version) {
        (None, Some(name), Some(version)) => format!("{name} {version} at {}", runtime.endpoint),
        (error, ..) => format!("DOWN: {}", error.as_deref().unwrap_or_default()),
    };
    let clients: Vec<_> = status
        .clients
        .iter()
        .map(|c| format!("{} (pid {}, {} calls)", c.name, c.pid, c.calls))
        .collect();
    let mut rows = Vec::from_iter(status.node.clone().map(|node| ["Node".into(), node]));
    rows.extend([
        [
            "Shim".into(),
            format!(
                "{} at {} (pid {}, up {age})",
                status.version, status.listen, status.pid
            ),
        ],
        ["Mode".into(), status.mode.describe().into()],
        ["Runtime".into(), runtime],
    ]);
    rows.extend(
        status
            .runtime
            .not_ready
            .iter()
            .map(|reason| ["Runtime".into(), format!("NOT READY: {reason}")]),
    );
    rows.push([
        "Clients".into(),
        if clients.is_empty() {
            "none".into()
        } else {
            clients.join(", ")
        },
    ]);
    rows.extend(status.api.clone().map(|api| ["API".into(), api]));
    let dropped = status.log_lines_dropped;
    rows.extend((dropped > 0).then(|| ["Log".into(), format!("lines dropped: {dropped}")]));
    rows.extend(
        status
            .config_error
            .iter()
            .flat_map(|error| error.lines())
            .map(|error| ["Config".into(), format!("not in use: {error}")]),
    );
    rows.extend(
        status
            .warnings
            .iter()
            .chain(&status.node_problems)
            .chain(status.features.iter().flat_map(|it| &it.problem))
            .map(|warning| ["Warning".into(), warning.clone()]),
    );
    let stuck = status.stuck.iter().take(STUCK_SHOWN);
    rows.extend(stuck.map(|call| ["Stuck".into(), call.to_string()]));
    let more = status.stuck.len().saturating_sub(STUCK_SHOWN);
    rows.extend((more > 0).then(|| ["Stuck".into(), format!("{more} more; -o json lists them")]));
    let features = status.features.iter().map(|feature| {
        [
            feature.name.clone(),
            format!("{:?}", feature.state).to_lowercase(),
            match feature.events_dropped {
                0 => feature.detail.clone(),
                count => format!("{}; Events not written: {count}", feature.detail),
            },
        ]
    });
    table(rows)
        + "\n"
        + &table(std::iter::once(["FEATURE", "STATE", "DETAIL"].map(String::from)).chain(features))
}
