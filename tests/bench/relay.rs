//! The latency of one call, direct and through socat, nginx and the shim. `tests/bench/run` runs it.

mod client;
mod proxies;
mod runtime;

use std::time::Duration;

use anyhow::Result;

use client::Client;
use runtime::Workload;

const ROUNDS: usize = 100;
const ROUTES: [&str; 4] = ["direct", "socat", "nginx", "criscope"];
const NGINX: usize = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let dir = tempfile::tempdir()?;
    let sockets = ROUTES.map(|route| dir.path().join(format!("{route}.sock")));
    let [direct, socat, nginx, shim] = &sockets;
    let workloads = [Workload::version(), Workload::list_containers()];
    runtime::serve(direct, workloads.to_vec())?;
    let _proxies = [
        proxies::socat(socat, direct)?,
        proxies::nginx(dir.path(), nginx, direct)?,
        proxies::shim(dir.path(), shim, direct)?,
    ];
    let mut clients = Vec::new();
    for socket in &sockets {
        clients.push(Client::connect(socket).await?);
    }

    println!("| Reply | Route | Median (µs) | p99 (µs) | Median / nginx's |\n|---|---|--:|--:|--:|");
    for workload in &workloads {
        let samples = measure(&mut clients, workload).await?;
        for (route, own) in ROUTES.iter().zip(&samples) {
            let (median, p99) = (percentile(own, 50), percentile(own, 99));
            let ratio = median / percentile(&samples[NGINX], 50);
            println!("| {} | {route} | {median:.0} | {p99:.0} | {ratio:.2} |", workload.label);
        }
    }
    Ok(())
}

/// Each route's latencies, sorted. Routes take short turns, so that drift in the machine's speed falls on all alike.
async fn measure(clients: &mut [Client], workload: &Workload) -> Result<Vec<Vec<Duration>>> {
    let mut samples = vec![Vec::new(); clients.len()];
    for round in 0..=ROUNDS {
        for turn in 0..clients.len() {
            let route = (round + turn) % clients.len();
            for _ in 0..workload.calls_per_round {
                let latency = clients[route].call(workload).await?;
                // Round 0 opens connections and warms caches.
                if round > 0 {
                    samples[route].push(latency);
                }
            }
        }
    }
    samples.iter_mut().for_each(|latencies| latencies.sort());
    Ok(samples)
}

/// In microseconds.
fn percentile(sorted: &[Duration], percent: usize) -> f64 {
    sorted[sorted.len() * percent / 100].as_secs_f64() * 1e6
}
