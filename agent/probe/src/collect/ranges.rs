//! Pairs the starts and ends of NVTX ranges. All that is kept is bounded, however many names a program makes up.
//!
//! A range is always noted as open, since a graph that is captured in it needs its name. It is timed and sent only
//! where the user has asked for ranges.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::inbox::{self, ThreadSpan, ThreadWork};
use super::open_ranges::{self, Origin, with_open_ranges};
use super::{registered_names, started_ranges};
use crate::base::clock::monotonic_ns;
use crate::base::guard::lock;

pub(crate) const MAX_NAME_BYTES: usize = 256;
const MAX_TIMED_STARTS: usize = 4096;

/// This bit of a started range's id says that the range is timed, so that ending any other takes no lock.
const TIMED_BIT: u64 = 1 << 62;

// Relaxed ordering is enough for these, as they guard no other memory.
static ARE_WANTED: AtomicBool = AtomicBool::new(false);
static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static WAS_DOMAIN_DECLINED: AtomicBool = AtomicBool::new(false);

static TIMED_STARTS: Mutex<BTreeMap<u64, TimedStart>> = Mutex::new(BTreeMap::new());

struct TimedStart {
    name: Arc<str>,
    thread: u32,
    start_ns: u64,
}

/// Says whether ranges are wanted. `can_trace` is false while something stands in the way of tracing.
pub(crate) fn record(is_wanted: bool, can_trace: bool) {
    ARE_WANTED.store(is_wanted, Ordering::Relaxed);
    IS_RECORDING.store(is_wanted && can_trace, Ordering::Relaxed);
}

/// Python's `nvtx` asks this once for each domain. After a yes it keeps every distinct message for good, which grows a
/// program that numbers its ranges by 400 bytes for each. So it gets a yes only where the user has asked for ranges.
pub(crate) fn is_domain_enabled() -> bool {
    let are_wanted = ARE_WANTED.load(Ordering::Relaxed);
    if !are_wanted {
        WAS_DOMAIN_DECLINED.store(true, Ordering::Relaxed);
    }
    are_wanted
}

/// Sentences for the user about ranges and layers that are missing or renamed.
pub(crate) fn notes(sees_kernels: bool) -> impl Iterator<Item = &'static str> {
    let declined = WAS_DOMAIN_DECLINED.load(Ordering::Relaxed).then_some(
        "The ranges of Python's nvtx package are missing: it asks only once whether they are wanted. Start the program \
         with --nvtx.",
    );
    declined.into_iter().chain(registered_names::note()).filter(move |_| sees_kernels || is_recording())
}

/// Before CUDA starts there is no worker to send a range, but one that is still open then should have its start.
pub(crate) fn expect_recording() {
    ARE_WANTED.store(true, Ordering::Relaxed);
}

fn is_recording() -> bool {
    IS_RECORDING.load(Ordering::Relaxed)
}

/// Appends a range's name to `text`. `message` appends the program's part, and returns `None` if there is none.
fn write_name(text: &mut Vec<u8>, domain: usize, message: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
    let start = text.len();
    if let Some(domain) = registered_names::registered(domain) {
        text.extend_from_slice(domain.as_bytes());
        text.push(b':');
    }
    if message(text).is_none() {
        text.extend_from_slice(b"(unnamed)");
    }
    text.truncate(start + MAX_NAME_BYTES);
}

fn post(TimedStart { name, thread, start_ns }: TimedStart, depth: Option<u8>, end_ns: u64) {
    inbox::post(ThreadSpan { what: ThreadWork::Range { name, depth }, thread, start_ns, end_ns });
}

pub(crate) fn push(domain: usize, message: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
    let has_room = with_open_ranges(|open| {
        let range = open.add(Origin::Pushed { domain }, |text| write_name(text, domain, message))?;
        range.start_ns = ARE_WANTED.load(Ordering::Relaxed).then(monotonic_ns);
        Some(())
    });
    if has_room.is_none() && is_recording() {
        inbox::count_lost();
    }
    open_ranges::announce_first();
}

pub(crate) fn pop(domain: usize) {
    with_open_ranges(|open| {
        open.pop(domain, |range, depth| {
            if let Some(start_ns) = range.start_ns.filter(|_| is_recording()) {
                let end_ns = monotonic_ns();
                post(TimedStart { name: range.name(), thread: inbox::thread_id(), start_ns }, Some(depth), end_ns);
            }
        })
    });
}

/// The name of this thread's newest range that is still open.
pub(crate) fn innermost() -> Option<Arc<str>> {
    with_open_ranges(|open| Some(open.innermost()?.name()))
}

pub(crate) fn mark(domain: usize, message: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
    if is_recording() {
        let (mut text, now_ns) = (Vec::new(), monotonic_ns());
        write_name(&mut text, domain, message);
        let name = String::from_utf8_lossy(&text).into();
        post(TimedStart { name, thread: inbox::thread_id(), start_ns: now_ns }, None, now_ns);
    }
}

/// Returns the range's id.
pub(crate) fn start(domain: usize, message: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> u64 {
    let id = started_ranges::open();
    let name = with_open_ranges(|open| {
        let range = open.add(Origin::Started { id }, |text| write_name(text, domain, message))?;
        is_recording().then(|| range.name())
    });
    open_ranges::announce_first();
    let Some(name) = name else { return id };
    let start = TimedStart { name, thread: inbox::thread_id(), start_ns: monotonic_ns() };
    let mut starts = lock(&TIMED_STARTS);
    let is_full = starts.len() >= MAX_TIMED_STARTS && starts.pop_first().is_some();
    starts.insert(id, start);
    drop(starts);
    is_full.then(inbox::count_lost);
    id | TIMED_BIT
}

pub(crate) fn end(id: u64) {
    started_ranges::close(id & !TIMED_BIT);
    let start = (id & TIMED_BIT != 0).then(|| lock(&TIMED_STARTS).remove(&(id & !TIMED_BIT))).flatten();
    if let Some(start) = start.filter(|_| is_recording()) {
        post(start, None, monotonic_ns());
    }
}
