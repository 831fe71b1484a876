//! The ranges that each node of a CUDA graph was captured in, by CUPTI's id for the node.
//!
//! A record comes some time after its launch, and by then the graph may have been updated or destroyed. So a label that
//! no longer holds is kept for a while, with the number of the call that ended it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use tegralens_protocol::RangeLabel;

/// These take some 20 MiB. The largest servers have about 100,000 nodes.
const MAX_NODES: usize = 1 << 18;
const MAX_ENDED: usize = 1 << 14;

/// No launch waits in its stream for longer. This guards against call numbers that have wrapped around.
const LONGEST_WAIT_NS: u64 = 600_000_000_000;

/// A range around a whole capture that has one of these in its name says why the graph was made, not what it does.
const SET_UP_WORDS: [&str; 10] =
    ["captur", "warm", "setup", "set up", "set_up", "init", "build", "load", "compil", "#"];

pub(crate) static NODE_LABELS: Mutex<NodeLabels> = Mutex::new(NodeLabels::new());

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeLabel {
    pub(crate) ranges: Arc<[Arc<str>]>,
    /// Bit `n` is set for the graph's first node in a run of `ranges[n]`.
    pub(crate) begun: u32,
    /// How many of the outermost ranges were open before the graph was begun.
    pub(crate) around_capture: u8,
}

impl NodeLabel {
    /// Puts the ranges of the capture beneath those that the graph was launched in.
    pub(crate) fn beneath(&self, launch: Option<RangeLabel>) -> RangeLabel {
        let launch = launch.unwrap_or_default();
        if launch.ranges.is_empty() && self.around_capture == 0 {
            let (ranges, captured) = (Arc::clone(&self.ranges), self.ranges.len() as u8);
            return RangeLabel { ranges, begun: self.begun, captured, thread: launch.thread };
        }
        let around = &self.ranges[..self.around_capture.into()];
        let is_set_up = |name: &Arc<str>| {
            let name = name.to_lowercase().replace("upload", "").replace("download", "");
            SET_UP_WORDS.iter().any(|word| name.contains(word))
        };
        let first =
            around.iter().rposition(|name| launch.ranges.contains(name) || is_set_up(name)).map_or(0, |at| at + 1);
        let ranges: Arc<[_]> =
            launch.ranges.iter().chain(&self.ranges[first..]).take(RangeLabel::MAX_DEPTH).cloned().collect();
        let begun = launch.begun | (u64::from(self.begun) >> first << launch.ranges.len()) as u32;
        RangeLabel { captured: (ranges.len() - launch.ranges.len()) as u8, ranges, begun, thread: launch.thread }
    }
}

/// A call of the driver's: its correlation id, and its time.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) correlation: u32,
    pub(crate) time_ns: u64,
}

struct Node {
    label: Option<NodeLabel>,
    /// Whether it belongs to an executable graph. Only those have records.
    is_executable: bool,
}

pub(crate) struct NodeLabels {
    nodes: BTreeMap<u64, Node>,
    /// The nodes of each executable graph, by its handle.
    executables: BTreeMap<u64, Vec<u64>>,
    /// The labels that no longer hold and when they ended, by node and call number.
    ended: BTreeMap<(u64, i64), (Option<NodeLabel>, u64)>,
    ended_order: VecDeque<(u64, i64)>,
    /// The newest correlation id, widened so that it does not wrap around.
    newest_call: i64,
    has_labels: bool,
    has_overflowed: bool,
}

/// CUPTI's id for a node has the id of its graph in the upper half, and counts the graph's nodes in the lower.
pub(crate) fn graph_of(node: u64) -> u32 {
    (node >> 32) as u32
}

impl NodeLabels {
    const fn new() -> Self {
        Self {
            nodes: BTreeMap::new(),
            executables: BTreeMap::new(),
            ended: BTreeMap::new(),
            ended_order: VecDeque::new(),
            newest_call: 0,
            has_labels: false,
            has_overflowed: false,
        }
    }

    fn call_number(&mut self, correlation: u32) -> i64 {
        self.newest_call += i64::from(correlation.wrapping_sub(self.newest_call as u32) as i32);
        self.newest_call
    }

    fn insert(&mut self, id: u64, node: Node) -> bool {
        let has_room = self.nodes.len() < MAX_NODES;
        self.has_labels |= node.label.is_some();
        self.has_overflowed |= !has_room && node.label.is_some();
        has_room.then(|| self.nodes.insert(id, node)).is_some()
    }

    pub(crate) fn current(&self, node: u64) -> Option<NodeLabel> {
        self.nodes.get(&node)?.label.clone()
    }

    /// Sets the label of a node that is new, or is a clone.
    pub(crate) fn add(&mut self, node: u64, label: Option<NodeLabel>) {
        self.remove(node);
        if label.is_some() {
            self.insert(node, Node { label, is_executable: false });
        }
    }

    /// Forgets a node that is destroyed. Those of an executable graph go with that graph.
    pub(crate) fn remove(&mut self, node: u64) {
        if self.nodes.get(&node).is_some_and(|known| !known.is_executable) {
            self.nodes.remove(&node);
        }
    }

    pub(crate) fn instantiate(&mut self, handle: u64, nodes: Vec<(u64, Option<NodeLabel>)>, now: Moment) {
        self.destroy(handle, now);
        let kept = |(id, label)| self.insert(id, Node { label, is_executable: true }).then_some(id);
        let ids: Vec<_> = nodes.into_iter().filter_map(kept).collect();
        if !ids.is_empty() {
            self.executables.insert(handle, ids);
        }
    }

    pub(crate) fn destroy(&mut self, handle: u64, now: Moment) {
        for id in self.executables.remove(&handle).unwrap_or_default() {
            if let Some(label) = self.nodes.remove(&id).and_then(|node| node.label) {
                self.end(id, Some(label), now);
            }
        }
    }

    /// Gives an executable graph the labels of the graph `source`. `changed` pairs nodes with their new sources, but
    /// CUPTI names only those whose arguments differ. The others are paired by their order, unless there are child
    /// graphs, which mix that order up.
    pub(crate) fn update(
        &mut self,
        handle: u64,
        source: Option<u32>,
        changed: Vec<(u64, Option<NodeLabel>)>,
        now: Moment,
    ) {
        let ids = self.executables.get(&handle).map_or(&[][..], Vec::as_slice);
        let is_flat = ids.iter().all(|&id| graph_of(id) != 0 && graph_of(id) == graph_of(ids[0]));
        let in_order = source
            .filter(|_| is_flat)
            .into_iter()
            .flat_map(|source| ids.iter().map(move |&id| (id, u64::from(source) << 32 | id & u64::from(u32::MAX))));
        let mut labels = BTreeMap::new();
        for (id, label) in in_order.map(|(id, source)| (id, self.current(source))).chain(changed) {
            labels.insert(id, label);
        }
        for (id, label) in labels {
            if let Some(node) = self.nodes.get_mut(&id).filter(|node| node.label != label) {
                let earlier = std::mem::replace(&mut node.label, label);
                self.end(id, earlier, now);
            }
        }
    }

    fn end(&mut self, node: u64, label: Option<NodeLabel>, now: Moment) {
        let key = (node, self.call_number(now.correlation));
        self.ended.insert(key, (label, now.time_ns));
        if self.ended_order.len() == MAX_ENDED {
            self.ended_order.pop_front().map(|oldest| self.ended.remove(&oldest));
        }
        self.ended_order.push_back(key);
    }

    /// Returns the label that a node had at a launch. The moment's time is when the node began to run.
    pub(crate) fn at(&mut self, node: u64, launch: Moment) -> Option<&NodeLabel> {
        let call = self.call_number(launch.correlation);
        let ended = self.ended.range((node, call + 1)..(node, i64::MAX)).next();
        match ended.filter(|(_, (_, ended_ns))| launch.time_ns < ended_ns + LONGEST_WAIT_NS) {
            Some((_, (label, _))) => label.as_ref(),
            None => self.nodes.get(&node)?.label.as_ref(),
        }
    }

    /// Whether any node has had a label.
    pub(crate) fn has_labels(&self) -> bool {
        self.has_labels
    }

    pub(crate) fn note(&self) -> Option<&'static str> {
        self.has_overflowed
            .then_some("Its graphs have had over 260,000 nodes at once, so later ones lack their layers.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(path: &str, around_capture: u8) -> Option<NodeLabel> {
        Some(NodeLabel { ranges: path.split('/').map(Arc::from).collect(), begun: u32::MAX, around_capture })
    }

    fn call(correlation: u32) -> Moment {
        Moment { correlation, time_ns: 1 }
    }

    #[test]
    fn a_launch_keeps_the_labels_of_its_time_also_when_call_numbers_wrap_around() {
        let (mut labels, node) = (NodeLabels::new(), 7 << 32 | 1);
        labels.instantiate(1, vec![(node, label("old", 0))], call(u32::MAX - 5));
        labels.add(9 << 32 | 1, label("new", 0));
        labels.update(1, Some(9), Vec::new(), call(u32::MAX));
        labels.destroy(1, call(5));
        let seen = [u32::MAX - 1, 3, 6].map(|launch| labels.at(node, call(launch)).cloned());
        assert_eq!(seen, [label("old", 0), label("new", 0), None]);
    }

    #[test]
    fn graphs_that_come_and_go_leave_bounded_memory() {
        let mut labels = NodeLabels::new();
        for graph in 1..400 {
            let nodes = (0..100).map(|index| (u64::from(graph) << 32 | index, label("layer", 0)));
            labels.instantiate(graph.into(), nodes.collect(), call(2 * graph));
            labels.destroy(graph.into(), call(2 * graph + 1));
        }
        assert_eq!([labels.nodes.len(), labels.executables.len(), labels.ended.len()], [0, 0, MAX_ENDED]);
    }

    #[test]
    fn ranges_around_a_capture_stay_only_if_they_say_what_the_graph_does() {
        let launch = RangeLabel { ranges: ["main".into(), "frame #".into()].into(), ..RangeLabel::default() };
        let joined = |path| label(path, 2).unwrap().beneath(Some(launch.clone())).ranges.join("/");
        assert_eq!(joined("main/backbone/conv"), "main/frame #/backbone/conv");
        assert_eq!(joined("main/Warm-up/conv"), "main/frame #/conv");
        assert_eq!(joined("frame #/upload/init"), "main/frame #/upload/init");
    }
}
