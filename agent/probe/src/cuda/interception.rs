//! Notices when another profiler in the program calls CUPTI.
//!
//! Each function that changes CUPTI's state is [redirected](super::redirect) to a wrapper here. The wrapper first has
//! the probe stand aside and put CUPTI back as the other profiler left it, and then makes the call.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;

use cudarc::cupti::sys::CUpti_ActivityKind as Kind;
use libloading::Library;

use super::callbacks;
use super::other_profiler::{self, Effect, Replacements};
use super::redirect::{Redirection, redirect};
use crate::base::guard::guarded;
use crate::cuda::delivery;

/// All of these functions take at most four integers or pointers, and give a result code.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

const WATCHED: [(&CStr, Effect); 23] = [
    (c"cuptiSubscribe", Effect::Subscribe),
    (c"cuptiSubscribe_v2", Effect::Subscribe),
    (c"cuptiUnsubscribe", Effect::Unsubscribe),
    (c"cuptiEnableCallback", Effect::SwitchCallback),
    (c"cuptiEnableDomain", Effect::SwitchDomain),
    (c"cuptiEnableAllDomains", Effect::SwitchAllDomains),
    (c"cuptiActivityRegisterCallbacks", Effect::RegisterBuffers),
    (c"cuptiActivityRegisterTimestampCallback", Effect::RegisterClock),
    (c"cuptiActivityEnable", Effect::Enable),
    (c"cuptiActivityEnableAndDump", Effect::Enable),
    (c"cuptiActivityDisable", Effect::Disable),
    (c"cuptiActivityEnableContext", Effect::EnableContext),
    (c"cuptiActivityDisableContext", Effect::DisableContext),
    (c"cuptiActivityEnableDriverApi", Effect::SwitchFunction(Kind::CUPTI_ACTIVITY_KIND_DRIVER as u32)),
    (c"cuptiActivityEnableRuntimeApi", Effect::SwitchFunction(Kind::CUPTI_ACTIVITY_KIND_RUNTIME as u32)),
    (c"cuptiActivitySetAttribute", Effect::Configure),
    (c"cuptiFinalize", Effect::TakeForGood),
    (c"cuptiActivityRegisterCallbacks_v2", Effect::TakeForGood),
    (c"cuptiActivityEnable_v2", Effect::TakeForGood),
    (c"cuptiProfilerBeginSession", Effect::TakeForGood),
    (c"cuptiRangeProfilerEnable", Effect::TakeForGood),
    (c"cuptiPCSamplingEnable", Effect::TakeForGood),
    (c"cuptiEventGroupEnable", Effect::TakeForGood),
];

macro_rules! wrappers {
    ($($index:literal)*) => { [$(wrapper::<$index>),*] };
}

const WRAPPERS: [Function; WATCHED.len()] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22);

/// CUPTI's own functions, by their index in `WATCHED`.
static ORIGINALS: OnceLock<[Option<Function>; WATCHED.len()]> = OnceLock::new();

static STAND_ASIDE: OnceLock<fn()> = OnceLock::new();

const REPLACEMENTS: Replacements = Replacements {
    callback: callbacks::on_callback,
    request_buffer: delivery::request_buffer,
    complete_buffer: delivery::complete_buffer,
};

/// From now on, calls `stand_aside` when anyone else uses `library`. The probe must have fetched its own functions
/// before.
pub(crate) fn watch(library: &'static Library, stand_aside: fn()) -> Result<(), String> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();

    let start = || {
        STAND_ASIDE.get_or_init(|| stand_aside);
        // SAFETY: each of these is a function that `Function` can stand for.
        let original = |name: &CStr| unsafe { library.get::<Function>(name) }.ok().map(|symbol| *symbol);
        let originals = ORIGINALS.get_or_init(|| WATCHED.map(|(name, _)| original(name)));
        let redirections =
            WATCHED.iter().zip(originals).zip(WRAPPERS).filter_map(|((&(name, _), original), wrapper)| {
                Some(Redirection { name, original: (*original)? as usize, replacement: wrapper as usize })
            });
        // SAFETY: libcupti is never closed, and each wrapper passes all of its arguments on.
        unsafe { redirect(&redirections.collect::<Vec<_>>()) }.map_err(|error| {
            format!(
                "the probe cannot watch for other profilers, whose data it would take ({error}). \
                 Run the program without MemoryDenyWriteExecute or a like rule"
            )
        })
    };
    OUTCOME.get_or_init(start).clone()
}

unsafe extern "C" fn wrapper<const INDEX: usize>(first: usize, second: usize, third: usize, fourth: usize) -> u32 {
    const UNKNOWN_ERROR: u32 = 999;

    let Some(original) = ORIGINALS.get().and_then(|originals| originals[INDEX]) else { return UNKNOWN_ERROR };
    let (effect, asked) = (WATCHED[INDEX].1, [first, second, third, fourth]);
    // A forked child, for one, makes the call as it was asked for.
    let passed = guarded(|| Some(other_profiler::before_call(effect, asked, &REPLACEMENTS, *STAND_ASIDE.get()?)));
    let [first, second, third, fourth] = passed.unwrap_or(asked);
    // SAFETY: the arguments are the caller's, but for callbacks of the same types in place of its own.
    let code = unsafe { original(first, second, third, fourth) };
    if passed.is_some() {
        // SAFETY: these are the arguments and the result of the call.
        guarded(|| unsafe { other_profiler::after_call(effect, asked, code == 0) });
    }
    code
}
