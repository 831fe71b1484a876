//! Reads the program's memory while it changes. An address that is not mapped gives `None`.
//!
//! This goes through `/proc/self/mem` and not `process_vm_readv`, for which a system call filter may kill the program.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI32, Ordering};

/// No page is smaller, so a block is either mapped whole or not at all.
const BLOCK_BYTES: usize = 4096;
const KEPT_BLOCKS: usize = 16;

/// The open file, for a forked child to close. Relaxed ordering is enough, since the child has one thread.
static OPEN_FILE: AtomicI32 = AtomicI32::new(-1);

pub(crate) fn take_open_file() -> Option<RawFd> {
    Some(OPEN_FILE.swap(-1, Ordering::Relaxed)).filter(|&file| file >= 0)
}

/// Keeps the blocks that it has read until [`forget`](Self::forget), so that neighbouring values cost one system call
/// and are from one moment.
pub(super) struct OwnMemory {
    /// This is `None` in a program that has changed its user, whose memory Linux closes.
    file: Option<File>,
    addresses: [Option<u64>; KEPT_BLOCKS],
    blocks: Vec<[u8; BLOCK_BYTES]>,
    next_place: usize,
}

impl OwnMemory {
    pub(super) fn open() -> Self {
        let file = File::open("/proc/self/mem").ok();
        OPEN_FILE.store(file.as_ref().map_or(-1, File::as_raw_fd), Ordering::Relaxed);
        Self { file, addresses: [None; KEPT_BLOCKS], blocks: vec![[0; BLOCK_BYTES]; KEPT_BLOCKS], next_place: 0 }
    }

    pub(super) fn is_readable(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn forget(&mut self) {
        self.addresses = [None; KEPT_BLOCKS];
    }

    fn block(&mut self, address: u64) -> Option<&[u8; BLOCK_BYTES]> {
        if let Some(place) = self.addresses.iter().position(|kept| *kept == Some(address)) {
            return Some(&self.blocks[place]);
        }
        let place = self.next_place;
        (self.addresses[place], self.next_place) = (None, (place + 1) % KEPT_BLOCKS);
        self.file.as_ref()?.read_exact_at(&mut self.blocks[place], address).ok()?;
        self.addresses[place] = Some(address);
        Some(&self.blocks[place])
    }

    pub(super) fn read(&mut self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let within = (address % BLOCK_BYTES as u64) as usize;
            let part = bytes.split_off_mut(..bytes.len().min(BLOCK_BYTES - within))?;
            part.copy_from_slice(&self.block(address - within as u64)?[within..within + part.len()]);
            address += part.len() as u64;
        }
        Some(())
    }

    fn field<const BYTES: usize>(&mut self, base: u64, offset: u64) -> Option<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.read(base.checked_add(offset)?, &mut bytes).map(|()| bytes)
    }

    pub(super) fn u64_at(&mut self, base: u64, offset: u64) -> Option<u64> {
        self.field(base, offset).map(u64::from_ne_bytes)
    }

    pub(super) fn u32_at(&mut self, base: u64, offset: u64) -> Option<u32> {
        self.field(base, offset).map(u32::from_ne_bytes)
    }

    pub(super) fn u8_at(&mut self, base: u64, offset: u64) -> Option<u8> {
        self.field(base, offset).map(u8::from_ne_bytes)
    }
}

impl Drop for OwnMemory {
    fn drop(&mut self) {
        let own = self.file.as_ref().map_or(-1, File::as_raw_fd);
        let _ = OPEN_FILE.compare_exchange(own, -1, Ordering::Relaxed, Ordering::Relaxed);
    }
}
