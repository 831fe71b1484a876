//! The real binaries, over real QUIC on loopback, on board trees.
#![allow(clippy::unwrap_used)]

mod accounting;
mod answers;
mod backfill;
mod bad_files;
mod bad_input;
mod black_box;
mod boards;
mod capture;
mod dumps;
mod events;
mod export;
mod fleet;
mod ledger;
mod link;
mod losses;
mod privacy;
mod readings;
mod recordings;
mod relay;
mod stored;
mod tegrastats;
mod tracing;

const ORIN: &str = "agx-orin-r36";
const GPU_LOAD_FILE: &str = "sys/devices/platform/bus@0/17000000.gpu/load";
const NVMAP_COUNTER_FILE: &str = "sys/kernel/debug/nvmap/stats/total_memory";
const NVMAP_FILE: &str = "sys/kernel/debug/nvmap/iovmm/clients";
