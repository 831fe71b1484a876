//! The calls that enqueue a kernel, a copy or a fill, and those that wait.
#![allow(non_snake_case)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

use opencl_sys::*;
use tegralens_protocol::{Launch, TraceMode, Work};

use super::pending::{self, Command, Pending};
use crate::base::clock::monotonic_ns;
use crate::base::guard::guarded;
use crate::collect::inbox::{self, ThreadSpan, ThreadWork};
use crate::collect::open_ranges::with_open_ranges;
use crate::collect::{launchers, ranges};

use super::dispatch::{Dispatch, info, next, replace, text};
use super::mode::records;
use super::queues;

// The directions of `Work::Copy`. An image is an array.
const TO_DEVICE: u8 = 1;
const FROM_DEVICE: u8 = 2;
const TO_IMAGE: u8 = 3;
const FROM_IMAGE: u8 = 4;
const IMAGE_TO_IMAGE: u8 = 5;
const IMAGE_TO_DEVICE: u8 = 6;
const DEVICE_TO_IMAGE: u8 = 7;
const WITHIN_DEVICE: u8 = 8;
const UNKNOWN: u8 = 0;

/// The next correlation number. These lie apart from CUPTI's, which count from 1.
fn next_correlation() -> u32 {
    // Relaxed ordering is enough, as this guards no other memory.
    static COUNT: AtomicU32 = AtomicU32::new(0);
    1 << 31 | COUNT.fetch_add(1, Ordering::Relaxed)
}

fn note_call(name: &'static str, correlation: u32, [start_ns, end_ns]: [u64; 2]) {
    if records(TraceMode::Full, false) {
        let what = ThreadWork::Call { name, range: ranges::innermost(), correlation };
        inbox::post(ThreadSpan { what, thread: inbox::thread_id(), start_ns, end_ns });
    }
}

/// Makes the call with `enqueue`, which takes the place for its event. `describe` runs only after a success, when the
/// driver has checked the arguments.
///
/// # Safety
/// `event` must be the program's place for the event, or null.
unsafe fn watch(
    name: &'static str,
    (queue, event): (cl_command_queue, *mut cl_event),
    enqueue: impl FnOnce(*mut cl_event) -> Option<cl_int>,
    describe: impl FnOnce() -> Option<Command>,
) -> cl_int {
    let known = guarded(|| records(TraceMode::Sampled, false).then(|| queues::find(queue)));
    let Some(known) = known.filter(|it| it.as_ref().is_none_or(|it| records(TraceMode::Sampled, it.runs_on_cuda)))
    else {
        return enqueue(event).unwrap_or(CL_INVALID_OPERATION);
    };
    let (mut own, before_ns) = (null_mut(), monotonic_ns());
    let place = if event.is_null() { &raw mut own } else { event };
    let code = enqueue(place).unwrap_or(CL_INVALID_OPERATION);
    let enqueued_ns = [before_ns, monotonic_ns()];
    // SAFETY: after a success the place holds an event, of which the layer takes or has one reference.
    let keep = || unsafe {
        let event = Some(*place).filter(|&it| event.is_null() || next!(clRetainEvent(it)) == Some(CL_SUCCESS));
        let correlation = next_correlation();
        launchers::note_launch(correlation);
        note_call(name, correlation, enqueued_ns);
        match (event.map(|event| pending::Event::owning(event)), known, describe()) {
            (Some(event), Some(known), Some(command)) => {
                let (queue, is_in_order) = (known.queue, known.is_in_order);
                let label = with_open_ranges(|open| open.launch_label().inspect(|_| open.note_launch()));
                pending::add(Pending { event, queue, is_in_order, command, enqueued_ns, correlation, label });
            }
            _ => inbox::count_lost(),
        }
    };
    if code == CL_SUCCESS {
        guarded(keep);
    }
    code
}

/// # Safety
/// `kernel` must be a live one, and each size null or as long as `dimensions`.
unsafe fn launch(kernel: cl_kernel, dimensions: cl_uint, sizes: [*const usize; 2]) -> Option<Command> {
    // SAFETY: the caller vouches for both.
    unsafe {
        let [grid, block] = sizes.map(|sizes| {
            let size = |index| if index < dimensions as usize { *sizes.add(index) } else { 1 };
            [0, 1, 2].map(|index| if sizes.is_null() { 0 } else { size(index).try_into().unwrap_or(u32::MAX) })
        });
        let get = |room, place, bytes| next!(clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, room, place, bytes));
        Some(Command::Kernel(text(get, |name| name.into())?, Launch { grid, block, ..Launch::default() }))
    }
}

fn copy(direction: u8, bytes: usize) -> Option<Command> {
    Some(Command::Transfer(Work::Copy { direction, from_memory: 0, to_memory: 0, bytes: bytes as u64 }))
}

fn fill(bytes: usize) -> Option<Command> {
    Some(Command::Transfer(Work::Memset { bytes: bytes as u64 }))
}

/// # Safety
/// `region` must point to three sizes.
unsafe fn volume(region: *const usize) -> usize {
    // SAFETY: the caller vouches for it.
    unsafe { *region.cast::<[usize; 3]>() }.into_iter().fold(1, usize::saturating_mul)
}

/// # Safety
/// As for [`volume`], and `image` must be a live one.
unsafe fn pixels_bytes(image: cl_mem, region: *const usize) -> Option<usize> {
    // SAFETY: the caller vouches for both.
    unsafe { Some(info!(clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE) as usize)?.saturating_mul(volume(region))) }
}

/// Each function's arguments between its queue and its wait list, and the command that they describe.
macro_rules! commands {
    ($($name:ident($($argument:ident: $type:ty),*) => $command:expr;)*) => {
        $(unsafe extern "C" fn $name(
            queue: cl_command_queue,
            $($argument: $type,)*
            waits: cl_uint,
            wait_list: *const cl_event,
            event: *mut cl_event,
        ) -> cl_int {
            // SAFETY: the arguments are the program's, and are read only once the driver has accepted them.
            unsafe {
                let enqueue = |event| next!($name(queue, $($argument,)* waits, wait_list, event));
                watch(stringify!($name), (queue, event), enqueue, || $command)
            }
        })*

        pub(super) fn wrap(table: &mut Dispatch) {
            replace!(table: $($name,)* clFinish, clWaitForEvents);
        }
    };
}

type Sizes = *const usize;
type Source = *const c_void;
type Sink = *mut c_void;

commands! {
    clEnqueueNDRangeKernel(kernel: cl_kernel, dimensions: cl_uint, offset: Sizes, global: Sizes, local: Sizes)
        => launch(kernel, dimensions, [global, local]);
    clEnqueueTask(kernel: cl_kernel) => launch(kernel, 1, [&1; 2]);

    clEnqueueReadBuffer(buffer: cl_mem, blocks: cl_bool, offset: usize, bytes: usize, host: Sink)
        => copy(FROM_DEVICE, bytes);
    clEnqueueWriteBuffer(buffer: cl_mem, blocks: cl_bool, offset: usize, bytes: usize, host: Source)
        => copy(TO_DEVICE, bytes);
    clEnqueueCopyBuffer(from: cl_mem, to: cl_mem, from_offset: usize, to_offset: usize, bytes: usize)
        => copy(WITHIN_DEVICE, bytes);
    clEnqueueFillBuffer(buffer: cl_mem, pattern: Source, pattern_bytes: usize, offset: usize, bytes: usize)
        => fill(bytes);

    clEnqueueReadBufferRect(buffer: cl_mem, blocks: cl_bool, origin: Sizes, host_origin: Sizes, region: Sizes,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Sink)
        => copy(FROM_DEVICE, volume(region));
    clEnqueueWriteBufferRect(buffer: cl_mem, blocks: cl_bool, origin: Sizes, host_origin: Sizes, region: Sizes,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Source)
        => copy(TO_DEVICE, volume(region));
    clEnqueueCopyBufferRect(from: cl_mem, to: cl_mem, from_origin: Sizes, to_origin: Sizes, region: Sizes,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize)
        => copy(WITHIN_DEVICE, volume(region));

    clEnqueueReadImage(image: cl_mem, blocks: cl_bool, origin: Sizes, region: Sizes, row: usize, slice: usize, host: Sink)
        => copy(FROM_IMAGE, pixels_bytes(image, region)?);
    clEnqueueWriteImage(image: cl_mem, blocks: cl_bool, origin: Sizes, region: Sizes, row: usize, slice: usize, host: Source)
        => copy(TO_IMAGE, pixels_bytes(image, region)?);
    clEnqueueCopyImage(from: cl_mem, to: cl_mem, from_origin: Sizes, to_origin: Sizes, region: Sizes)
        => copy(IMAGE_TO_IMAGE, pixels_bytes(from, region)?);
    clEnqueueFillImage(image: cl_mem, color: Source, origin: Sizes, region: Sizes)
        => fill(pixels_bytes(image, region)?);
    clEnqueueCopyImageToBuffer(image: cl_mem, buffer: cl_mem, origin: Sizes, region: Sizes, offset: usize)
        => copy(IMAGE_TO_DEVICE, pixels_bytes(image, region)?);
    clEnqueueCopyBufferToImage(buffer: cl_mem, image: cl_mem, offset: usize, origin: Sizes, region: Sizes)
        => copy(DEVICE_TO_IMAGE, pixels_bytes(image, region)?);

    clEnqueueSVMMemcpy(blocks: cl_bool, to: Sink, from: Source, bytes: usize) => copy(UNKNOWN, bytes);
    clEnqueueSVMMemFill(to: Sink, pattern: Source, pattern_bytes: usize, bytes: usize) => fill(bytes);
}

fn timed(name: &'static str, wait: impl FnOnce() -> Option<cl_int>) -> cl_int {
    let (start_ns, code) = (monotonic_ns(), wait());
    guarded(|| note_call(name, next_correlation(), [start_ns, monotonic_ns()]));
    code.unwrap_or(CL_INVALID_OPERATION)
}

unsafe extern "C" fn clFinish(queue: cl_command_queue) -> cl_int {
    // SAFETY: the argument is the program's.
    timed("clFinish", || unsafe { next!(clFinish(queue)) })
}

unsafe extern "C" fn clWaitForEvents(count: cl_uint, events: *const cl_event) -> cl_int {
    // SAFETY: the arguments are the program's.
    timed("clWaitForEvents", || unsafe { next!(clWaitForEvents(count, events)) })
}
