//! CUPTI's errors in words, and those that it reports on other threads than the worker's.

use std::sync::Mutex;

use cudarc::cupti::sys::CUptiResult;
use tegralens_common::cupti_discovery;

use crate::base::guard::lock;
use crate::base::worker_thread;

const SUCCESS: u32 = CUptiResult::CUPTI_SUCCESS as u32;
const NO_PRIVILEGE: u32 = CUptiResult::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES as u32;
const TAKEN: u32 = CUptiResult::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED as u32;
const NOT_INITIALIZED: u32 = CUptiResult::CUPTI_ERROR_NOT_INITIALIZED as u32;
const OUT_OF_MEMORY: u32 = CUptiResult::CUPTI_ERROR_OUT_OF_MEMORY as u32;
const DYNAMIC_PARALLELISM: u32 = CUptiResult::CUPTI_ERROR_CDP_TRACING_NOT_SUPPORTED as u32;

/// This code ends a buffer's records. From `cuptiSubscribe` in 10.2, it means that the subscription is taken.
pub(crate) const LIMIT_REACHED: u32 = CUptiResult::CUPTI_ERROR_MAX_LIMIT_REACHED as u32;

static REPORTED: Mutex<Reported> = Mutex::new(Reported { fatal: None, unreadable_buffer: None });

/// What CUPTI has reported on its own threads and the program's.
#[derive(Clone)]
pub(crate) struct Reported {
    /// Why CUPTI has shut itself down.
    pub(crate) fatal: Option<String>,
    /// The error at which the reading of a buffer last stopped short of its end.
    pub(crate) unreadable_buffer: Option<u32>,
}

pub(crate) fn reported() -> Reported {
    lock(&REPORTED).clone()
}

pub(crate) fn note_fatal(code: u32, message: &str) {
    let message = if message.is_empty() { String::new() } else { format!(" ({})", message.trim_end()) };
    let problem = format!("CUPTI has shut itself down after error {code}{message}. Restart the program to trace again");
    lock(&REPORTED).fatal.get_or_insert(problem);
    worker_thread::wake();
}

pub(crate) fn note_unreadable_buffer(code: u32) {
    lock(&REPORTED).unreadable_buffer = Some(code);
}

/// Turns a result code into an error that names the cause and the fix. CUPTI also uses any call to report a fault that
/// it met on its own.
pub(crate) fn check(step: &str, code: u32) -> Result<(), String> {
    Err(match code {
        SUCCESS => return Ok(()),
        NO_PRIVILEGE => cupti_discovery::NEEDS_ROOT.to_owned(),
        NOT_INITIALIZED => {
            "this libcupti does not fit the driver or the GPU. Install the one of your CUDA release".to_owned()
        }
        OUT_OF_MEMORY => format!("CUPTI has no memory for its records (error {code}). Free some of the GPU's memory"),
        DYNAMIC_PARALLELISM => format!(
            "CUPTI stops at a kernel that launches others by the old dynamic parallelism (error {code}). \
             Build the program with CUDA 12 or later, or use the mode `memory`"
        ),
        _ => format!("CUPTI refused to {step} with error {code}. Check that libcupti belongs to your CUDA release"),
    })
}

pub(crate) fn check_subscription(code: u32) -> Result<(), String> {
    match code {
        TAKEN | LIMIT_REACHED => {
            Err("another profiler or a debugger has CUPTI in this program. Run the program without it".to_owned())
        }
        _ => check("start", code),
    }
}
