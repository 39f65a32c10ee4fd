//! One story on each stand-in for a real pod network: healthy pods are left alone, a broken one is repaired, and a
//! node that is cut off is blamed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::Value;

use crate::lab::{Lab, Network, Node, Pod, items, secs, wait_for};
use crate::probes::{expect, validate};

/// The node with the shim and the pods. It is the one that is cut off, too, which must cost it no pod.
const NODE: usize = 2;
/// `tests/networks` has the full node.
const PODS: usize = 3;
/// The stand-in's own command, on a node.
const NETWORK: &str = "/opt/cni/lab/network";

#[test]
#[ignore = "needs the lab"]
fn in_full_on_aws_a_pod_that_lost_its_rule_is_repaired_and_a_node_blamed() {
    let story = Story::begin(Network::named("aws").iptables());
    let on_second_eni = |pod: &&Pod| {
        story
            .ip(pod.name())
            .rsplit('.')
            .next()
            .unwrap()
            .parse::<u8>()
            .unwrap()
            >= 128
    };
    let victim = story
        .pods
        .iter()
        .find(on_second_eni)
        .expect("pods take turns between the ENIs")
        .name();
    story.tell(victim, "ip rule del from $IP");
}

#[test]
#[ignore = "needs the lab"]
fn in_full_on_azure_a_pod_that_lost_its_route_is_repaired_and_a_node_blamed() {
    Story::begin(Network::named("azure").iptables()).tell("pod-0", "ip route del $IP");
}

#[test]
#[ignore = "needs the lab"]
fn in_full_on_calico_a_pod_that_lost_its_route_is_repaired_and_a_node_blamed() {
    Story::begin(Network::named("calico").dual_stack().iptables())
        .tell("pod-0", "ip route del $IP");
}

#[test]
#[ignore = "needs the lab"]
fn in_full_on_cilium_a_new_router_address_harms_no_pod_and_a_node_is_blamed() {
    let story = Story::begin(Network::named("cilium").dual_stack().with_check());
    story.node.on(&[NETWORK, "new-router"]).ok();
    story.tell("pod-0", "ip link set $VETH down");
}

#[test]
#[ignore = "needs the lab"]
fn in_full_on_flannel_a_pod_that_left_the_bridge_is_repaired_and_a_node_blamed() {
    Story::begin(Network::named("flannel").iptables()).tell("pod-0", "ip link set $VETH nomaster");
}

#[test]
#[ignore = "needs the lab"]
fn in_full_on_multus_a_pod_that_lost_its_second_interface_is_repaired_and_a_node_blamed() {
    Story::begin(Network::named("multus")).tell("pod-0", "nsenter --net=$NS ip link del net1");
}

#[test]
#[ignore = "needs the lab"]
fn in_full_on_ptp_a_pod_that_lost_its_route_is_repaired_and_a_node_blamed() {
    Story::begin(Network::named("ptp").with_check()).tell("pod-0", "ip route del $IP");
}

struct Story {
    lab: Lab,
    network: Network,
    node: Node,
    pods: Vec<Pod>,
}

impl Story {
    /// Starts healthy pods, which `check` must find healthy before the shim arrives and after.
    fn begin(network: Network) -> Self {
        let lab = Lab::up_on(3, &network);
        let node = lab.node(NODE).with_binary();
        // Only Multus reads the annotation.
        let pod = |n| {
            Pod::new(&format!("pod-{n}"), &node)
                .annotation("k8s.v1.cni.cncf.io/networks", "storage")
        };
        let pods: Vec<Pod> = (0..PODS).map(pod).collect();
        lab.apply(pods.clone());
        lab.load_image();
        lab.helm("install", &[]).ok();
        lab.wait_ready(&pods);

        let mut story = Self {
            lab,
            network,
            node,
            pods,
        };
        story.all_are_healthy();
        story.node = story
            .node
            .with_config("sandboxChecks: {action: recreate}")
            .with_shim();
        story.all_are_healthy();
        story
    }

    /// The order overlaps two waits: repairs are held for a while after the restarts, and blame outlasts its cause.
    fn tell(&self, victim: &str, fault: &str) {
        self.restart_the_agent_and_the_runtime();
        validate(&self.lab);
        self.cut_the_node_off_until_it_is_blamed();
        self.only_these_were_touched(&[]);

        self.break_until_repaired(victim, fault);
        validate(&self.lab);
        self.only_these_were_touched(&[victim]);
    }

    fn restart_the_agent_and_the_runtime(&self) {
        // Its pod is replaced so quickly that no check might see the agent down.
        self.node.on(&[NETWORK, "agent", "stop"]).ok();
        self.verdicts();
        let agent = [
            "-n",
            "kube-system",
            "pod",
            "--field-selector",
            &format!("spec.nodeName={}", self.node.name),
        ];
        self.lab.kubectl(&[&["delete"], &agent[..]].concat()).ok();
        wait_for("a new agent to be ready", secs(90), || {
            self.verdicts();
            self.lab
                .kubectl(
                    &[
                        &["wait", "--for=condition=Ready", "--timeout=1s"],
                        &agent[..],
                    ]
                    .concat(),
                )
                .code
                == 0
        });
        self.all_are_healthy();

        self.node.restart_runtime();
        wait_for("the shim to reach the runtime", secs(60), || {
            self.node.criscope(&["status"]).code == 0
        });
        self.all_are_healthy();
    }

    fn cut_the_node_off_until_it_is_blamed(&self) {
        let lost_route = self.network.lost_route(NODE);
        self.lab.hub(&["sh", "-ec", &lost_route.cause]).ok();
        let (_, took) = expect(&self.lab, "node-fault", &[&self.node.name], "pod-to-pod");
        println!("{} was blamed after {took:.1?}", self.node.name);
        self.lab.criscope(&["validate"]).exits(1);
        self.all_are_healthy();
        self.lab.hub(&["sh", "-ec", &lost_route.cure]).ok();
    }

    /// Runs `fault` on the node, with the pod's `IP`, the node's `VETH` and the pod's namespace `NS`.
    fn break_until_repaired(&self, victim: &str, fault: &str) {
        let addresses = self.addresses(victim);
        assert!(
            self.reaches(&addresses),
            "{victim} should work at {addresses:?}"
        );
        let (ip, veth) = (self.ip(victim), self.node.veth(&self.lab, victim));
        let namespace = self.node.namespace(&self.lab, victim);
        self.node
            .sh(&format!("IP={ip} VETH={veth} NS={namespace}; {fault}"));
        let started = Instant::now();
        assert!(
            !self.reaches(&addresses),
            "`{fault}` should cut {victim} off"
        );

        wait_for("the pod to be repaired", secs(120), || {
            self.pods_with_event("SandboxRepaired").contains(victim)
        });
        wait_for("the pod to work", secs(60), || {
            self.reaches(&self.addresses(victim))
        });
        println!("`{fault}`: working again after {:.1?}", started.elapsed());
        self.all_are_healthy();
    }

    /// The verdicts on our pods, by name. No sandbox on the node may be broken.
    fn verdicts(&self) -> BTreeMap<String, Value> {
        let report = self.node.criscope(&["check", "-o", "json"]).json();
        let sandboxes = items(&report["sandboxes"]);
        let broken: Vec<_> = sandboxes
            .iter()
            .filter(|sandbox| sandbox["verdict"] == "broken")
            .collect();
        assert!(
            broken.is_empty(),
            "healthy pods are called broken: {broken:#?}"
        );
        let ours = sandboxes
            .iter()
            .filter(|sandbox| sandbox["namespace"] == "default");
        ours.map(|sandbox| (sandbox["name"].as_str().unwrap().into(), sandbox.clone()))
            .collect()
    }

    fn all_are_healthy(&self) {
        wait_for("every pod to be healthy", secs(60), || {
            let (healthy, others): (Vec<_>, Vec<_>) = self
                .verdicts()
                .into_values()
                .partition(|sandbox| sandbox["verdict"] == "healthy");
            if healthy.len() == self.pods.len() {
                Ok(())
            } else {
                Err(others)
            }
        });
    }

    /// No other pod was ever called broken, recreated or restarted.
    fn only_these_were_touched(&self, victims: &[&str]) {
        let victims: BTreeSet<String> = victims.iter().map(ToString::to_string).collect();
        assert_eq!(self.pods_with_event("SandboxNetworkBroken"), victims);
        assert_eq!(self.pods_with_event("SandboxRecreating"), victims);
        let repairs = self
            .node
            .metrics()
            .sum("criscope_sandbox_repairs_total", &[("outcome", "started")]);
        assert_eq!(repairs as usize, victims.len());
        for pod in items(&self.lab.get("pods")["items"]) {
            let name = pod["metadata"]["name"].as_str().unwrap();
            let restarts = &pod["status"]["containerStatuses"][0]["restartCount"];
            assert_eq!(
                restarts,
                u64::from(victims.contains(name)),
                "restarts of {name}"
            );
        }
    }

    /// In any namespace, so the probes' pods count too.
    fn pods_with_event(&self, reason: &str) -> BTreeSet<String> {
        let selector = format!("--field-selector=reason={reason}");
        let events = self
            .lab
            .kubectl(&["get", "events", "--all-namespaces", &selector, "-o", "json"])
            .ok()
            .json();
        items(&events["items"])
            .iter()
            .map(|event| event["involvedObject"]["name"].as_str().unwrap().into())
            .collect()
    }

    fn ip(&self, pod: &str) -> String {
        self.lab.get(&format!("pod/{pod}"))["status"]["podIP"]
            .as_str()
            .unwrap()
            .into()
    }

    /// On every interface, as the pod itself sees them. None while it is not running.
    fn addresses(&self, pod: &str) -> Vec<String> {
        let listed = self.lab.exec(
            pod,
            "ip -o addr | awk '/scope global/ { print $4 }' | cut -d/ -f1",
        );
        listed.stdout.lines().map(String::from).collect()
    }

    /// Whether the hub reaches each address. Nothing listens on the port, so a refusal is the pod's own answer.
    fn reaches(&self, addresses: &[String]) -> bool {
        let refuses = |address: &String| {
            let connect = format!("echo >/dev/tcp/{address}/9");
            self.lab
                .hub(&["timeout", "1.5", "bash", "-c", &connect])
                .stderr
                .contains("refused")
        };
        !addresses.is_empty() && addresses.iter().all(refuses)
    }
}
