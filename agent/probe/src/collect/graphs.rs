//! Merges the nodes of each graph launch into one execution, where CUPTI cannot do that itself.

use std::collections::BTreeMap;

use tegralens_protocol::{Operation, Work};

use super::execution::Execution;

const MAX_GRAPHS: usize = 1024;

/// A launch is over when the graph's next one begins, or after so long without a node.
const QUIET_NS: u64 = 1_000_000_000;

/// The launch of each graph that more nodes may belong to.
#[derive(Default)]
pub(crate) struct GraphMerger(BTreeMap<u32, Execution>);

impl GraphMerger {
    /// Adds a node, and returns a launch if one is over now.
    pub(crate) fn add(&mut self, node: Execution) -> Option<Execution> {
        let graph = node.operation.graph;
        if let Some(launch) = self.0.get_mut(&graph).filter(|launch| launch.correlation == node.correlation) {
            (launch.start_ns, launch.end_ns) = (launch.start_ns.min(node.start_ns), launch.end_ns.max(node.end_ns));
            return None;
        }
        let launch = Execution { operation: Operation { work: Work::Graph, ..node.operation }, node: 0, ..node };
        let over = self.0.insert(graph, launch);
        if over.is_none() && self.0.len() > MAX_GRAPHS {
            return self.0.pop_first().map(|(_, launch)| launch);
        }
        over
    }

    pub(crate) fn take_quiet(&mut self, now_ns: u64) -> Vec<Execution> {
        let quiet = self.0.extract_if(.., |_, launch| launch.end_ns + QUIET_NS <= now_ns);
        quiet.map(|(_, launch)| launch).collect()
    }
}
