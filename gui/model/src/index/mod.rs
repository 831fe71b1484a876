//! The level-of-detail index under each lane and each metric.

mod budget;
mod columns;
mod forest;

pub(crate) use budget::{Forgetful, keep_within};
pub(crate) use columns::Columns;
pub(crate) use forest::{Direction, Forest, Found, Item, LEAF_ITEMS, Part, RUN_ITEMS};
