//! Opens PyTorch's traces of 100 MB and of 1 GB, beside Python's `json` and Perfetto's trace processor.
//!
//! `TEGRALENS_TRACE_PROCESSOR` is a command that loads the file which is its last word, and ends: such as
//! `trace_processor_shell --query-file /dev/null`, or `node perfetto_engine.js DIRECTORY`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use tegralens::Headless;
use tegralens_tests::{Rig, asset, output_of};

use crate::files::{print_heading, print_row, time};

/// The real trace that is repeated lasts for less, and has fewer calls.
const REPEAT_MICROSECONDS: u64 = 4_000_000;
const REPEAT_CORRELATIONS: u64 = 10_000;

pub(crate) fn measure() {
    let rig = Rig::new("agx-orin-r36");
    print_heading();
    for times in [1, 10] {
        let kernels = write_trace(&rig, times * 100_000_000);
        let bytes = rig.path("trace.json").metadata().unwrap().len();
        let report = rig.report("trace.json");
        let counted: u64 = report["kernels"].as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap()).sum();
        assert!(counted == kernels && report["complete"] == true);
        output_of(Command::new("gzip").args(["--force", "--keep", "--fast"]).arg(rig.path("trace.json")));

        let run = |label: &str, command: &mut Command| {
            let (taken, peak_mib) = (0..3).map(|_| time(command)).min().unwrap();
            print_row(label, times, bytes, taken, Some(peak_mib));
        };
        let load = "import json, sys; json.load(open(sys.argv[1]))";
        run("baseline: Python's json.load", Command::new("python3").args(["-c", load]).arg(rig.path("trace.json")));
        if let Ok(line) = std::env::var("TEGRALENS_TRACE_PROCESSOR") {
            let words: Vec<_> = line.split(' ').collect();
            run(
                "baseline: Perfetto's trace processor",
                Command::new(words[0]).args(&words[1..]).arg(rig.path("trace.json")),
            );
        }
        run("report of a PyTorch trace", &mut rig.laptop(&["report", "trace.json"]));
        run("the same, gzipped, by its unpacked size", &mut rig.laptop(&["report", "trace.json.gz"]));

        let open = |_| {
            let (started, window) = (Instant::now(), Headless::open(rig.path("trace.json").as_os_str()).unwrap());
            let mut first_data = None;
            while window.is_loading() {
                std::thread::sleep(Duration::from_millis(5));
                first_data = first_data.or(window.with_store(|store| store.span_ns()).map(|_| started.elapsed()));
            }
            (started.elapsed(), first_data.unwrap_or(started.elapsed()))
        };
        let (taken, first_data) = (0..3).map(open).min().unwrap();
        let peak_mib = procfs::process::Process::myself().unwrap().status().unwrap().vmhwm.map(|kib| kib >> 10);
        print_row("into the window", times, bytes, taken, peak_mib);
        print_row("until the window has its first data", times, bytes, first_data, None);
    }
}

/// Adds to the whole part of the number after a key.
fn with_added(event: &str, key: &str, added: u64) -> String {
    let Some((before, rest)) = event.split_once(key) else { return event.to_owned() };
    let (digits, after) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit()).unwrap());
    format!("{before}{key}{}{after}", digits.parse::<u64>().unwrap() + added)
}

/// Repeats a real trace's events in its own layout, with all operators before all calls and kernels. Returns the number
/// of kernels.
fn write_trace(rig: &Rig, bytes: u64) -> u64 {
    const BETWEEN_EVENTS: &str = "\n  },\n  {\n";

    let real = output_of(Command::new("gunzip").arg("--stdout").arg(asset("data/fixtures/traces/detector.json.gz")));
    let events: Vec<_> = real.split(BETWEEN_EVENTS).collect();
    let [head, events @ .., tail] = &events[..] else { unreachable!() };
    let (names, events): (Vec<&str>, Vec<&str>) = events.iter().partition(|event| event.contains(r#""ph": "M""#));
    let first_of_gpu = events.iter().position(|event| event.contains("cuda_runtime")).unwrap();

    let (mut file, repeats) =
        (BufWriter::new(File::create(rig.path("trace.json")).unwrap()), bytes.div_ceil(real.len() as u64));
    write!(file, "{head}").unwrap();
    for part in [&events[..first_of_gpu], &events[first_of_gpu..]] {
        for (repeat, event) in (0..repeats).flat_map(|repeat| part.iter().map(move |event| (repeat, event))) {
            let event = with_added(event, r#""ts": "#, repeat * REPEAT_MICROSECONDS);
            let event = with_added(&event, r#""id": "#, repeat * REPEAT_CORRELATIONS);
            write!(file, "{BETWEEN_EVENTS}{}", with_added(&event, r#""correlation": "#, repeat * REPEAT_CORRELATIONS))
                .unwrap();
        }
    }
    names.iter().chain([tail]).for_each(|event| write!(file, "{BETWEEN_EVENTS}{event}").unwrap());
    file.flush().unwrap();
    repeats * real.matches(r#""cat": "kernel""#).count() as u64
}
