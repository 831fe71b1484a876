//! Buffers, images and shared virtual memory, as changes to the program's [`allocations`](crate::collect::allocations).
#![allow(non_snake_case)]

use std::ffi::c_void;
use std::ptr::null_mut;

use opencl_sys::*;
use tegralens_protocol::{FailedAllocation, MemoryKind, TraceMode};

use crate::base::clock::monotonic_ns;
use crate::base::guard::{guarded, lock};
use crate::collect::allocations::{ALLOCATIONS, Action, Change};

use super::dispatch::{Dispatch, info, next, replace};
use super::mode::records;
use super::queues;

const LACKS_OF_MEMORY: [cl_int; 4] =
    [CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, CL_OUT_OF_HOST_MEMORY, CL_INVALID_BUFFER_SIZE];

fn note(address: *mut c_void, action: Action) {
    lock(&ALLOCATIONS).note(Change { time_ns: monotonic_ns(), address: address.addr() as u64, action });
}

fn note_failure(call: &str, bytes: Option<usize>, error: cl_int) {
    if LACKS_OF_MEMORY.contains(&error) && bytes != Some(0) && records(TraceMode::Memory, false) {
        let (asked_bytes, error) = (bytes.map(|bytes| bytes as u64), error as u32);
        let failure = FailedAllocation { time_ns: monotonic_ns(), count: 1, call: call.into(), asked_bytes, error };
        lock(&ALLOCATIONS).note_failure(failure);
    }
}

/// # Safety
/// `context` must be a live one.
unsafe fn is_followed(context: cl_context) -> bool {
    let mut devices: [cl_device_id; 16] = [null_mut(); _];
    // SAFETY: the caller vouches for the context, and the size is that of the array.
    unsafe {
        next!(clGetContextInfo(
            context,
            CL_CONTEXT_DEVICES,
            size_of_val(&devices),
            devices.as_mut_ptr().cast(),
            null_mut()
        ));
        records(TraceMode::Memory, !devices[0].is_null() && queues::runs_on_cuda(devices[0]))
    }
}

unsafe extern "C" fn on_destroyed(object: cl_mem, _: *mut c_void) {
    guarded(|| records(TraceMode::Memory, false).then(|| note(object, Action::Free)));
}

/// # Safety
/// Both must be live.
unsafe fn follow(context: cl_context, object: cl_mem, flags: cl_mem_flags) -> Option<()> {
    // SAFETY: the caller vouches for both, each type is that of its parameter, and the callback is never unmapped.
    unsafe {
        // An image that is made from a buffer has no memory of its own.
        let parent = info!(clGetMemObjectInfo(object, CL_MEM_ASSOCIATED_MEMOBJECT) as cl_mem);
        (is_followed(context) && parent.is_none_or(|parent| parent.is_null())).then_some(())?;
        let kind = match info!(clGetMemObjectInfo(object, CL_MEM_TYPE) as cl_mem_object_type)? {
            _ if flags & (CL_MEM_ALLOC_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0 => MemoryKind::Pinned,
            CL_MEM_OBJECT_BUFFER => MemoryKind::Device,
            _ => MemoryKind::Array,
        };
        let bytes = info!(clGetMemObjectInfo(object, CL_MEM_SIZE) as usize)? as u64;
        (next!(clSetMemObjectDestructorCallback(object, Some(on_destroyed), null_mut()))? == CL_SUCCESS)
            .then(|| note(object, Action::Allocate { kind, bytes, context: 0 }))
    }
}

/// Each function's arguments between its context and the place for its error, and its flags and size among them.
macro_rules! creators {
    ($($name:ident($($argument:ident: $type:ty),*) => $flags:ident, $bytes:expr;)*) => {
        $(unsafe extern "C" fn $name(context: cl_context, $($argument: $type,)* place: *mut cl_int) -> cl_mem {
            let mut error = CL_INVALID_OPERATION;
            // SAFETY: the arguments are the program's, and an object that is not null is live, as its context is.
            unsafe {
                let object = next!($name(context, $($argument,)* &raw mut error)).unwrap_or(null_mut());
                place.as_mut().into_iter().for_each(|place| *place = error);
                match object.is_null() {
                    true => guarded(|| note_failure(stringify!($name), $bytes, error)),
                    false => drop(guarded(|| follow(context, object, $flags))),
                }
                object
            }
        })*

        pub(super) fn wrap(table: &mut Dispatch) {
            replace!(table: $($name,)* clSVMAlloc, clSVMFree, clEnqueueSVMFree);
        }
    };
}

type Properties = *const cl_mem_properties;
type Format = *const cl_image_format;
type Shape = *const cl_image_desc;
type Host = *mut c_void;

creators! {
    clCreateBuffer(flags: cl_mem_flags, bytes: usize, host: Host) => flags, Some(bytes);
    clCreateBufferWithProperties(list: Properties, flags: cl_mem_flags, bytes: usize, host: Host) => flags, Some(bytes);
    clCreateImage(flags: cl_mem_flags, format: Format, shape: Shape, host: Host) => flags, None;
    clCreateImageWithProperties(list: Properties, flags: cl_mem_flags, format: Format, shape: Shape, host: Host)
        => flags, None;
    clCreateImage2D(flags: cl_mem_flags, format: Format, width: usize, height: usize, row: usize, host: Host)
        => flags, None;
    clCreateImage3D(flags: cl_mem_flags, format: Format, width: usize, height: usize, depth: usize, row: usize,
        slice: usize, host: Host) => flags, None;
}

unsafe extern "C" fn clSVMAlloc(
    context: cl_context,
    flags: cl_svm_mem_flags,
    bytes: usize,
    alignment: cl_uint,
) -> Host {
    // SAFETY: the arguments are the program's, and a context that has given memory is live.
    unsafe {
        let block = next!(clSVMAlloc(context, flags, bytes, alignment)).unwrap_or(null_mut());
        let action = Action::Allocate { kind: MemoryKind::Managed, bytes: bytes as u64, context: 0 };
        guarded(|| (!block.is_null() && is_followed(context)).then(|| note(block, action)));
        block
    }
}

unsafe extern "C" fn clSVMFree(context: cl_context, block: Host) {
    // The free is noted first, since another thread may get the address at once.
    guarded(|| (!block.is_null() && records(TraceMode::Memory, false)).then(|| note(block, Action::Free)));
    // SAFETY: the arguments are the program's.
    unsafe { next!(clSVMFree(context, block)) };
}

/// With a `free` function of the program's, that one frees the blocks, through [`clSVMFree`].
unsafe extern "C" fn clEnqueueSVMFree(
    queue: cl_command_queue,
    count: cl_uint,
    blocks: *mut Host,
    free: Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut Host, Host)>,
    user_data: Host,
    wait_count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // The time is taken first, since another thread may get an address before the call returns.
    let time_ns = monotonic_ns();
    // SAFETY: the arguments are the program's, and after a success `blocks` is known to hold `count` addresses.
    unsafe {
        let code = next!(clEnqueueSVMFree(queue, count, blocks, free, user_data, wait_count, waits, event));
        if code == Some(CL_SUCCESS) && free.is_none() && !blocks.is_null() {
            let blocks = std::slice::from_raw_parts(blocks, count as usize).iter().filter(|block| !block.is_null());
            let changes = blocks.map(|block| Change { time_ns, address: block.addr() as u64, action: Action::Free });
            guarded(|| records(TraceMode::Memory, false).then(|| changes.for_each(|it| lock(&ALLOCATIONS).note(it))));
        }
        code.unwrap_or(CL_INVALID_OPERATION)
    }
}
