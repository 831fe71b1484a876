//! The three perf events that the sampler uses, and their rings. All of this is in Linux 4.9.
//!
//! A ring's mapping keeps its event alive, so no file stays open, and a forked child inherits neither.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as linux, perf_event_attr, perf_event_mmap_page};

/// How much of a running thread's stack Linux copies. PyTorch's convolutions need about half of it.
const STACK_BYTES: u32 = 32 << 10;

/// The bits of the frame pointer, the link register if there is one, the stack pointer and the program counter.
const REGISTER_MASK: u64 = if cfg!(target_arch = "aarch64") { 0b1111 << 29 } else { 0b111 << 6 };

/// What unwinding starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Registers {
    pub(super) frame_pointer: u64,
    pub(super) link: u64,
    pub(super) stack_pointer: u64,
    pub(super) program_counter: u64,
}

impl Registers {
    /// A register that is not known. It is no address, and not 0, which would read as the stack's end.
    pub(super) const UNKNOWN: u64 = 8;
}

/// One record of a ring, whose fields are taken from the front.
pub(super) struct Record<'a> {
    pub(super) kind: u32,
    flags: u16,
    rest: &'a [u8],
}

impl<'a> Record<'a> {
    pub(super) const SAMPLE: u32 = linux::PERF_RECORD_SAMPLE;
    pub(super) const LOST: u32 = linux::PERF_RECORD_LOST;
    pub(super) const NAME: u32 = linux::PERF_RECORD_COMM;
    pub(super) const THREAD_SWITCH: u32 = linux::PERF_RECORD_SWITCH;
    pub(super) const CORE_SWITCH: u32 = linux::PERF_RECORD_SWITCH_CPU_WIDE;

    /// Splits bytes that were copied from a ring, up to the first record that is not whole.
    pub(super) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let header = u64::from_le_bytes(*bytes.first_chunk()?);
            let rest = bytes.split_off(..(header >> 48) as usize)?.get(8..)?;
            Some(Self { kind: header as u32, flags: (header >> 32) as u16, rest })
        })
    }

    pub(super) fn is_leaving(&self) -> bool {
        u32::from(self.flags) & linux::PERF_RECORD_MISC_SWITCH_OUT != 0
    }

    /// Linux tells this from 4.17 on.
    pub(super) fn is_preempted(&self) -> bool {
        u32::from(self.flags) & linux::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0
    }

    pub(super) fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.rest.split_off(..8)?.try_into().ok()?))
    }

    pub(super) fn halves(&mut self) -> Option<(u32, u32)> {
        self.word().map(|word| (word as u32, (word >> 32) as u32))
    }

    pub(super) fn text(&self) -> Option<String> {
        Some(std::ffi::CStr::from_bytes_until_nul(self.rest).ok()?.to_string_lossy().into_owned())
    }

    pub(super) fn registers(&mut self) -> Option<Registers> {
        self.word().filter(|&abi| abi == u64::from(linux::PERF_SAMPLE_REGS_ABI_64))?;
        let frame_pointer = self.word()?;
        let link = if cfg!(target_arch = "aarch64") { self.word()? } else { Registers::UNKNOWN };
        Some(Registers { frame_pointer, link, stack_pointer: self.word()?, program_counter: self.word()? })
    }

    /// The part of the stack that Linux could copy, from the stack pointer up.
    pub(super) fn stack(&mut self) -> Option<&'a [u8]> {
        let room_bytes = self.word()? as usize;
        let room = self.rest.split_off(..room_bytes)?;
        room.get(..self.word()? as usize)
    }
}

pub(super) struct Ring {
    map: MmapRaw,
    data_bytes: usize,
}

fn software_event(event: u32, fields: u32) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: linux::PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: event.into(),
        sample_type: fields.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    if fields & linux::PERF_SAMPLE_REGS_USER != 0 {
        attributes.sample_regs_user = REGISTER_MASK;
    }
    attributes
}

impl Ring {
    /// A sample for each `period_ns` that a thread runs: its time, registers and stack.
    pub(super) fn of_stacks(thread: u32, period_ns: u64, sees_kernel: bool, data_bytes: usize) -> io::Result<Self> {
        let fields = linux::PERF_SAMPLE_TIME | linux::PERF_SAMPLE_REGS_USER | linux::PERF_SAMPLE_STACK_USER;
        let mut attributes = software_event(linux::PERF_COUNT_SW_TASK_CLOCK, fields);
        attributes.__bindgen_anon_1.sample_period = period_ns;
        attributes.sample_stack_user = STACK_BYTES;
        attributes.set_exclude_kernel((!sees_kernel).into());
        Self::open(attributes, thread as i32, -1, data_bytes)
    }

    /// A record with the time and the core for each switch of a thread. With `sees_kernel`, each switch away also has a
    /// sample of the registers. The stack is left out, since that of a sleeping thread can be read later.
    pub(super) fn of_thread_switches(thread: u32, sees_kernel: bool) -> io::Result<Self> {
        let fields = linux::PERF_SAMPLE_TIME | linux::PERF_SAMPLE_CPU | linux::PERF_SAMPLE_REGS_USER;
        let event = if sees_kernel { linux::PERF_COUNT_SW_CONTEXT_SWITCHES } else { linux::PERF_COUNT_SW_DUMMY };
        let mut attributes = software_event(event, fields);
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.set_context_switch(1);
        attributes.set_exclude_kernel((!sees_kernel).into());
        Self::open(attributes, thread as i32, -1, 32 << 10)
    }

    /// A record with the thread and the time for each switch and each new name on a core. The newest overwrite the
    /// oldest, so this costs the sampler nothing until it looks.
    pub(super) fn of_core_switches(core: u32) -> io::Result<Self> {
        let mut attributes =
            software_event(linux::PERF_COUNT_SW_DUMMY, linux::PERF_SAMPLE_TID | linux::PERF_SAMPLE_TIME);
        attributes.set_context_switch(1);
        attributes.set_comm(1);
        attributes.set_write_backward(1);
        Self::open(attributes, -1, core as i32, 32 << 10)
    }

    fn open(mut attributes: perf_event_attr, thread: i32, core: i32, data_bytes: usize) -> io::Result<Self> {
        let flags = linux::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are whole and have their size set.
        let file = unsafe { perf_event_open_sys::perf_event_open(&raw mut attributes, thread, core, -1, flags) };
        if file < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the file has just been opened, and has no other owner.
        let file = unsafe { OwnedFd::from_raw_fd(file) };
        let data_bytes = data_bytes.max(rustix::param::page_size());
        let mut options = MmapOptions::new();
        options.len(rustix::param::page_size() + data_bytes);
        // Linux overwrites a ring whose reader cannot write how far it has come.
        let overwrites = attributes.write_backward() == 1;
        let map = if overwrites { options.map_raw_read_only(&file) } else { options.map_raw(&file) }?;
        Ok(Self { map, data_bytes })
    }

    fn header(&self) -> *mut perf_event_mmap_page {
        self.map.as_mut_ptr().cast()
    }

    fn head(&self) -> u64 {
        // SAFETY: the first page is the header, and this field is aligned.
        let head = unsafe { (&raw const (*self.header()).data_head).read_volatile() };
        // This pairs with the barrier between Linux's writing of a record and of the head.
        std::sync::atomic::fence(Ordering::Acquire);
        head
    }

    fn tail(&self) -> &AtomicU64 {
        // SAFETY: the field is aligned and lives as long as the mapping, which is writable in each ring that has a tail.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.header()).data_tail) }
    }

    fn append(&self, position: u64, length: usize, out: &mut Vec<u8>) {
        let (start, length) = ((position % self.data_bytes as u64) as usize, length.min(self.data_bytes));
        let first_bytes = length.min(self.data_bytes - start);
        out.reserve(length);
        for (offset, bytes) in [(start, first_bytes), (0, length - first_bytes)] {
            // SAFETY: the data lies at the mapping's end, both parts lie within it, and `out` has room for them.
            unsafe {
                let data = self.map.as_ptr().add(self.map.len() - self.data_bytes + offset);
                data.copy_to_nonoverlapping(out.as_mut_ptr().add(out.len()), bytes);
                out.set_len(out.len() + bytes);
            }
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.head() != self.tail().load(Ordering::Relaxed)
    }

    /// Appends the new records to `out`. Returns whether the ring was so full that later ones may have been lost.
    pub(super) fn take(&mut self, out: &mut Vec<u8>) -> bool {
        const SMALL_RECORD_BYTES: usize = 128;

        let (tail, head) = (self.tail().load(Ordering::Relaxed), self.head());
        let length = head.wrapping_sub(tail) as usize;
        self.append(tail, length, out);
        // Linux reads the tail before it reuses the room.
        self.tail().store(head, Ordering::Release);
        length + SMALL_RECORD_BYTES > self.data_bytes
    }

    /// Copies the records of a ring that is overwritten, the newest first.
    pub(super) fn newest_first(&self) -> Vec<u8> {
        const UNFINISHED_BYTES: usize = 1024;

        let (head, mut bytes) = (self.head(), Vec::new());
        self.append(head, head.wrapping_neg() as usize, &mut bytes);
        // What Linux has written meanwhile has replaced the oldest of the copy.
        let written_bytes = head.wrapping_sub(self.head()) as usize;
        bytes.truncate((self.data_bytes - UNFINISHED_BYTES).saturating_sub(written_bytes));
        bytes
    }
}
