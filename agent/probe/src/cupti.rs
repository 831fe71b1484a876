//! The few CUPTI functions that the probe calls, found at run time.
//!
//! cudarc's own loader cannot take a path, misses 10.2 and 11.x, and panics on a missing symbol; and a result code from
//! a newer CUPTI would be an invalid value of its enum. So only its constants are used here.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cupti::sys::{CUpti_ActivityAttribute as Attribute, CUptiResult};
use libloading::Library;

use crate::{discovery, records};

/// CUPTI 11.6. Release 10.2 exports the function too, but does not document it.
const FIRST_VERSION_WITH_OWN_CLOCK: u32 = 17;

pub(crate) type RequestBuffer = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub(crate) type CompleteBuffer = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
type ApiCallback = extern "C" fn(*mut c_void, u32, u32, *const c_void);

pub(crate) struct Cupti {
    pub(crate) version: u32,
    /// Whether record times are on the monotonic clock rather than the wall clock.
    pub(crate) has_monotonic_times: bool,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32,
    flush_all: unsafe extern "C" fn(u32) -> u32,
    dropped_records: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> u32,
    /// Never closed.
    library: &'static Library,
}

/// # Safety
/// `F` must be the type of the function `name`.
unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type, and keeps the library loaded while it uses the function.
    let symbol = unsafe { library.get::<F>(name) };
    symbol
        .map(|symbol| *symbol)
        .map_err(|_| format!("this libcupti lacks {name}. Install the one of your CUDA release"))
}

fn open() -> Result<&'static Library, String> {
    let mut fault = None;
    for candidate in discovery::library_candidates() {
        // SAFETY: libcupti's initialisers are made to run inside any CUDA program.
        match unsafe { Library::new(&candidate) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            // The others are only guesses at a name.
            Err(error) if candidate.is_absolute() => {
                fault = fault.or_else(|| Some(std::error::Error::source(&error)?.to_string()))
            }
            Err(_) => {}
        }
    }
    Err(discovery::not_found(fault))
}

/// As CUDA writes it: 12060 is 12.6.
fn driver_version() -> Option<i32> {
    let mut version = 0;
    // SAFETY: the driver is loaded already, since it called the probe, and this function works while it is starting.
    unsafe {
        let driver = Library::new("libcuda.so.1").ok()?;
        let get_version: unsafe extern "C" fn(*mut i32) -> u32 = function(&driver, "cuDriverGetVersion").ok()?;
        (get_version(&raw mut version) == 0).then_some(version)
    }
}

/// Some releases report success under a newer driver, and then crash the program, with no code of ours in it.
///
/// On Hopper under the CUDA 13.0 driver, 10.2, 11.4 and 11.7 crash as a context is made, and 12.9 in most runs that
/// launch large graphs. Which GPU it is cannot be asked while CUDA starts, so the driver's release decides.
fn check_fit(cupti_version: u32, driver_version: Option<i32>) -> Result<(), String> {
    let first_unknown_driver = match cupti_version {
        ..=12 => 11_000,
        13..=17 => 11_080,
        27..=28 => 13_000,
        _ => return Ok(()),
    };
    driver_version.filter(|&driver| driver >= first_unknown_driver).map_or(Ok(()), |driver| {
        let release = format!("{}.{}", driver / 1000, driver % 1000 / 10);
        Err(format!("this libcupti is too old for the CUDA {release} driver. Install the one of CUDA {release}"))
    })
}

fn check(step: &str, code: u32) -> Result<(), String> {
    const SUCCESS: u32 = CUptiResult::CUPTI_SUCCESS as u32;
    const NO_PRIVILEGE: u32 = CUptiResult::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES as u32;
    const TAKEN: u32 = CUptiResult::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED as u32;
    const TAKEN_IN_10_2: u32 = CUptiResult::CUPTI_ERROR_MAX_LIMIT_REACHED as u32;
    const NOT_INITIALIZED: u32 = CUptiResult::CUPTI_ERROR_NOT_INITIALIZED as u32;

    Err(match code {
        SUCCESS => return Ok(()),
        NO_PRIVILEGE => discovery::NEEDS_ROOT.to_owned(),
        TAKEN | TAKEN_IN_10_2 => {
            "another profiler or a debugger has CUPTI in this program. Run the program without it".to_owned()
        }
        NOT_INITIALIZED => {
            "this libcupti does not fit the driver or the GPU. Install the one of your CUDA release".to_owned()
        }
        _ => format!("CUPTI refused to {step} with error {code}. Check that libcupti belongs to your CUDA release"),
    })
}

impl Cupti {
    /// Loads CUPTI and sets it up, short of tracing. The error tells a user why not, and the fix.
    pub(crate) fn load() -> Result<Self, String> {
        extern "C" fn ignore_call(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
        extern "C" fn clock() -> u64 {
            crate::monotonic_ns()
        }

        let library = open()?;
        // SAFETY: each type is that of the declaration in CUPTI's headers, 10.2 to 13, and each pointer is to a local.
        unsafe {
            let get_version: unsafe extern "C" fn(*mut u32) -> u32 = function(library, "cuptiGetVersion")?;
            let mut version = 0;
            check("give its version", get_version(&raw mut version))?;
            check_fit(version, driver_version())?;

            // Subscribing is the one way to learn of another profiler. Activity records do not need the
            // subscription, and keeping it would lock torch.profiler out.
            let subscribe: unsafe extern "C" fn(*mut *mut c_void, ApiCallback, *mut c_void) -> u32 =
                function(library, "cuptiSubscribe")?;
            let unsubscribe: unsafe extern "C" fn(*mut c_void) -> u32 = function(library, "cuptiUnsubscribe")?;
            let mut subscriber = null_mut();
            check("start", subscribe(&raw mut subscriber, ignore_call, null_mut()))?;
            unsubscribe(subscriber);

            let set_clock = function::<unsafe extern "C" fn(extern "C" fn() -> u64) -> u32>(
                library,
                "cuptiActivityRegisterTimestampCallback",
            );
            let has_monotonic_times =
                version >= FIRST_VERSION_WITH_OWN_CLOCK && set_clock.is_ok_and(|set| set(clock) == 0);

            // By default CUPTI may take 800 MB of the board's memory. These settings cap it at 12.8 MB, and have
            // carried 40 million graph kernels on an H100 without loss. Releases that lack one refuse it harmlessly.
            let set_attribute: unsafe extern "C" fn(u32, *mut usize, *mut usize) -> u32 =
                function(library, "cuptiActivitySetAttribute")?;
            for (attribute, mut value) in [
                (Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 800_000),
                (Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, 2),
                (Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, 16),
            ] {
                set_attribute(attribute as u32, &mut size_of::<usize>(), &raw mut value);
            }

            Ok(Self {
                version,
                has_monotonic_times,
                next_record: function(library, "cuptiActivityGetNextRecord")?,
                flush_all: function(library, "cuptiActivityFlushAll")?,
                dropped_records: function(library, "cuptiActivityGetNumDroppedRecords")?,
                library,
            })
        }
    }

    /// Starts tracing kernels, copies and memsets.
    pub(crate) fn start(&self, request: RequestBuffer, complete: CompleteBuffer) -> Result<(), String> {
        // SAFETY: the types are those of CUPTI's headers, and the callbacks live as long as the process.
        unsafe {
            let register: unsafe extern "C" fn(RequestBuffer, CompleteBuffer) -> u32 =
                function(self.library, "cuptiActivityRegisterCallbacks")?;
            let enable: unsafe extern "C" fn(u32) -> u32 = function(self.library, "cuptiActivityEnable")?;
            check("take buffers", register(request, complete))?;
            check("trace kernels", enable(records::KERNEL))?;
            // Kernels alone are still worth having.
            enable(records::MEMCPY);
            enable(records::MEMSET);
        }
        Ok(())
    }

    /// Delivers the buffers whose records are all finished or, if `forced`, all buffers. Forcing loses the times of
    /// running kernels, so it is for the exit alone. Gives the number of records that CUPTI dropped since the last call.
    pub(crate) fn flush(&self, forced: bool) -> u64 {
        let mut dropped = 0;
        // SAFETY: both may be called from any thread; a null context means the global queue.
        unsafe {
            (self.flush_all)(forced.into());
            (self.dropped_records)(null_mut(), 0, &raw mut dropped);
        }
        dropped as u64
    }

    /// Gives `visit` the bytes from the start of each record on. Only CUPTI knows how long its records are.
    pub(crate) fn for_each_record(&self, buffer: &mut [u8], mut visit: impl FnMut(&[u8])) {
        let (start, valid_bytes) = (buffer.as_mut_ptr(), buffer.len());
        let mut record = null_mut();
        // SAFETY: the buffer is valid for its length, and `record` is null or what the last call gave.
        while unsafe { (self.next_record)(start, valid_bytes, &raw mut record) } == 0 {
            let Some(rest_bytes) =
                record.addr().checked_sub(start.addr()).and_then(|offset| valid_bytes.checked_sub(offset))
            else {
                return;
            };
            // SAFETY: these bytes were just found to lie within the buffer.
            visit(unsafe { std::slice::from_raw_parts(record, rest_bytes) });
        }
    }
}
