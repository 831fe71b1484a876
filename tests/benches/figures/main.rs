//! The figures of `docs/performance.md`, each beside a baseline from the same run.
//!
//! `cargo bench --workspace --bench figures [-- [--sizes] [RECORDING…]]`. `--sizes` skips the minutes of live
//! measurement, and each recording, by absolute path, gets its bytes per kernel measured like that of ResNet-50.
//! `--beside=AGENT`, also by absolute path, only compares the agent with another build of it.
//! `--on-board [--jtop=PYTHON]` only measures `watch` and `top`. With a Python that has jetson-stats, and as root, jtop
//! runs beside them. `--brief` leaves out the eleven minutes in which the watcher fills up.
#![allow(clippy::unwrap_used)]

mod background;
mod live;
mod on_board;
mod sizes;

use std::path::PathBuf;

fn main() {
    let (flags, recordings): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
    if flags == [background::STIR_FLAG] {
        background::stir();
    }
    if let Some(other) = flags.iter().find_map(|flag| flag.strip_prefix("--beside=")) {
        return live::compare_with(other.as_ref());
    }
    if flags.iter().any(|flag| flag == "--on-board") {
        return on_board::measure(flags.iter().find_map(|flag| flag.strip_prefix("--jtop=")));
    }
    if !flags.iter().any(|flag| flag == "--sizes") {
        live::measure();
    }
    sizes::measure_simulated_readings();
    for recording in
        [tegralens_tests::asset("data/fixtures/resnet50.mcap")].into_iter().chain(recordings.iter().map(PathBuf::from))
    {
        sizes::measure_kernels(&recording);
    }
}
