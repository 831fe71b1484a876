//! What another profiler in the program, such as torch.profiler, has done to CUPTI.
//!
//! CUPTI serves one client, so the probe steps aside while another one records. This module follows what that profiler
//! has switched on, so that the worker can tell when it is safe to come back.
//!
//! torch.profiler never gives its subscription up. So CUPTI always calls the probe, which passes on what the other
//! profiler has asked for, and borrows that profiler's subscription between its sessions.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize, Ordering};

use super::cupti::{Callback, CompleteBuffer, RequestBuffer};
use crate::base::clock::monotonic_ns;
use crate::base::guard::lock;

/// CUDA 13.0 has about 830 functions.
pub(crate) const MAX_CALLBACK_ID: u32 = 2048;

/// A profiler sets itself up and winds down in several calls, and the probe must not come back between two of them.
const QUIET_NS: u64 = 500_000_000;

/// CUPTI 13.2 has seven domains of callbacks.
const DOMAINS: usize = 16;

/// This is far more than there are kinds of records and functions of CUDA.
const MAX_SWITCHED_ON: usize = 4096;

/// What one of CUPTI's functions changes. Each variant says which of its arguments matter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The arguments are the place for the handle, and the callback.
    Subscribe,
    Unsubscribe,
    /// The arguments are on or off, the handle, the domain and the id.
    SwitchCallback,
    /// The arguments are on or off, the handle and the domain.
    SwitchDomain,
    /// The argument is on or off.
    SwitchAllDomains,
    /// The arguments are the functions that lend a buffer and take it back.
    RegisterBuffers,
    RegisterClock,
    /// The argument is the kind of record.
    Enable,
    Disable,
    /// The arguments are a context, and the kind of record.
    EnableContext,
    DisableContext,
    /// The arguments are a function's id, and on or off for this kind of record.
    SwitchFunction(u32),
    Configure,
    /// The probe cannot follow what comes after it, or knows that tracing again after it has crashed programs.
    TakeForGood,
}

static STATE: Mutex<State> = Mutex::new(State {
    calls_under_way: 0,
    last_call_ns: 0,
    subscription: None,
    switched_on: BTreeSet::new(),
    has_taken_for_good: false,
});

// CUPTI's callbacks read these, and must take no lock that is held while CUPTI is called. Each is written before the
// call into CUPTI that makes it matter, and CUPTI's own locks order the two, so all accesses are relaxed.
static IS_PROBE_ASIDE: AtomicBool = AtomicBool::new(false);
static CALLBACK: AtomicUsize = AtomicUsize::new(0);
static REQUEST_BUFFER: AtomicUsize = AtomicUsize::new(0);
static COMPLETE_BUFFER: AtomicUsize = AtomicUsize::new(0);
static CLOCK: AtomicUsize = AtomicUsize::new(0);
static LENT_BUFFERS: AtomicIsize = AtomicIsize::new(0);

/// One bit for each callback that the other profiler has switched on, by domain and id.
static WANTED: [[AtomicU64; MAX_CALLBACK_ID as usize / 64]; DOMAINS] = [const { [const { AtomicU64::new(0) }; _] }; _];

/// What the other profiler has done to CUPTI.
struct State {
    calls_under_way: u32,
    last_call_ns: u64,
    subscription: Option<usize>,
    /// Each kind of record, with the context or the function that it is limited to, or else 0.
    switched_on: BTreeSet<(u32, usize)>,
    has_taken_for_good: bool,
}

/// The probe's functions that CUPTI is given in place of the other profiler's.
pub(crate) struct Replacements {
    pub(crate) callback: Callback,
    pub(crate) request_buffer: RequestBuffer,
    pub(crate) complete_buffer: CompleteBuffer,
}

/// Notes a call that is about to reach CUPTI, and returns the arguments to pass on.
///
/// If the probe is still using CUPTI, `stand_aside` is called first.
pub(crate) fn before_call(
    effect: Effect,
    asked: [usize; 4],
    replacements: &Replacements,
    stand_aside: fn(),
) -> [usize; 4] {
    let mut state = lock(&STATE);
    state.calls_under_way += 1;
    // Where the probe does not come back, it need not stand between CUPTI and the subscriber either.
    let may_borrow_subscription = state.subscription.is_none() && !state.has_taken_for_good;
    drop(state);
    if !is_probe_aside() {
        stand_aside();
        IS_PROBE_ASIDE.store(true, Ordering::Relaxed);
    }

    let [first, second, third, fourth] = asked;
    let is_on = first as u32 != 0;
    match effect {
        Effect::Subscribe if second != 0 && may_borrow_subscription => {
            if CALLBACK.swap(second, Ordering::Relaxed) != second {
                // SAFETY: the handler is a plain function, and this library is never unmapped.
                unsafe { libc::atexit(stop_callbacks) };
            }
            return [first, replacements.callback as usize, third, fourth];
        }
        Effect::RegisterBuffers if first != 0 && second != 0 => {
            REQUEST_BUFFER.store(first, Ordering::Relaxed);
            COMPLETE_BUFFER.store(second, Ordering::Relaxed);
            return [replacements.request_buffer as usize, replacements.complete_buffer as usize, third, fourth];
        }
        Effect::SwitchCallback => switch_callback(third as u32, fourth as u32, is_on),
        Effect::SwitchDomain => switch_domains(WANTED.get(third as u32 as usize), is_on),
        Effect::SwitchAllDomains => switch_domains(&WANTED, is_on),
        _ => {}
    }
    asked
}

/// Notes what a call has changed.
///
/// # Safety
/// `asked` must be the arguments of a call that has this effect, and `has_succeeded` its outcome.
pub(crate) unsafe fn after_call(effect: Effect, asked: [usize; 4], has_succeeded: bool) {
    // SAFETY: the caller vouches for the arguments.
    unsafe { lock(&STATE).after_call(effect, asked, has_succeeded) }
}

/// Runs at the exit, before whatever the other profiler had made by the time it subscribed is destroyed.
///
/// torch.profiler asks to hear of a context's end, and frees memory twice if it does so after that. It would, where
/// CUDA was started before PyTorch: the runtime then ends its context after the profiler is gone and before CUPTI is.
extern "C" fn stop_callbacks() {
    CALLBACK.store(0, Ordering::Relaxed);
}

/// The word and the mask of a callback's bit.
fn wanted_bit(domain: u32, id: u32) -> Option<(&'static AtomicU64, u64)> {
    Some((WANTED.get(domain as usize)?.get(id as usize / 64)?, 1 << (id % 64)))
}

fn switch_callback(domain: u32, id: u32, is_on: bool) {
    match wanted_bit(domain, id) {
        Some((word, mask)) if is_on => word.fetch_or(mask, Ordering::Relaxed),
        Some((word, mask)) => word.fetch_and(!mask, Ordering::Relaxed),
        None => return,
    };
}

fn switch_domains<'a, D: AsRef<[AtomicU64]> + 'a>(domains: impl IntoIterator<Item = &'a D>, is_on: bool) {
    for word in domains.into_iter().flat_map(AsRef::as_ref) {
        word.store(if is_on { u64::MAX } else { 0 }, Ordering::Relaxed);
    }
}

impl State {
    /// # Safety
    /// `asked` must be the arguments of a call that has this effect, and `has_succeeded` its outcome.
    unsafe fn after_call(&mut self, effect: Effect, asked: [usize; 4], has_succeeded: bool) {
        self.calls_under_way -= 1;
        self.last_call_ns = monotonic_ns();
        let [first, second, ..] = asked;
        match effect {
            // A kind that could not be switched on cannot be switched off either, and must not be waited for.
            Effect::Disable => self.switched_on.retain(|(kind, _)| *kind != first as u32),
            _ if !has_succeeded => {}
            // CUPTI 13.2 can be asked to take several subscribers, of which the probe follows only one.
            Effect::Subscribe if self.subscription.is_some() => self.has_taken_for_good = true,
            // SAFETY: CUPTI has just written the handle there.
            Effect::Subscribe => self.subscription = Some(unsafe { *std::ptr::with_exposed_provenance(first) }),
            Effect::Unsubscribe if self.subscription == Some(first) => self.subscription = None,
            Effect::RegisterClock => CLOCK.store(first, Ordering::Relaxed),
            Effect::Enable => self.switch_records(first as u32, 0, true),
            Effect::EnableContext => self.switch_records(second as u32, first, true),
            Effect::DisableContext => self.switch_records(second as u32, first, false),
            Effect::SwitchFunction(kind) => self.switch_records(kind, first as u32 as usize, second as u8 != 0),
            Effect::TakeForGood => self.has_taken_for_good = true,
            _ => {}
        }
        if self.subscription.is_none() {
            switch_domains(&WANTED, false);
        }
    }

    fn switch_records(&mut self, kind: u32, limit: usize, is_on: bool) {
        if !is_on {
            self.switched_on.remove(&(kind, limit));
        } else if self.switched_on.len() < MAX_SWITCHED_ON {
            self.switched_on.insert((kind, limit));
        } else {
            self.has_taken_for_good = true;
        }
    }
}

pub(crate) fn is_probe_aside() -> bool {
    IS_PROBE_ASIDE.load(Ordering::Relaxed)
}

pub(crate) fn has_taken_for_good() -> bool {
    lock(&STATE).has_taken_for_good
}

/// Lets the probe use CUPTI again if the other profiler records nothing and has all of its buffers back. Returns
/// whether it did.
///
/// The caller holds the tracer's lock until it has set CUPTI up, so the other profiler's next call waits for that.
pub(crate) fn let_probe_return(now_ns: u64) -> bool {
    let state = lock(&STATE);
    let is_quiet = state.calls_under_way == 0 && now_ns >= state.last_call_ns + QUIET_NS;
    let is_done = state.switched_on.is_empty() && LENT_BUFFERS.load(Ordering::Relaxed) <= 0;
    is_quiet && is_done && !state.has_taken_for_good && IS_PROBE_ASIDE.swap(false, Ordering::Relaxed)
}

/// The handle of the subscription that the other profiler holds.
pub(crate) fn subscription() -> Option<usize> {
    lock(&STATE).subscription
}

/// The clock that the other profiler has given CUPTI.
pub(crate) fn clock() -> Option<extern "C" fn() -> u64> {
    // SAFETY: the word is 0 or a function of this type.
    unsafe { std::mem::transmute(CLOCK.load(Ordering::Relaxed)) }
}

pub(crate) fn wants_callback(domain: u32, id: u32) -> bool {
    // The probe switches on nothing beyond the table.
    wanted_bit(domain, id).is_none_or(|(word, mask)| word.load(Ordering::Relaxed) & mask != 0)
}

/// The other profiler's function for this callback, if it has asked for the callback.
pub(crate) fn callback_for(domain: u32, id: u32) -> Option<Callback> {
    // SAFETY: the word is 0 or a function of this type.
    let callback: Option<Callback> = unsafe { std::mem::transmute(CALLBACK.load(Ordering::Relaxed)) };
    callback.filter(|_| wants_callback(domain, id))
}

/// Has the other profiler lend the buffer, if the records are its own now. Returns whether they are.
///
/// # Safety
/// The arguments must be CUPTI's.
pub(crate) unsafe fn lend_buffer(buffer: *mut *mut u8, size_bytes: *mut usize, max_records: *mut usize) -> bool {
    // SAFETY: the word is 0 or a function of this type, and the caller vouches for the arguments.
    unsafe {
        let request: Option<RequestBuffer> = std::mem::transmute(REQUEST_BUFFER.load(Ordering::Relaxed));
        let Some(request) = request.filter(|_| is_probe_aside()) else { return false };
        request(buffer, size_bytes, max_records);
        LENT_BUFFERS.fetch_add((!(*buffer).is_null() && *size_bytes > 0).into(), Ordering::Relaxed);
    }
    true
}

/// Returns the other profiler a buffer that the probe did not lend.
///
/// # Safety
/// The arguments must be CUPTI's.
pub(crate) unsafe fn return_buffer(context: *mut c_void, stream: u32, start: *mut u8, size: usize, valid_bytes: usize) {
    // SAFETY: the word is 0 or a function of this type, and the caller vouches for the arguments.
    unsafe {
        let complete: Option<CompleteBuffer> = std::mem::transmute(COMPLETE_BUFFER.load(Ordering::Relaxed));
        complete.into_iter().for_each(|complete| complete(context, stream, start, size, valid_bytes));
    }
    LENT_BUFFERS.fetch_sub(1, Ordering::Relaxed);
}
