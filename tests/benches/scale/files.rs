//! The real command on files of the usual size and of ten times that.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use procfs::process::Process;
use tegralens::Headless;
use tegralens_tests::{MadeUpBoard, Rig, asset, output_of};

/// Three hours at 10 Hz.
const USUAL_SAMPLES: u64 = 108_000;

/// With a million kernels.
const USUAL_SECONDS: u64 = 100;

pub(crate) fn measure() {
    let rig = Rig::new("agx-orin-r36");
    output_of(&mut rig.laptop(&["--version"]));
    print_heading();
    for times in [1, 10] {
        write_log(&rig, times * USUAL_SAMPLES);
        let log_bytes = rig.path("log").metadata().unwrap().len();
        let started = Instant::now();
        let lines = BufReader::new(File::open(rig.path("log")).unwrap()).lines().map(Result::unwrap);
        std::hint::black_box(
            lines
                .map(|line| line.split([' ', '/', '%', '@', ',']).filter_map(|it| it.parse::<f64>().ok()).sum::<f64>())
                .sum::<f64>(),
        );
        print_row("baseline: split the log and parse its numbers", times, log_bytes, started.elapsed(), None);
        output_of(Command::new("gzip").args(["--force", "--keep", "--fast"]).arg(rig.path("log")));
        let run = |label: &str, bytes: u64, arguments: &[&str]| {
            let (taken, peak_mib) = (0..3).map(|_| time(&mut rig.laptop(arguments))).min().unwrap();
            print_row(label, times, bytes, taken, Some(peak_mib));
        };
        let export =
            |file, flags: &[&'static str]| [&["export", file, "--force", "--output", "out"][..], flags].concat();
        run("report of a tegrastats log", log_bytes, &["report", "log"]);
        run("the same, gzipped, by its unpacked size", log_bytes, &["report", "log.gz"]);
        let open = |_| {
            let (started, window) = (Instant::now(), Headless::open(rig.path("log").as_os_str()).unwrap());
            while window.is_loading() {
                std::thread::sleep(Duration::from_millis(5));
            }
            started.elapsed()
        };
        print_row("the log into the window", times, log_bytes, (0..3).map(open).min().unwrap(), None);
        let to_table = |label: &str, bytes: u64, file, table| {
            for format in ["csv", "parquet"] {
                run(&format!("{label} to {format}"), bytes, &export(file, &["--format", format, "--table", table]));
                println!("  which takes {:.2} MB", rig.path("out").metadata().unwrap().len() as f64 / 1e6);
            }
        };
        to_table("the log", log_bytes, "log", "metrics");

        MadeUpBoard::new(10_000).record(&rig.path("run"), times * USUAL_SECONDS);
        let mut bytes = std::fs::read(rig.path("run")).unwrap();
        bytes.iter_mut().step_by(500_000).for_each(|byte| *byte ^= 1);
        std::fs::write(rig.path("damaged"), &bytes).unwrap();
        let bytes = bytes.len() as u64;
        run("report of a recording", bytes, &["report", "run"]);
        run("the same with a wrong bit in each 500 kB", bytes, &["report", "damaged"]);
        to_table("its kernels", bytes, "run", "kernels");
        if times == 1 {
            let bytes = std::fs::copy(asset("../gui/assets/demo.mcap"), rig.path("demo")).unwrap();
            for table in ["kernels", "metrics", "frames", "layers", "processes"] {
                to_table(&format!("the real demo's {table}"), bytes, "demo", table);
            }
        }
        run("to Perfetto", bytes, &export("run", &["--format", "perfetto"]));
    }
}

pub(crate) fn print_heading() {
    println!("{:<44}{:>6}{:>8}{:>8}{:>8}{:>10}", "The best of three", "Size", "MB", "s", "MB/s", "Peak MiB");
}

pub(crate) fn print_row(label: &str, times: u64, bytes: u64, taken: Duration, peak_mib: Option<u64>) {
    let (megabytes, seconds, peak) = (bytes as f64 / 1e6, taken.as_secs_f64(), peak_mib.map(|it| it.to_string()));
    println!(
        "{label:<46}{times:>3}×{megabytes:>8.1}{seconds:>8.2}{:>8.1}{:>10}",
        megabytes / seconds,
        peak.unwrap_or_default()
    );
}

/// With its peak resident set, in MiB.
pub(crate) fn time(command: &mut Command) -> (Duration, u64) {
    let (started, mut child) = (Instant::now(), command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let (process, mut peak_kib) = (Process::new(child.id() as i32).unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        peak_kib = process.status().ok().and_then(|status| status.vmhwm).unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
    (started.elapsed(), peak_kib >> 10)
}

/// Made up, in the form of an AGX Orin on L4T 36, with every value that can move moving.
fn write_log(rig: &Rig, samples: u64) {
    let (mut file, mut random) = (BufWriter::new(File::create(rig.path("log")).unwrap()), fastrand::Rng::with_seed(1));
    for second in (0..samples).map(|sample| sample / 10) {
        let [day, hour, minute, second] = [1 + second / 86_400, second / 3600 % 24, second / 60 % 60, second % 60];
        let mut line =
            format!("03-{day:02}-2025 {hour:02}:{minute:02}:{second:02} RAM {}/62841MB", random.u32(9000..9300));
        let cores: Vec<_> =
            (0..12).map(|_| format!("{}%@{}", random.u32(..100), [729, 1420, 2201][random.usize(..3)])).collect();
        let [emc, gpu] = [random.u32(..60), random.u32(..100)];
        write!(line, " (lfb 3x4MB) SWAP 0/31421MB (cached 0MB) CPU [{}] EMC_FREQ {emc}%@2133", cores.join(","))
            .unwrap();
        write!(line, " GR3D_FREQ {gpu}%@[1300,1300] NVENC off NVDEC 115 NVJPG off NVJPG1 off VIC off OFA off").unwrap();
        line += " NVDLA0 off NVDLA1 off PVA0_FREQ off APE 174";
        for zone in ["cpu", "tboard", "soc2", "tdiode", "soc0", "gpu", "tj", "soc1"] {
            write!(line, " {zone}@{}C", f64::from(random.u32(50_000..52_000)) / 1000.0).unwrap();
        }
        for rail in ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "VDDQ_VDD2_1V8AO"] {
            write!(line, " {rail} {}mW/5012mW", random.u32(2000..9000)).unwrap();
        }
        writeln!(file, "{line}").unwrap();
    }
    file.flush().unwrap();
}
