//! Answers remote commands, on loopback and only for root: the runtime makes a port-forward's connection, and it is root.

#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use criscope_proto::admin::gateway::{
    DIAGNOSIS_LIMIT, Diagnosis, ERRANDS_LIMIT, Follow, PORT, Reply, Request,
};
use serde_json::Value;
use tokio::io::{
    self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::on_host::{complaint, on_host};
use super::turns::State;

const AT_ONCE: usize = 32;
const REQUEST_TIME: Duration = Duration::from_secs(10);

pub async fn listen() -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))
        .await
        .with_context(|| format!("cannot listen on 127.0.0.1:{PORT}"))
}

/// Who may ask, and what runs their commands.
#[derive(Clone)]
struct Host {
    user: u32,
    command: fn(&[&str]) -> Command,
    /// The chart's.
    namespace: String,
}

/// `namespace` is the chart's.
pub async fn serve(listener: TcpListener, namespace: String, state: watch::Receiver<State>) {
    let host = Host {
        user: 0,
        command: |arguments| on_host(arguments.iter().copied()),
        namespace,
    };
    serve_on(host, listener, state).await
}

async fn serve_on(host: Host, listener: TcpListener, state: watch::Receiver<State>) {
    let port = listener.local_addr().map_or(PORT, |address| address.port());
    let mut connections = JoinSet::new();
    loop {
        let Ok((mut stream, from)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap_or_default();
        if owner(&table, from, port) != Some(host.user) {
            continue;
        }
        let (state, busy) = (state.borrow().to_string(), connections.len() >= AT_ONCE);
        let host = host.clone();
        connections.spawn(async move {
            if let Err(error) = answer(&mut stream, &host, state, busy).await {
                let _ = send(&mut stream, Err(format!("{error:#}"))).await;
            }
        });
    }
}

/// The user whose socket is connected to our `port` from `client`. One that has been closed has no owner.
fn owner(table: &str, client: SocketAddr, port: u16) -> Option<u32> {
    let SocketAddr::V4(client) = client else {
        return None;
    };
    let hex =
        |ip: Ipv4Addr, port: u16| format!("{:08X}:{port:04X}", u32::from_ne_bytes(ip.octets()));
    let ends = [
        hex(*client.ip(), client.port()),
        hex(Ipv4Addr::LOCALHOST, port),
        "01".into(),
    ];
    table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        (*fields.get(1..4)? == ends).then(|| fields.get(7)?.parse().ok())?
    })
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), reply: Reply<Value>) -> Result<()> {
    Ok(stream
        .write_all((serde_json::to_string(&reply)? + "\n").as_bytes())
        .await?)
}

async fn answer(stream: &mut TcpStream, host: &Host, state: String, busy: bool) -> Result<()> {
    stream.set_nodelay(true)?;
    let ((reader, mut writer), mut line) = (stream.split(), String::new());
    let mut reader = BufReader::new(reader.take(DIAGNOSIS_LIMIT));
    tokio::time::timeout(REQUEST_TIME, reader.read_line(&mut line)).await??;
    ensure!(!busy, "{AT_ONCE} commands are running there already");
    let is_whole = line.ends_with('\n') || reader.get_ref().limit() > 0;
    ensure!(
        is_whole,
        "the request is over {} KiB",
        DIAGNOSIS_LIMIT >> 10
    );
    let (arguments, is_stream) = match serde_json::from_str(&line) {
        Ok(Diagnosis::Follow(request)) => {
            reader.get_mut().set_limit(ERRANDS_LIMIT);
            return follow(&request, host, reader, writer).await;
        }
        Ok(Diagnosis::NetworkState) => (vec!["network-state".into()], false),
        Err(_) => {
            // The parser's message could quote a token.
            let request = serde_json::from_str(&line).ok();
            let request = request.context("the shim pod is too old for this command")?;
            let Some(arguments) = arguments(&request) else {
                return send(&mut writer, Ok(state.into())).await;
            };
            (arguments, matches!(request, Request::Tap(_)))
        }
    };
    let mut child = (host.command)(&Vec::from_iter(arguments.iter().map(String::as_str)))
        .kill_on_drop(true)
        .spawn()?;
    let relay = async {
        if let Some(stdout) = child.stdout.take_if(|_| is_stream) {
            let mut lines = BufReader::new(stdout).lines();
            while let Some(line) = lines.next_line().await? {
                send(&mut writer, Ok(serde_json::from_str(&line)?)).await?;
            }
        }
        let output = child.wait_with_output().await?;
        match serde_json::from_slice(&output.stdout) {
            Ok(value) => send(&mut writer, Ok(value)).await,
            Err(_) => bail!("{}", complaint(&output.stderr)),
        }
    };
    tokio::select! {
        relayed = relay => relayed,
        // The user has gone.
        _ = reader.read_u8() => Ok(()),
    }
}

/// `None` for what the pod answers by itself.
fn arguments(request: &Request) -> Option<Vec<String>> {
    Some(match request {
        Request::Rollout => return None,
        Request::Status => vec!["status".into()],
        Request::Check => vec!["check".into()],
        Request::Trace(pod) => vec!["trace".into(), "--".into(), pod.to_string()],
        Request::Tap(tap) => {
            let pod = tap.pod.iter().map(|pod| format!("--pod={pod}"));
            let flags = pod.chain(tap.all.then(|| "--all".into()));
            std::iter::once("tap".into()).chain(flags).collect()
        }
    })
}

/// Passes a run's errands to a process on the host, and its replies back. Its end undoes the run.
async fn follow(
    request: &Follow,
    host: &Host,
    errands: impl AsyncRead + Unpin,
    mut user: impl AsyncWrite + Unpin,
) -> Result<()> {
    let mut command = (host.command)(&["follow", "--chart-namespace", &host.namespace]);
    let mut child = command.stdin(Stdio::piped()).kill_on_drop(true).spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (mut stdin, mut stdout) = pipes.context("the process has no pipes")?;
    // On its command line, anyone on the node could read the token.
    let first = serde_json::to_string(request)? + "\n";
    let mut input = first.as_bytes().chain(errands);
    tokio::select! {
        // The user has gone.
        _ = io::copy(&mut input, &mut stdin) => return Ok(()),
        copied = io::copy(&mut stdout, &mut user) => copied?,
    };
    drop(stdin);
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{}", complaint(&output.stderr));
    Ok(())
}
