//! The callbacks through which CUPTI asks for empty buffers and delivers full ones.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use tegralens_protocol::{ActivityEncoder, NameId};

use super::buffers::BUFFERS;
use super::cupti::Cupti;
use super::other_profiler;
use super::records::{self, Record};
use crate::base::clock;
use crate::base::guard::guarded;
use crate::collect::collector::{self, Collector};

pub(crate) unsafe extern "C" fn request_buffer(buffer: *mut *mut u8, size_bytes: *mut usize, max_records: *mut usize) {
    // SAFETY: CUPTI passes three valid places to write to.
    unsafe {
        if !other_profiler::lend_buffer(buffer, size_bytes, max_records) {
            let (start, bytes) = guarded(|| Some(BUFFERS.lend(clock::monotonic_ns()))).unwrap_or((null_mut(), 0));
            (*buffer, *size_bytes, *max_records) = (start, bytes, 0);
        }
    }
}

pub(crate) unsafe extern "C" fn complete_buffer(
    context: *mut c_void,
    stream: u32,
    start: *mut u8,
    size_bytes: usize,
    valid_bytes: usize,
) {
    match guarded(|| Some(BUFFERS.is_lent(start))) {
        // SAFETY: the arguments are CUPTI's.
        Some(false) => unsafe { other_profiler::return_buffer(context, stream, start, size_bytes, valid_bytes) },
        Some(true) => drop(guarded(|| read_buffer(start, valid_bytes))),
        None => {}
    }
}

fn read_buffer(start: *mut u8, valid_bytes: usize) -> Option<()> {
    let cupti = Cupti::loaded()?;
    // The buffer counts as lent until the collector is locked, so whoever holds that lock knows what is still to come.
    let words = collector::collect(|collector| {
        let mut words = BUFFERS.take_back(start, valid_bytes)?;
        // SAFETY: `take_back` checked that the words cover these bytes, and CUPTI is done with them.
        let bytes = unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), valid_bytes) };
        let mut names = NameCache::new(|address| {
            // SAFETY: CUPTI owns a kernel record's name, and keeps it at least until this callback returns.
            unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(address)) }
        });
        let unread =
            cupti.for_each_record(bytes, |record| take_record(collector, record, cupti.release.version, &mut names));
        collector.count_unread(unread);
        Some(words)
    })?;
    BUFFERS.keep_spare(words);
    Some(())
}

fn take_record<'a>(
    collector: &mut Collector,
    bytes: &[u8],
    version: u32,
    names: &mut NameCache<impl Fn(usize) -> &'a CStr>,
) {
    collector.records += 1;
    match records::read(bytes, version, |address| names.id(address, &mut collector.outbox.encoder)) {
        Some(Record::Execution(execution)) => collector.take_execution(execution),
        Some(Record::Memory(change)) => collector.take_memory_change(change),
        None => {}
    }
    if collector.outbox.encoder.is_full() {
        collector.seal();
        names.forget();
    }
}

/// Caches the ids of the kernel names in one buffer, by their addresses. Reading and hashing a name of kilobytes
/// would be most of the work on a record.
struct NameCache<F> {
    read: F,
    by_address: [(usize, NameId); 64],
}

impl<'a, F: Fn(usize) -> &'a CStr> NameCache<F> {
    fn new(read: F) -> Self {
        Self { read, by_address: [(0, NameId(0)); _] }
    }

    fn id(&mut self, address: usize, encoder: &mut ActivityEncoder) -> NameId {
        if address == 0 {
            return encoder.name("(unnamed)");
        }
        let known = &mut self.by_address[(address >> 4 ^ address >> 10) % 64];
        if known.0 != address {
            *known = (address, encoder.name(&(self.read)(address).to_string_lossy()));
        }
        known.1
    }

    fn forget(&mut self) {
        self.by_address.fill((0, NameId(0)));
    }
}
