//! How the GPU's load divides among the processes, traced or not.

use bincode::{Decode, Encode};

use crate::error::{DecodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::payload::Payload;

/// Where the shares come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum GpuTimeSource {
    /// NVML, which gives each fifth of a second to one process.
    Nvml,
    /// The trace of nvgpu's context switches.
    ContextSwitches,
}

impl GpuTimeSource {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvml => "nvml",
            Self::ContextSwitches => "context_switches",
        }
    }
}

/// The estimated shares of the time that ends at the wire frame's own. A process that is not listed had none.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct GpuTime {
    /// How long that time is, usually a second.
    pub length_ns: u64,
    /// Where the shares come from.
    pub source: GpuTimeSource,
    /// Each process's pid, and for how many thousandths of the time it kept the GPU busy.
    pub shares_permille: Vec<(u32, u16)>,
    /// The rest of the GPU's load.
    pub unattributed_permille: u16,
}

impl GpuTime {
    /// The most processes in a wire frame.
    pub const MAX_PROCESSES: usize = 256;

    /// The GPU's load: all shares, and the unattributed rest.
    pub fn load_permille(&self) -> u16 {
        self.shares_permille.iter().map(|(_, permille)| *permille).fold(self.unattributed_permille, u16::saturating_add)
    }

    /// One process's share.
    pub fn permille_of(&self, pid: u32) -> u16 {
        self.shares_permille.iter().find(|(listed, _)| *listed == pid).map_or(0, |(_, permille)| *permille)
    }
}

impl Payload for GpuTime {
    const KIND: Kind = Kind::GPU_TIME;
}

pub(crate) fn decode(frame: &Frame) -> Result<GpuTime, DecodeError> {
    let time = GpuTime::from_frame(frame)?;
    ensure(time.shares_permille.len() <= GpuTime::MAX_PROCESSES, "it holds too many processes")?;
    ensure(time.load_permille() <= 1000, "its shares add up to more than all")?;
    ensure(time.length_ns <= frame.time_ns(), "a time is out of range")?;
    Ok(time)
}

/// Asks the agent to trace nvgpu's context switches for a while, on a board where its settings leave that off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MeasureGpuTime {
    /// For how long from now, up to [`MAX_SECONDS`](Self::MAX_SECONDS). Zero ends an earlier request.
    pub seconds: u32,
}

impl MeasureGpuTime {
    /// The trace keeps the GPU awake, so a viewer that has left must not leave it on for long.
    pub const MAX_SECONDS: u32 = 3600;
}

impl Payload for MeasureGpuTime {
    const KIND: Kind = Kind::MEASURE_GPU_TIME;
}
