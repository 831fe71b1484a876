//! A file whose code the program has mapped, with its unwinding tables.
#![allow(unsafe_code)]

use std::ops::{Deref, Range};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Module};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, UnwindSection};
use memmap2::{Mmap, MmapMut, MmapOptions};
use object::LittleEndian as LE;
use object::elf::{PF_X, PT_GNU_EH_FRAME, PT_LOAD, ProgramHeader64};
use tegralens_protocol::Origin;

use super::elf::Elf;
use super::names;

/// One executable line of `/proc/self/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::cpu) struct Mapping {
    pub(in crate::cpu) addresses: Range<u64>,
    pub(in crate::cpu) file_offset: u64,
    pub(in crate::cpu) inode: u64,
    /// The file, a name such as `[vdso]`, or nothing for code that the program has generated.
    pub(in crate::cpu) path: String,
}

/// A part of a file, in a mapping of our own: the program may unload its own at any time.
#[derive(Clone)]
pub(in crate::cpu) struct Table {
    bytes: Arc<Mmap>,
    address: u64,
}

impl Deref for Table {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(in crate::cpu) struct Library {
    pub(in crate::cpu) mapping: Mapping,
    /// The file's name without its directory.
    pub(super) name: String,
    pub(super) origin: Origin,
    /// What is added to an address of the file to get that in memory.
    pub(in crate::cpu) bias: u64,
    /// The device and the inode of the file that was first read. A file that has replaced it has other symbols.
    identity: Option<(u64, u64)>,
    /// `.eh_frame_hdr` and `.eh_frame`.
    tables: Option<(Table, Table)>,
}

impl Mapping {
    fn is_vdso(&self) -> bool {
        self.path == "[vdso]"
    }

    fn open(&self) -> Option<Elf> {
        if self.is_vdso() {
            return Elf::open("/proc/self/mem".as_ref(), self.addresses.start);
        }
        let is_program = || std::fs::read_link("/proc/self/exe").is_ok_and(|path| path.as_os_str() == &*self.path);
        let path = match self.path.ends_with(" (deleted)") {
            true if is_program() => "/proc/self/exe".into(),
            // This needs root.
            true => format!("/proc/self/map_files/{:x}-{:x}", self.addresses.start, self.addresses.end).into(),
            false => PathBuf::from(&self.path),
        };
        // Opening a device could change it.
        (path.is_absolute() && path.is_file()).then(|| Elf::open(&path, 0))?
    }

    fn table(&self, elf: &Elf, segments: &[ProgramHeader64<LE>], address: u64, length: Option<u64>) -> Option<Table> {
        let (segment, within) = segments.iter().filter(|it| it.p_type.get(LE) == PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr.get(LE))?;
            (within < segment.p_filesz.get(LE)).then_some((segment, within))
        })?;
        let offset = segment.p_offset.get(LE).checked_add(within)?;
        let length = length.unwrap_or(u64::MAX).min(segment.p_filesz.get(LE) - within);
        let bytes = if self.is_vdso() {
            let mut copy = MmapMut::map_anon(length as usize).ok()?;
            copy.copy_from_slice(&elf.read::<u8>(offset, length as usize)?);
            copy.make_read_only().ok()?
        } else {
            (offset.checked_add(length)? <= elf.file.metadata().ok()?.len()).then_some(())?;
            // SAFETY: the program has this part of the file mapped too, and would itself fail if the file were cut.
            unsafe { MmapOptions::new().offset(offset).len(length as usize).map(&elf.file) }.ok()?
        };
        Some(Table { bytes: Arc::new(bytes), address })
    }

    fn tables(&self, elf: &Elf, segments: &[ProgramHeader64<LE>]) -> Option<(Table, Table)> {
        let place = segments.iter().find(|segment| segment.p_type.get(LE) == PT_GNU_EH_FRAME)?;
        let index = self.table(elf, segments, place.p_vaddr.get(LE), Some(place.p_filesz.get(LE)))?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
        let parsed = EhFrameHdr::new(&index, gimli::LittleEndian).parse(&bases, 8).ok()?;
        let frames = self.table(elf, segments, parsed.eh_frame_ptr().direct().ok()?, None)?;
        Some((index, frames))
    }
}

fn identity(elf: &Elf) -> Option<(u64, u64)> {
    elf.file.metadata().ok().map(|file| (file.dev(), file.ino()))
}

impl Library {
    /// Reads what it can of the mapping's file. Without one, its addresses have only the mapping's name.
    pub(in crate::cpu) fn load(mapping: &Mapping) -> Self {
        let elf = mapping.open();
        let segments = elf.as_ref().and_then(Elf::segments).unwrap_or_default();
        let mapped = mapping.file_offset..mapping.file_offset + (mapping.addresses.end - mapping.addresses.start);
        let code = segments.iter().find(|segment| {
            let offset = segment.p_offset.get(LE);
            let is_mapped = offset < mapped.end && mapped.start < offset.saturating_add(segment.p_filesz.get(LE));
            segment.p_type.get(LE) == PT_LOAD && segment.p_flags.get(LE).contains(PF_X) && is_mapped
        });
        let shift = code.map_or(0, |code| code.p_offset.get(LE).wrapping_sub(code.p_vaddr.get(LE)));
        let (name, origin) = names::of_library(mapping.path.trim_end_matches(" (deleted)"));
        Self {
            mapping: mapping.clone(),
            name,
            origin,
            bias: mapping.addresses.start.wrapping_sub(mapping.file_offset).wrapping_add(shift),
            identity: elf.as_ref().and_then(identity),
            tables: elf.and_then(|elf| mapping.tables(&elf, &segments)),
        }
    }

    pub(super) fn open(&self) -> Option<Elf> {
        self.mapping.open().filter(|elf| identity(elf) == self.identity)
    }

    pub(in crate::cpu) fn for_unwinder(&self) -> Module<Table> {
        let mut sections = ExplicitModuleSectionInfo::<Table> {
            base_svma: 0,
            text_svma: None,
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma: None,
            unwind_info: None,
            eh_frame_svma: None,
            eh_frame: None,
            eh_frame_hdr_svma: None,
            eh_frame_hdr: None,
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        if let Some((index, frames)) = self.tables.clone() {
            let range = |table: &Table| Some(table.address..table.address + table.len() as u64);
            (sections.eh_frame_hdr_svma, sections.eh_frame_svma) = (range(&index), range(&frames));
            (sections.eh_frame_hdr, sections.eh_frame) = (Some(index), Some(frames));
        }
        Module::new(String::new(), self.mapping.addresses.clone(), self.bias, sections)
    }

    /// The addresses of the function around `address`. The unwinding tables have them also where symbols are stripped.
    pub(super) fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let (index, frames) = self.tables.as_ref()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.address).set_eh_frame(frames.address);
        let parsed = EhFrameHdr::new(index, gimli::LittleEndian).parse(&bases, 8).ok()?;
        let frames = EhFrame::new(frames, gimli::LittleEndian);
        let entry = parsed.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }

    /// Returns where in memory each of some symbols lies, of those that the library defines.
    pub(in crate::cpu) fn addresses_of<const COUNT: usize>(&self, names: [&str; COUNT]) -> [Option<u64>; COUNT] {
        let mut addresses = [None; COUNT];
        if let Some(elf) = self.open()
            && let Some(table) = elf.exported_symbols()
        {
            elf.scan(&table, &mut |symbol| {
                let name = elf.name_of(&table, symbol);
                if let Some(index) = names.iter().position(|wanted| Some(*wanted) == name.as_deref()) {
                    addresses[index] = Some(symbol.st_value.get(LE).wrapping_add(self.bias));
                }
            });
        }
        addresses
    }
}
