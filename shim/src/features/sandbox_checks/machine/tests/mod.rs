mod idle;
mod node;

use criscope_proto::admin::Verdict;

use super::{Machine, Now};
use crate::features::sandbox_checks::action::Action;
use crate::features::sandbox_checks::add_failures::Add;
use crate::features::sandbox_checks::check::{Cause, Circumstances, RequestId};
use crate::features::sandbox_checks::event::Event;
use crate::features::sandbox_checks::finding::{Basis, Fault};
use crate::features::sandbox_checks::notice::Reason;
use crate::features::sandbox_checks::repair::objection::Objection;
use crate::features::sandbox_checks::repair::questions::{Question, Reply};
use crate::features::sandbox_checks::saved::Saved;
use crate::features::sandbox_checks::view::Listing;
use node::{Node, RECREATE, config};

fn pods_fault() -> Fault {
    Fault::of_pod(Basis::Needed, "no route".into())
}

fn failed_add(pod: &str) -> Event {
    Event::AddEnded(Add::Failed {
        witness: pod.into(),
        error: "failed to setup network".into(),
        timed_out: false,
    })
}

/// Sandbox `a` is broken, and the question or look after so many answers is held.
fn after_answers(answers: usize) -> Node {
    let mut node = Node::with(RECREATE, &["a", "b"]);
    node.holds = |action| match action {
        Action::Examine(check, ..) => check.cause == Cause::LastLook,
        _ => matches!(action, Action::Ask(..)),
    };
    node.spoil("a", pods_fault());
    node.wait(5);
    (0..answers).for_each(|_| node.release());
    assert_eq!((node.held.len(), &node.not_ready), (1, &None));
    node
}

#[test]
fn a_broken_sandbox_is_recreated_after_three_strikes_and_two_rounds_of_questions() {
    let mut node = Node::with(RECREATE, &["a", "b"]);
    node.spoil("a", pods_fault());
    node.wait(2);
    assert_eq!((node.count(Verdict::Broken), node.asked.len()), (1, 0));
    node.wait(2);
    let round = [Question::Network, Question::Pod, Question::Eviction].map(Some);
    assert_eq!(node.asked, [&round[..], &[None], &round[..]].concat());
    assert_eq!(node.not_ready, Some("a".into()));

    node.set_sandboxes(&["a/2", "b"]);
    node.wait(20);
    assert_eq!(node.not_ready, None);
    let told = [Reason::Broken, Reason::Recreating, Reason::Repaired];
    assert_eq!(node.reasons(), told);
}

#[test]
fn any_question_that_is_refused_holds_the_repair_back_until_it_is_asked_again() {
    for answers in [0, 1, 2, 4, 5, 6] {
        let mut node = after_answers(answers);
        node.held.clear();
        node.tell(Event::Replied(Reply::No(Objection::Disruption)));
        node.wait(5);
        assert_eq!(node.reasons(), [Reason::Broken, Reason::RepairHeldBack]);
        assert!(node.held.is_empty());
        node.wait(6);
        assert_eq!((node.held.len(), node.not_ready), (1, None));
    }
}

#[test]
fn a_doubt_that_comes_before_the_last_answer_stops_the_repair() {
    let doubts: [fn(&mut Node); 7] = [
        |node| node.tell(failed_add("new")),
        |node| node.tell(Event::AddsMissed),
        |node| node.tell(Event::Config(config("sandboxChecks: {action: report}"))),
        |node| node.tell(Event::Pods(Listing::default())),
        |node| node.set_sandboxes(&["b"]),
        |node| node.spoil("b", Fault::of_node(Basis::Needed, "no bridge".into())),
        |node| {
            node.faults.clear();
            node.tell(Event::StatusAsked("a".into()));
        },
    ];
    let is_repaired = |doubt: fn(&mut Node)| {
        let mut node = after_answers(6);
        doubt(&mut node);
        node.wait(4);
        node.release();
        node.not_ready.is_some()
    };
    assert!(is_repaired(|_| {}));
    assert_eq!(doubts.map(is_repaired), [false; 7]);
}

#[test]
fn a_last_look_that_finds_no_fault_or_no_runtime_stops_the_repair() {
    let changes: [fn(&mut Node); 2] = [|node| node.faults.clear(), |node| node.runtime_says = None];
    for change in changes {
        let mut node = after_answers(3);
        change(&mut node);
        node.holds = |_| false;
        node.release();
        node.wait(30);
        assert!(!node.reasons().contains(&Reason::Recreating));
    }
}

#[test]
fn missed_calls_hold_repairs_back_for_as_long_as_a_failure_would_and_accuse_no_node() {
    let mut node = Node::with(RECREATE, &["a"]);
    node.tell(failed_add("x"));
    node.tell(failed_add("y"));
    node.tell(Event::AddsMissed);
    node.tell(failed_add("z"));
    node.spoil("a", pods_fault());
    node.wait(119);
    assert_eq!(node.not_ready, None);
    node.wait(3);
    assert!(node.not_ready.is_some());
    assert!(!node.conditions.contains(&"SandboxCreationFailing".into()));
}

#[test]
fn no_sandbox_is_called_broken_unless_the_runtime_says_that_it_runs() {
    for runtime_says in [None, Some(Circumstances::Gone)] {
        let mut node = Node::with(RECREATE, &["a"]);
        node.runtime_says = runtime_says;
        node.spoil("a", pods_fault());
        node.wait(60);
        assert_eq!((node.count(Verdict::Healthy), node.notices.len()), (1, 0));
    }
}

#[test]
fn what_is_found_of_a_sandbox_that_has_begun_to_stop_is_dropped() {
    let holds: [fn(&Action) -> bool; 2] = [
        |action| matches!(action, Action::Examine(..)),
        |action| matches!(action, Action::AskRuntime(..)),
    ];
    for holds in holds {
        let mut node = Node::with(RECREATE, &["a"]);
        node.holds = holds;
        node.spoil("a", pods_fault());
        node.wait(1);
        node.set_sandboxes(&[]);
        node.release();
        assert_eq!(node.reasons(), []);
    }
}

#[test]
fn a_slow_check_does_not_undo_a_newer_one() {
    let mut node = Node::with(RECREATE, &["a"]);
    node.holds = |action| matches!(action, Action::AskRuntime(..));
    node.spoil("a", pods_fault());
    node.wait(2);
    node.faults.clear();
    node.tell(Event::ReportWanted(RequestId(1)));
    node.release();
    assert_eq!(node.reports[0].sandboxes[0].verdict, Verdict::Healthy);
    assert_eq!(node.reasons(), []);
}

#[test]
fn a_fault_of_the_node_sets_its_condition_and_restarts_no_pod() {
    let mut node = Node::with(RECREATE, &["a", "b"]);
    node.spoil("a", pods_fault());
    node.spoil("b", Fault::of_node(Basis::Needed, "no bridge".into()));
    node.wait(30);
    assert_eq!(node.conditions.last().unwrap(), "NodeNetworkBroken");
    assert_eq!(node.summary.node_fault.as_deref(), Some("no bridge"));
    assert_eq!(node.asked, []);

    node.tell(Event::Config(config("sandboxChecks: {enabled: false}")));
    node.wait(30);
    assert!(
        node.conditions
            .ends_with(&["NodeNetworkBroken", "removed"].map(String::from))
    );
}

#[test]
fn one_repair_runs_at_a_time_and_one_that_does_not_help_halts_the_rest() {
    let mut node = Node::with(RECREATE, &["a", "b"]);
    node.spoil("a", pods_fault());
    node.wait(3);
    node.spoil("b", pods_fault());
    node.wait(10);
    assert_eq!(node.not_ready, Some("a".into()));
    node.faults.insert("a/2", pods_fault());
    node.set_sandboxes(&["a/2", "b"]);
    node.wait(60);
    assert!(node.summary.repairs_are_halted);
    assert_eq!(node.not_ready, None);
}

#[test]
fn a_repair_outlasts_a_restart_and_is_withdrawn_if_kubelet_ignores_it() {
    let mut node = after_answers(6);
    node.release();
    node.wait(1);
    let mut node = Node::new(RECREATE, Saved::decode(&node.saved.encode()));
    node.faults.insert("a", pods_fault());
    node.wait(30);
    node.set_sandboxes(&["a", "b"]);
    node.wait(30);
    assert_eq!(node.not_ready, Some("a".into()));
    node.wait(30);
    assert_eq!(node.not_ready, None);
    let (_, held_back) = node.notices.last().unwrap();
    assert!(held_back.ends_with(&Objection::Paused.to_string()));
}

#[test]
fn plugins_that_hang_take_four_places_and_hold_up_no_examination() {
    let ids: Vec<_> = (0..30).map(|number| format!("s{number}")).collect();
    let mut node = Node::new(RECREATE, Saved::default());
    node.holds = |action| matches!(action, Action::AskPlugins(_) | Action::Examine(..));
    node.set_sandboxes(&ids.iter().map(String::as_str).collect::<Vec<_>>());
    node.wait(5);
    assert_eq!(node.held.len(), 12 + 4);
    node.holds = |action| matches!(action, Action::AskPlugins(_));
    (0..12).for_each(|_| node.release());
    assert_eq!((node.held.len(), node.count(Verdict::Healthy)), (4, 30));
}

#[test]
fn a_request_checks_every_sandbox_afresh_unless_its_client_has_gone() {
    let mut node = Node::with("sandboxChecks: {action: report}", &["a", "b"]);
    node.holds = |action| matches!(action, Action::AskPlugins(_));
    node.tell(Event::ReportWanted(RequestId(1)));
    node.tell(Event::RequestOver(RequestId(1)));
    node.held.clear();

    node.holds = |_| false;
    node.faults.insert("b", pods_fault());
    node.tell(Event::ReportWanted(RequestId(2)));
    let [report] = &node.reports[..] else {
        panic!("{} reports", node.reports.len());
    };
    let verdicts: Vec<_> = report.sandboxes.iter().map(|own| own.verdict).collect();
    assert_eq!(verdicts, [Verdict::Healthy, Verdict::Broken]);
}

#[test]
fn of_ten_times_as_many_sandboxes_twelve_are_examined_at_once_and_then_the_rest() {
    for count in [12, 120] {
        let ids = Vec::from_iter((0..count).map(|number| format!("s{number}")));
        let mut node = Node::new(RECREATE, Saved::default());
        node.holds = |action| matches!(action, Action::Examine(..));
        node.set_sandboxes(&Vec::from_iter(ids.iter().map(String::as_str)));
        node.wait(5);
        for left in (1..=count).rev() {
            assert_eq!(node.held.len(), left.min(12));
            node.release();
        }
        assert_eq!(node.count(Verdict::Healthy), count);
    }
}

#[test]
fn many_events_between_two_ticks_make_one_summary() {
    let now = Now::example();
    let mut machine = Machine::new(now, config(""), Saved::default(), fastrand::Rng::new());
    let ends = (0..100).map(|_| Event::AddEnded(Add::Succeeded));
    let events = ends.chain([Event::Tick, Event::Tick]);
    let actions = events.flat_map(|event| machine.handle(now, event));
    let summaries = actions.filter(|action| matches!(action, Action::Summarise(_)));
    assert_eq!(summaries.count(), 1);
}
