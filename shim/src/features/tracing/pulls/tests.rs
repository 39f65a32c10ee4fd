use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::look::{Lease, Look, Manifest};
use super::machine::{Action, Event, Machine};
use crate::features::tracing::followed::OpenCall;

const MB: u64 = 1_000_000;

/// A node's pulls in virtual time.
#[derive(Default)]
struct Node {
    machine: Machine,
    now: Timestamp,
    calls: Vec<OpenCall>,
    store: Look,
    is_failing: bool,
    looks: usize,
    notes: HashMap<String, Option<String>>,
    /// The reason of each, and the second in which it was posted.
    events: Vec<(String, i64)>,
    events_dropped: usize,
}

impl Node {
    fn call(&mut self, pod: &str, image: &str) {
        self.now += SignedDuration::from_millis(1);
        self.calls.push(OpenCall {
            image: Some(format!("images.example/{image}")),
            ..OpenCall::of(pod, self.now)
        });
        self.feed(Event::Open(self.calls.clone()));
    }

    fn empty_lease(&mut self) -> &mut Lease {
        self.store.leases.push(Lease {
            created: self.now,
            ..Lease::default()
        });
        self.store.leases.last_mut().unwrap()
    }

    /// Each layer is a digest and megabytes. The lease holds those in `held`.
    fn lease(&mut self, image: &str, layers: &[(&str, u64)], held: &[&str]) {
        let layer = |(digest, mb): &(&str, u64)| json!({"digest": digest, "size": mb * MB});
        let layers = Vec::from_iter(layers.iter().map(layer));
        let json = json!({"config": layer(&("config", 0)), "layers": layers}).to_string();
        let (repository, _) = image.split_once(':').unwrap();
        let sources = vec![format!("images.example/{repository}")];
        let lease = self.empty_lease();
        lease.manifest = Manifest::parse(image, sources, json.as_bytes()).map(Arc::new);
        lease.blobs = held.iter().chain([&image]).map(|&it| it.into()).collect();
    }

    /// A call and its lease, for an image of one layer of 100 MB, which has 10.
    fn pull(&mut self, pod: &str, image: &str, layer: &str) {
        self.call(pod, image);
        self.lease(image, &[(layer, 100)], &[layer]);
        self.write(layer, 10);
    }

    fn write(&mut self, layer: &str, mb: u64) {
        *self.store.unfinished.entry(layer.into()).or_default() += mb * MB;
    }

    fn wait(&mut self, seconds: i64) {
        let until = self.now + SignedDuration::from_secs(seconds);
        while let Some(at) = self.machine.timer().filter(|at| *at <= until) {
            self.now = at;
            self.feed(Event::Timer);
        }
        self.now = until;
    }

    /// At 1 MB a second.
    fn download(&mut self, layer: &str, seconds: i64) {
        for _ in 0..seconds {
            self.write(layer, 1);
            self.wait(1);
        }
    }

    fn feed(&mut self, event: Event) {
        for action in self.machine.handle(self.now, event) {
            match action {
                Action::Look(_) => {
                    self.looks += 1;
                    let look = (!self.is_failing).then(|| self.store.clone());
                    self.feed(Event::Looked(look));
                }
                Action::Note(call, note) => drop(self.notes.insert(call.pod.uid.to_string(), note)),
                Action::Post(event) => self.events.push((event.reason, self.now.as_second())),
                Action::CountDroppedEvent => self.events_dropped += 1,
            }
        }
    }

    fn note(&self, pod: &str) -> Option<&str> {
        self.notes.get(pod)?.as_deref()
    }

    fn posted(&self, reason: &str) -> Vec<i64> {
        let events = self.events.iter().filter(|(it, _)| it == reason);
        events.map(|(_, second)| *second).collect()
    }
}

#[test]
fn an_idle_node_and_a_quick_pull_ask_the_runtime_nothing() {
    let mut node = Node::default();
    node.pull("web", "app:1", "a");
    node.wait(1);
    node.feed(Event::Open(Vec::new()));
    node.wait(600);
    assert_eq!((node.looks, node.machine.timer()), (0, None));
}

#[test]
fn layers_that_were_there_count_as_had_and_layers_not_begun_as_missing() {
    let mut node = Node::default();
    node.call("web", "app:1");
    let layers = [("had", 5), ("done", 20), ("begun", 50), ("later", 25)];
    node.lease("app:1", &layers, &["done", "begun"]);
    node.download("begun", 2);
    assert_eq!(node.note("web"), Some("27.0 MB of 100.0 MB"));
    node.download("begun", 10);
    let with_rate = "37.0 MB of 100.0 MB, at about 1.0 MB/s";
    assert_eq!(node.note("web"), Some(with_rate));

    node.store.unfinished.clear();
    node.store.leases[0].blobs.insert("later".into());
    node.wait(2);
    let unpacking = "all 100.0 MB are here, and being unpacked";
    assert_eq!(node.note("web"), Some(unpacking));
    node.wait(600);
    assert!(node.posted("PullStalled").is_empty());
}

#[test]
fn a_repeated_layer_counts_once() {
    let mut node = Node::default();
    node.call("web", "app:1");
    let layers = [("twice", 1), ("had", 9), ("new", 90), ("twice", 1)];
    node.lease("app:1", &layers, &["new", "twice"]);
    node.download("new", 2);
    assert_eq!(node.note("web"), Some("12.0 MB of 100.0 MB"));
}

#[test]
fn a_stall_names_its_layer_is_posted_once_and_ends_with_the_next_bytes() {
    let mut node = Node::default();
    let layer = "sha256:0123456789abcdef";
    node.pull("web", "app:1", layer);
    node.wait(42);
    assert_eq!(
        node.note("web").unwrap(),
        "10.0 MB of 100.0 MB, stalled for 40.0s on layer 0123456789ab (under 1 MiB of it in that time)"
    );
    node.wait(200);
    assert_eq!(node.posted("PullStalled"), [32]);
    node.download(layer, 2);
    assert!(!node.note("web").unwrap().contains("stalled"));
}

#[test]
fn events_grow_rarer_and_only_three_stalls_are_posted() {
    let mut node = Node::default();
    node.call("web", "app:1");
    node.lease("app:1", &[("a", 9000)], &["a"]);
    node.download("a", 1000);
    assert_eq!(node.posted("PullProgress"), [20, 60, 180, 540]);
    for _ in 0..10 {
        node.wait(40);
        node.download("a", 2);
    }
    assert_eq!(node.posted("PullStalled").len(), 3);
}

#[test]
fn a_pull_that_may_be_waiting_for_its_turn_is_not_called_stalled() {
    let mut node = Node::default();
    node.pull("first", "big:1", "a");
    node.call("second", "small:1");
    node.lease("small:1", &[("b", 5)], &["b"]);
    node.write("b", 0);
    node.download("a", 80);
    assert_eq!(node.note("second"), Some("0 B of 5.0 MB"));
    assert!(node.posted("PullStalled").is_empty());
}

#[test]
fn pulls_that_start_together_are_told_apart_by_their_repositories() {
    let mut node = Node::default();
    for pod in ["one", "two", "silent"] {
        node.call(pod, &format!("{pod}:1"));
    }
    node.empty_lease();
    node.lease("two:1", &[("b", 20)], &["b"]);
    node.lease("one:1", &[("a", 10)], &["a"]);
    node.write("a", 1);
    node.write("b", 2);
    node.wait(2);
    assert_eq!(node.note("one"), Some("1.0 MB of 10.0 MB"));
    assert_eq!(node.note("two"), Some("2.0 MB of 20.0 MB"));
    assert_eq!(node.note("silent"), Some("no manifest has arrived yet"));
}

#[test]
fn two_tags_of_one_repository_are_told_apart_by_when_they_began() {
    let mut node = Node::default();
    node.pull("old", "app:1", "a");
    node.pull("new", "app:2", "b");
    node.write("b", 5);
    node.wait(2);
    assert_eq!(node.note("old"), Some("10.0 MB of 100.0 MB"));
    assert_eq!(node.note("new"), Some("15.0 MB of 100.0 MB"));
}

#[test]
fn two_tags_that_began_together_get_no_figures_unless_a_digest_tells_them_apart() {
    for (pinned, expected) in [("", None), ("@app:2", Some("1.0 MB of 10.0 MB"))] {
        let mut node = Node::default();
        node.call("old", "app:1");
        node.call("new", &format!("app:2{pinned}"));
        node.lease("app:1", &[("a", 10)], &["a"]);
        node.write("a", 1);
        node.wait(2);
        assert_eq!(node.note("new"), None, "its own lease is not there yet");

        node.lease("app:2", &[("b", 20)], &["b"]);
        node.write("b", 2);
        node.wait(2);
        assert_eq!(node.note("old"), expected);
    }
}

#[test]
fn tags_that_cannot_be_told_apart_leave_an_earlier_pull_its_figures() {
    let mut node = Node::default();
    node.pull("early", "app:1", "a");
    node.call("second", "app:2");
    node.call("third", "app:3");
    node.lease("app:2", &[("b", 20)], &["b"]);
    node.lease("app:3", &[("c", 30)], &["c"]);
    node.wait(2);
    assert_eq!(node.note("early"), Some("10.0 MB of 100.0 MB"));
    assert_eq!((node.note("second"), node.note("third")), (None, None));
}

#[test]
fn replicas_that_pull_one_image_together_all_show_its_figures() {
    let mut node = Node::default();
    node.call("one", "app:1");
    node.call("two", "app:1");
    node.lease("app:1", &[("a", 10)], &["a"]);
    node.lease("app:1", &[("a", 10)], &[]);
    node.download("a", 2);
    assert_eq!(
        ["one", "two"].map(|pod| node.note(pod)),
        [Some("2.0 MB of 10.0 MB"); 2]
    );
}

#[test]
fn a_pull_by_someone_else_is_not_taken_for_the_pods() {
    let mut node = Node::default();
    node.lease("app:0", &[("before", 10)], &["before"]);
    node.call("web", "app:1");
    node.empty_lease();
    node.wait(2);
    assert_eq!(node.note("web"), Some("no manifest has arrived yet"));
    node.lease("app:2", &[("after", 10)], &["after"]);
    node.download("after", 2);
    assert_eq!(node.note("web"), None);
}

#[test]
fn a_layer_that_another_pull_downloads_is_said_to_be_that_pulls() {
    let mut node = Node::default();
    node.pull("first", "one:1", "base");
    node.call("second", "two:1");
    node.lease("two:1", &[("base", 100), ("top", 1)], &[]);
    node.wait(2);
    let shared = "another pull is downloading its layer base, 10.0 MB of 100.0 MB";
    assert_eq!(node.note("second"), Some(shared));

    node.store.leases.remove(0);
    node.wait(2);
    assert_eq!(node.note("second"), None, "nobody writes what is left");
}

#[test]
fn when_the_runtime_does_not_tell_the_note_goes_and_it_is_seldom_asked() {
    let mut node = Node::default();
    node.pull("web", "app:1", "a");
    node.wait(2);
    assert!(node.note("web").is_some());
    node.is_failing = true;
    node.wait(300);
    assert_eq!((node.note("web"), node.looks), (None, 11));
    assert!(node.events.is_empty());

    node.is_failing = false;
    node.wait(2);
    assert_eq!(node.note("web"), Some("10.0 MB of 100.0 MB"));
}

#[test]
fn a_manifests_sizes_and_digests_cannot_overflow_or_steer_a_terminal() {
    let mut node = Node::default();
    node.call("web", "app:1");
    let huge = u64::MAX / MB;
    node.lease("app:1", &[("\x1b[2J", huge), ("b", huge)], &["\x1b[2J"]);
    node.write("\x1b[2J", 1);
    node.wait(40);
    assert!(node.note("web").unwrap().contains("on layer 2J "));
}

#[test]
fn events_over_the_nodes_budget_are_counted() {
    let mut node = Node::default();
    for number in 0..30 {
        node.pull(
            &format!("p{number}"),
            &format!("app:{number}"),
            &format!("l{number}"),
        );
    }
    while node.events.is_empty() {
        node.wait(1);
    }
    node.wait(2);
    assert_eq!((node.events.len(), node.events_dropped), (20, 10));
}
