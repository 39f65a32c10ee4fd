//! A node's network as its usual tools print it, for a bug report.
//!
//! Nothing that can hold a key is asked for: neither IPsec's state nor WireGuard's.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

const SIZE_LIMIT: u64 = 8 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(20);
const SETTINGS: &str = r"forward|\.rp_filter|conntrack_(max|count)|bridge-nf-call|proxy_arp$";

const FILES: [(&str, &[&str]); 12] = [
    ("links.txt", &["ip", "-details", "-statistics", "address"]),
    ("routes.txt", &["ip", "route", "show", "table", "all"]),
    ("policy-rules.txt", &["ip", "-4", "rule"]),
    ("policy-rules-ipv6.txt", &["ip", "-6", "rule"]),
    ("neighbours.txt", &["ip", "neighbour"]),
    ("forwarding-entries.txt", &["bridge", "fdb"]),
    ("queues.txt", &["tc", "qdisc"]),
    ("nftables.txt", &["nft", "--handle", "list", "ruleset"]),
    ("iptables.txt", &["iptables-save", "-c"]),
    ("ip6tables.txt", &["ip6tables-save", "-c"]),
    ("settings.txt", &["sysctl", "--all", "--pattern", SETTINGS]),
    ("kernel.txt", &["uname", "-srvm"]),
];

/// By file name. A tool that is missing or fails leaves the reason in its file.
pub async fn read() -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for (name, command) in FILES {
        files.insert(name.into(), file_of(command).await);
    }
    files
}

async fn file_of(command: &[&str]) -> String {
    let printed = tokio::time::timeout(TIME_LIMIT, printed_by(command)).await;
    let printed = printed.unwrap_or_else(|late| Err(late.into()));
    printed.unwrap_or_else(|error| format!("{} failed: {error}\n", command[0]))
}

async fn printed_by(command: &[&str]) -> Result<String> {
    let mut child = Command::new(command[0])
        .args(&command[1..])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let mut bytes = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(SIZE_LIMIT + 1).read_to_end(&mut bytes).await?;
    }
    let is_cut = bytes.len() as u64 > SIZE_LIMIT;
    bytes.truncate(SIZE_LIMIT as usize);
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    let status = child.wait().await?;
    if is_cut {
        text += "\n(cut at 8 MiB)\n";
    } else if !status.success() {
        text += &format!("({} ended with {status})\n", command[0]);
    }
    Ok(text)
}

#[tokio::test]
async fn output_that_has_no_end_is_cut() {
    let text = printed_by(&["yes"]).await.unwrap();
    let kept = text.strip_suffix("\n(cut at 8 MiB)\n").unwrap();
    assert_eq!(kept.len() as u64, SIZE_LIMIT);
}

#[tokio::test]
async fn output_of_just_the_limit_is_whole() {
    let text = printed_by(&["head", "-c", "8M", "/dev/zero"])
        .await
        .unwrap();
    assert_eq!(text.len(), 8 << 20);
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_hangs_is_given_up() {
    let began = tokio::time::Instant::now();
    assert!(file_of(&["sleep", "200"]).await.starts_with("sleep failed"));
    assert_eq!(began.elapsed().as_secs(), 20);
}
