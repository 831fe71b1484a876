//! Opens a recording of one size, draws it and selects in it. The baseline has no index: it keeps plain rows and scans
//! them.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use tegralens::Headless;
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Decoder, Log, Message, Span};
use tegralens_tests::MadeUpBoard;

use crate::{frames, resident_bytes, spread};

const SELECTIONS: usize = 200;
const FRAME_PERIOD: Duration = Duration::from_millis(200);

pub(crate) fn measure(seconds: u64, kernels_per_second: u64) {
    let file = tempfile::Builder::new().suffix(".mcap").tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let kernels = MadeUpBoard::new(kernels_per_second).record(file.path(), seconds) as f64;
    let megabytes = file.path().metadata().unwrap().len() as f64 / 1e6;
    println!("{:.1} million kernels and {seconds} s of 100 metrics, in {megabytes:.0} MB", kernels / 1e6);

    // The fonts, the catalogue of kernel names and egui's buffers are no part of a kernel's cost.
    let mut warm = Headless::open(tegralens_tests::asset("data/fixtures/resnet50.mcap").as_os_str()).unwrap();
    load(&mut warm);
    frames::draw(&mut warm, Vec::new());
    let (before_bytes, started) = (resident_bytes(), Instant::now());
    let mut window = Headless::open(file.path().as_os_str()).unwrap();
    load(&mut window);
    let (taken_s, bytes) = (started.elapsed().as_secs_f64(), resident_bytes() - before_bytes);
    println!("  Opening              {taken_s:.2} s, {:.1} million kernels a second", kernels / 1e6 / taken_s);
    let is_whole = window.with_store(|store| Log::ALL.iter().all(|&log| store.detail_from_ns(log).is_none()));
    let detail = if is_whole { "all detail kept" } else { "old detail forgotten" };
    println!(
        "  Memory               {:.0} MiB, {:.1} B a kernel, {detail}",
        bytes / f64::from(1 << 20),
        bytes / kernels
    );

    frames::measure(&mut window);
    measure_selections(&window);
    drop(window);
    measure_baseline(file.path(), kernels);
}

/// The window draws meanwhile, at the pace that it has for a load.
fn load(window: &mut Headless) {
    let mut drawn = Instant::now();
    while window.is_loading() {
        std::thread::sleep(Duration::from_millis(1));
        if drawn.elapsed() >= FRAME_PERIOD {
            frames::draw(window, Vec::new());
            drawn = Instant::now();
        }
    }
}

/// Half of the selections run between any two moments, and so are long. Each has the histogram of one name.
fn measure_selections(window: &Headless) {
    let (whole_ns, names) = window.with_store(|store| (store.span_ns().unwrap(), store.activity().totals().len()));
    let mut random = fastrand::Rng::with_seed(3);
    let select = |index: usize| {
        let [one, other] = [(); 2].map(|()| random.i64(whole_ns.clone()));
        let span_ns = if index.is_multiple_of(2) {
            one.min(other)..=one.max(other)
        } else {
            frames::random_range(&mut random, &whole_ns)
        };
        let started = Instant::now();
        let snapshot = window.with_store(|store| store.activity().snapshot());
        let blocked = started.elapsed();
        black_box(snapshot.statistics(&span_ns, Some(random.usize(..names))));
        (started.elapsed(), blocked)
    };
    let (whole, blocked) = (0..SELECTIONS).map(select).unzip();
    println!("  A selection          {}", spread(whole));
    println!("  The window's part    {}", spread(blocked));
}

fn measure_baseline(path: &Path, kernels: f64) {
    const COLUMNS: u64 = 1200;

    let (started, mut rows) = (Instant::now(), Vec::<Span>::new());
    let (mut reader, mut decoder) = (Reader::new(std::fs::File::open(path).unwrap()).unwrap(), Decoder::default());
    while let Some(frame) = reader.next_frame().unwrap() {
        if let Message::Activity(batch) = decoder.decode(&frame).unwrap().message {
            rows.extend(batch.spans);
        }
    }
    let (rate, bytes) = (kernels / 1e6 / started.elapsed().as_secs_f64(), size_of_val(&rows[..]) as f64 / kernels);
    let (first_ns, started) = (rows[0].start_ns, Instant::now());
    let (column_ns, mut busy_ns) =
        ((rows[rows.len() - 1].end_ns - first_ns) / COLUMNS + 1, vec![0; 2 * COLUMNS as usize]);
    rows.iter().for_each(|row| {
        busy_ns[(row.start_ns.saturating_sub(first_ns) / column_ns) as usize] += row.end_ns - row.start_ns
    });
    black_box(busy_ns);
    let scan_ms = started.elapsed().as_secs_f64() * 1e3;
    println!(
        "  Baseline             decoding alone, {rate:.1} million a second; {bytes:.1} B a kernel; one scan, {scan_ms:.0} ms"
    );
}
