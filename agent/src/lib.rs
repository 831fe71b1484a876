//! The agent: samples a board, takes in what probes send, and serves both to viewers.
//!
//! Internal to tegralens: this library is here for the agent's binary and for `tegralens local`.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`host`] | this machine's files, directories, accounts, ports and clock |
//! | `history` | the two bounded logs of wire frames, and cursors on them |
//! | `collect` | fills the logs from sensors, probes and hardware counters |
//! | [`serve`] | reads the logs for viewers, the black box and Prometheus |
//! | [`cli`] | the commands of `tegralens-agent` |
// The print macros panic once a terminal has been closed, so messages go through `log`.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![cfg_attr(not(feature = "probe"), allow(dead_code, reason = "the commands cannot be run without the probe"))]

pub mod cli;
mod collect;
mod history;
pub mod host;
pub mod serve;
