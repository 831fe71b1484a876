//! Redirects the rest of the program's calls from a library's functions to the probe's.
//!
//! No code is changed, only two kinds of table. The library's symbol table decides where `dlsym`, lazy binding and
//! libraries that load later arrive. The relocations of the libraries that are loaded hold the addresses that were
//! bound already. An address that the program has fetched with `dlsym` and kept is out of reach.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{null_mut, with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

/// One function of the library, and the one that is to be called in its place.
pub(crate) struct Redirection {
    pub(crate) name: &'static CStr,
    pub(crate) original: usize,
    pub(crate) replacement: usize,
}

/// # Safety
/// Each original must be a function of a library that stays loaded, and its replacement must take the same arguments.
pub(crate) unsafe fn redirect(redirections: &[Redirection]) -> io::Result<()> {
    let symbols: Vec<_> = redirections.iter().map(symbol_value_address).collect::<Result<_, _>>()?;
    for_each_object(|object| {
        for (&address, redirection) in symbols.iter().zip(redirections).filter(|(it, _)| object.contains(**it)) {
            // SAFETY: this is a symbol's value, which the loader adds to its library's base.
            unsafe { object.write(address, redirection.replacement.wrapping_sub(object.base)) }?;
        }
        Ok(())
    })?;
    // `dladdr1` waits for a `dlopen` on another thread, so no library is still being bound to the old symbols below.
    drop(redirections.first().map(symbol_value_address));
    for_each_object(|object| {
        for address in object.bound_addresses() {
            // SAFETY: the address is aligned, and the loader has written to it.
            let bound = unsafe { with_exposed_provenance::<usize>(address).read_volatile() };
            if let Some(redirection) = redirections.iter().find(|it| it.original == bound) {
                // SAFETY: it holds the original's address, and the caller vouches for the replacement.
                unsafe { object.write(address, redirection.replacement) }?;
            }
        }
        Ok(())
    })
}

fn symbol_value_address(redirection: &Redirection) -> io::Result<usize> {
    const RTLD_DL_SYMENT: c_int = 1;

    // SAFETY: `dladdr1` takes any address, and gives a name that lives as long as its library.
    let (symbol, is_named_so) = unsafe {
        let (mut found, mut symbol) = (std::mem::zeroed::<libc::Dl_info>(), null_mut::<c_void>());
        libc::dladdr1(with_exposed_provenance(redirection.original), &raw mut found, &raw mut symbol, RTLD_DL_SYMENT);
        (symbol, !symbol.is_null() && !found.dli_sname.is_null() && CStr::from_ptr(found.dli_sname) == redirection.name)
    };
    if is_named_so {
        Ok(symbol.expose_provenance() + std::mem::offset_of!(Elf64_Sym, st_value))
    } else {
        Err(io::Error::other(format!("{} has no symbol of its own", redirection.name.to_string_lossy())))
    }
}

/// The program's libraries, in the order in which they were loaded.
pub(crate) fn loaded_paths() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    drop(for_each_object(|object| {
        paths.push(OsStr::from_bytes(object.path.to_bytes()).into());
        Ok(())
    }));
    paths
}

/// The program, or one of its libraries.
struct Object<'a> {
    path: &'a CStr,
    base: usize,
    segments: &'a [Elf64_Phdr],
}

/// Visits the program and each library, and stops at the first error. The loader unloads nothing while this runs.
fn for_each_object<F: FnMut(&Object<'_>) -> io::Result<()>>(visit: F) -> io::Result<()> {
    unsafe extern "C" fn step<F: FnMut(&Object<'_>) -> io::Result<()>>(
        found: *mut dl_phdr_info,
        _size_bytes: usize,
        state: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a loaded object, whose name is text or null, and passes on the state from below.
        let (object, (visit, outcome)) = unsafe {
            let segments = std::slice::from_raw_parts((*found).dlpi_phdr, (*found).dlpi_phnum.into());
            let path = if (*found).dlpi_name.is_null() { c"" } else { CStr::from_ptr((*found).dlpi_name) };
            (Object { path, base: (*found).dlpi_addr as usize, segments }, &mut *state.cast::<(F, io::Result<()>)>())
        };
        *outcome = visit(&object);
        outcome.is_err().into()
    }

    let mut state = (visit, Ok(()));
    // SAFETY: the state outlives the call, and has the type that `step` expects.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut state).cast()) };
    state.1
}

impl Object<'_> {
    fn segments_of(&self, kind: u32) -> impl Iterator<Item = (std::ops::Range<usize>, u32)> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            (start..start + segment.p_memsz as usize, segment.p_flags)
        })
    }

    fn contains(&self, address: usize) -> bool {
        self.segments_of(libc::PT_LOAD).any(|(range, _)| range.contains(&address))
    }

    /// The value of one entry of its dynamic section.
    fn dynamic_entry(&self, tag: usize) -> Option<usize> {
        let (range, _) = self.segments_of(libc::PT_DYNAMIC).next()?;
        // SAFETY: the section is mapped, and is pairs of a tag and a value.
        let entries =
            unsafe { std::slice::from_raw_parts(with_exposed_provenance::<[usize; 2]>(range.start), range.len() / 16) };
        entries.iter().take_while(|[tag, _]| *tag != 0).find(|[found, _]| *found == tag).map(|[_, value]| *value)
    }

    /// The relocations in the table that these two tags give the address and the size of.
    fn relocations(&self, address_tag: usize, size_tag: usize) -> Option<&[[usize; 3]]> {
        let (address, size_bytes) = (self.dynamic_entry(address_tag)?, self.dynamic_entry(size_tag)?);
        // The loader adds the base to the addresses in a dynamic section only if it can write to that.
        let address = [address, self.base.wrapping_add(address)].into_iter().find(|&it| self.contains(it))?;
        // SAFETY: the table is mapped. On x86-64 and aarch64 an entry is a place, a symbol with a type, and an addend.
        Some(unsafe { std::slice::from_raw_parts(with_exposed_provenance(address), size_bytes / 24) })
    }

    /// Each place at which the loader writes the address of a symbol.
    fn bound_addresses(&self) -> impl Iterator<Item = usize> {
        const DT_PLTRELSZ: usize = 2;
        const DT_RELA: usize = 7;
        const DT_RELASZ: usize = 8;
        const DT_JMPREL: usize = 23;
        const DT_RELACOUNT: usize = 0x6fff_fff9;

        let of_calls = self.relocations(DT_JMPREL, DT_PLTRELSZ).unwrap_or_default();
        // The relocations that need no symbol come first. They are skipped, since PyTorch has hundreds of thousands.
        let without_symbol = self.dynamic_entry(DT_RELACOUNT).unwrap_or(0);
        let of_data = self.relocations(DT_RELA, DT_RELASZ).unwrap_or_default().iter().skip(without_symbol);
        let with_symbol = of_calls.iter().chain(of_data).filter(|[_, symbol_and_type, _]| symbol_and_type >> 32 != 0);
        with_symbol.map(|[offset, ..]| self.base.wrapping_add(*offset)).filter(|address| address.is_multiple_of(8))
    }

    /// The protection that the loader has given the page of `address`.
    fn protection(&self, address: usize, page_bytes: usize) -> c_int {
        // The loader protects whole pages only, so the last part of this segment stays writable.
        let is_made_read_only = self
            .segments_of(libc::PT_GNU_RELRO)
            .any(|(range, _)| (range.start..range.end - range.end % page_bytes).contains(&address));
        let segment = self.segments_of(libc::PT_LOAD).find(|(range, _)| range.contains(&address));
        let flags = segment.filter(|_| !is_made_read_only).map_or(0, |(_, flags)| flags);
        let if_flagged = |flag, protection| if flags & flag == 0 { 0 } else { protection };
        libc::PROT_READ | if_flagged(libc::PF_W, libc::PROT_WRITE) | if_flagged(libc::PF_X, libc::PROT_EXEC)
    }

    /// Writes one word. The page keeps all of its rights meanwhile, since other threads may be reading the word or
    /// running code beside it.
    ///
    /// # Safety
    /// `address` must be that of an aligned word in this object, and `value` fit to stand there.
    unsafe fn write(&self, address: usize, value: usize) -> io::Result<()> {
        let page_bytes = rustix::param::page_size();
        let protection = self.protection(address, page_bytes);
        let protect = |protection| {
            let page = with_exposed_provenance_mut(address - address % page_bytes);
            // SAFETY: the page is mapped, and loses no right that the loader gave it.
            let code = unsafe { libc::mprotect(page, page_bytes, protection) };
            if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        };
        protect(protection | libc::PROT_WRITE)?;
        // SAFETY: the caller vouches for the word, which is writable now. Relaxed: a reader may use either value.
        unsafe { AtomicUsize::from_ptr(with_exposed_provenance_mut(address)) }.store(value, Ordering::Relaxed);
        protect(protection)
    }
}
