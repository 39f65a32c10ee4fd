//! An agent on loopback, with this test as its coordinator and as strangers.

use std::net::Ipv4Addr;
use std::process::Child;

use criscope_probes::control::{self, Keys, Role};
use criscope_probes::{CONTROL_PORT, PROBE_PORT};
use criscope_proto::probes::DirectPaths;
use criscope_proto::probes::control::{
    Addresses, Assignment, Check, Failure, FromCanary, Peer, Probe, Results, ToAgent, ToCanary,
};
use criscope_proto::probes::packet::{Request, SIZE, SIZE_LIMIT};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use crate::support::{PATIENCE, criscope, wait_for};

struct Running(
    Vec<Child>,
    #[expect(dead_code, reason = "held to be dropped")] tempfile::TempDir,
);

impl Drop for Running {
    fn drop(&mut self) {
        self.0
            .iter_mut()
            .for_each(|child| drop((child.kill(), child.wait())));
    }
}

/// The agent is at `127.N.0.1`, and its canary at `127.N.0.2`.
async fn start(net: u8) -> (Running, Keys, Peer, Ipv4Addr) {
    let (dir, keys) = (tempfile::tempdir().unwrap(), Keys::generate().unwrap());
    keys.0
        .iter()
        .for_each(|(name, content)| std::fs::write(dir.path().join(name), content).unwrap());
    let [node, pod] = [1, 2].map(|host| Ipv4Addr::new(127, net, 0, host));
    let spawn = |role, ip: Ipv4Addr| {
        let mut command = criscope();
        command
            .args([
                "probes",
                role,
                "--node-name=a",
                &format!("--addresses={ip}"),
                "--keys",
            ])
            .arg(dir.path());
        command
            .args((role == "agent").then(|| format!("--metrics={ip}:9758")))
            .stderr(std::process::Stdio::null());
        command.spawn().unwrap()
    };
    let running = Running(vec![spawn("agent", node), spawn("canary", pod)], dir);
    wait_for("the agent", async || {
        TcpStream::connect((node, 9758)).await.ok()
    })
    .await;
    (
        running,
        keys,
        Peer {
            name: "a".into(),
            node: Addresses(Some(node), None),
            pod: Addresses(Some(pod), None),
        },
        node,
    )
}

async fn lead(
    keys: &Keys,
    as_role: Role,
    agent: Ipv4Addr,
    term: i32,
) -> Result<tokio_rustls::client::TlsStream<TcpStream>, control::Error> {
    let mut stream = control::dial(
        &keys.connector(as_role, Role::Agent).unwrap(),
        (agent, CONTROL_PORT).into(),
        Role::Agent,
    )
    .await?;
    control::send(&mut stream, &ToAgent::Hello { term }).await?;
    control::receive::<Results>(&mut stream).await?;
    Ok(stream)
}

async fn metric(agent: Ipv4Addr, series: &str) -> f64 {
    let (mut stream, mut text) = (
        TcpStream::connect((agent, 9758)).await.unwrap(),
        String::new(),
    );
    stream
        .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
        .await
        .unwrap();
    stream.read_to_string(&mut text).await.unwrap();
    text.lines()
        .filter(|line| line.contains(series))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum()
}

#[tokio::test]
async fn junk_oversized_and_unauthenticated_messages_are_dropped_and_counted() {
    let (_running, keys, _, agent) = start(71).await;
    let (socket, forged) = (
        UdpSocket::bind("127.0.0.1:0").await.unwrap(),
        Request {
            nonce: 1,
            tag: [0; 32],
        },
    );
    for packet in [
        b"junk".to_vec(),
        forged.encode(SIZE_LIMIT + 1),
        forged.encode(SIZE),
    ] {
        socket.send_to(&packet, (agent, PROBE_PORT)).await.unwrap();
    }
    for (port, bytes) in [
        (PROBE_PORT, forged.encode(SIZE)),
        (PROBE_PORT, vec![7; SIZE]),
        (CONTROL_PORT, vec![7; 64]),
    ] {
        let (mut stream, mut reply) =
            (TcpStream::connect((agent, port)).await.unwrap(), Vec::new());
        stream.write_all(&bytes).await.unwrap();
        let _ = stream.read_to_end(&mut reply).await;
        assert!(port == CONTROL_PORT || reply.is_empty());
    }
    for role in [Role::Canary, Role::Agent] {
        assert!(
            lead(&keys, role, agent, 1).await.is_err(),
            "{role:?} assigned probes"
        );
    }
    let mut leader = lead(&keys, Role::Coordinator, agent, 5).await.unwrap();
    assert!(
        lead(&keys, Role::Coordinator, agent, 4).await.is_err(),
        "a deposed leader took over"
    );
    leader.write_u32(u32::MAX).await.unwrap();
    leader.flush().await.unwrap();

    for (port, counts) in [("probe", [2.0, 1.0, 2.0]), ("control", [1.0, 1.0, 2.0])] {
        for (reason, count) in ["junk", "oversized", "unauthenticated"]
            .into_iter()
            .zip(counts)
        {
            let series = format!(r#"prober="agent",port="{port}",reason="{reason}""#);
            wait_for(&series, async || {
                (metric(agent, &series).await == count).then_some(())
            })
            .await;
        }
    }
    assert!(socket.try_recv(&mut [0; SIZE]).is_err());
}

#[tokio::test]
async fn an_agent_carries_its_canarys_probes_and_goes_on_without_a_coordinator() {
    let (_running, keys, own, agent) = start(72).await;
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "http://{}/health?token=hunter2",
        server.local_addr().unwrap()
    );
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = server.accept().await {
            let _ = stream.read(&mut [0; 1024]).await;
            let _ = stream.write_all(b"HTTP/1.1 503 No\r\n\r\n").await;
        }
    });
    let check = Check {
        name: "target/web".into(),
        from: criscope_proto::probes::Side::Pod,
        probe: Probe::Http { url },
    };
    let assignment = Assignment {
        own,
        lanes: DirectPaths::ALL,
        checks: vec![check],
        ..Assignment::default()
    };
    let mut stream = lead(&keys, Role::Coordinator, agent, 1).await.unwrap();
    control::send(&mut stream, &ToAgent::Orders(assignment))
        .await
        .unwrap();
    let failure = wait_for("the target to fail", async || {
        control::receive::<Results>(&mut stream)
            .await
            .unwrap()
            .checks
            .pop()?
            .failure
    });
    assert_eq!(
        failure.await,
        Failure::Wrong("HTTP 503 Service Unavailable".into())
    );

    drop(stream);
    let series = r#"criscope_probes_total{path="pod-to-node/udp/ipv4"}"#;
    let before = metric(agent, series).await;
    wait_for("more probes", async || {
        (metric(agent, series).await > before + 1.0).then_some(())
    })
    .await;
    assert_eq!(
        metric(agent, r#"failures_total{path="pod-to-node"#).await,
        0.0
    );
}

#[tokio::test]
async fn a_packet_of_the_largest_size_is_read_and_the_largest_datagram_is_not() {
    let (_running, _, _, agent) = start(73).await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let forged = Request {
        nonce: 1,
        tag: [0; 32],
    };
    for (size, reason) in [(SIZE_LIMIT, "unauthenticated"), (65_507, "oversized")] {
        socket
            .send_to(&forged.encode(size), (agent, PROBE_PORT))
            .await
            .unwrap();
        let series = format!(r#"prober="agent",port="probe",reason="{reason}""#);
        wait_for(&series, async || {
            (metric(agent, &series).await == 1.0).then_some(())
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_idle_strangers_on_both_ports_are_closed_and_keep_no_coordinator_out() {
    crate::starving::take_all_files();
    let (running, keys, _, agent) = start(74).await;
    let mut idle = Vec::new();
    for port in [PROBE_PORT, CONTROL_PORT].repeat(1280) {
        idle.push(TcpStream::connect((agent, port)).await.unwrap());
    }
    lead(&keys, Role::Coordinator, agent, 1).await.unwrap();
    let files = std::fs::read_dir(format!("/proc/{}/fd", running.0[0].id()));
    assert!(files.unwrap().count() < 2 * 128 + 32);
    for oldest in &mut idle[..2] {
        assert_eq!(oldest.read(&mut [0]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_canary_runs_64_probes_at_once_and_gets_to_all_the_others() {
    let (_running, keys, own, _) = start(75).await;
    let canary = (own.pod.0.unwrap(), CONTROL_PORT).into();
    let connector = keys.connector(Role::Agent, Role::Canary).unwrap();
    let dial = async || control::dial(&connector, canary, Role::Canary).await.ok();
    let mut link = wait_for("the canary", dial).await;
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", server.local_addr().unwrap());
    for id in 0..640 {
        let probe = Probe::Http { url: url.clone() };
        control::send(&mut link, &ToCanary { id, probe })
            .await
            .unwrap();
    }
    let mut open = std::collections::VecDeque::new();
    for ended in 0..640 {
        while open.len() < 64.min(640 - ended) {
            let accepted = tokio::time::timeout(PATIENCE, server.accept()).await;
            open.push_back(accepted.unwrap().unwrap());
        }
        // Its first sign of life comes once it has begun all that it will.
        if ended == 0 {
            let first: FromCanary = control::receive(&mut link).await.unwrap();
            assert!(first.outcome.is_some() || server.accept().now_or_never().is_none());
        }
        open.pop_front();
        wait_for("an outcome", async || {
            control::receive::<FromCanary>(&mut link)
                .await
                .unwrap()
                .outcome
        })
        .await;
    }
}
