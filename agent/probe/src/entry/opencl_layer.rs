//! The OpenCL loader's entry points. It calls them when `OPENCL_LAYERS` names the probe.
#![allow(unsafe_code)]

use std::ffi::c_void;

use opencl_sys::cl_layer::{CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME};
use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS, cl_int, cl_uint};

use super::inject;
use crate::base::guard::guarded;
use crate::base::worker_thread;
use crate::opencl::{self, Dispatch, answer};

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

#[unsafe(no_mangle)]
#[allow(non_snake_case)]
unsafe extern "C" fn clInitLayer(
    entries: cl_uint,
    target: *const Dispatch,
    own_entries: *mut cl_uint,
    own: *mut *const Dispatch,
) -> cl_int {
    if target.is_null() || own_entries.is_null() || own.is_null() {
        return CL_INVALID_VALUE;
    }
    let start = || {
        // SAFETY: the loader gives a table of `entries` functions and two places to write to, and none is null.
        unsafe {
            let (table, entries) = opencl::install(target, entries as usize)?;
            (*own_entries, *own) = (entries as cl_uint, table);
        }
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

/// The loader calls this only at the exit, since it is kept loaded, and before the drivers are unloaded.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
extern "C" fn clDeinitLayer() -> cl_int {
    guarded(worker_thread::finish);
    CL_SUCCESS
}
