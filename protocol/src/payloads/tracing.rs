//! What a probe records, how a viewer changes that, and what the probe says of itself.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};

use crate::display;
use crate::frame::Kind;
use crate::payload::Payload;

const MAX_TEXT_BYTES: usize = 1024;
const MAX_NOTES: usize = 8;

/// The most devices, and the most contexts, that a status lists.
const MAX_LISTED: usize = 64;

/// How much a probe records, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum TraceMode {
    /// Records nothing.
    #[default]
    Off,
    /// Records allocations, frees and failed allocations.
    Memory,
    /// Records the same as `Kernels`, in short bursts.
    Sampled,
    /// Records the same as `Kernels`, with one record for each launch of a CUDA graph.
    Graphs,
    /// Records memory, kernels, copies and memsets.
    Kernels,
    /// Records all that, with launch and synchronise calls and NVTX ranges.
    Full,
}

impl TraceMode {
    /// All, in their order.
    pub const ALL: [Self; 6] = [Self::Off, Self::Memory, Self::Sampled, Self::Graphs, Self::Kernels, Self::Full];

    /// The mode's name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        ["off", "memory", "sampled", "graphs", "kernels", "full"][self as usize]
    }

    /// What it records, for a menu.
    pub fn description(self) -> &'static str {
        match self {
            Self::Off => "nothing",
            Self::Memory => "allocations, frees and failed allocations",
            Self::Sampled => "memory, and kernels in short bursts; totals are estimates",
            Self::Graphs => "memory and kernels, with one record for each CUDA graph launch",
            Self::Kernels => "memory, and every kernel, copy and memset",
            Self::Full => "all that, with launch and synchronise calls and NVTX ranges",
        }
    }

    /// Whether it records any of the GPU's work.
    pub fn sees_kernels(self) -> bool {
        self >= Self::Sampled
    }
}

impl fmt::Display for TraceMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// A word that names no [`TraceMode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("choose off, memory, sampled, graphs, kernels or full")]
#[non_exhaustive]
pub struct UnknownMode;

impl FromStr for TraceMode {
    type Err = UnknownMode;

    fn from_str(word: &str) -> Result<Self, UnknownMode> {
        Self::ALL.into_iter().find(|mode| mode.name() == word).ok_or(UnknownMode)
    }
}

/// What a probe is asked to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Tracing {
    /// How much is recorded.
    pub mode: TraceMode,
    /// Whether NVTX ranges are wanted in the modes below `Full` too.
    pub nvtx: bool,
}

impl Tracing {
    /// Whether NVTX ranges are recorded.
    pub fn sees_ranges(self) -> bool {
        self.mode == TraceMode::Full || self.nvtx && self.mode != TraceMode::Off
    }
}

impl fmt::Display for Tracing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_extra = self.sees_ranges() && self.mode != TraceMode::Full;
        out.pad(&format!("{}{}", self.mode, if has_extra { " with NVTX" } else { "" }))
    }
}

/// Asks running probes for another mode. A viewer sends it to the agent, and the agent to each probe that is meant.
///
/// There is no answer but their next [`Source`](crate::Source) wire frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SetTracing {
    /// The one program that is meant, or `None` for all.
    pub pid: Option<u32>,
    /// What they are to record.
    pub tracing: Tracing,
}

impl SetTracing {
    /// Whether the program `pid` is meant.
    pub fn is_for(&self, pid: u32) -> bool {
        self.pid.is_none_or(|meant| meant == pid)
    }
}

/// What decides occupancy and the stack's reservation on one GPU. The limits are those of each multiprocessor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Device {
    /// The GPU's number, as in [`Queue::device`](crate::Queue::device).
    pub id: u32,
    /// The major and the minor version.
    pub compute_capability: [u32; 2],
    /// How many multiprocessors the GPU has.
    pub multiprocessors: u32,
    /// How many threads can be resident.
    pub max_threads: u32,
    /// How many blocks can be resident.
    pub max_blocks: u32,
    /// How many 32-bit registers there are.
    pub registers: u32,
    /// The size of shared memory.
    pub shared_bytes: u32,
    /// What the driver adds to the shared memory of each block.
    pub reserved_shared_bytes: u32,
}

/// A CUDA context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Context {
    /// The context's number, as in [`Queue::context`](crate::Queue::context).
    pub id: u32,
    /// Its GPU.
    pub device: u32,
    /// The stack limit of each thread: CUDA's default, or what the program last set or read. A kernel that needs more
    /// raises it unseen.
    pub stack_limit_bytes: u64,
}

/// What tracing took over the last few seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ProbeCost {
    /// Records that the probe took in.
    pub records_per_second: u32,
    /// The probe's work on those records, in millionths of one core. What CUPTI adds to each launch is not in it.
    pub cpu_ppm: u32,
}

/// What a probe tells the agent: first of all, at each change, and every few seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ProbeStatus {
    /// The name of the program that the probe is loaded into.
    pub program: String,
    /// Why it cannot trace, and the fix. `None` while it does as it was asked.
    pub problem: Option<String>,
    /// What the probe was last asked to record.
    pub tracing: Tracing,
    /// Sentences that say what the probe leaves out, and why.
    pub notes: Vec<String>,
    /// The GPUs that the program can use.
    pub devices: Vec<Device>,
    /// The program's contexts that still exist.
    pub contexts: Vec<Context>,
    /// What tracing costs, once the probe has traced in this mode for a while.
    pub cost: Option<ProbeCost>,
}

impl ProbeStatus {
    /// Cuts the lists and texts down to their limits, since any local program can send a status.
    #[must_use]
    pub fn bounded(mut self) -> Self {
        fn cut<T>(list: &mut Vec<T>, limit: usize) {
            list.truncate(limit);
            list.shrink_to_fit();
        }
        cut(&mut self.notes, MAX_NOTES);
        cut(&mut self.devices, MAX_LISTED);
        cut(&mut self.contexts, MAX_LISTED);
        for text in [&mut self.program].into_iter().chain(&mut self.problem).chain(&mut self.notes) {
            *text = display::cut(text, MAX_TEXT_BYTES).to_owned();
        }
        self
    }
}

impl Payload for ProbeStatus {
    const KIND: Kind = Kind::PROBE_STATUS;
}

impl Payload for SetTracing {
    const KIND: Kind = Kind::SET_TRACING;
}
