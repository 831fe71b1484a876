//! What a program has allocated through CUDA or OpenCL, and what it could not get.
//!
//! Each wire frame stands alone: it holds levels and running counts, not differences, so a hole or a late start costs
//! only its own part of the curve.

use bincode::{Decode, Encode};

use crate::error::{DecodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::limits::MAX_TIME_NS;
use crate::payload::Payload;

/// How memory was allocated. As a number it indexes the arrays of [`CudaMemory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    /// `cudaMalloc`.
    Device,
    /// `cudaMallocHost` and `cudaHostAlloc`.
    Pinned,
    /// `cudaMallocManaged`.
    Managed,
    /// CUDA arrays.
    Array,
    /// The pools behind `cudaMallocAsync`, with what they keep for later.
    Pool,
    /// `cuMemMap`.
    Mapped,
    /// The variables of modules.
    Static,
}

impl MemoryKind {
    /// All, in their order.
    pub const ALL: [Self; 7] =
        [Self::Device, Self::Pinned, Self::Managed, Self::Array, Self::Pool, Self::Mapped, Self::Static];

    /// The kind's name in JSON.
    pub fn name(self) -> &'static str {
        ["device", "pinned", "managed", "array", "pool", "mapped", "static"][self as usize]
    }
}

/// What is held from a moment on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct MemoryLevel {
    /// When the level was reached, on the board's monotonic clock.
    pub time_ns: u64,
    /// The bytes held, indexed by [`MemoryKind`].
    pub bytes: [u64; 7],
}

impl MemoryLevel {
    /// The bytes held of all kinds together.
    pub fn total_bytes(&self) -> u64 {
        self.bytes.iter().fold(0, |total, bytes| total.saturating_add(*bytes))
    }
}

/// One failed allocation, or the last of several in a row.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct FailedAllocation {
    /// When it failed, on the board's monotonic clock.
    pub time_ns: u64,
    /// How many failures this entry stands for.
    pub count: u32,
    /// The driver's function, such as `cuMemAlloc` behind `cudaMalloc`.
    pub call: String,
    /// What was asked for, if the call names a size.
    pub asked_bytes: Option<u64>,
    /// The `CUresult`, of which 2 is out of memory; or OpenCL's error, which is negative as an `i32`.
    pub error: u32,
}

/// A program's CUDA memory since the last such wire frame. Contexts and code take more, which is not in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CudaMemory {
    /// The levels in order of time, ending with the present one. If there were more changes than fit, the peaks remain.
    pub levels: Vec<MemoryLevel>,
    /// How many allocations were made since tracing began, indexed by [`MemoryKind`].
    pub allocations: [u64; 7],
    /// How many were freed since tracing began, indexed by [`MemoryKind`].
    pub frees: [u64; 7],
    /// How many allocations failed since tracing began.
    pub failed: u64,
    /// The failures since the last wire frame. The agent also turns them into events.
    pub failures: Vec<FailedAllocation>,
    /// Whether more may be held: tracing began late, or there were too many allocations to follow.
    pub is_partial: bool,
}

impl CudaMemory {
    /// The most levels in a wire frame.
    pub const MAX_LEVELS: usize = 32;
    /// The most failures in a wire frame.
    pub const MAX_FAILURES: usize = 4;
}

impl Payload for CudaMemory {
    const KIND: Kind = Kind::CUDA_MEMORY;
}

pub(crate) fn decode(frame: &Frame) -> Result<CudaMemory, DecodeError> {
    const MAX_CALL_BYTES: usize = 128;

    let memory = CudaMemory::from_frame(frame)?;
    let CudaMemory { levels, failures, .. } = &memory;
    ensure(levels.len() <= CudaMemory::MAX_LEVELS && failures.len() <= CudaMemory::MAX_FAILURES, "it holds too much")?;
    ensure(failures.iter().all(|failure| failure.call.len() <= MAX_CALL_BYTES), "its names are too long")?;
    let mut times_ns = levels.iter().map(|level| level.time_ns).chain(failures.iter().map(|failure| failure.time_ns));
    ensure(times_ns.all(|time_ns| time_ns <= MAX_TIME_NS), "a time is out of range")?;
    Ok(memory)
}
