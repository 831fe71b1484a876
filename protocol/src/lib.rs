//! The frames that tegralens streams and records.
//!
//! A [`Frame`] is a fixed envelope around a bincode payload. It is encoded once, by the agent or the probe, and reaches
//! the wire and a recording unchanged. A [`Decoder`] turns a stream of frames from either into [`Message`]s.
//!
//! ```
//! use tegralens_protocol::{Decoder, Message, Metric, ReadingsEncoder, metric};
//!
//! let mut encoder = ReadingsEncoder::default();
//! encoder.push(1_000, &Metric::new(metric::GPU_LOAD, metric::PERCENT).scaled(1, 10), Ok(904));
//! let frame = encoder.finish()?.ok_or("nothing was pushed")?;
//!
//! let mut decoder = Decoder::default();
//! let Message::Readings(batch) = decoder.decode(&frame)?.message else { panic!() };
//! assert_eq!(batch.readings[0].value, Ok(90.4));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod activity;
mod changes;
mod columns;
mod counters;
mod cuda_memory;
mod decoder;
mod digest;
pub mod event;
// Hidden modules are shared by tegralens's own crates, and may change in any release.
#[doc(hidden)]
pub mod explain;
mod frame;
#[cfg(feature = "kernel-names")]
#[doc(hidden)]
pub mod kernel_names;
pub mod metric;
mod notices;
mod operation;
mod payload;
#[doc(hidden)]
pub mod probe_socket;
mod processes;
#[doc(hidden)]
pub mod rails;
mod readings;
#[cfg(feature = "recording")]
pub mod recording;
mod segment;
#[doc(hidden)]
pub mod text;
mod tracing;

pub use activity::{ActivityBatch, ActivityEncoder, Span};
pub use counters::{CounterColumn, Counters};
pub use cuda_memory::{CudaMemory, FailedAllocation, MemoryKind, MemoryLevel};
pub use decoder::{Decoded, Decoder, Message};
pub use digest::{Digest, Period, Sum};
pub use event::{Event, Events};
pub use frame::{ENVELOPE_BYTES, Frame, FrameSplitter, Kind, Log, MAX_PAYLOAD_BYTES, Position};
pub use metric::Metric;
pub use notices::{Begin, Board, Excerpt, Missed, MissingSpan, Note, Remark, Source};
pub use operation::{Launch, NameId, Operation, Queue, Work};
pub use payload::{DecodeError, EncodeError, Payload};
pub use processes::{Container, Process, ProcessDetails, ProcessTable, ProcessesEncoder, Usage};
pub use readings::{Gap, GapCause, MetricId, Reading, ReadingsBatch, ReadingsEncoder};
pub use segment::{LEAD_IN_NS, SEGMENT_NS};
pub use tracing::{Context, Device, ProbeCost, ProbeStatus, SetTracing, TraceMode, Tracing, UnknownMode};
