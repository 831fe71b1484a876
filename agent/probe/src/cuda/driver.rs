//! The questions that the probe asks the CUDA driver. None of them needs a context or changes anything.
//!
//! None may be asked from one of CUPTI's callbacks, where a call into CUDA can hang.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use libloading::Library;
use tegralens_protocol::Device;

struct Driver {
    library: &'static Library,
    version: Option<unsafe extern "C" fn(*mut i32) -> u32>,
    attribute: Option<unsafe extern "C" fn(*mut i32, u32, i32) -> u32>,
}

static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| {
    // SAFETY: the driver is loaded already, since it called the probe, and the types are those of cuda.h.
    unsafe {
        let library: &Library = Box::leak(Box::new(Library::new("libcuda.so.1").ok()?));
        Some(Driver {
            library,
            version: library.get("cuDriverGetVersion").ok().map(|symbol| *symbol),
            attribute: library.get("cuDeviceGetAttribute").ok().map(|symbol| *symbol),
        })
    }
});

/// The driver's version as CUDA writes it: 12060 is 12.6.
pub(crate) fn version() -> Option<i32> {
    let (get, mut version) = (DRIVER.as_ref()?.version?, 0);
    // SAFETY: the pointer is to a local. This function works while the driver is starting.
    (unsafe { get(&raw mut version) } == 0).then_some(version)
}

/// Whether the driver is known not to have this function, so that no program can call it.
pub(crate) fn lacks(function: &str) -> bool {
    // SAFETY: the symbol is only looked up.
    DRIVER.as_ref().is_some_and(|driver| unsafe { driver.library.get::<unsafe extern "C" fn()>(function) }.is_err())
}

/// Asks for a GPU's limits. This works only once the driver has started.
pub(crate) fn device(id: u32) -> Option<Device> {
    /// Drivers before CUDA 11 cannot be asked, and each Jetson that runs them has this many.
    const BLOCKS_BEFORE_CUDA_11: u32 = 32;

    let get = DRIVER.as_ref()?.attribute?;
    let ask = |attribute: Attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to a local, and an unknown attribute or device is refused.
        (unsafe { get(&raw mut value, attribute as u32, id as i32) } == 0).then_some(value as u32)
    };
    Some(Device {
        id,
        compute_capability: [
            ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ],
        multiprocessors: ask(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_threads: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        max_blocks: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR).unwrap_or(BLOCKS_BEFORE_CUDA_11),
        registers: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
        shared_bytes: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        reserved_shared_bytes: ask(Attribute::CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK).unwrap_or(0),
    })
}
