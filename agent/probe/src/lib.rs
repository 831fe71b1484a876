//! The library that CUDA and OpenCL load into a traced program. Internal to tegralens.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`base`] | clocks, the environment, panics, and waking the worker |
//! | [`send`] | the bounded queues and the sockets to the agent |
//! | [`collect`] | turns kernels, calls, ranges and allocations into wire frames |
//! | [`cuda`], [`nvtx`], [`opencl`] | the three sources of those |
//! | [`cpu`] | samples the program's threads, on two threads of its own |
//! | [`entry`] | what the drivers call first, and the worker: the thread that collects and sends |
//!
//! No thread of the program ever waits for the agent.
//!
//! # Lock order
//!
//! A thread that holds a lock takes only locks from a later line.
//!
//! 1. `TRACER`. It is the only lock that is held across a call into CUPTI that can call back, and no callback waits for
//!    it without a time limit.
//! 2. `COLLECTOR`, which also guards the outbox.
//! 3. Any one of the others, such as `ALLOCATIONS`, `BUFFERS`, `INBOX` or the other profiler's `STATE`. Nothing is
//!    locked while one of these is held.

mod base;
mod collect;
mod cpu;
mod cuda;
mod entry;
mod nvtx;
mod opencl;
mod send;
