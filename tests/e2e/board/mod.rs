//! What the agent reads of a board, and what of that may leave it.

pub(crate) mod boards;
pub(crate) mod capture;
pub(crate) mod dumps;
pub(crate) mod events;
mod faults;
mod gpu_time;
pub(crate) mod ledger;
mod means;
mod nvmap;
pub(crate) mod privacy;
pub(crate) mod readings;
mod virtual_time;
