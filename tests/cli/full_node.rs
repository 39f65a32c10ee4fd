//! More sandboxes, plugins and addresses than the features have room for, in a shim that may take 128 MiB.

use std::fs::{self, File};
use std::process::{Child, Command};

use base64::Engine;
use criscope_proto::cri::{self, Method, keys};
use criscope_proto::frames::frame;
use nix::sys::stat::Mode;
use prost::Message;
use serde_json::json;

use crate::capped::{self, assert_serves, call_often};
use crate::support::*;

/// libcni's cache is the node's directory.
async fn shim(has_checks: bool, more_yaml: &str) -> (Node, Runtime, Client) {
    let (mut node, runtime) = capped::node();
    let dir = node.path("").display().to_string();
    fs::create_dir(node.path("results")).unwrap();
    node.configure(&format!(
        "kubeconfig: {dir}none\nsandboxChecks: {{enabled: {has_checks}, cniCacheDir: {dir}, cniBinDirs: [{dir}]}}\n{more_yaml}"
    ));
    let client = capped::start(&mut node).await;
    (node, runtime, client)
}

fn name(number: usize) -> String {
    format!("p{number}")
}

fn listed(number: usize) -> cri::PodSandbox {
    let metadata = cri::PodSandboxMetadata {
        name: name(number),
        uid: name(number),
        namespace: "shop".into(),
        attempt: 0,
    };
    cri::PodSandbox {
        id: name(number),
        metadata: Some(metadata),
        ..Default::default()
    }
}

fn request(number: usize) -> Vec<u8> {
    let from_kubelet = [(keys::CONFIG_SOURCE, "api")];
    run_sandbox_request(&name(number), &name(number), &from_kubelet)
}

async fn start_pods((client, runtime): (&Client, &mut Runtime), count: usize) {
    let sandboxes = runtime.sandboxes.clone();
    let start = |call: Received, number| {
        sandboxes.send_modify(|all| all.push(listed(number)));
        call.reply(&id(&name(number)));
    };
    call_often(
        (client, runtime),
        Method::RunPodSandbox,
        count,
        request,
        start,
    )
    .await;
}

async fn unknown_verdicts(node: &Node) -> usize {
    let metrics = node.get("/metrics").await;
    let series = r#"criscope_sandboxes{verdict="unknown"} "#;
    let count = metrics.lines().find_map(|line| line.strip_prefix(series));
    count.unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_status_answers_while_four_thousand_new_sandboxes_are_examined() {
    // The checks meet them all at once.
    let (node, mut runtime, client) = shim(false, "").await;
    start_pods((&client, &mut runtime), 4000).await;
    let yaml = fs::read_to_string(node.path("config.yaml")).unwrap();
    node.configure(&yaml.replace("enabled: false", "enabled: true"));
    assert_eq!(node.run("config reload").await.code, 0);
    wait_for("the first verdicts", async || {
        let status = node.run("status -o json").await.json();
        assert_eq!(status["runtime"]["reachable"], true, "{status}");
        (unknown_verdicts(&node).await >= 200).then_some(())
    })
    .await;
    assert_serves(&node, &mut runtime).await;
}

#[tokio::test]
async fn checks_that_hang_take_sixteen_threads_and_the_other_sandboxes_wait() {
    const PODS: usize = 160;
    let (node, mut runtime, client) = shim(true, "").await;
    // Whoever reads one of these pipes waits until the test closes it.
    let file = |number| node.path(format!("results/net-{}-eth0", name(number)));
    let pipes = Vec::from_iter((0..PODS).map(|number| {
        nix::unistd::mkfifo(&file(number), Mode::S_IRWXU).unwrap();
        File::options()
            .read(true)
            .write(true)
            .open(file(number))
            .unwrap()
    }));
    start_pods((&client, &mut runtime), PODS).await;
    let reading = || {
        let files = capped::open_files(&node);
        files.iter().filter(|it| it.ends_with("-eth0")).count()
    };
    // Twelve examinations, and four runs of plugins.
    wait_for("the checks", async || (reading() >= 16).then_some(())).await;
    assert_serves(&node, &mut runtime).await;
    assert_eq!((reading(), unknown_verdicts(&node).await), (16, 0));

    (0..PODS).for_each(|number| fs::remove_file(file(number)).unwrap());
    drop(pipes);
    wait_for("every verdict", async || {
        (unknown_verdicts(&node).await >= PODS).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_of_ten_thousand_pods_that_start_at_once_the_first_1024_get_an_early_ip() {
    const PODS: usize = 10_240;
    let (node, mut runtime, client) = shim(true, "earlyPodIP: {mode: always}").await;
    let mut open = Vec::new();
    for number in 0..PODS {
        let call = client
            .send(Method::RunPodSandbox.path(), &request(number))
            .await;
        open.push((call, runtime.next().await));
    }
    // Until it has its IP, such a pod is left out of kubelet's lists.
    let list = |numbers: std::ops::Range<usize>| {
        let items = numbers.map(listed).collect();
        cri::ListPodSandboxResponse { items }.encode_to_vec()
    };
    let call = client.send(Method::ListPodSandbox.path(), b"").await;
    runtime.next().await.reply(&list(0..PODS));
    assert!(finish(call).await.data == frame(&list(1024..PODS)));
    assert_serves(&node, &mut runtime).await;
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn in_full_of_thousands_of_plugins_that_run_at_once_256_are_timed() {
    let (node, mut runtime, client) = shim(true, "").await;
    let _call = client.send(Method::RunPodSandbox.path(), &request(0)).await;
    let _starting = runtime.next().await;
    // This process is the runtime, so its children are plugins.
    let plugin = |_| {
        let variables = [
            ("CNI_COMMAND", "ADD"),
            ("CNI_ARGS", "K8S_POD_UID=p0"),
            ("CNI_CONTAINERID", "p0"),
        ];
        Process(
            Command::new("sleep")
                .arg("600")
                .envs(variables)
                .spawn()
                .unwrap(),
        )
    };
    let timed = || {
        let files = capped::open_files(&node);
        files.iter().filter(|it| it.contains("pidfd")).count()
    };
    let plugins = Vec::from_iter((0..2560).map(plugin));
    wait_for("the limit", async || (timed() >= 256).then_some(())).await;
    assert_serves(&node, &mut runtime).await;
    assert_eq!(timed(), 256);
    drop(plugins);
    wait_for("their files to close", async || {
        (timed() == 0).then_some(())
    })
    .await;
}

/// A process in a network namespace of its own, which has so many addresses and no `eth0`.
async fn namespace_with(node: &Node, addresses: u32) -> Process {
    // The kernel goes through all of a link's addresses for each that it adds.
    let commands = (0..addresses).map(|number| {
        let (link, ip) = (number / 512, std::net::Ipv4Addr::from(10 << 24 | number));
        let add_link = (number % 512 == 0).then(|| format!("link add b{link} type bridge\n"));
        format!(
            "{}address add {ip}/32 dev b{link}\n",
            add_link.unwrap_or_default()
        )
    });
    fs::write(node.path("commands"), String::from_iter(commands)).unwrap();
    let mut command = Command::new("unshare");
    let script = "ip -batch commands && touch made && exec sleep 600";
    command
        .args(["--net", "sh", "-c", script])
        .current_dir(node.path(""));
    let mut process = Process(command.spawn().unwrap());
    while fs::remove_file(node.path("made")).is_err() {
        assert_eq!(process.0.try_wait().unwrap(), None);
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    process
}

#[tokio::test]
#[ignore = "slow, and needs root"]
async fn in_full_a_pod_with_too_many_addresses_to_read_has_no_verdict() {
    for (addresses, is_read) in [(16_384, true), (163_840, false)] {
        let (node, mut runtime, client) = shim(true, "").await;
        let namespace = namespace_with(&node, addresses).await;
        let netns = format!("/proc/{}/ns/net", namespace.0.id());
        let config = json!({"cniVersion": "1.0.0", "type": "plugin"}).to_string();
        let cached = json!({
            "kind": "cniCacheV1", "containerId": "p0", "ifName": "eth0", "networkName": "net", "netns": netns,
            "config": base64::prelude::BASE64_STANDARD.encode(config),
            "result": {"interfaces": [{"name": "eth0", "sandbox": netns}], "ips": [{"address": "192.0.2.2/24", "interface": 0}]},
        });
        fs::write(node.path("results/net-p0-eth0"), cached.to_string()).unwrap();
        start_pods((&client, &mut runtime), 1).await;
        let report = node.run("check -o json").await.json();
        let found = &report["sandboxes"][0];
        let is_too_long = found["reasons"].to_string().contains("too long");
        assert_eq!(is_too_long, !is_read, "{found}");
        assert!(is_read || found["verdict"] == "unknown", "{found}");
        assert_serves(&node, &mut runtime).await;
    }
}
