//! Who is at fault on one direct path, and which probes would settle it.
//!
//! Counting failed peers blames healthy nodes in an even split, and the graph alone blames the
//! members of a small group that happen not to be peers. So a node counts as cut off only when no
//! probe of it, or of any outsider that may be on its side, is in doubt, it has failed with the
//! other suspects too, and it has failed once more after all that.

mod bystanders;
mod graph;
mod retries;
mod shape;
mod suspects;
mod witnesses;

use criscope_proto::probes::DirectPath;

pub use shape::Shape;
pub use suspects::Suspects;

use super::reading::Reader;
use super::totals::Totals;
use bystanders::Outsiders;
use graph::{Graph, Pair};
use suspects::CutOff;

pub struct Finding {
    pub path: DirectPath,
    pub shape: Shape,
    /// Empty unless the shape is whole.
    pub cut_off: Vec<CutOff>,
    pub bad_links: Vec<Pair>,
    /// Probes to be made at once.
    pub wanted: Vec<Pair>,
}

/// `suspects` are those of this path, and are carried from one step to the next.
pub fn examine(
    reader: &Reader<'_>,
    totals: &[Totals],
    path: DirectPath,
    suspects: &mut Suspects,
) -> Finding {
    let graph = Graph::new(reader, totals, path);
    let mut wanted = retries::wanted(&graph, reader.now);
    wanted.extend(retries::to_test_old_successes(&graph, reader.now));
    wanted.extend(retries::to_hear_from_targets(reader, &graph));
    // The agents that are still to be heard may be a suspect's partners, or most of the cluster.
    if reader.evidence.is_partial {
        return Finding {
            path,
            shape: Shape::Whole,
            cut_off: Vec::new(),
            bad_links: Vec::new(),
            wanted,
        };
    }
    let shape = Shape::of(reader, &graph);
    let outsiders = Outsiders::new(&graph);
    let witnesses = witnesses::wanted(reader, &graph, &outsiders, &shape);
    wanted.extend(&witnesses);
    if shape == Shape::Whole {
        wanted.extend(suspects.update(reader, totals, &graph, &outsiders, &witnesses));
    } else {
        suspects.clear();
    }
    Finding {
        path,
        shape,
        cut_off: suspects.confirmed(reader, &graph),
        bad_links: retries::bad_links(&graph, reader.now),
        wanted,
    }
}
