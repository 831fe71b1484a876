//! The NVTX ranges that are open on a thread, and the labels that they give to its launches and its graph nodes.
//!
//! Opening a range only copies its name into a buffer that is used again and again. The name is read when a label is
//! needed, which in the cheap modes is only during a capture.

use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tegralens_common::range_names::{self, Families};
use tegralens_protocol::RangeLabel;

use super::node_labels::NodeLabel;
use super::{inbox, started_ranges};
use crate::base::guard::lock;

const MAX_PUSHED: usize = 64;

/// Older start/end ranges of a thread label nothing. A server may have one open for each of its requests.
const MAX_STARTED: usize = 4;

/// This is more layers than the largest engines have.
const CACHED_PATHS: usize = 8192;

/// Relaxed ordering is enough, as this guards no other memory.
static HAS_HAD_RANGE: AtomicBool = AtomicBool::new(false);
static ON_FIRST_RANGE: OnceLock<fn()> = OnceLock::new();
static PATHS: Mutex<Paths> = Mutex::new(Paths { families: Families::new(), by_hash: Vec::new() });

thread_local!(static OPEN: RefCell<OpenRanges> = const { RefCell::new(OpenRanges::new()) });

/// Whether the program has opened a range that can be a layer. Until then, labels need no callbacks.
pub(crate) fn has_had_range() -> bool {
    HAS_HAD_RANGE.load(Ordering::Relaxed)
}

/// Sets what the thread with the first such range calls, before the program goes on.
pub(crate) fn on_first_range(call: fn()) {
    ON_FIRST_RANGE.get_or_init(|| call);
}

/// Makes that call if this thread has just opened the first such range.
pub(crate) fn announce_first() {
    if !has_had_range() && with_open_ranges(|open| open.innermost().map(drop)).is_some() {
        HAS_HAD_RANGE.store(true, Ordering::Relaxed);
        ON_FIRST_RANGE.get().into_iter().for_each(|call| call());
    }
}

/// Runs `change` on this thread's ranges. Returns `None` while the thread is exiting, or if a signal handler has come in
/// between.
pub(crate) fn with_open_ranges<T>(change: impl FnOnce(&mut OpenRanges) -> Option<T>) -> Option<T> {
    OPEN.try_with(|open| change(&mut *open.try_borrow_mut().ok()?)).ok()?
}

/// The folded names of a range and of those around it, the outermost first.
#[derive(Clone)]
struct Path {
    hash: u64,
    names: Arc<[Arc<str>]>,
}

/// Lets the runs of a layer share one [`Path`], so that a launch allocates nothing.
struct Paths {
    families: Families,
    by_hash: Vec<Option<Path>>,
}

impl Paths {
    fn child(&mut self, parent: Option<&Path>, name: &str) -> Path {
        self.by_hash.resize(CACHED_PATHS, None);
        let hash_of =
            |name: &str| BuildHasherDefault::<DefaultHasher>::new().hash_one((parent.map(|it| it.hash), name));
        let cached =
            |paths: &[Option<Path>], hash| paths[hash as usize % CACHED_PATHS].clone().filter(|it| it.hash == hash);
        cached(&self.by_hash, hash_of(name)).unwrap_or_else(|| {
            let folded = self.families.fold(name).name;
            let hash = hash_of(&folded);
            cached(&self.by_hash, hash).unwrap_or_else(|| {
                let outer = parent.iter().flat_map(|parent| parent.names.iter().cloned());
                let path = Path { hash, names: outer.chain([folded.into()]).collect() };
                self.by_hash[hash as usize % CACHED_PATHS].insert(path).clone()
            })
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Unused,
    Pushed {
        domain: usize,
    },
    Started {
        id: u64,
    },
}

#[derive(Default)]
pub(crate) struct OpenRange {
    origin: Origin,
    text: Vec<u8>,
    /// When it began, if it is pushed and timed.
    pub(crate) start_ns: Option<u64>,
    /// The path that holds within it, once that is worked out. A range that is no layer has its parent's.
    path: Option<Option<Path>>,
    has_launched: bool,
    /// The newest graph that has a node from within it.
    captured_into: Option<u32>,
    /// Whether it was already open when the newest graph was begun.
    is_around_capture: bool,
}

impl OpenRange {
    pub(crate) fn name(&self) -> Arc<str> {
        String::from_utf8_lossy(&self.text).into()
    }

    fn is_internal(&self) -> bool {
        range_names::is_internal(&String::from_utf8_lossy(&self.text))
    }
}

pub(crate) struct OpenRanges {
    /// The first `count` are open, the oldest first. The others keep their buffers for later ranges.
    ranges: Vec<OpenRange>,
    count: usize,
    started_count: usize,
    too_deep: usize,
}

impl OpenRanges {
    const fn new() -> Self {
        Self { ranges: Vec::new(), count: 0, started_count: 0, too_deep: 0 }
    }

    /// Opens a range, unless too many are pushed.
    pub(crate) fn add(&mut self, origin: Origin, write_name: impl FnOnce(&mut Vec<u8>)) -> Option<&mut OpenRange> {
        if let Origin::Started { .. } = origin {
            self.forget_ended(MAX_STARTED - 1);
            self.started_count += 1;
        } else if self.count - self.started_count >= MAX_PUSHED {
            self.too_deep += 1;
            return None;
        }
        if self.count == self.ranges.len() {
            self.ranges.push(OpenRange::default());
        }
        let range = &mut self.ranges[self.count];
        self.count += 1;
        range.text.clear();
        write_name(&mut range.text);
        (range.origin, range.start_ns, range.path) = (origin, None, None);
        (range.has_launched, range.captured_into, range.is_around_capture) = (false, None, false);
        Some(range)
    }

    /// Closes the newest pushed range of a domain. `report` gets it, and how many pushed ranges lie around it.
    pub(crate) fn pop(&mut self, domain: usize, report: impl FnOnce(&OpenRange, u8)) -> Option<()> {
        if self.too_deep > 0 {
            self.too_deep -= 1;
            return None;
        }
        let open = &self.ranges[..self.count];
        let index = open.iter().rposition(|range| range.origin == Origin::Pushed { domain })?;
        let depth = open[..index].iter().filter(|range| matches!(range.origin, Origin::Pushed { .. })).count();
        report(&open[index], depth as u8);
        self.remove(index);
        Some(())
    }

    fn remove(&mut self, index: usize) {
        self.count -= 1;
        for inner in index..self.count {
            self.ranges.swap(inner, inner + 1);
            self.ranges[inner].path = None;
        }
    }

    /// Removes the started ranges that have ended, and all but the newest `room` of the others.
    fn forget_ended(&mut self, mut room: usize) {
        for index in (0..if self.started_count > 0 { self.count } else { 0 }).rev() {
            let Origin::Started { id } = self.ranges[index].origin else { continue };
            if room > 0 && started_ranges::is_open(id) {
                room -= 1;
            } else {
                self.remove(index);
                self.started_count -= 1;
            }
        }
    }

    /// The newest open range that is not a library's bookkeeping.
    pub(crate) fn innermost(&mut self) -> Option<&OpenRange> {
        self.forget_ended(MAX_STARTED);
        self.ranges[..self.count].iter().rfind(|range| !range.is_internal())
    }

    /// Returns the path that holds now, and lets `visit` see each range in it with its depth.
    fn path(&mut self, mut visit: impl FnMut(&mut OpenRange, usize)) -> Option<Arc<[Arc<str>]>> {
        self.forget_ended(MAX_STARTED);
        let mut parent: Option<&Path> = None;
        let mut previous_origin = Origin::Unused;
        for range in &mut self.ranges[..self.count] {
            let depth = parent.map_or(0, |parent| parent.names.len());
            let is_started = |origin| matches!(origin, Origin::Started { .. });
            // A pipeline starts its next batch while the last one is still open, and the two do not nest.
            let may_succeed = is_started(range.origin) && is_started(previous_origin);
            previous_origin = range.origin;
            if range.path.is_none() {
                let is_layer = depth < RangeLabel::MAX_DEPTH && !range.is_internal();
                let child = is_layer.then(|| lock(&PATHS).child(parent, &String::from_utf8_lossy(&range.text)));
                let is_successor = |it: &Path| may_succeed && depth > 0 && it.names[depth] == it.names[depth - 1];
                range.path = Some(child.filter(|it| !is_successor(it)).or_else(|| parent.cloned()));
            }
            let own_depth = range.path.as_ref()?.as_ref().and_then(|path| path.names.len().checked_sub(1));
            if let Some(own_depth) = own_depth.filter(|&own| own == depth || may_succeed && !range.is_internal()) {
                visit(range, own_depth);
            }
            parent = range.path.as_ref()?.as_ref();
        }
        parent.map(|path| Arc::clone(&path.names))
    }

    /// Returns the label of the launch that this thread is about to make, unless it is in no range.
    pub(crate) fn launch_label(&mut self) -> Option<RangeLabel> {
        let mut begun = 0;
        let ranges = self.path(|range, depth| begun |= u32::from(!range.has_launched) << depth)?;
        Some(RangeLabel { ranges, begun, captured: 0, thread: inbox::thread_id() })
    }

    /// Notes that the launch went to the GPU, and not into a graph.
    pub(crate) fn note_launch(&mut self) {
        self.ranges[..self.count].iter_mut().for_each(|range| range.has_launched = true);
    }

    pub(crate) fn note_new_graph(&mut self) {
        self.ranges[..self.count].iter_mut().for_each(|range| range.is_around_capture = true);
    }

    /// Returns the label of a node that this thread has just added to a graph, unless it is in no range.
    pub(crate) fn node_label(&mut self, graph: u32) -> Option<NodeLabel> {
        let (mut begun, mut around_capture) = (0, 0);
        let ranges = self.path(|range, depth| {
            begun |= u32::from(range.captured_into.replace(graph) != Some(graph)) << depth;
            around_capture = if range.is_around_capture { depth as u8 + 1 } else { around_capture };
        })?;
        Some(NodeLabel { ranges, begun, around_capture })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(open: &mut OpenRanges, origin: Origin, name: &str) {
        open.add(origin, |text| text.extend(name.bytes()));
    }

    /// The label of a launch, with a star before each range that the launch begins.
    fn launch(open: &mut OpenRanges) -> String {
        let label = open.launch_label().unwrap_or_default();
        open.note_launch();
        let star = |depth: usize| if label.begun >> depth & 1 == 1 { "*" } else { "" };
        Vec::from_iter(label.ranges.iter().enumerate().map(|(depth, name)| format!("{}{name}", star(depth)))).join("/")
    }

    #[test]
    fn batches_that_overlap_succeed_each_other_and_ranges_of_other_domains_may_cross() {
        let (mut open, [first, second]) = (OpenRanges::new(), [started_ranges::open(), started_ranges::open()]);
        add(&mut open, Origin::Started { id: first }, "process batch_num=1");
        assert_eq!([launch(&mut open), launch(&mut open)], ["*process batch_num=#", "process batch_num=#"]);
        add(&mut open, Origin::Started { id: second }, "process batch_num=2");
        add(&mut open, Origin::Pushed { domain: 1 }, "convert");
        add(&mut open, Origin::Pushed { domain: 2 }, "cub::DeviceScan");
        add(&mut open, Origin::Pushed { domain: 2 }, "scale");
        assert_eq!(launch(&mut open), "*process batch_num=#/*convert/*scale");
        started_ranges::close(first);
        open.pop(1, |_, depth| assert_eq!(depth, 0));
        assert_eq!(launch(&mut open), "process batch_num=#/scale");
        started_ranges::close(second);
        open.pop(2, |_, depth| assert_eq!(depth, 1));
        assert_eq!(launch(&mut open), "");
    }

    #[test]
    fn ranges_that_never_end_take_bounded_room() {
        let mut open = OpenRanges::new();
        for index in 0..200 {
            add(&mut open, Origin::Started { id: started_ranges::open() }, &format!("started{index}"));
            add(&mut open, Origin::Pushed { domain: 0 }, "pushed");
        }
        assert_eq!(open.ranges.len(), MAX_PUSHED + MAX_STARTED);
        assert_eq!(open.launch_label().unwrap().ranges.len(), RangeLabel::MAX_DEPTH);
    }
}
