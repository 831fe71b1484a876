//! The limits that hold for every wire frame.

/// The most that a payload may hold, before or after compression. The fullest activity batch takes 1.5 MiB.
pub const MAX_PAYLOAD_BYTES: usize = 2 << 20;

/// This is 36 years of uptime. Sums and differences of a few such times fit an `i64`.
pub(crate) const MAX_TIME_NS: u64 = 1 << 60;
