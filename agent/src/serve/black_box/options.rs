//! What the owner can choose about the black box.

/// What a black box keeps.
#[derive(Clone, Copy, Debug)]
pub struct BlackBoxOptions {
    /// The most that all of its files may take together.
    pub size_bytes: u64,
    /// Whether it keeps each single kernel, in place of totals by the second.
    pub keeps_all_kernels: bool,
}

impl BlackBoxOptions {
    /// The smallest size, which has room for some files of a few chunks.
    pub const MIN_SIZE_BYTES: u64 = 256 << 10;
}
