//! Makes one execution of each graph launch's nodes, where CUPTI cannot do that itself.

use std::collections::BTreeMap;

use tegralens_protocol::{Operation, Work};

use crate::records::Execution;

const MAX_GRAPHS: usize = 1024;

/// A launch is over when the graph's next one begins, or after so long without a node.
const QUIET_NS: u64 = 1_000_000_000;

/// The launch of each graph that more nodes may belong to.
#[derive(Default)]
pub(crate) struct Folder(BTreeMap<u32, Execution>);

impl Folder {
    /// Gives a launch that is over.
    pub(crate) fn add(&mut self, node: Execution) -> Option<Execution> {
        let graph = node.operation.graph;
        if let Some(launch) = self.0.get_mut(&graph).filter(|launch| launch.correlation == node.correlation) {
            (launch.start_ns, launch.end_ns) = (launch.start_ns.min(node.start_ns), launch.end_ns.max(node.end_ns));
            return None;
        }
        let launch = Execution { operation: Operation { work: Work::Graph, ..node.operation }, ..node };
        let over = self.0.insert(graph, launch);
        over.or_else(|| (self.0.len() > MAX_GRAPHS).then(|| self.0.pop_first()).flatten().map(|(_, launch)| launch))
    }

    pub(crate) fn take_quiet(&mut self, now_ns: u64) -> Vec<Execution> {
        let quiet = self.0.extract_if(.., |_, launch| launch.end_ns + QUIET_NS <= now_ns);
        quiet.map(|(_, launch)| launch).collect()
    }
}
