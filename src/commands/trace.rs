use anyhow::Result;
use criscope_proto::admin::{self, PodName};

use super::{Found, Global};
use crate::output::waterfall;

#[derive(clap::Args)]
pub struct Args {
    /// The pod; a bare name is in the default namespace
    #[arg(value_name = "NS/NAME")]
    pod: PodName,
}

pub async fn run(Args { pod }: Args, global: &Global) -> Result<Found> {
    let trace = global.shim().await?.call(admin::TRACE, pod).await?;
    global.output.print(&trace, waterfall::render)?;
    Ok(Found::AllWell)
}
