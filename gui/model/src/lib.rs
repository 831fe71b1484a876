//! What the window and the reports know: frames go into a [`Store`], whatever their source.
//!
//! Internal to tegralens: its Rust interface may change at any time.

mod activity;
mod durations;
mod events;
mod lane;
pub mod names;
mod processes;
mod report;
mod series;
mod store;
mod timeline;

pub use activity::{Activity, Program, Totals};
pub use durations::Durations;
pub use events::{Events, TimedEvent};
pub use lane::{Bar, Lane, Piece};
pub use processes::{History, Processes};
pub use report::Report;
pub use series::Series;
pub use store::{Losses, Store};
