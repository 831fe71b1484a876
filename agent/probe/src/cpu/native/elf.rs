//! Reads the few parts of an ELF file that are needed. A symbol table can have tens of megabytes, so it is never held.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, Pod};

const SYMBOLS_PER_READ: usize = 4096;

/// Mangled names of templates reach a few KiB. A longer one counts as no name.
const MAX_NAME_BYTES: usize = 4096;

/// An ELF file, or the image of one in the program's memory.
pub(super) struct Elf {
    pub(super) file: File,
    /// Where in `file` it begins.
    start: u64,
    header: FileHeader64<LE>,
}

/// A table of symbols, and where its names lie.
pub(super) struct SymbolTable {
    offset: u64,
    count: usize,
    names_offset: u64,
}

impl Elf {
    pub(super) fn open(path: &std::path::Path, start: u64) -> Option<Self> {
        let file = File::open(path).ok()?;
        let header = *read_all::<FileHeader64<LE>>(&file, start, 1)?.first()?;
        (header.e_ident.magic == elf::ELFMAG).then_some(Self { file, start, header })
    }

    pub(super) fn read<T: Pod>(&self, offset: u64, count: usize) -> Option<Vec<T>> {
        read_all(&self.file, self.start.checked_add(offset)?, count)
    }

    pub(super) fn segments(&self) -> Option<Vec<ProgramHeader64<LE>>> {
        self.read(self.header.e_phoff.get(LE), self.header.e_phnum.get(LE).into())
    }

    /// The full table, or else that of the exported symbols, which is all that a stripped file has.
    pub(super) fn symbol_table(&self) -> Option<SymbolTable> {
        self.table_of_type(elf::SHT_SYMTAB).or_else(|| self.exported_symbols())
    }

    pub(super) fn exported_symbols(&self) -> Option<SymbolTable> {
        self.table_of_type(elf::SHT_DYNSYM)
    }

    fn table_of_type(&self, wanted: elf::SectionType) -> Option<SymbolTable> {
        let sections: Vec<SectionHeader64<LE>> =
            self.read(self.header.e_shoff.get(LE), self.header.e_shnum.get(LE).into())?;
        let table = sections.iter().find(|section| section.sh_type.get(LE) == wanted)?;
        Some(SymbolTable {
            offset: table.sh_offset.get(LE),
            count: table.sh_size.get(LE) as usize / size_of::<Sym64<LE>>(),
            names_offset: sections.get(table.sh_link.get(LE) as usize)?.sh_offset.get(LE),
        })
    }

    /// Passes each symbol that the file defines to `visit`.
    pub(super) fn scan(&self, table: &SymbolTable, visit: &mut dyn FnMut(&Sym64<LE>)) -> Option<()> {
        for first in (0..table.count).step_by(SYMBOLS_PER_READ) {
            let offset = table.offset.checked_add((first * size_of::<Sym64<LE>>()) as u64)?;
            let symbols: Vec<Sym64<LE>> = self.read(offset, SYMBOLS_PER_READ.min(table.count - first))?;
            symbols.iter().filter(|symbol| symbol.st_shndx.get(LE) != elf::SHN_UNDEF).for_each(&mut *visit);
        }
        Some(())
    }

    pub(super) fn name_of(&self, table: &SymbolTable, symbol: &Sym64<LE>) -> Option<String> {
        let mut bytes = [0; MAX_NAME_BYTES];
        let offset = self.start.checked_add(table.names_offset)?.checked_add(symbol.st_name.get(LE).into())?;
        let length = self.file.read_at(&mut bytes, offset).ok()?;
        Some(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_string_lossy().into_owned())
    }
}

fn read_all<T: Pod>(file: &File, offset: u64, count: usize) -> Option<Vec<T>> {
    let mut bytes = vec![0; count * size_of::<T>()];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(object::pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
}
