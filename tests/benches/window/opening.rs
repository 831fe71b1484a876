//! Opens 100 million kernels on ever more cores, while the user moves about. The baselines only decode the file.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tegralens::Headless;
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Decoder, Message};
use tegralens_tests::MadeUpBoard;

use crate::{frames, spread};

/// This names the recording to a process that is bound to some cores.
pub(crate) const FILE_VARIABLE: &str = "TEGRALENS_OPENING";

const SECONDS: u64 = 1000;
const KERNELS_PER_SECOND: u64 = 100_000;
const RUNS: usize = 3;

/// This is the window's own pace during a load.
const REPAINT_PERIOD: Duration = Duration::from_millis(200);

pub(crate) fn measure_on_each_count_of_cores() {
    let file = tempfile::Builder::new().suffix(".mcap").tempfile().unwrap();
    let kernels = MadeUpBoard::new(KERNELS_PER_SECOND).record(file.path(), SECONDS);
    println!("Opening {:.0} million kernels, the best of {RUNS}", kernels as f64 / 1e6);
    let available = std::thread::available_parallelism().unwrap().get();
    for cores in [1, 2, 4, 8, 16].into_iter().filter(|cores| *cores <= available) {
        let mut child = Command::new("taskset");
        child.args(["--cpu-list", &format!("0-{}", cores - 1)]).arg(std::env::current_exe().unwrap());
        assert!(child.args(["--bench", "opening"]).env(FILE_VARIABLE, file.path()).status().unwrap().success());
    }
}

pub(crate) fn measure(path: &Path) {
    let runs: Vec<_> = (0..RUNS).map(|_| ([decode(path, true), decode(path, false)], open(path))).collect();
    let [into_rows_s, discarding_s] =
        [0, 1].map(|index| runs.iter().map(|(baselines, _)| baselines[index]).min().unwrap().as_secs_f64());
    let (taken, first_picture, repaints) = runs.into_iter().map(|(_, opening)| opening).min().unwrap();
    println!(
        "  {:>2} cores: {:.2} s. Decoding alone takes {into_rows_s:.2} s into plain rows, and {discarding_s:.2} s if it \
         keeps nothing.\n            The first picture after {:.0} ms; repaints meanwhile, with their waits: {}",
        std::thread::available_parallelism().unwrap(),
        taken.as_secs_f64(),
        first_picture.as_secs_f64() * 1e3,
        spread(repaints)
    );
}

/// Decodes the file on one thread.
fn decode(path: &Path, keeps_rows: bool) -> Duration {
    let (started, mut rows) = (Instant::now(), Vec::new());
    let (mut reader, mut decoder) = (Reader::new(std::fs::File::open(path).unwrap()).unwrap(), Decoder::default());
    while let Some(frame) = reader.next_frame().unwrap() {
        if let Message::Activity(batch) = black_box(decoder.decode(&frame).unwrap()).message
            && keeps_rows
        {
            rows.extend(batch.spans);
        }
    }
    black_box(&rows);
    started.elapsed()
}

/// Returns the time until all is there, that until kernels were first drawn, and that of each later repaint.
fn open(path: &Path) -> (Duration, Duration, Vec<Duration>) {
    let (started, mut window) = (Instant::now(), Headless::open(path.as_os_str()).unwrap());
    while window.with_store(|store| store.activity().lanes().is_empty()) {
        std::thread::sleep(Duration::from_millis(1));
    }
    frames::draw(&mut window, Vec::new());
    let (first_picture, mut repaints, mut random) = (started.elapsed(), Vec::new(), fastrand::Rng::with_seed(1));
    let mut drawn = Instant::now();
    while window.is_loading() {
        std::thread::sleep(Duration::from_millis(10));
        if drawn.elapsed() >= REPAINT_PERIOD {
            drawn = Instant::now();
            window.look_at(frames::random_range(&mut random, &window.with_store(|store| store.span_ns().unwrap())));
            frames::draw(&mut window, Vec::new());
            repaints.push(drawn.elapsed());
        }
    }
    (started.elapsed(), first_picture, repaints)
}
