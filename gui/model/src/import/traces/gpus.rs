//! The limits of a GPU that occupancy needs, and that a trace does not list.

/// Returns what the driver adds to the shared memory of each block.
pub(in crate::import) fn reserved_shared_bytes([major, _]: [u32; 2]) -> u32 {
    if major >= 8 { 1024 } else { 0 }
}

/// Returns how many blocks a multiprocessor holds, where CUDA's programming guide is known to say so.
pub(in crate::import) fn max_blocks(compute_capability: [u32; 2]) -> Option<u32> {
    match compute_capability {
        [7, 5] | [8, 6 | 7] => Some(16),
        [8, 9] => Some(24),
        [5..=7, _] | [8..=10, 0] => Some(32),
        _ => None,
    }
}
