//! The figures of `docs/performance.md`, each beside a baseline from the same run.
//!
//! `cargo bench --workspace --bench window [-- CASE…]`. The cases are `1M`, `10M`, `100M`, `day`, `opening`, `live` and `idle`.
//! Each runs in a process of its own, so that its memory is its own. `idle` needs Xvfb and xdotool.
#![allow(clippy::unwrap_used)]

mod frames;
mod idle;
mod live;
mod opening;
mod recorded;

use std::time::Duration;

const CASES: [&str; 7] = ["1M", "10M", "100M", "day", "opening", "live", "idle"];

fn main() {
    let cases: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    match cases.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["1M"] => recorded::measure(10, 100_000),
        ["10M"] => recorded::measure(100, 100_000),
        ["100M"] => recorded::measure(1000, 100_000),
        ["day"] => recorded::measure(86_400, 120),
        ["opening"] => match std::env::var_os(opening::FILE_VARIABLE) {
            Some(path) => opening::measure(path.as_ref()),
            None => opening::measure_on_each_count_of_cores(),
        },
        ["live"] => live::measure(),
        ["idle"] => idle::measure(),
        [unknown] => panic!("{unknown} is none of {CASES:?}"),
        ref chosen => {
            for case in if chosen.is_empty() { &CASES } else { chosen } {
                let mut child = std::process::Command::new(std::env::current_exe().unwrap());
                assert!(child.args(["--bench", case]).status().unwrap().success());
            }
        }
    }
}

/// The median, the 99th percentile and the most, in milliseconds.
fn spread(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let [p50, p99, most] =
        [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3);
    format!("p50 {p50:.2} ms, p99 {p99:.2} ms, most {most:.2} ms")
}

fn resident_bytes() -> f64 {
    1024.0 * procfs::process::Process::myself().unwrap().status().unwrap().vmrss.unwrap() as f64
}
