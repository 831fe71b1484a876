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
mod decoder;
pub mod event;
// Hidden modules are shared by tegralens's own crates, and may change in any release.
#[doc(hidden)]
pub mod explain;
mod frame;
pub mod metric;
mod notices;
mod payload;
#[doc(hidden)]
pub mod probe_socket;
mod processes;
mod readings;
#[cfg(feature = "recording")]
pub mod recording;
mod segment;
#[doc(hidden)]
pub mod text;

pub use activity::{ActivityBatch, ActivityEncoder, Launch, NameId, Operation, Queue, Span, Work};
pub use decoder::{Decoded, Decoder, Message};
pub use event::{Event, Events};
pub use frame::{Frame, FrameSplitter, Kind, Log, MAX_PAYLOAD_BYTES, Position};
pub use metric::Metric;
pub use notices::{Begin, Board, Missed, ProbeStatus, Source};
pub use payload::{DecodeError, EncodeError, Payload};
pub use processes::{Container, Process, ProcessDetails, ProcessTable, ProcessesEncoder, Usage};
pub use readings::{Gap, GapCause, Reading, ReadingsBatch, ReadingsEncoder};
pub use segment::SEGMENT_NS;
