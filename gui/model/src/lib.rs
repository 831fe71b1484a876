//! What the window and the reports know: frames go into a [`Store`], whatever their source.
//!
//! Internal to tegralens: its Rust interface may change at any time.

mod activity;
mod analysis;
mod backlog;
mod caveats;
mod compare;
mod cutter;
mod durations;
mod events;
mod export;
mod findings;
mod holes;
mod index;
mod input;
mod metrics;
mod notes;
mod occupancy;
mod pace;
mod preview;
mod processes;
mod recorder;
mod report;
mod series;
mod splicer;
mod store;
mod tegrastats;
mod timeline;
mod trim;
mod unpacker;

pub use activity::{
    Activity, Bar, Busy, Category, Cause, Cell, CounterFigures, Counters, Detail, Folded, GpuWork, HeldMemory, Lane,
    Place, Program, Snapshot, SpanStatistics, Stack, Tally, Totals, UntracedSpan,
};
pub use analysis::{Analysis, Energy, Evidence, Measures, ProgramFrames, RailEnergy};
pub use backlog::Backlog;
pub use caveats::Losses;
pub use compare::{Change, Comparison, KernelChange, Verdict};
pub use cutter::Cutter;
pub use durations::Durations;
pub use events::{Events, TimedEvent};
pub use export::{Export, Format};
pub use findings::{Finding, FindingKind, Severity, Subject};
pub use holes::Hole;
pub use input::{Input, InputError};
pub use notes::{MAX_NOTE_BYTES, Notes};
pub use occupancy::{Limit, Occupancy};
pub use pace::{FrameStatistics, Frames};
pub use processes::{History, Processes, SpanUsage};
pub use recorder::{RecorderState, RecorderStep};
pub use report::Report;
pub use series::Series;
pub use splicer::{ListedFile, Splicer};
pub use store::Store;
pub use unpacker::{Unpacked, Unpacker};
