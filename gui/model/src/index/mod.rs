//! The containers of the store: the level-of-detail index under each lane and metric, series, and distributions.

mod budget;
mod columns;
pub(crate) mod durations;
pub(crate) mod gpu_work;
mod lod_index;
pub(crate) mod series;

pub(crate) use budget::{Evictable, keep_within};
pub(crate) use columns::Columns;
pub use durations::Durations;
pub use gpu_work::GpuWork;
pub(crate) use lod_index::{Direction, Found, Item, LEAF_ITEMS, LodIndex, Part, RUN_ITEMS};
pub use series::Series;
