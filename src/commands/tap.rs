use anyhow::Result;
use criscope_proto::admin::{self, PodName, TapEvent, TapRequest};
use criscope_proto::text;
use criscope_shim::admin::AdminError;

use super::{Found, Global};
use crate::output::{self, Format, millis};

#[derive(clap::Args)]
pub struct Args {
    /// Only this pod's calls
    #[arg(long, value_name = "NS/NAME")]
    pod: Option<PodName>,
    /// Also show polling that succeeds: lists, statuses, stats and exec probes
    #[arg(long)]
    all: bool,
}

pub async fn run(Args { pod, all }: Args, global: &Global) -> Result<Found> {
    let mut calls = global.shim().await?.stream(admin::TAP, TapRequest { pod, all }).await?;
    if global.output == Format::Text {
        let hint = if all { "" } else { " Polling is hidden unless it fails; --all shows it." };
        output::note(&format!("Showing calls as they end; times are UTC.{hint}"));
    }
    while let Some(call) = calls.message().await.map_err(AdminError::from)? {
        if call.missed > 0 {
            output::note(&format!("({} calls missed: the output is read too slowly)", call.missed));
        }
        match global.output {
            Format::Text => output::write(&(line(&call) + "\n"))?,
            Format::Json => output::write(&(serde_json::to_string(&call)? + "\n"))?,
        }
    }
    Err(AdminError::Closed.into())
}

fn line(call: &TapEvent) -> String {
    let about = [&call.pod, &call.container, &call.image, &call.error].into_iter().flatten();
    let line = format!(
        "{}  {:<24} {:>7}  {:<4} {}",
        call.start.strftime("%H:%M:%S%.3f"),
        call.method,
        millis(call.duration_ms),
        call.code,
        about.map(String::as_str).collect::<Vec<_>>().join("  "),
    );
    text::one_line(&line, output::LINE_LIMIT)
}
