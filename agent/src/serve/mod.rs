//! Passes the history on to viewers, the black box and Prometheus, and puts the whole agent together.

pub mod agent;
mod batching;
pub mod black_box;
mod catch_up;
pub mod control;
mod mdns;
mod prometheus;
pub mod simulation;
pub mod status;
mod viewers;
pub(crate) mod watcher;
