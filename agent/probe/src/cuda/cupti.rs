//! The few CUPTI functions that the probe calls, found at run time.
//!
//! cudarc's own loader cannot take a path, misses 10.2 and 11.x, and panics on a missing symbol; and a result code from
//! a newer CUPTI would be an invalid value of its enum. So only its constants are used here.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cudarc::cupti::sys::CUpti_ActivityAttribute as Attribute;
use libloading::Library;
use tegralens_common::cupti_discovery;

use super::errors::{self, check};
use super::release::Release;
use super::{driver, program_libraries};
use crate::base::clock;

pub(crate) type RequestBuffer = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub(crate) type CompleteBuffer = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
pub(crate) type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
type AccessAttribute = unsafe extern "C" fn(u32, *mut usize, *mut c_void) -> u32;

static LOADED: OnceLock<Cupti> = OnceLock::new();

thread_local!(static WAS_CLOCK_READ: Cell<bool> = const { Cell::new(false) });

pub(crate) struct Cupti {
    pub(crate) release: Release,
    pub(crate) library: &'static Library,
    set_clock: Option<unsafe extern "C" fn(extern "C" fn() -> u64) -> u32>,
    timestamp: unsafe extern "C" fn(*mut u64) -> u32,
    subscribe: unsafe extern "C" fn(*mut usize, Callback, *mut c_void) -> u32,
    unsubscribe: unsafe extern "C" fn(usize) -> u32,
    enable_callback: unsafe extern "C" fn(u32, usize, u32, u32) -> u32,
    callback_name: unsafe extern "C" fn(u32, u32, *mut *const c_char) -> u32,
    context_id: unsafe extern "C" fn(*mut c_void, *mut u32) -> u32,
    device_id: Option<unsafe extern "C" fn(*mut c_void, *mut u32) -> u32>,
    graph_id: Option<unsafe extern "C" fn(*mut c_void, *mut u32) -> u32>,
    node_id: Option<unsafe extern "C" fn(*mut c_void, *mut u64) -> u32>,
    get_attribute: Option<AccessAttribute>,
    set_attribute: AccessAttribute,
    register_buffers: unsafe extern "C" fn(RequestBuffer, CompleteBuffer) -> u32,
    enable: unsafe extern "C" fn(u32) -> u32,
    disable: unsafe extern "C" fn(u32) -> u32,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32,
    flush_all: unsafe extern "C" fn(u32) -> u32,
    dropped_records: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> u32,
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
    for candidate in program_libraries::loaded_cupti().map_or_else(|| candidates.to_vec(), |path| vec![path]) {
        // SAFETY: libcupti's initialisers are made to run inside any CUDA program.
        match unsafe { Library::new(&candidate) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            // Only a file that was named or found is worth an error. The others are guesses at a name.
            Err(error) if candidate.is_absolute() => {
                fault = fault.or_else(|| Some(std::error::Error::source(&error)?.to_string()))
            }
            Err(_) => {}
        }
    }
    Err(cupti_discovery::not_found(fault))
}

impl Cupti {
    /// Loads CUPTI, once, without switching anything on. The error names the cause and the fix.
    pub(crate) fn load(candidates: &[PathBuf]) -> Result<&'static Self, String> {
        if let Some(cupti) = LOADED.get() {
            return Ok(cupti);
        }
        let library = open(candidates)?;
        // SAFETY: each type is that of the declaration in CUPTI's headers, 10.2 to 13, and the pointer is to a local.
        let cupti = unsafe {
            let get_version: unsafe extern "C" fn(*mut u32) -> u32 = function(library, "cuptiGetVersion")?;
            let mut version = 0;
            check("give its version", get_version(&raw mut version))?;
            let release = Release { version, driver_version: driver::version() };
            release.check_fit()?;
            Self {
                release,
                library,
                set_clock: function(library, "cuptiActivityRegisterTimestampCallback")
                    .ok()
                    .filter(|_| release.takes_own_clock()),
                timestamp: function(library, "cuptiGetTimestamp")?,
                subscribe: function(library, "cuptiSubscribe")?,
                unsubscribe: function(library, "cuptiUnsubscribe")?,
                enable_callback: function(library, "cuptiEnableCallback")?,
                callback_name: function(library, "cuptiGetCallbackName")?,
                context_id: function(library, "cuptiGetContextId")?,
                device_id: function(library, "cuptiGetDeviceId").ok(),
                graph_id: function(library, "cuptiGetGraphId").ok(),
                node_id: function(library, "cuptiGetGraphNodeId").ok(),
                get_attribute: function(library, "cuptiActivityGetAttribute").ok(),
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

    /// The library, once [`load`](Self::load) has succeeded.
    pub(crate) fn loaded() -> Option<&'static Self> {
        LOADED.get()
    }

    /// Takes the process's one subscription, and returns its handle. A refusal means that another profiler has it.
    pub(crate) fn subscribe(&self, callback: Callback) -> Result<usize, String> {
        let mut handle = 0;
        // SAFETY: the pointer is to a local, and the callback lives as long as the process.
        errors::check_subscription(unsafe { (self.subscribe)(&raw mut handle, callback, null_mut()) })?;
        Ok(handle)
    }

    /// # Safety
    /// `handle` must be that of a live subscription, and must not be used again.
    pub(crate) unsafe fn unsubscribe(&self, handle: usize) {
        // SAFETY: the caller vouches for the handle.
        unsafe { (self.unsubscribe)(handle) };
    }

    /// # Safety
    /// `handle` must be that of a live subscription.
    pub(crate) unsafe fn switch_callback(
        &self,
        handle: usize,
        domain: u32,
        id: u32,
        is_on: bool,
    ) -> Result<(), String> {
        // SAFETY: the caller vouches for the handle, and an unknown callback is refused.
        check("call the probe", unsafe { (self.enable_callback)(is_on.into(), handle, domain, id) })
    }

    /// Sets an attribute, whose type `T` must be. A release that lacks the attribute refuses it harmlessly.
    pub(crate) fn set<T: Copy>(&self, attribute: Attribute, mut value: T) {
        // SAFETY: the pointers are to locals, and CUPTI is told how large the value is.
        unsafe { (self.set_attribute)(attribute as u32, &mut size_of::<T>(), (&raw mut value).cast()) };
    }

    /// Reads an attribute that is a size or a count.
    pub(crate) fn get(&self, attribute: Attribute) -> Option<usize> {
        let mut value = 0_usize;
        // SAFETY: the pointers are to locals, and CUPTI is told how large the value is.
        let code = unsafe { (self.get_attribute?)(attribute as u32, &mut size_of::<usize>(), (&raw mut value).cast()) };
        (code == 0).then_some(value)
    }

    /// Gives CUPTI a clock. Releases before 11.6 keep the wall clock.
    pub(crate) fn use_clock(&self, clock: extern "C" fn() -> u64) {
        // SAFETY: the clock is the probe's, which is never unmapped, or the one that another profiler gave CUPTI.
        self.set_clock.map(|set_clock| unsafe { set_clock(clock) });
    }

    /// Has CUPTI write its records into the probe's buffers, with the probe's clock.
    pub(crate) fn take_records(
        &self,
        request_buffer: RequestBuffer,
        complete_buffer: CompleteBuffer,
    ) -> Result<(), String> {
        extern "C" fn own_clock() -> u64 {
            WAS_CLOCK_READ.set(true);
            clock::steady_wall_ns()
        }

        clock::align();
        self.use_clock(own_clock);
        // SAFETY: the callbacks live as long as the process.
        check("take buffers", unsafe { (self.register_buffers)(request_buffer, complete_buffer) })
    }

    /// Whether CUPTI reads the probe's clock. It stops when another profiler sets its own.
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

    /// # Safety
    /// `context` must be one that a callback was just given.
    pub(crate) unsafe fn device_of(context: *mut c_void) -> Option<u32> {
        let mut id = 0;
        // SAFETY: the caller vouches for the context, and the pointer is to a local.
        (unsafe { (LOADED.get()?.device_id?)(context, &raw mut id) } == 0).then_some(id)
    }

    /// # Safety
    /// `graph` must be one that lives.
    pub(crate) unsafe fn graph_id(graph: *mut c_void) -> Option<u32> {
        let mut id = 0;
        // SAFETY: the caller vouches for the graph, and the pointer is to a local.
        (!graph.is_null() && unsafe { (LOADED.get()?.graph_id?)(graph, &raw mut id) } == 0).then_some(id)
    }

    /// # Safety
    /// `node` must be null, or one that lives.
    pub(crate) unsafe fn node_id(node: *mut c_void) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the caller vouches for the node, and the pointer is to a local.
        (!node.is_null() && unsafe { (LOADED.get()?.node_id?)(node, &raw mut id) } == 0).then_some(id)
    }

    /// Delivers the buffers whose records are all finished or, if `forced`, all buffers. Forcing loses the times of
    /// running kernels, so it is for the end alone.
    pub(crate) fn flush(&self, forced: bool) -> Result<(), String> {
        // SAFETY: it may be called from any thread.
        check("deliver its records", unsafe { (self.flush_all)(forced.into()) })
    }

    /// How many records CUPTI has dropped since the last call.
    pub(crate) fn take_dropped(&self) -> Result<u64, String> {
        let mut dropped = 0;
        // SAFETY: it may be called from any thread; a null context means the global queue.
        check("count its losses", unsafe { (self.dropped_records)(null_mut(), 0, &raw mut dropped) })?;
        Ok(dropped as u64)
    }

    /// Returns `visit` the bytes from the start of each record on. Only CUPTI knows how long its records are.
    ///
    /// Returns how many records could not be read. That is estimated from the length of those before them.
    pub(crate) fn for_each_record(&self, buffer: &mut [u8], mut visit: impl FnMut(&[u8])) -> u64 {
        /// A kernel's record takes 144 to 248 bytes.
        const USUAL_RECORD_BYTES: usize = 216;

        let (start, valid_bytes) = (buffer.as_mut_ptr(), buffer.len());
        let (mut record, mut visited, mut last_offset) = (null_mut(), 0, 0);
        let code = loop {
            // SAFETY: the buffer is valid for its length, and `record` is null or what the last call gave.
            let code = unsafe { (self.next_record)(start, valid_bytes, &raw mut record) };
            let offset = record.addr().wrapping_sub(start.addr());
            if code != 0 || offset >= valid_bytes {
                break code;
            }
            // SAFETY: these bytes were just found to lie within the buffer.
            visit(unsafe { std::slice::from_raw_parts(record, valid_bytes - offset) });
            (visited, last_offset) = (visited + 1, offset);
        };
        if code == errors::LIMIT_REACHED || valid_bytes == 0 {
            return 0;
        }
        errors::note_unreadable_buffer(code);
        let record_bytes = if visited > 1 { last_offset / (visited - 1) } else { USUAL_RECORD_BYTES };
        valid_bytes.div_ceil(record_bytes.max(1)).saturating_sub(visited).max(1) as u64
    }
}
