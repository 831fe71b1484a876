//! Command queues and their devices. Each queue gets profiling, and a program that did not ask for it cannot tell.
#![allow(non_snake_case)]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Once};

use opencl_sys::*;
use tegralens_protocol::{Queue, TraceMode};

use super::dispatch::{Dispatch, answer, info, next, replace, text};
use super::mode::records;
use crate::base::guard::{guarded, lock};
use crate::base::worker_thread;

/// Queues are known by their addresses, which a driver reuses, so only a leak of queues comes near this limit.
const MAX_QUEUES: usize = 4096;
const MAX_DEVICES: usize = 64;
const MAX_PROPERTIES: usize = 64;

static KNOWN: Mutex<Known> = Mutex::new(Known { devices: Vec::new(), queues: BTreeMap::new(), created: 0 });

struct Known {
    devices: Vec<Device>,
    queues: BTreeMap<usize, KnownQueue>,
    created: u32,
}

struct Device {
    address: usize,
    name: String,
    is_gpu: bool,
    runs_on_cuda: bool,
}

#[derive(Clone)]
pub(super) struct KnownQueue {
    pub(super) queue: Queue,
    pub(super) is_in_order: bool,
    pub(super) runs_on_cuda: bool,
    /// The program's own list of properties, if profiling was added to it.
    asked: Option<Arc<[cl_queue_properties]>>,
}

pub(super) fn wrap(table: &mut Dispatch) {
    replace!(table: clCreateCommandQueue, clCreateCommandQueueWithProperties, clGetCommandQueueInfo, clGetEventProfilingInfo);
}

pub(super) fn find(queue: cl_command_queue) -> Option<KnownQueue> {
    lock(&KNOWN).queues.get(&queue.addr()).cloned()
}

/// A sentence for the user about each device that has a queue.
pub(crate) fn notes() -> Vec<String> {
    let note = |(index, Device { name, is_gpu, runs_on_cuda, .. }): (usize, &Device)| {
        let remark = match (is_gpu, *runs_on_cuda && !records(TraceMode::Off, true)) {
            (_, true) => " It runs on CUDA, so its work counts once, as CUPTI sees it.",
            (false, _) => " It is no GPU, though its work is listed as the GPU's.",
            _ => "",
        };
        format!("OpenCL device {index} is {name}.{remark}")
    };
    lock(&KNOWN).devices.iter().enumerate().map(note).collect()
}

/// Whether it is PoCL's, which hands its work to CUDA. NVIDIA's own OpenCL does not.
///
/// # Safety
/// `device` must be a live one.
pub(super) unsafe fn runs_on_cuda(device: cl_device_id) -> bool {
    const NVIDIA: cl_uint = 0x10de;

    // SAFETY: the caller vouches for the device, and each type is that of its parameter.
    unsafe {
        let platform = info!(clGetDeviceInfo(device, CL_DEVICE_PLATFORM) as cl_platform_id).unwrap_or(null_mut());
        let get = |room, place, bytes| next!(clGetPlatformInfo(platform, CL_PLATFORM_NAME, room, place, bytes));
        info!(clGetDeviceInfo(device, CL_DEVICE_VENDOR_ID) as cl_uint) == Some(NVIDIA)
            && text(get, |name| name.contains("Portable Computing Language")) == Some(true)
    }
}

/// # Safety
/// `device` must be a live one.
unsafe fn note(queue: cl_command_queue, device: cl_device_id, flags: u64, asked: Option<&[cl_queue_properties]>) {
    // By now the driver has its own exit handlers, and the last events must be read before those run.
    static EXIT: Once = Once::new();
    EXIT.call_once(worker_thread::finish_before_libraries);

    // SAFETY: the caller vouches for the device, and each type is that of its parameter.
    let (name, kind, runs_on_cuda) = unsafe {
        let get = |room, place, bytes| next!(clGetDeviceInfo(device, CL_DEVICE_NAME, room, place, bytes));
        (
            text(get, str::to_owned),
            info!(clGetDeviceInfo(device, CL_DEVICE_TYPE) as cl_device_type),
            runs_on_cuda(device),
        )
    };
    let Known { devices, queues, created } = &mut *lock(&KNOWN);
    let index = devices.iter().position(|known| known.address == device.addr()).unwrap_or(devices.len());
    if index == devices.len() && index < MAX_DEVICES {
        let is_gpu = kind.is_some_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0);
        devices.push(Device { address: device.addr(), name: name.unwrap_or_default(), is_gpu, runs_on_cuda });
    }
    // A queue that gets a released queue's address takes over its lane too.
    let stream = queues.remove(&queue.addr()).map(|earlier| earlier.queue.stream).unwrap_or_else(|| {
        *created = created.wrapping_add(1);
        *created
    });
    if queues.len() >= MAX_QUEUES {
        let newest = queues.iter().max_by_key(|(_, known)| known.queue.stream).map(|(&address, _)| address);
        newest.into_iter().for_each(|address| drop(queues.remove(&address)));
    }
    let known = KnownQueue {
        queue: Queue::of_opencl(index as u32, stream),
        is_in_order: flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
        runs_on_cuda,
        asked: asked.filter(|_| flags & CL_QUEUE_PROFILING_ENABLE == 0).map(Arc::from),
    };
    queues.insert(queue.addr(), known);
}

unsafe extern "C" fn clCreateCommandQueue(
    context: cl_context,
    device: cl_device_id,
    flags: cl_command_queue_properties,
    error: *mut cl_int,
) -> cl_command_queue {
    // SAFETY: the arguments are the program's, and each device supports profiling.
    unsafe {
        let queue = next!(clCreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, error));
        let queue = queue.filter(|queue| !queue.is_null());
        queue.inspect(|&queue| guarded(|| note(queue, device, flags, Some(&[])))).unwrap_or(null_mut())
    }
}

unsafe extern "C" fn clCreateCommandQueueWithProperties(
    context: cl_context,
    device: cl_device_id,
    properties: *const cl_queue_properties,
    error: *mut cl_int,
) -> cl_command_queue {
    const FLAGS: cl_queue_properties = CL_QUEUE_PROPERTIES as _;

    // SAFETY: the list is null, or pairs that end in a zero, and is not read past that.
    let asked = unsafe {
        let end = (0..MAX_PROPERTIES).step_by(2).find(|&index| properties.is_null() || *properties.add(index) == 0);
        end.map(|end| if properties.is_null() { &[] } else { std::slice::from_raw_parts(properties, end + 1) })
    };
    let pairs = || asked.unwrap_or_default().chunks_exact(2);
    let flags = pairs().find(|pair| pair[0] == FLAGS).map_or(0, |pair| pair[1]);
    let others = pairs().filter(|pair| pair[0] != FLAGS).flatten().copied();
    let changed: Vec<_> = others.chain([FLAGS, flags | CL_QUEUE_PROFILING_ENABLE, 0]).collect();
    // The host cannot enqueue on a queue that lives on the device.
    let asked = asked.filter(|_| flags & CL_QUEUE_ON_DEVICE == 0);
    // SAFETY: the arguments are the program's, but for a list that ends in a zero and outlives the call.
    unsafe {
        let list = if asked.is_some() { changed.as_ptr() } else { properties };
        let queue = next!(clCreateCommandQueueWithProperties(context, device, list, error));
        let queue = queue.filter(|queue| !queue.is_null());
        queue.inspect(|&queue| guarded(|| note(queue, device, flags, asked))).unwrap_or(null_mut())
    }
}

unsafe extern "C" fn clGetCommandQueueInfo(
    queue: cl_command_queue,
    name: cl_command_queue_info,
    room: usize,
    place: *mut c_void,
    bytes: *mut usize,
) -> cl_int {
    // SAFETY: the arguments are the program's, and a value is changed only where the driver has just written one.
    unsafe {
        let pass = |room, place, bytes| next!(clGetCommandQueueInfo(queue, name, room, place, bytes));
        let is_changed = [CL_QUEUE_PROPERTIES, CL_QUEUE_PROPERTIES_ARRAY].contains(&name);
        let asked = guarded(|| find(Some(queue).filter(|_| is_changed)?)?.asked);
        match asked.filter(|_| pass(0, null_mut(), &mut 0) == Some(CL_SUCCESS)) {
            Some(list) if name == CL_QUEUE_PROPERTIES_ARRAY => answer(&*list, room, place, bytes),
            Some(_) => {
                let flags = info!(clGetCommandQueueInfo(queue, name) as cl_command_queue_properties).unwrap_or(0);
                answer(&(flags & !CL_QUEUE_PROFILING_ENABLE), room, place, bytes)
            }
            None => pass(room, place, bytes).unwrap_or(CL_INVALID_OPERATION),
        }
    }
}

unsafe extern "C" fn clGetEventProfilingInfo(
    event: cl_event,
    name: cl_profiling_info,
    room: usize,
    place: *mut c_void,
    bytes: *mut usize,
) -> cl_int {
    // SAFETY: the arguments are the program's.
    unsafe {
        match guarded(|| find(info!(clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE) as cl_command_queue)?)?.asked) {
            Some(_) => CL_PROFILING_INFO_NOT_AVAILABLE,
            None => next!(clGetEventProfilingInfo(event, name, room, place, bytes)).unwrap_or(CL_INVALID_OPERATION),
        }
    }
}
