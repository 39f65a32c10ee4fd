//! Carries out a remote command's errands, a line of JSON each, once its token shows that it may.

use anyhow::{Context, Result, ensure};
use criscope_net::why::RUN_LIMIT;
use criscope_proto::admin::gateway::{Follow, Reply, WHY};
use criscope_report::k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use criscope_report::kube::Api;
use criscope_report::kube::api::PostParams;
use criscope_report::{NodeApi, bounded};
use criscope_shim::config::Config;
use criscope_shim::runtime::RuntimeClient;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, stdin};

use super::run::Run;

/// `namespace` is the chart's. The gateway bounds the input.
pub async fn serve(config: &Config, runtime: RuntimeClient, namespace: &str) -> Result<()> {
    let ended = carry_out(config, runtime, namespace, stdin()).await;
    ended.or_else(|error| send::<()>(Err(format!("{error:#}"))))
}

async fn carry_out(
    config: &Config,
    runtime: RuntimeClient,
    namespace: &str,
    input: impl AsyncRead + Unpin,
) -> Result<()> {
    let mut lines = BufReader::new(input).lines();
    let work = async {
        let first = lines.next_line().await?.unwrap_or_default();
        // The parser's message could quote the token.
        let follow: Follow = serde_json::from_str(&first)
            .ok()
            .context("the request cannot be read")?;
        authorise(config, namespace, follow.token).await?;
        let run = Run::start(config, runtime, follow.source.as_ref()).await?;
        send(Ok(()))?;
        while let Some(line) = lines.next_line().await? {
            let errand =
                serde_json::from_str(&line).context("the shim pod is too old for this command")?;
            send(run.carry_out(errand).await)?;
        }
        Ok(())
    };
    let ended = tokio::time::timeout(RUN_LIMIT, work).await;
    ended.context("the run took too long")?
}

fn send<T: Serialize>(reply: Reply<T>) -> Result<()> {
    use std::io::Write;
    Ok(writeln!(
        std::io::stdout(),
        "{}",
        serde_json::to_string(&reply)?
    )?)
}

/// With kubelet's credentials, which may review a token.
async fn authorise(config: &Config, namespace: &str, token: String) -> Result<()> {
    let api = NodeApi::new(config.kubeconfig.clone(), config.node_name.clone());
    let review = TokenReview {
        spec: TokenReviewSpec {
            token: Some(token),
            audiences: Some(vec![WHY.into()]),
        },
        ..TokenReview::default()
    };
    let reviewed = async {
        let reviews = Api::all(api.session().await?.client);
        bounded(reviews.create(&PostParams::default(), &review)).await
    };
    let reviewed = reviewed
        .await
        .context("cannot check the right to follow packets")?;
    let status = reviewed.status.unwrap_or_default();
    let user = status.user.and_then(|user| user.username);
    let is_ours = user == Some(format!("system:serviceaccount:{namespace}:{WHY}"));
    ensure!(
        status.authenticated == Some(true) && is_ours,
        "following a packet takes the Role {WHY}"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_user_says_nothing_ends_after_a_minute() {
    let (dir, (_user, input)) = (tempfile::tempdir().unwrap(), tokio::io::duplex(1));
    let runtime = RuntimeClient::new(&dir.path().join("runtime.sock"));
    let began = tokio::time::Instant::now();
    let ended = carry_out(&Config::default(), runtime, "criscope", input).await;
    assert_eq!(ended.unwrap_err().to_string(), "the run took too long");
    assert_eq!(began.elapsed().as_secs(), 60);
}
