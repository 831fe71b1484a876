//! Traces CUDA through CUPTI.
//!
//! A [`session`] switches CUPTI on for a mode. Kernels then come back in buffers through [`delivery`], and the
//! program's calls through [`callbacks`]. [`interception`] notices another profiler, which then goes first.

pub(crate) mod buffers;
mod callbacks;
pub(crate) mod cupti;
mod delivery;
pub(crate) mod driver;
pub(crate) mod errors;
pub(crate) mod interception;
mod label_callbacks;
pub(crate) mod other_profiler;
pub(crate) mod program_libraries;
mod records;
mod redirect;
mod release;
pub(crate) mod session;
mod subscription;
pub(crate) mod unseen;
