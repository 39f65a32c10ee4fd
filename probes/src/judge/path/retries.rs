//! Which edges to probe again, and which are bad links: down, between two nodes that both work.

use std::collections::BTreeMap;

use super::graph::{Edge, Graph, Pair};
use crate::judge::direction::Direction;
use crate::judge::evidence::Id;
use crate::judge::reading::{MARGIN, Reader, Reading};
use crate::time::Millis;

/// Failures in a row.
const BAD_LINK: u8 = 8;
const BAD_LINK_RECHECK: Millis = 4000;
const OLD_SUCCESS: Millis = 2 * BAD_LINK_RECHECK;
const WITNESS_RECHECK: Millis = 20_000;

pub fn wanted(graph: &Graph, now: Millis) -> Vec<Pair> {
    let edges = graph.edges.iter();
    let wanted = edges.filter(|edge| is_wanted(graph, edge, now - edge.latest));
    wanted.map(Edge::pair).collect()
}

/// The old successes of each node that has more bad links than good ones, in one direction.
///
/// A fault that comes back soon after a mend looks as old as the first, so what passed in between is
/// still believed. The node is also too busy with its bad links to come round to those paths.
pub fn to_test_old_successes(graph: &Graph, now: Millis) -> Vec<Pair> {
    let ends = |edge: &Edge| {
        [
            (edge.from, Direction::Outbound),
            (edge.to, Direction::Inbound),
        ]
    };
    let links = |reading: Reading| {
        let edges = graph.edges.iter();
        edges.filter(move |edge| edge.reading == reading && !graph.is_on_a_border(edge))
    };
    let mut bad_less_good = BTreeMap::<(Id, Direction), i32>::new();
    for end in links(Reading::Down).flat_map(ends) {
        *bad_less_good.entry(end).or_default() += 1;
    }
    // One bad link says nothing of either end.
    bad_less_good.retain(|_, bad| *bad > 1);
    if bad_less_good.is_empty() {
        return Vec::new();
    }
    for end in links(Reading::Up).flat_map(ends) {
        bad_less_good.entry(end).and_modify(|count| *count -= 1);
    }
    let is_mostly_bad = |end| bad_less_good.get(&end).is_some_and(|count| *count > 0);
    let old = links(Reading::Up).filter(|edge| now - edge.latest > OLD_SUCCESS);
    let wanted = old.filter(|edge| ends(edge).into_iter().any(is_mostly_bad));
    wanted.map(Edge::pair).collect()
}

/// A failure counts only once its target has been heard from again. In a large cluster that takes
/// seconds, unless the target is asked for a probe, which it reports at once.
pub fn to_hear_from_targets(reader: &Reader<'_>, graph: &Graph) -> Vec<Pair> {
    let awaits_its_target = |edge: &&Edge| {
        edge.reading == Reading::InDoubt
            && edge.failures > 0
            && graph.is_on_a_border(edge)
            && reader.member(edge.to).heard <= edge.failing_since + MARGIN
    };
    let any_probe_by = |id: Id| {
        let planned = reader.member(id).links.iter().filter(|link| link.planned);
        let mut pairs = planned.map(|link| (id, link.to));
        pairs.find(|&(from, to)| from != to && reader.can_witness(from, to, graph.path))
    };
    let waiting = graph.edges.iter().filter(awaits_its_target);
    waiting.filter_map(|edge| any_probe_by(edge.to)).collect()
}

fn is_wanted(graph: &Graph, edge: &Edge, age: Millis) -> bool {
    match edge.reading {
        Reading::InDoubt => graph.is_on_a_border(edge),
        Reading::Down if graph.is_on_a_border(edge) => {
            needs_more_proof(graph, edge.from, Direction::Outbound)
                || needs_more_proof(graph, edge.to, Direction::Inbound)
        }
        Reading::Down => edge.failures < BAD_LINK || edge.planned && age > BAD_LINK_RECHECK,
        // No schedule repeats a probe of a witness.
        Reading::Up => !edge.planned && age > WITNESS_RECHECK && graph.touches_an_outsider(edge),
    }
}

/// Whether the node's group looks cut off in that direction, and that may yet be loss or be over.
fn needs_more_proof(graph: &Graph, id: Id, direction: Direction) -> bool {
    let group = graph.group(id);
    let border = if graph.has_main() {
        group.with_main.get(direction)
    } else {
        group.with_any.get(direction)
    };
    let is_certain = border.is_proven_closed() && !group.may_be_mending();
    graph.is_outsider(id) && border.is_closed() && !is_certain
}

pub fn bad_links(graph: &Graph, now: Millis) -> Vec<Pair> {
    let is_bad = |edge: &&Edge| {
        edge.failures >= BAD_LINK
            && edge.reading == Reading::Down
            && edge.planned
            && now - edge.latest < 2 * BAD_LINK_RECHECK
            && !graph.is_on_a_border(edge)
    };
    graph.edges.iter().filter(is_bad).map(Edge::pair).collect()
}
