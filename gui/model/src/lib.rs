//! What the window and the reports know: frames go into a [`Store`], whatever their source.
//!
//! Internal to tegralens: its Rust interface may change at any time.

mod activity;
mod durations;
mod events;
mod occupancy;
mod processes;
mod report;
mod series;
mod store;
mod timeline;

pub use activity::{
    Activity, Bar, Busy, Category, Cause, Detail, GpuWork, HeldMemory, Lane, Piece, Place, Program, Stack, Totals,
};
pub use durations::Durations;
pub use events::{Events, TimedEvent};
pub use occupancy::{Limit, Occupancy};
pub use processes::{History, Processes};
pub use report::Report;
pub use series::Series;
pub use store::{Losses, Store};
