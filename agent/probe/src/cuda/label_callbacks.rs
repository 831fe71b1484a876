//! Labels launches and the nodes of graphs with the NVTX ranges that are open, and follows each node's label through
//! clones, instantiation and updates.
//!
//! What CUPTI 13.0 was seen to do shapes this:
//! - Instantiation clones each node. It then gives those of child graphs new ids without a callback, so the ids are
//!   asked for again at its end.
//! - It also replaces copy nodes and destroys the old ones, whose ids the records go on using.
//! - After an update, records keep the ids of the executable graph.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_void;

use cudarc::cupti::sys::CUpti_CallbackIdResource as Resource;

use super::cupti::Cupti;
use crate::base::clock::monotonic_ns;
use crate::base::guard::lock;
use crate::collect::launch_labels::LAUNCH_LABELS;
use crate::collect::node_labels::{self, Moment, NODE_LABELS, NodeLabel};
use crate::collect::open_ranges::with_open_ranges;

const NODE_CREATED: u32 = Resource::CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED as u32;
const NODE_ENDS: u32 = Resource::CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING as u32;
const NODE_CLONED: u32 = Resource::CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED as u32;
const NODE_UPDATED: u32 = Resource::CUPTI_CBID_RESOURCE_GRAPH_NODE_UPDATED as u32;

/// The ids of the resource callbacks that [`take_node_callback`] needs.
pub(super) const NODE_CALLBACKS: [u32; 4] = [NODE_CREATED, NODE_ENDS, NODE_CLONED, NODE_UPDATED];

/// The start of `CUpti_GraphData`, whose enum in cudarc lacks the node types of later releases.
#[repr(C)]
pub(super) struct GraphData {
    _graphs: [usize; 2],
    node: *mut c_void,
    original_node: *mut c_void,
    node_type: u32,
}

/// What a driver function does to a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GraphCall {
    /// It begins a capture, or makes an empty graph.
    Begin,
    /// Its first argument is the place for the executable graph.
    Instantiate,
    /// Its arguments begin with the executable graph, and the graph to take after.
    Update,
    /// Its first argument is the executable graph, as is that of `Destroy`.
    UpdateChild,
    Destroy,
}

/// What the callbacks within one instantiation or update have told.
#[derive(Default)]
struct Change {
    is_instantiation: bool,
    /// Each id of the executable graph's nodes, with its new label.
    labels: BTreeMap<u64, Option<NodeLabel>>,
    /// The id that each clone had at first, by its handle, for as long as it lives.
    clones: BTreeMap<usize, u64>,
}

impl Change {
    /// # Safety
    /// `node` must be the handle of a clone that lives.
    unsafe fn follow_renumbering(&mut self, node: usize, first_id: u64) {
        // SAFETY: the caller vouches for the handle.
        if let Some(id) = unsafe { Cupti::node_id(std::ptr::with_exposed_provenance_mut(node)) } {
            self.labels.insert(id, self.labels.get(&first_id).cloned().flatten());
        }
    }
}

thread_local! {
    static CHANGE: RefCell<Option<Change>> = const { RefCell::new(None) };
    /// Whether the launch that this thread is in has become a node of a graph.
    static WAS_CAPTURED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn enter_launch(correlation: u32) {
    WAS_CAPTURED.set(false);
    if let Some(label) = with_open_ranges(|open| open.launch_label()) {
        lock(&LAUNCH_LABELS).add(correlation, label);
    }
}

pub(super) fn leave_launch(correlation: u32, has_failed: bool) {
    if has_failed || WAS_CAPTURED.get() {
        lock(&LAUNCH_LABELS).remove(correlation);
    } else {
        with_open_ranges(|open| {
            open.note_launch();
            Some(())
        });
    }
}

/// `arguments` gives the call's arguments by their index.
pub(super) fn enter_graph_call(call: GraphCall, correlation: u32, arguments: impl Fn(usize) -> u64) {
    match call {
        GraphCall::Begin => drop(with_open_ranges(|open| {
            open.note_new_graph();
            Some(())
        })),
        GraphCall::Destroy => lock(&NODE_LABELS).destroy(arguments(0), Moment { correlation, time_ns: monotonic_ns() }),
        _ => CHANGE.set(Some(Change { is_instantiation: call == GraphCall::Instantiate, ..Change::default() })),
    }
}

/// # Safety
/// `arguments` must give those of a function that is such a call.
pub(super) unsafe fn leave_graph_call(
    call: GraphCall,
    correlation: u32,
    has_failed: bool,
    arguments: impl Fn(usize) -> u64,
) {
    let is_change = !matches!(call, GraphCall::Begin | GraphCall::Destroy);
    let Some(mut change) = is_change.then(|| CHANGE.take()).flatten().filter(|_| !has_failed) else { return };
    let now = Moment { correlation, time_ns: monotonic_ns() };
    let pointer = |index| std::ptr::with_exposed_provenance_mut::<u64>(arguments(index) as usize);
    if call == GraphCall::Instantiate {
        for (node, first_id) in std::mem::take(&mut change.clones) {
            // SAFETY: a clone is taken off this list when it is destroyed, and the program has not got the graph yet.
            unsafe { change.follow_renumbering(node, first_id) };
        }
        // SAFETY: the call has succeeded, so the driver has just written there.
        let handle = unsafe { *pointer(0) };
        lock(&NODE_LABELS).instantiate(handle, change.labels.into_iter().collect(), now);
    } else {
        // SAFETY: the driver has just accepted this graph.
        let source = (call == GraphCall::Update).then(|| unsafe { Cupti::graph_id(pointer(1).cast()) }).flatten();
        lock(&NODE_LABELS).update(arguments(0), source, change.labels.into_iter().collect(), now);
    }
}

/// # Safety
/// `data` must be what CUPTI gives with the callback `id`, which must be one of [`NODE_CALLBACKS`].
pub(super) unsafe fn take_node_callback(id: u32, data: &GraphData) -> Option<()> {
    /// Kernels, copies and memsets come first among the types of nodes. The others have no records.
    const LAST_TYPE_WITH_RECORDS: u32 = 2;

    // SAFETY: the nodes live for as long as the callback runs.
    let (node, original) = unsafe { (Cupti::node_id(data.node)?, || Cupti::node_id(data.original_node)) };
    let label_of = |node| lock(&NODE_LABELS).current(node);
    CHANGE.with_borrow_mut(|change| {
        match (id, change) {
            (NODE_CREATED, None) => {
                WAS_CAPTURED.set(true);
                (data.node_type <= LAST_TYPE_WITH_RECORDS).then_some(())?;
                let label = with_open_ranges(|open| open.node_label(node_labels::graph_of(node)))?;
                lock(&NODE_LABELS).add(node, Some(label));
            }
            (NODE_CLONED, Some(change)) if change.is_instantiation => {
                let original = original()?;
                let label = change.labels.get(&original).cloned().unwrap_or_else(|| label_of(original));
                change.labels.insert(node, label);
                change.clones.insert(data.node.expose_provenance(), node);
            }
            (NODE_CLONED, _) => {
                let label = label_of(original()?);
                lock(&NODE_LABELS).add(node, label);
            }
            (NODE_ENDS, Some(change)) if change.is_instantiation => {
                let first_id = change.clones.remove(&data.node.addr())?;
                // SAFETY: the node lives for as long as the callback runs.
                unsafe { change.follow_renumbering(data.node.expose_provenance(), first_id) };
            }
            (NODE_ENDS, _) => lock(&NODE_LABELS).remove(node),
            // Here the original is the executable graph's node, and the other is its new source.
            (NODE_UPDATED, Some(change)) if !change.is_instantiation => {
                change.labels.insert(original()?, label_of(node));
            }
            _ => {}
        }
        Some(())
    })
}
