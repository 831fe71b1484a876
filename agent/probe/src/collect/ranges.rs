//! Pairs the starts and ends of NVTX ranges. All that is kept is bounded, however many names a program makes up.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tegralens_common::text;

use super::inbox::{self, ThreadSpan, ThreadWork};
use crate::base::clock::monotonic_ns;
use crate::base::guard::lock;

pub(crate) const MAX_NAME_BYTES: usize = 256;
const MAX_DEPTH: usize = 64;
const MAX_STARTED: usize = 4096;

/// TensorRT registers one name for each layer. With the longest names this is 8 MiB.
const MAX_REGISTERED: usize = 1 << 15;

/// Past this, the numbers in new names become `#`. A program that numbers its frames then needs no more places,
/// and those that are left go to names that are really new.
const MAX_REGISTERED_WHOLE: usize = MAX_REGISTERED / 4 * 3;
const PAGE_NAMES: usize = 256;

type Page = [OnceLock<Arc<str>>; PAGE_NAMES];

// Relaxed ordering is enough for these, as they guard no other memory.
static ARE_WANTED: AtomicBool = AtomicBool::new(false);
static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static WAS_DOMAIN_DECLINED: AtomicBool = AtomicBool::new(false);
static REGISTERED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The registered names, in pages that are made when needed. One array would add 0.75 MiB to the library's file.
static REGISTERED: [OnceLock<Box<Page>>; MAX_REGISTERED / PAGE_NAMES] = [const { OnceLock::new() }; _];
static STARTED: Mutex<BTreeMap<u64, OpenRange>> = Mutex::new(BTreeMap::new());

thread_local!(static STACK: RefCell<Stack> = RefCell::default());

struct OpenRange {
    name: Arc<str>,
    thread: u32,
    start_ns: u64,
}

#[derive(Default)]
struct Stack {
    /// The pushed ranges, each with its domain. A range that began while nothing was recorded only holds its place.
    pushed: Vec<(usize, Option<OpenRange>)>,
    too_deep: usize,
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

/// Sentences for the user about ranges that are wanted, but are missing or renamed.
pub(crate) fn notes() -> impl Iterator<Item = &'static str> {
    let count = REGISTERED_COUNT.load(Ordering::Relaxed);
    let notes = [
        (
            WAS_DOMAIN_DECLINED.load(Ordering::Relaxed),
            "The ranges of Python's nvtx package are missing: it asks only once whether they are wanted. Start the \
             program with --nvtx.",
        ),
        (
            (MAX_REGISTERED_WHOLE..MAX_REGISTERED).contains(&count),
            "It has registered over 24,000 names for NVTX, so the numbers in later ones are shown as #.",
        ),
        (count >= MAX_REGISTERED, "It has registered over 32,000 names for NVTX, so later ones share a stand-in."),
    ];
    notes.into_iter().filter_map(|(applies, note)| (applies && is_recording()).then_some(note))
}

/// Before CUDA starts there is no worker to send a range, but one that is still open then should have its name.
pub(crate) fn expect_recording() {
    ARE_WANTED.store(true, Ordering::Relaxed);
}

fn is_recording() -> bool {
    IS_RECORDING.load(Ordering::Relaxed)
}

/// Registers a domain or a string, and returns its handle. That is an index, so a wrong one from the program does no
/// harm.
pub(crate) fn register(name: Arc<str>) -> usize {
    static HANDLES: Mutex<BTreeMap<Arc<str>, usize>> = Mutex::new(BTreeMap::new());

    // The lock is never waited for: a child that was forked before CUDA started may find it locked for good.
    let mut handles = HANDLES.try_lock().ok();
    let known = |name: &str| handles.as_ref()?.get(name).copied();
    let has_room = REGISTERED_COUNT.load(Ordering::Relaxed) < MAX_REGISTERED_WHOLE;
    let name = if has_room || known(&name).is_some() { name } else { text::without_numbers(&name).into() };
    if let Some(handle) = known(&name) {
        return handle;
    }
    let handle = REGISTERED_COUNT.fetch_add(1, Ordering::Relaxed) + 1;
    if let Some(page) = REGISTERED.get(handle / PAGE_NAMES) {
        page.get_or_init(|| Box::new([const { OnceLock::new() }; _]))[handle % PAGE_NAMES]
            .get_or_init(|| Arc::clone(&name));
        handles.as_mut().map(|handles| handles.insert(name, handle));
    }
    handle
}

pub(crate) fn registered(handle: usize) -> Option<Arc<str>> {
    let Some(page) = REGISTERED.get(handle / PAGE_NAMES) else { return Some("(too many registered names)".into()) };
    page.get()?[handle % PAGE_NAMES].get().cloned()
}

fn begin(domain: usize, name: impl FnOnce() -> Option<Arc<str>>) -> OpenRange {
    let name = name().unwrap_or_else(|| "(unnamed)".into());
    let name = match registered(domain) {
        Some(domain) => text::cut(&format!("{domain}:{name}"), MAX_NAME_BYTES).into(),
        None => name,
    };
    OpenRange { name, thread: inbox::thread_id(), start_ns: monotonic_ns() }
}

fn post(OpenRange { name, thread, start_ns }: OpenRange, depth: Option<u8>, end_ns: u64) {
    inbox::post(ThreadSpan { what: ThreadWork::Range { name, depth }, thread, start_ns, end_ns });
}

/// Runs `change` on this thread's stack. Returns `None` while the thread is exiting, or if a signal handler has come in
/// between.
fn with_stack<T>(change: impl FnOnce(&mut Stack) -> Option<T>) -> Option<T> {
    STACK.try_with(|stack| change(&mut *stack.try_borrow_mut().ok()?)).ok()?
}

pub(crate) fn push(domain: usize, name: impl FnOnce() -> Option<Arc<str>>) {
    with_stack(|stack| {
        if stack.pushed.len() < MAX_DEPTH {
            stack.pushed.push((domain, ARE_WANTED.load(Ordering::Relaxed).then(|| begin(domain, name))));
        } else {
            stack.too_deep += 1;
            is_recording().then(inbox::count_lost);
        }
        Some(())
    });
}

pub(crate) fn pop(domain: usize) {
    with_stack(|stack| {
        if stack.too_deep > 0 {
            stack.too_deep -= 1;
            return None;
        }
        let depth = stack.pushed.iter().rposition(|(of, _)| *of == domain)?;
        let begun = stack.pushed.remove(depth).1.filter(|_| is_recording())?;
        post(begun, Some(depth as u8), monotonic_ns());
        Some(())
    });
}

pub(crate) fn innermost() -> Option<Arc<str>> {
    with_stack(|stack| Some(Arc::clone(&stack.pushed.last()?.1.as_ref()?.name)))
}

pub(crate) fn mark(domain: usize, name: impl FnOnce() -> Option<Arc<str>>) {
    if is_recording() {
        let begun = begin(domain, name);
        let end_ns = begun.start_ns;
        post(begun, None, end_ns);
    }
}

/// Returns the range's id, or 0 if it is not recorded.
pub(crate) fn start(domain: usize, name: impl FnOnce() -> Option<Arc<str>>) -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);

    if !is_recording() {
        return 0;
    }
    let (id, begun) = (LAST_ID.fetch_add(1, Ordering::Relaxed) + 1, begin(domain, name));
    let mut started = lock(&STARTED);
    if started.len() >= MAX_STARTED {
        started.pop_first();
        inbox::count_lost();
    }
    started.insert(id, begun);
    id
}

pub(crate) fn end(id: u64) {
    let begun = (id != 0).then(|| lock(&STARTED).remove(&id)).flatten();
    if let Some(begun) = begun.filter(|_| is_recording()) {
        post(begun, None, monotonic_ns());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registered_names_come_back_then_lose_their_numbers_and_at_last_get_a_stand_in() {
        let name_of = |name: String| registered(register(name.into())).unwrap().to_string();
        let numbered: Vec<_> = (0..100_000).map(|index| name_of(format!("frame {index}"))).collect();
        assert_eq!([&numbered[300], &numbered[99_999]], ["frame 300", "frame #"]);
        assert_eq!(["frame 300", "decode"].map(|name| name_of(name.into())), ["frame 300", "decode"]);
        assert_eq!(registered(0), None);

        let lettered = (0..10_000).map(|index| name_of(char::from_u32(0x4e00 + index).unwrap().into()));
        assert_eq!(lettered.collect::<Vec<_>>()[9999], "(too many registered names)");
    }
}
