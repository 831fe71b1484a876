//! Findings, frames and energy for 10 million kernels and an hour of readings.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tegralens_model::analysis::{Analysis, Comparison, Evidence, Gate};
use tegralens_model::store::{FrameOptions, Store};
use tegralens_protocol::Decoder;
use tegralens_tests::MadeUpBoard;

const SECONDS: usize = 3600;
const KERNELS_PER_SECOND: u64 = 2790;

/// Prints the best of five, and gives the last result.
fn time<T>(label: &str, mut run: impl FnMut() -> T) -> T {
    let (mut best, mut result) = (Duration::MAX, None);
    for _ in 0..5 {
        let started = Instant::now();
        let made = black_box(run());
        (best, result) = (best.min(started.elapsed()), Some(made));
    }
    println!("  {label:<72}{:>8.1} ms", best.as_secs_f64() * 1e3);
    result.unwrap()
}

pub(crate) fn measure() {
    let mut board = MadeUpBoard::new(KERNELS_PER_SECOND);
    let ticks = (0..10 * SECONDS).flat_map(|_| board.tick());
    let frames: Vec<_> = [MadeUpBoard::greeting()].into_iter().chain(ticks).collect();
    println!("{:.1} million kernels and an hour of 100 metrics at 10 Hz", board.kernels() as f64 / 1e6);

    time("baseline: only decode the frames", || {
        let mut decoder = Decoder::default();
        frames.iter().for_each(|frame| drop(black_box(decoder.decode(frame).unwrap())));
    });
    let fill = |mut store: Store| {
        frames.iter().for_each(|frame| store.ingest(frame));
        store
    };
    for (label, range) in [("from NVTX ranges", None), ("from the sequence of kernels", Some("no such range"))] {
        let store = time(&format!("decode, add up, and cut frames {label}"), || {
            fill(
                Store::for_totals(i64::MIN..=i64::MAX)
                    .with_frame_options(FrameOptions { range: range.map(Into::into), ..FrameOptions::default() }),
            )
        });
        time("then findings, frame statistics and energy", || Analysis::of(Evidence::of(&store)));
    }
    let store = fill(Store::default());
    time("in the window: the copy for the analyst, which a frame waits for", || Evidence::of(&store));
    let analysis = time("and the analyst's work, on another thread", || Analysis::of(Evidence::of(&store)));
    time("a comparison of two such runs", || Comparison::of(&[&analysis], &[&analysis], &Gate::default()));
    let counted: u64 = analysis.whole.frames.iter().map(|frames| frames.statistics.count).sum();
    println!("  {counted} frames, {} findings", analysis.findings.len() + analysis.omitted_findings);
}
