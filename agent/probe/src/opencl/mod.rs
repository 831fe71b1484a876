//! The probe as an OpenCL layer. The loader calls [`clInitLayer`] when `OPENCL_LAYERS` names this file, and then sends
//! each of the program's calls through its table.
//!
//! [`queues`] turns profiling on behind the program's back. [`commands`] takes a reference of its own to each command's
//! event, so the program may release its one whenever it likes, and the worker reads the times in [`pending`].
//! [`buffers`] follows memory. Each wrapper makes the program's call, whatever happens around it.
#![allow(unsafe_code)]

mod buffers;
mod commands;
mod pending;
mod queues;

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use opencl_sys::cl_icd::cl_icd_dispatch as Dispatch;
use opencl_sys::cl_layer::{CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME};
use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS, cl_int, cl_uint};
use tegralens_protocol::TraceMode;

pub(crate) use self::pending::Harvester;
pub(crate) use self::queues::notes;
use crate::{guarded, inject, worker};

const ENTRIES: usize = size_of::<Dispatch>() / size_of::<usize>();

/// The next layer's table, or the loader's.
static TARGET: OnceLock<Dispatch> = OnceLock::new();
static LAYER: OnceLock<Dispatch> = OnceLock::new();

/// The mode, and whether CUPTI works. Relaxed: it guards no other memory.
static STATE: AtomicU8 = AtomicU8::new(TraceMode::Off as u8);
const HAS_CUPTI: u8 = 0x80;

/// Whether the program has started OpenCL.
pub(crate) fn is_in_use() -> bool {
    LAYER.get().is_some()
}

pub(crate) fn record(mode: TraceMode, has_cupti: bool) {
    STATE.store(mode as u8 | if has_cupti { HAS_CUPTI } else { 0 }, Ordering::Relaxed);
}

/// Whether the mode is `least` or more, and CUPTI does not record the same.
fn records(least: TraceMode, runs_on_cuda: bool) -> bool {
    let state = STATE.load(Ordering::Relaxed);
    state & !HAS_CUPTI >= least as u8 && !(runs_on_cuda && state & HAS_CUPTI != 0)
}

/// Calls a function of the next layer, or gives `None` if that lacks it.
macro_rules! next {
    ($name:ident($($argument:expr),* $(,)?)) => {
        super::TARGET.get().and_then(|target| target.$name).map(|function| function($($argument),*))
    };
}

/// One value of a fixed size, from one of the next layer's `clGet…Info`.
macro_rules! info {
    ($name:ident($object:expr, $parameter:expr) as $type:ty) => {{
        let mut value = std::mem::MaybeUninit::<$type>::zeroed();
        let code =
            next!($name($object, $parameter, size_of::<$type>(), value.as_mut_ptr().cast(), std::ptr::null_mut()));
        (code == Some(opencl_sys::CL_SUCCESS)).then(|| value.assume_init())
    }};
}

use {info, next};

/// A text from `get`, which takes a size, a place for the text and a place for its size, as each `clGet…Info` does.
fn text<T>(get: impl Fn(usize, *mut c_void, *mut usize) -> Option<cl_int>, take: impl FnOnce(&str) -> T) -> Option<T> {
    const MAX_BYTES: usize = 1 << 20;

    let (mut short, mut long, mut bytes) = ([0_u8; 256], Vec::new(), 0);
    let fits = get(short.len(), short.as_mut_ptr().cast(), null_mut())? == CL_SUCCESS;
    if !fits {
        (get(0, null_mut(), &raw mut bytes)? == CL_SUCCESS && bytes <= MAX_BYTES).then_some(())?;
        long.resize(bytes, 0_u8);
        (get(bytes, long.as_mut_ptr().cast(), null_mut())? == CL_SUCCESS).then_some(())?;
    }
    Some(take(&CStr::from_bytes_until_nul(if fits { &short } else { &long }).ok()?.to_string_lossy()))
}

/// Gives `value` as each `clGet…Info` does.
///
/// # Safety
/// `place` must be null or have room for `room_bytes`, and `bytes_place` null or valid.
unsafe fn answer<T: ?Sized>(value: &T, room_bytes: usize, place: *mut c_void, bytes_place: *mut usize) -> cl_int {
    let bytes = size_of_val(value);
    if !place.is_null() && room_bytes < bytes {
        return CL_INVALID_VALUE;
    }
    // SAFETY: the caller vouches for both places, and the value fits.
    unsafe {
        if !place.is_null() {
            std::ptr::copy_nonoverlapping(std::ptr::from_ref(value).cast::<u8>(), place.cast(), bytes);
        }
        bytes_place.as_mut().into_iter().for_each(|place| *place = bytes);
    }
    CL_SUCCESS
}

#[unsafe(no_mangle)]
#[allow(non_snake_case)]
unsafe extern "C" fn clGetLayerInfo(name: cl_uint, room: usize, place: *mut c_void, bytes: *mut usize) -> cl_int {
    // SAFETY: the loader passes places as `answer` needs them.
    unsafe {
        match name {
            CL_LAYER_API_VERSION => answer(&CL_LAYER_API_VERSION_100, room, place, bytes),
            CL_LAYER_NAME => answer(b"tegralens\0", room, place, bytes),
            _ => CL_INVALID_VALUE,
        }
    }
}

/// It has one table, so a second loader in the same program is refused, and goes on without it.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
unsafe extern "C" fn clInitLayer(
    entries: cl_uint,
    target: *const Dispatch,
    own_entries: *mut cl_uint,
    own: *mut *const Dispatch,
) -> cl_int {
    let start = || {
        (!target.is_null() && !own_entries.is_null() && !own.is_null()).then_some(())?;
        let entries = (entries as usize).min(ENTRIES);
        // SAFETY: a table is optional functions alone, so zeros are one, and only the entries that it has are read.
        let mut table = unsafe {
            let mut table = std::mem::zeroed::<Dispatch>();
            std::ptr::copy_nonoverlapping(target.cast::<usize>(), (&raw mut table).cast(), entries);
            table
        };
        TARGET.set(table).ok()?;
        // SAFETY: the table has as many entries, each a pointer.
        keep_loaded(unsafe { std::slice::from_raw_parts(target.cast(), entries) });
        queues::wrap(&mut table);
        commands::wrap(&mut table);
        buffers::wrap(&mut table);
        // SAFETY: neither is null, and the table lives as long as the process.
        unsafe { (*own_entries, *own) = (entries as cl_uint, LAYER.get_or_init(|| table)) };
        inject::start(false);
        Some(CL_SUCCESS)
    };
    guarded(start).unwrap_or(CL_INVALID_VALUE)
}

/// From ocl-icd 2.3.5 on, which PyOpenCL's wheels carry, a layer without this and [`clDeinitLayer`] is refused.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
unsafe extern "C" fn clInitLayerWithProperties(
    entries: cl_uint,
    target: *const Dispatch,
    own_entries: *mut cl_uint,
    own: *mut *const Dispatch,
    _properties: *const c_void,
) -> cl_int {
    // SAFETY: the loader promises the same of both.
    unsafe { clInitLayer(entries, target, own_entries, own) }
}

/// Comes only at the exit, since the loader is kept loaded, and before the drivers are unloaded.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
extern "C" fn clDeinitLayer() -> cl_int {
    guarded(worker::finish);
    CL_SUCCESS
}

/// A program may `dlclose` its loader while the worker still has events to ask about.
fn keep_loaded(functions: &[*const c_void]) {
    let mut kept = null_mut();
    for &function in functions {
        // SAFETY: `dladdr` takes any address, and gives the name of a library that is loaded, so none of its code runs.
        unsafe {
            let mut library = std::mem::zeroed::<libc::Dl_info>();
            if libc::dladdr(function, &raw mut library) != 0 && library.dli_fbase != kept {
                kept = library.dli_fbase;
                libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
            }
        }
    }
}

/// Puts the functions of these names into the table, where the next layer has them too.
macro_rules! replace {
    ($table:ident: $($name:ident),* $(,)?) => {
        $($table.$name = $table.$name.and(Some($name));)*
    };
}

use replace;
