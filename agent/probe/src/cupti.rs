//! The few CUPTI functions that the probe calls, found at run time.
//!
//! cudarc's own loader cannot take a path, misses 10.2 and 11.x, and panics on a missing symbol; and a result code from
//! a newer CUPTI would be an invalid value of its enum. So only its constants are used here.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cudarc::cupti::sys::{CUpti_ActivityAttribute as Attribute, CUptiResult};
use libloading::Library;

use crate::collector::{self, Names};
use crate::{buffers, callbacks, clock, discovery, driver, guarded};

/// CUPTI 11.6. Release 10.2 exports the function too, but does not document it.
const FIRST_VERSION_WITH_OWN_CLOCK: u32 = 17;

/// CUPTI 11.8. Before it, sizing the device buffers while a context exists can crash.
const FIRST_VERSION_WITH_LATE_SIZES: u32 = 18;

type RequestBuffer = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type CompleteBuffer = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);

static LOADED: OnceLock<Cupti> = OnceLock::new();

thread_local!(static WAS_CLOCK_READ: Cell<bool> = const { Cell::new(false) });

pub(crate) struct Cupti {
    pub(crate) version: u32,
    /// Whether tracing a graph's nodes crashes the program: 12.9 does so under the CUDA 13.0 driver, inside
    /// `cuGraphLaunch`, once launches queue up.
    pub(crate) crashes_on_graph_nodes: bool,
    set_clock: Option<unsafe extern "C" fn(extern "C" fn() -> u64) -> u32>,
    timestamp: unsafe extern "C" fn(*mut u64) -> u32,
    subscribe: unsafe extern "C" fn(*mut usize, Callback, *mut c_void) -> u32,
    unsubscribe: unsafe extern "C" fn(usize) -> u32,
    enable_callback: unsafe extern "C" fn(u32, usize, u32, u32) -> u32,
    callback_name: unsafe extern "C" fn(u32, u32, *mut *const c_char) -> u32,
    context_id: unsafe extern "C" fn(*mut c_void, *mut u32) -> u32,
    set_attribute: unsafe extern "C" fn(u32, *mut usize, *mut usize) -> u32,
    register_buffers: unsafe extern "C" fn(RequestBuffer, CompleteBuffer) -> u32,
    enable: unsafe extern "C" fn(u32) -> u32,
    disable: unsafe extern "C" fn(u32) -> u32,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32,
    flush_all: unsafe extern "C" fn(u32) -> u32,
    dropped_records: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> u32,
}

/// The process's one subscription to CUPTI's callbacks. Dropping it gives it up.
pub(crate) struct Subscription {
    cupti: &'static Cupti,
    handle: usize,
}

impl Subscription {
    pub(crate) fn listen(&self, domain: u32, id: u32, is_wanted: bool) {
        // SAFETY: the handle is live, and an unknown callback is refused.
        unsafe { (self.cupti.enable_callback)(is_wanted.into(), self.handle, domain, id) };
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and not used again.
        unsafe { (self.cupti.unsubscribe)(self.handle) };
    }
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

fn open(candidates: &[PathBuf]) -> Result<&'static Library, String> {
    let mut fault = None;
    // Two copies in one process do not work, so the program's own beats every other.
    for candidate in mapped_library().map_or_else(|| candidates.to_vec(), |path| vec![path]) {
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

fn mapped_library() -> Option<PathBuf> {
    library_among(String::from_utf8_lossy(&std::fs::read("/proc/self/maps").ok()?).lines())
}

/// Some releases report success under a newer driver, and then crash the program, with no code of ours in it.
///
/// On Hopper under the CUDA 13.0 driver, 10.2, 11.4 and 11.7 crash as a context is made. Which GPU it is cannot be
/// asked while CUDA starts, so the driver's release decides.
fn check_fit(cupti_version: u32, driver_version: Option<i32>) -> Result<(), String> {
    let first_unknown_driver = match cupti_version {
        ..=12 => 11_000,
        13..=17 => 11_080,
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
    /// Loads CUPTI, once, and takes nothing of it yet. The error tells a user why not, and the fix.
    pub(crate) fn load(candidates: &[PathBuf]) -> Result<&'static Self, String> {
        if let Some(cupti) = LOADED.get() {
            return Ok(cupti);
        }
        let (library, driver_version) = (open(candidates)?, driver::version());
        // SAFETY: each type is that of the declaration in CUPTI's headers, 10.2 to 13, and the pointer is to a local.
        let cupti = unsafe {
            let get_version: unsafe extern "C" fn(*mut u32) -> u32 = function(library, "cuptiGetVersion")?;
            let mut version = 0;
            check("give its version", get_version(&raw mut version))?;
            check_fit(version, driver_version)?;
            Self {
                version,
                crashes_on_graph_nodes: (27..=28).contains(&version) && driver_version >= Some(13_000),
                set_clock: function(library, "cuptiActivityRegisterTimestampCallback")
                    .ok()
                    .filter(|_| version >= FIRST_VERSION_WITH_OWN_CLOCK),
                timestamp: function(library, "cuptiGetTimestamp")?,
                subscribe: function(library, "cuptiSubscribe")?,
                unsubscribe: function(library, "cuptiUnsubscribe")?,
                enable_callback: function(library, "cuptiEnableCallback")?,
                callback_name: function(library, "cuptiGetCallbackName")?,
                context_id: function(library, "cuptiGetContextId")?,
                set_attribute: function(library, "cuptiActivitySetAttribute")?,
                register_buffers: function(library, "cuptiActivityRegisterCallbacks")?,
                enable: function(library, "cuptiActivityEnable")?,
                disable: function(library, "cuptiActivityDisable")?,
                next_record: function(library, "cuptiActivityGetNextRecord")?,
                flush_all: function(library, "cuptiActivityFlushAll")?,
                dropped_records: function(library, "cuptiActivityGetNumDroppedRecords")?,
            }
        };
        Ok(LOADED.get_or_init(|| cupti))
    }

    pub(crate) fn is_loaded() -> bool {
        LOADED.get().is_some()
    }

    /// Also the one way to learn that another profiler is there.
    pub(crate) fn subscribe(&'static self) -> Result<Subscription, String> {
        let mut handle = 0;
        // SAFETY: the pointer is to a local, and the callback lives as long as the process.
        check("start", unsafe { (self.subscribe)(&raw mut handle, callbacks::on_callback, null_mut()) })?;
        Ok(Subscription { cupti: self, handle })
    }

    /// Has CUPTI write its records into the probe's buffers. `is_early` says that no context exists yet.
    pub(crate) fn take_records(&self, is_early: bool) -> Result<(), String> {
        extern "C" fn own_clock() -> u64 {
            WAS_CLOCK_READ.set(true);
            clock::steady_wall_ns()
        }

        clock::align();
        // By default CUPTI may take 800 MB of the board's memory. These settings cap it at 12.8 MB. Releases that lack
        // one refuse it harmlessly.
        let sizes = [
            (Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 800_000),
            (Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, 2),
            (Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, 16),
        ];
        let skipped = usize::from(!is_early && self.version < FIRST_VERSION_WITH_LATE_SIZES);
        // SAFETY: each pointer is to a local, and the callbacks live as long as the process.
        unsafe {
            if let Some(set_clock) = self.set_clock {
                set_clock(own_clock);
            }
            for (attribute, mut value) in sizes.into_iter().skip(skipped) {
                (self.set_attribute)(attribute as u32, &mut size_of::<usize>(), &raw mut value);
            }
            check("take buffers", (self.register_buffers)(request_buffer, complete_buffer))
        }
    }

    /// Whether CUPTI reads the probe's clock. It stops when another profiler takes the records over.
    pub(crate) fn reads_own_clock(&self) -> bool {
        WAS_CLOCK_READ.set(false);
        // SAFETY: the pointer is to a temporary.
        unsafe { (self.timestamp)(&mut 0) };
        WAS_CLOCK_READ.get()
    }

    /// Starts or stops the records of one kind.
    pub(crate) fn record(&self, kind: u32, is_wanted: bool) -> Result<(), String> {
        // SAFETY: both may be called from any thread, and refuse an unknown kind.
        check("trace", unsafe { (if is_wanted { self.enable } else { self.disable })(kind) })
    }

    pub(crate) fn callback_name(&self, domain: u32, id: u32) -> Option<&'static str> {
        let mut name = null();
        // SAFETY: the pointer is to a local. A name is a constant of the library, which is never closed.
        unsafe {
            ((self.callback_name)(domain, id, &raw mut name) == 0 && !name.is_null()).then_some(())?;
            CStr::from_ptr(name).to_str().ok()
        }
    }

    /// # Safety
    /// `context` must be one that a callback was just given.
    pub(crate) unsafe fn context_id(context: *mut c_void) -> Option<u32> {
        let mut id = 0;
        // SAFETY: the caller vouches for the context, and the pointer is to a local.
        (unsafe { (LOADED.get()?.context_id)(context, &raw mut id) } == 0).then_some(id)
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
    fn for_each_record(&self, buffer: &mut [u8], mut visit: impl FnMut(&[u8])) {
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

unsafe extern "C" fn request_buffer(buffer: *mut *mut u8, size_bytes: *mut usize, max_records: *mut usize) {
    let (start, bytes) = guarded(|| Some(buffers::BUFFERS.lend())).unwrap_or((null_mut(), 0));
    // SAFETY: CUPTI passes three valid places to write to.
    unsafe { (*buffer, *size_bytes, *max_records) = (start, bytes, 0) };
}

unsafe extern "C" fn complete_buffer(_: *mut c_void, _stream: u32, start: *mut u8, _size: usize, valid_bytes: usize) {
    guarded(|| {
        let (cupti, mut words) = (LOADED.get()?, buffers::BUFFERS.take_back(start, valid_bytes)?);
        // SAFETY: `take_back` checked that the words cover these bytes, and CUPTI is done with them.
        let bytes = unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), valid_bytes) };
        let mut names = Names::new(|address| {
            // SAFETY: CUPTI owns a kernel record's name, and keeps it at least until this callback returns.
            unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(address)) }
        });
        collector::collect(|collector| {
            cupti.for_each_record(bytes, |record| collector.take_record(record, cupti.version, &mut names));
        });
        buffers::BUFFERS.keep_spare(words);
        Some(())
    });
}

/// The first libcupti among lines that end in a path.
fn library_among<'a>(lines: impl Iterator<Item = &'a str>) -> Option<PathBuf> {
    let mut paths = lines.filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    // Wheels may rename it, as in libcupti-ae79a72e.so.12.
    paths
        .find(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcupti")))
        .map(Path::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_own_copy_is_found_even_in_a_path_with_spaces() {
        let maps = "1-2 r-xp 0 fe:00 7 /opt/libcupti/libc.so.6\n3-4 rw-p 0 00:00 0 [heap]\n5-6 r--p 0 fe:00 9   /my venv/libcupti.so.12\n";
        assert_eq!(library_among(maps.lines()), Some("/my venv/libcupti.so.12".into()));
    }
}
