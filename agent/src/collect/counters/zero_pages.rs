//! Gives the system back the pages that a library has only filled with zeros. They still read as zeros afterwards.
//!
//! As it is loaded, libnvperf_host writes 100 MiB of tables, of which two thirds are empty.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use nix::libc;

/// Releases the zero pages in the `.bss` of each loaded library whose path holds `name`.
///
/// # Safety
/// No other thread may use those libraries meanwhile.
pub(super) unsafe fn release_in_library(name: &str) {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _size_bytes: usize, name: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that it keeps loaded meanwhile, and passes on the name from below.
        let (object, name, path, segments) = unsafe {
            let object = &*object;
            let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object, *name.cast::<&str>(), CStr::from_ptr(object.dlpi_name), segments)
        };
        let is_data =
            |segment: &&libc::Elf64_Phdr| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W != 0;
        for segment in segments.iter().filter(is_data).filter(|_| path.to_string_lossy().contains(name)) {
            let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
            // SAFETY: past the file's end a segment is private and anonymous, and the caller vouches that it is unused.
            unsafe { release(start + segment.p_filesz as usize..start + segment.p_memsz as usize) };
        }
        0
    }

    // SAFETY: the name outlives the call, and has the type that `visit` expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw const name).cast_mut().cast()) };
}

/// # Safety
/// The whole pages among `addresses` must be private, anonymous memory that nothing else uses meanwhile.
unsafe fn release(addresses: Range<usize>) {
    let page_bytes = rustix::param::page_size();
    for page in addresses.start.div_ceil(page_bytes)..addresses.end / page_bytes {
        let start = with_exposed_provenance_mut::<u64>(page * page_bytes);
        // SAFETY: the caller vouches for the page. Such a page reads as zeros once it is dropped, so nothing changes.
        unsafe {
            if std::slice::from_raw_parts(start, page_bytes / 8).iter().all(|&word| word == 0) {
                libc::madvise(start.cast(), page_bytes, libc::MADV_DONTNEED);
            }
        }
    }
}
