//! Calls the next layer's functions, and answers queries as OpenCL does.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS, cl_int};

pub(crate) use opencl_sys::cl_icd::cl_icd_dispatch as Dispatch;

/// The next layer's table, or the loader's.
pub(super) static TARGET: OnceLock<Dispatch> = OnceLock::new();

/// Calls a function of the next layer, or gives `None` if that lacks it.
macro_rules! next {
    ($name:ident($($argument:expr),* $(,)?)) => {
        super::dispatch::TARGET.get().and_then(|target| target.$name).map(|function| function($($argument),*))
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

pub(super) use {info, next};

/// A text from `get`, which takes a size, a place for the text and a place for its size, as each `clGet…Info` does.
pub(super) fn text<T>(
    get: impl Fn(usize, *mut c_void, *mut usize) -> Option<cl_int>,
    take: impl FnOnce(&str) -> T,
) -> Option<T> {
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

/// Returns `value` as each `clGet…Info` does.
///
/// # Safety
/// `place` must be null or have room for `room_bytes`, and `bytes_place` null or valid.
pub(crate) unsafe fn answer<T: ?Sized>(
    value: &T,
    room_bytes: usize,
    place: *mut c_void,
    bytes_place: *mut usize,
) -> cl_int {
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

/// Puts the functions of these names into the table, where the next layer has them too.
macro_rules! replace {
    ($table:ident: $($name:ident),* $(,)?) => {
        $($table.$name = $table.$name.and(Some($name));)*
    };
}

pub(super) use replace;
