//! Where the program's code lies, and the unwinding of a stack through it.
//!
//! The list comes from `/proc` and not from the loader: a child that is forked while the loader's lock is held would
//! hang at its first exception.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder, UnwinderNative};

use super::native::{Library, Mapping, Table};
use super::perf::Registers;
use super::stack::{Call, MAX_CALLS, Stack};

/// PyTorch maps about 300 libraries.
const MAX_MAPPINGS: usize = 8192;

/// Reading the list takes milliseconds in a large program, so an unknown address causes that only so often.
const REFRESH_PAUSE_NS: u64 = 250_000_000;

#[derive(Default)]
pub(super) struct Mappings {
    /// In order of address, each with its library once a stack has had it.
    mappings: Vec<(Mapping, Option<Arc<Library>>)>,
    unwinder: UnwinderNative<Table, MayAllocateDuringUnwind>,
    cache: CacheNative<MayAllocateDuringUnwind>,
    refreshed_ns: u64,
    /// The size of all libraries' code when the list was read.
    code_size: Option<String>,
}

fn parse(line: &str) -> Option<Mapping> {
    let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    fields.next().filter(|permissions| permissions.contains('x'))?;
    Some(Mapping {
        addresses: hexadecimal(start)?..hexadecimal(end)?,
        file_offset: hexadecimal(fields.next()?)?,
        inode: fields.nth(1)?.parse().ok()?,
        path: fields.next().unwrap_or_default().trim_start().to_owned(),
    })
}

fn code_size() -> Option<String> {
    let status = std::fs::read("/proc/self/status").ok()?;
    String::from_utf8_lossy(&status).lines().find(|line| line.starts_with("VmLib:")).map(str::to_owned)
}

#[cfg(target_arch = "aarch64")]
fn for_unwinder(Registers { frame_pointer, link, stack_pointer, .. }: Registers) -> UnwindRegsNative {
    // Pointer authentication signs the bits above the 48 of an address.
    let mask = framehop::aarch64::PtrAuthMask(u64::MAX >> 16);
    UnwindRegsNative::new_with_ptr_auth_mask(mask, link, stack_pointer, frame_pointer)
}

#[cfg(target_arch = "x86_64")]
fn for_unwinder(Registers { frame_pointer, stack_pointer, program_counter, .. }: Registers) -> UnwindRegsNative {
    UnwindRegsNative::new(program_counter, stack_pointer, frame_pointer)
}

impl Mappings {
    /// Reads the list again if libraries have been loaded or unloaded. Returns whether they have.
    pub(super) fn follow_changes(&mut self, now_ns: u64) -> bool {
        let code_size = code_size();
        let has_changed = code_size != self.code_size || self.mappings.is_empty();
        if has_changed {
            self.code_size = code_size;
            self.refresh(now_ns);
        }
        has_changed
    }

    fn refresh(&mut self, now_ns: u64) {
        self.refreshed_ns = now_ns;
        let Ok(file) = std::fs::File::open("/proc/self/maps") else { return };
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        let mappings = lines.filter_map(|line| parse(&String::from_utf8_lossy(&line))).take(MAX_MAPPINGS);
        let with_library = |mapping: Mapping| {
            let known = self.index_of(mapping.addresses.start).filter(|&index| self.mappings[index].0 == mapping);
            (mapping, known.and_then(|index| self.mappings[index].1.take()))
        };
        let mappings = mappings.map(with_library).collect();
        for (gone, _) in std::mem::replace(&mut self.mappings, mappings).iter().filter(|(_, it)| it.is_some()) {
            self.unwinder.remove_module(gone.addresses.start);
        }
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        let index = self.mappings.partition_point(|(mapping, _)| mapping.addresses.end <= address);
        self.mappings.get(index)?.0.addresses.contains(&address).then_some(index)
    }

    fn library(&mut self, index: usize) -> Arc<Library> {
        let (mapping, library) = &mut self.mappings[index];
        Arc::clone(library.get_or_insert_with(|| {
            let library = Library::load(mapping);
            self.unwinder.add_module(library.for_unwinder());
            Arc::new(library)
        }))
    }

    /// The libraries that may hold Python's interpreter: the program itself, and those that are named for it.
    pub(super) fn python_candidates(&mut self) -> Vec<Arc<Library>> {
        let program = std::fs::read_link("/proc/self/exe").unwrap_or_default();
        let is_candidate = |path: &str| program.as_os_str() == path || path.contains("/libpython3");
        let indexes = (0..self.mappings.len()).filter(|&index| is_candidate(&self.mappings[index].0.path));
        Vec::from_iter(indexes).into_iter().map(|index| self.library(index)).collect()
    }

    /// Unwinds a stack. `read` gives the word at an address of it.
    pub(super) fn unwind(
        &mut self,
        registers: Registers,
        now_ns: u64,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Stack {
        let mut stack = Stack { calls: Vec::new(), is_cut: true };
        let mut address = FrameAddress::InstructionPointer(registers.program_counter);
        let (mut registers, mut read) = (for_unwinder(registers), |address| read(address).ok_or(()));
        while stack.calls.len() < MAX_CALLS {
            // Only the first address is sure to be code. A later one may be the result of a missing table.
            let is_new_code = stack.calls.is_empty() && self.index_of(address.address()).is_none();
            if is_new_code && now_ns >= self.refreshed_ns + REFRESH_PAUSE_NS {
                self.refresh(now_ns);
            }
            let Some(index) = self.index_of(address.address_for_lookup()) else { break };
            let library = self.library(index);
            let in_file = address.address_for_lookup().wrapping_sub(library.bias);
            stack.calls.push(Call::Native(library, in_file));
            let Ok(caller) = self.unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read) else {
                break;
            };
            match caller.and_then(FrameAddress::from_return_address) {
                Some(caller) => address = caller,
                None => return Stack { is_cut: false, ..stack },
            }
        }
        stack
    }
}
