//! The wire frames that tegralens streams and records.
//!
//! A [`Frame`] is a fixed envelope around a bincode payload. It is encoded once, by the agent or the probe, and reaches
//! the wire and a recording unchanged. A [`Decoder`] turns a stream of wire frames from either into [`Message`]s.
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

mod changes;
mod columns;
mod decoder;
pub mod display;
mod error;
mod frame;
mod limits;
pub mod metric;
mod payload;
mod payloads;
#[cfg(feature = "recording")]
pub mod recording;
mod segment;

pub use decoder::{Decoded, Decoder};
pub use error::{DecodeError, EncodeError};
pub use frame::{ENVELOPE_BYTES, Frame, FrameSplitter, Kind, Log, Position};
pub use limits::MAX_PAYLOAD_BYTES;
pub use metric::Metric;
pub use payload::Payload;
pub use payloads::*;
pub use segment::{LEAD_IN_NS, SEGMENT_NS};
