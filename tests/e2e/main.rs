//! The real binaries, over real QUIC on loopback, on board trees.
#![allow(clippy::unwrap_used)]

mod black_box;
mod board;
mod files;
mod network;
mod terminal;
mod tracing;
mod watch;

const ORIN: &str = "agx-orin-r36";
const GPU_LOAD_FILE: &str = "sys/devices/platform/bus@0/17000000.gpu/load";
const NVMAP_COUNTER_FILE: &str = "sys/kernel/debug/nvmap/stats/total_memory";
const NVMAP_FILE: &str = "sys/kernel/debug/nvmap/iovmm/clients";
