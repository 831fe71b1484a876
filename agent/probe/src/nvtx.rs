//! NVTX's entry point, and the handlers that the probe gives it.
//!
//! They do not go through CUPTI, which keeps every name for good, garbles them in 11.4, and would have to be loaded for
//! a range that comes before CUDA starts. Each shared object that uses NVTX calls the entry once, on any thread.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;
use std::sync::Arc;

use crate::base::guard::guarded;
use crate::base::{environment, worker_thread};
use crate::collect::ranges::{self, MAX_NAME_BYTES};
use crate::collect::{registered_names, thread_names};

/// `NVTX_NO_PUSH_POP_TRACKING`, which is also what a program gets untraced.
const NO_DEPTH: c_int = -2;

/// `NvtxExportTableCallbacks`. A table is a list of places for handlers, by callback id.
#[repr(C)]
struct Callbacks {
    size_bytes: usize,
    module_table: unsafe extern "C" fn(u32, *mut *const *mut *const (), *mut u32) -> c_int,
}

/// `nvtxExtModuleInfo_t`, which describes one of NVTX's extensions.
#[repr(C)]
struct Extension {
    _version: u16,
    size_bytes: u16,
    id: u16,
    _compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// `nvtxExtModuleSegment_t`: places for handlers, by callback id.
#[repr(C)]
struct Segment {
    _id: usize,
    length: usize,
    places: *mut *const (),
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    _version: u16,
    size_bytes: u16,
    _category_to_payload: [u32; 7],
    message_type: i32,
    message: *const c_void,
}

/// What a program can give as a name: narrow text, wide text or attributes.
trait Message: Copy {
    /// Appends the name to `text`, if there is one.
    ///
    /// # Safety
    /// It must be null, or valid as NVTX's documentation demands.
    unsafe fn write(self, text: &mut Vec<u8>) -> Option<()>;
}

impl Message for *const c_char {
    unsafe fn write(self, text: &mut Vec<u8>) -> Option<()> {
        // SAFETY: the text is read no further than its end.
        let bytes = || unsafe { std::slice::from_raw_parts(self.cast(), libc::strnlen(self, MAX_NAME_BYTES)) };
        (!self.is_null()).then(|| text.extend_from_slice(bytes()))
    }
}

impl Message for *const u32 {
    unsafe fn write(self, text: &mut Vec<u8>) -> Option<()> {
        // SAFETY: the text is read no further than its end.
        let units = (0..MAX_NAME_BYTES).map(|index| unsafe { *self.add(index) }).take_while(|&unit| unit != 0);
        let letters = units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER));
        (!self.is_null()).then(|| text.extend_from_slice(letters.collect::<String>().as_bytes()))
    }
}

impl Message for *const Attributes {
    unsafe fn write(self, text: &mut Vec<u8>) -> Option<()> {
        // SAFETY: no field is read that lies past the size that the program gave, and the type says what the message
        // is.
        unsafe {
            (!self.is_null() && usize::from((*self).size_bytes) >= size_of::<Attributes>()).then_some(())?;
            match ((*self).message_type, (*self).message) {
                (1, narrow) => narrow.cast::<c_char>().write(text),
                (2, wide) => wide.cast::<u32>().write(text),
                (3, handle) => {
                    registered_names::registered(handle.addr()).map(|it| text.extend_from_slice(it.as_bytes()))
                }
                _ => None,
            }
        }
    }
}

/// Puts off reading a name until it is known where it goes.
fn later(message: impl Message) -> impl FnOnce(&mut Vec<u8>) -> Option<()> {
    // SAFETY: only the handlers call this, with what the program passed, and use it before they return.
    move |text| unsafe { message.write(text) }
}

fn read(message: impl Message) -> Option<Arc<str>> {
    let mut text = Vec::new();
    later(message)(&mut text).map(|()| String::from_utf8_lossy(&text).into())
}

extern "C" fn mark_in<M: Message>(domain: usize, message: M) {
    guarded(|| ranges::mark(domain, later(message)));
}

extern "C" fn start_in<M: Message>(domain: usize, message: M) -> u64 {
    guarded(|| ranges::start(domain, later(message)))
}

extern "C" fn end_in(_domain: usize, id: u64) {
    guarded(|| ranges::end(id));
}

extern "C" fn push_in<M: Message>(domain: usize, message: M) -> c_int {
    guarded(|| ranges::push(domain, later(message)));
    NO_DEPTH
}

extern "C" fn pop_in(domain: usize) -> c_int {
    guarded(|| ranges::pop(domain));
    NO_DEPTH
}

extern "C" fn register_in<M: Message>(_domain: usize, message: M) -> usize {
    guarded(|| read(message).map_or(0, registered_names::register))
}

extern "C" fn name_thread<M: Message>(thread: u32, message: M) {
    guarded(|| read(message).map(|name| thread_names::set_from_nvtx(thread, &name)));
}

extern "C" fn mark<M: Message>(message: M) {
    mark_in(0, message);
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    start_in(0, message)
}

extern "C" fn end(id: u64) {
    end_in(0, id);
}

extern "C" fn push<M: Message>(message: M) -> c_int {
    push_in(0, message)
}

extern "C" fn pop() -> c_int {
    pop_in(0)
}

extern "C" fn create_domain<M: Message>(message: M) -> usize {
    register_in(0, message)
}

/// Called by NVTX when `NVTX_INJECTION64_PATH` names this file. What gets no handler here does nothing.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
unsafe extern "C" fn InitializeInjectionNvtx2(export_table: unsafe extern "C" fn(u32) -> *const Callbacks) -> c_int {
    const CALLBACKS: u32 = 1;
    const CORE: u32 = 1;
    const DOMAINS: u32 = 5;
    type Ex = *const Attributes;
    type A = *const c_char;
    type W = *const u32;

    let core = [
        (1, mark::<Ex> as *const ()),
        (2, mark::<A> as _),
        (3, mark::<W> as _),
        (4, start::<Ex> as _),
        (5, start::<A> as _),
        (6, start::<W> as _),
        (7, end as _),
        (8, push::<Ex> as _),
        (9, push::<A> as _),
        (10, push::<W> as _),
        (11, pop as _),
        (14, name_thread::<A> as _),
        (15, name_thread::<W> as _),
    ];
    let domains = [
        (1, mark_in::<Ex> as *const ()),
        (2, start_in::<Ex> as _),
        (3, end_in as _),
        (4, push_in::<Ex> as _),
        (5, pop_in as _),
        (10, register_in::<A> as _),
        (11, register_in::<W> as _),
        (12, create_domain::<A> as _),
        (13, create_domain::<W> as _),
    ];
    guarded(|| {
        let asked = || environment::first_tracing(tegralens_protocol::TraceMode::Memory);
        if !worker_thread::has_started() && asked().is_ok_and(|tracing| tracing.sees_ranges()) {
            ranges::expect_recording();
        }
        // SAFETY: the layouts and the ids are those of NVTX's headers, and no id is used past the table's length.
        unsafe {
            let callbacks =
                export_table(CALLBACKS).as_ref().filter(|table| table.size_bytes >= size_of::<Callbacks>())?;
            for (module, handlers) in [(CORE, &core[..]), (DOMAINS, &domains)] {
                let (mut places, mut length) = (null(), 0);
                if (callbacks.module_table)(module, &raw mut places, &raw mut length) == 0 || places.is_null() {
                    continue;
                }
                for &(id, handler) in handlers.iter().filter(|(id, _)| *id < length as usize) {
                    (*places.add(id)).as_mut().into_iter().for_each(|place| *place = handler);
                }
            }
        }
        Some(1)
    })
    .unwrap_or(0)
}

extern "C" fn is_domain_enabled(_domain: usize) -> u8 {
    guarded(ranges::is_domain_enabled).into()
}

/// Called by NVTX for each extension that the program uses, after [`InitializeInjectionNvtx2`].
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: *const Extension) -> c_int {
    const PAYLOADS: u16 = 2;
    const IS_DOMAIN_ENABLED: usize = 7;

    // SAFETY: the layouts and the ids are those of NVTX's headers, and nothing is used past the sizes that it gives.
    guarded(|| unsafe {
        let extension = extension.as_ref().filter(|it| usize::from(it.size_bytes) >= size_of::<Extension>())?;
        let segment =
            extension.segments.as_ref().filter(|_| extension.id == PAYLOADS && extension.segment_count > 0)?;
        (segment.length > IS_DOMAIN_ENABLED && !segment.places.is_null())
            .then(|| *segment.places.add(IS_DOMAIN_ENABLED) = is_domain_enabled as *const ())
    });
    1
}
