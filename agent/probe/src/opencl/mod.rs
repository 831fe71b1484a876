//! The probe as an OpenCL layer. The loader sends each of the program's calls through the table that [`install`] makes.
//!
//! [`queues`] turns profiling on without the program noticing. [`commands`] takes a reference of its own to each
//! command's event, so the program may release its one whenever it likes, and the worker reads the times in
//! [`pending`]. [`buffers`] follows memory. Each wrapper makes the program's call, whatever happens around it.
#![allow(unsafe_code)]

mod buffers;
mod commands;
mod dispatch;
mod mode;
mod pending;
mod queues;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use self::dispatch::TARGET;

pub(crate) use self::dispatch::{Dispatch, answer};
pub(crate) use self::mode::record;
pub(crate) use self::pending::CommandPoller;
pub(crate) use self::queues::notes;

const ENTRIES: usize = size_of::<Dispatch>() / size_of::<usize>();

/// The probe's own table.
static LAYER: OnceLock<Dispatch> = OnceLock::new();

/// Whether the program has started OpenCL.
pub(crate) fn is_in_use() -> bool {
    LAYER.get().is_some()
}

/// Makes the probe's table from the next layer's, and returns it with the number of its entries.
///
/// The probe has one table, so a second loader in the same program gets `None`, and goes on without the layer.
///
/// # Safety
/// `target` must be a table of `entries` functions.
pub(crate) unsafe fn install(target: *const Dispatch, entries: usize) -> Option<(&'static Dispatch, usize)> {
    let entries = entries.min(ENTRIES);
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
    Some((LAYER.get_or_init(|| table), entries))
}

/// Keeps the libraries of these functions loaded. A program may `dlclose` its loader while the worker still has events
/// to ask about.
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
