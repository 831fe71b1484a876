//! Every kind of wire frame: its number, its payload and its [`Message`]. A new kind is listed here and nowhere else in
//! this crate.

mod activity;
mod counters;
mod cpu;
mod cpu_wire;
mod cuda_memory;
mod digest;
pub mod event;
mod gpu_time;
mod labels;
mod notices;
mod operation;
mod processes;
mod readings;
mod tracing;

pub(crate) use activity::ActivitySegment;
pub use activity::{ActivityBatch, ActivityEncoder, Span};
pub use counters::{CounterColumn, Counters};
pub use cpu::{
    Blocker, CpuSamples, Function, Language, Origin, Rival, SamplingGaps, SetCpuSampling, StackNode, StackSample,
    ThreadSamples, ThreadState, Timed,
};
pub use cuda_memory::{CudaMemory, FailedAllocation, MemoryKind, MemoryLevel};
pub use digest::{Digest, Period, Sum};
pub use event::{Event, Events};
pub use gpu_time::{GpuTime, GpuTimeSource, MeasureGpuTime};
pub use labels::{Labels, RangeLabel, SegmentLabels};
pub use notices::{Begin, Board, Excerpt, Missed, MissingSpan, Note, Remark, Source, ViewerClock};
pub use operation::{Launch, NameId, Operation, Queue, Work};
pub(crate) use processes::ProcessesSegment;
pub use processes::{Container, Process, ProcessDetails, ProcessTable, ProcessesEncoder, Usage};
pub(crate) use readings::ReadingsSegment;
pub use readings::{Gap, GapCause, MetricId, Reading, ReadingsBatch, ReadingsEncoder};
pub use tracing::{Context, Device, ProbeCost, ProbeStatus, SetTracing, TraceMode, Tracing, UnknownMode};

use crate::error::DecodeError;
use crate::frame::{Frame, Kind};
use crate::metric::Metric;
use crate::payload::Payload;

impl Kind {
    /// The viewer's first wire frame.
    pub const HELLO: Self = Self(1);
    /// The agent's answer to a right secret.
    pub const WELCOME: Self = Self(2);
    /// See [`Board`](crate::Board).
    pub const BOARD: Self = Self(3);
    /// See [`ReadingsBatch`](crate::ReadingsBatch).
    pub const READINGS: Self = Self(4);
    /// See [`ProcessTable`](crate::ProcessTable).
    pub const PROCESSES: Self = Self(5);
    /// See [`Source`](crate::Source).
    pub const SOURCE: Self = Self(6);
    /// See [`ActivityBatch`](crate::ActivityBatch).
    pub const ACTIVITY: Self = Self(7);
    /// See [`Missed`](crate::Missed).
    pub const MISSED: Self = Self(8);
    /// See [`Begin`](crate::Begin).
    pub const BEGIN: Self = Self(9);
    /// See [`ProbeStatus`](crate::ProbeStatus).
    pub const PROBE_STATUS: Self = Self(10);
    /// See [`Events`](crate::Events).
    pub const EVENTS: Self = Self(11);
    /// See [`SetTracing`](crate::SetTracing).
    pub const SET_TRACING: Self = Self(12);
    /// See [`CudaMemory`](crate::CudaMemory).
    pub const CUDA_MEMORY: Self = Self(13);
    /// See [`Note`](crate::Note).
    pub const NOTE: Self = Self(14);
    /// See [`Excerpt`](crate::Excerpt).
    pub const EXCERPT: Self = Self(15);
    /// See [`Digest`](crate::Digest).
    pub const DIGEST: Self = Self(16);
    /// See [`Remark`](crate::Remark).
    pub const REMARK: Self = Self(17);
    /// A viewer asks for the newest readings ahead of their turn.
    pub const PREVIEW: Self = Self(18);
    /// A viewer asks what the black box holds.
    pub const LIST: Self = Self(19);
    /// The agent's answer to [`Kind::LIST`].
    pub const INVENTORY: Self = Self(20);
    /// A viewer asks for one file of the black box.
    pub const FETCH: Self = Self(21);
    /// See [`Counters`](crate::Counters).
    pub const COUNTERS: Self = Self(22);
    /// See [`MissingSpan`](crate::MissingSpan).
    pub const MISSING_SPAN: Self = Self(23);
    /// A viewer asks for what it lacks of the agent's earlier runs.
    pub const CATCH_UP: Self = Self(24);
    /// A viewer asks how far the logs have come.
    pub const HEADS: Self = Self(25);
    /// See [`Labels`](crate::Labels).
    pub const LABELS: Self = Self(26);
    /// See [`CpuSamples`](crate::CpuSamples).
    pub const CPU_SAMPLES: Self = Self(27);
    /// See [`SetCpuSampling`](crate::SetCpuSampling).
    pub const SET_CPU_SAMPLING: Self = Self(28);
    /// See [`GpuTime`](crate::GpuTime).
    pub const GPU_TIME: Self = Self(29);
    /// See [`MeasureGpuTime`](crate::MeasureGpuTime).
    pub const MEASURE_GPU_TIME: Self = Self(30);
    /// See [`ViewerClock`](crate::ViewerClock).
    pub const VIEWER_CLOCK: Self = Self(31);
    /// A viewer asks for the files of the incidents on the board.
    pub const LIST_INCIDENTS: Self = Self(32);
    /// The agent's list of those.
    pub const INCIDENT_FILES: Self = Self(33);
    /// A viewer asks for one of them.
    pub const FETCH_INCIDENT_FILE: Self = Self(34);
    /// A watcher gives the agent its figures for `/metrics`.
    pub const WATCH_FIGURES: Self = Self(35);
    /// A viewer asks for the versions of the board's software.
    pub const ASK_VERSIONS: Self = Self(36);
    /// The agent's list of those.
    pub const VERSIONS: Self = Self(37);
    /// A viewer asks for its wire frames in batches.
    pub const BATCHING: Self = Self(38);
}

/// What a wire frame says. Later releases add variants.
#[derive(Debug)]
// tegralens's own crates turn the feature on, so that the compiler names each match that a new variant must join.
#[cfg_attr(not(feature = "exhaustive-messages"), non_exhaustive)]
pub enum Message<'a> {
    /// Which board and which run of its agent the data comes from.
    Board(Board),
    /// Values of metrics.
    Readings(ReadingsBatch<'a>),
    /// The processes and the memory that they hold.
    Processes(ProcessTable),
    /// The processes' shares of the GPU's time.
    GpuTime(GpuTime),
    /// Things that happened at one moment.
    Events(Vec<Event>),
    /// The program that a probe runs in, and the probe's status.
    Source(Source),
    /// Kernels, copies, memsets, calls and ranges.
    Activity(ActivityBatch<'a>),
    /// The NVTX ranges that the next `Activity`'s new operations were launched in, and the names of its threads.
    Labels(Labels),
    /// A program's GPU work, summed up.
    Digest(Digest),
    /// A program's allocations.
    CudaMemory(CudaMemory),
    /// What a program's threads did.
    CpuSamples(CpuSamples),
    /// Samples of the hardware counters.
    Counters(Counters),
    /// The reader fell behind. [`Decoded::lost`] already counts it.
    Missed(Missed),
    /// Data is missing that cannot be counted.
    MissingSpan(MissingSpan),
    /// The time of day by the clock of the machine that recorded.
    ViewerClock(ViewerClock),
    /// A recording begins here.
    Begin,
    /// How long a recording is that was cut from another.
    Excerpt(Excerpt),
    /// A user's remark.
    Note(Note),
    /// How the data came about.
    Remark(Remark),
    /// The start of this wire frame's segment was not seen, so it cannot be read.
    OutsideSegment,
    /// A kind from a later release.
    Unknown,
}

impl Message<'_> {
    /// Whether a probe may send this into the activity log. The agent refuses anything else from a local program.
    pub fn is_sent_by_probes(&self) -> bool {
        match self {
            // An unknown kind comes from a later probe. A later viewer may know it, and any other counts it.
            Self::Activity(_) | Self::Labels(_) | Self::CudaMemory(_) | Self::CpuSamples(_) | Self::Unknown => true,
            Self::Board(_)
            | Self::Readings(_)
            | Self::Processes(_)
            | Self::GpuTime(_)
            | Self::Events(_)
            | Self::Source(_)
            | Self::Digest(_)
            | Self::Counters(_)
            | Self::Missed(_)
            | Self::MissingSpan(_)
            | Self::Begin
            | Self::Excerpt(_)
            | Self::Note(_)
            | Self::Remark(_)
            | Self::ViewerClock(_)
            | Self::OutsideSegment => false,
        }
    }

    /// Returns the message with other copies of its segment's definitions, so that it can outlive its decoder.
    pub fn with_definitions<'a>(
        self,
        metrics: &'a [Metric],
        names: &'a [String],
        operations: &'a [Operation],
    ) -> Message<'a> {
        match self {
            Self::Readings(ReadingsBatch { readings, .. }) => Message::Readings(ReadingsBatch { metrics, readings }),
            Self::Activity(ActivityBatch { spans, lost, weight, .. }) => {
                Message::Activity(ActivityBatch { names, operations, spans, lost, weight })
            }
            Self::Board(board) => Message::Board(board),
            Self::Processes(table) => Message::Processes(table),
            Self::GpuTime(time) => Message::GpuTime(time),
            Self::CpuSamples(samples) => Message::CpuSamples(samples),
            Self::Events(events) => Message::Events(events),
            Self::Source(source) => Message::Source(source),
            Self::Labels(labels) => Message::Labels(labels),
            Self::Digest(digest) => Message::Digest(digest),
            Self::CudaMemory(memory) => Message::CudaMemory(memory),
            Self::Counters(counters) => Message::Counters(counters),
            Self::Missed(missed) => Message::Missed(missed),
            Self::MissingSpan(span) => Message::MissingSpan(span),
            Self::Excerpt(excerpt) => Message::Excerpt(excerpt),
            Self::Note(note) => Message::Note(note),
            Self::Remark(remark) => Message::Remark(remark),
            Self::ViewerClock(clock) => Message::ViewerClock(clock),
            Self::Begin => Message::Begin,
            Self::OutsideSegment => Message::OutsideSegment,
            Self::Unknown => Message::Unknown,
        }
    }
}

/// Decodes a wire frame that needs no earlier one. The [`Decoder`](crate::Decoder) handles the three kinds that do.
pub(crate) fn decode_standalone(frame: &Frame) -> Result<Message<'static>, DecodeError> {
    Ok(match frame.kind() {
        Kind::BOARD => Message::Board(Board::from_frame(frame)?),
        Kind::SOURCE => {
            let source = Source::from_frame(frame)?;
            Message::Source(Source { status: source.status.bounded(), ..source })
        }
        Kind::MISSED => Message::Missed(Missed::from_frame(frame)?),
        Kind::BEGIN => Begin::from_frame(frame).map(|Begin| Message::Begin)?,
        Kind::EVENTS => Message::Events(event::decode(frame)?),
        Kind::CUDA_MEMORY => Message::CudaMemory(cuda_memory::decode(frame)?),
        Kind::NOTE => Message::Note(Note::from_frame(frame)?),
        Kind::EXCERPT => Message::Excerpt(Excerpt::from_frame(frame)?),
        Kind::DIGEST => Message::Digest(digest::decode(frame)?),
        Kind::REMARK => Message::Remark(Remark::from_frame(frame)?),
        Kind::COUNTERS => Message::Counters(counters::decode(frame)?),
        Kind::MISSING_SPAN => Message::MissingSpan(MissingSpan::from_frame(frame)?),
        Kind::LABELS => Message::Labels(labels::decode(frame)?),
        Kind::CPU_SAMPLES => Message::CpuSamples(cpu_wire::decode(frame)?),
        Kind::GPU_TIME => Message::GpuTime(gpu_time::decode(frame)?),
        Kind::VIEWER_CLOCK => Message::ViewerClock(ViewerClock::from_frame(frame)?),
        _ => Message::Unknown,
    })
}
