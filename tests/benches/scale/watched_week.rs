//! The watcher's own code through a week of a made-up board, on simulated time.

use std::time::{Duration, UNIX_EPOCH};

use tegralens_client::watch::{Rules, Watcher};
use tegralens_protocol::{Board, Payload};
use tegralens_tests::{MadeUpBoard, TICK_NS};

const HOUR_S: u64 = 3600;
const DAY_S: u64 = 24 * HOUR_S;

/// A whole week at the full rate would take hours, so each day ends with this much of it.
const FULL_RATE_S: u64 = 20 * 60;

fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap()
}

pub(crate) fn measure() {
    let (mut board, mut watcher) =
        (MadeUpBoard::new(0), Watcher::new(Rules::default(), jiff::tz::TimeZone::UTC, Vec::new()));
    watcher.take(MadeUpBoard::greeting());
    println!("100 metrics at 10 Hz and three loops. A process is replaced each 10 s, and a traced program each 5 min.");
    println!(
        "Each line is of 20 minutes at 25,000 kernels a second; in between there are 600. The first is the baseline."
    );
    let status = || procfs::process::Process::myself().unwrap().status().unwrap();
    println!("  The made-up board alone takes {:.1} MiB of RSS.", status().vmrss.unwrap() as f64 / 1024.0);
    let (mut incidents, mut busy) = (0, Duration::ZERO);
    for second in 0..7 * DAY_S {
        let is_at_full_rate = second < FULL_RATE_S || second % DAY_S >= DAY_S - FULL_RATE_S;
        board.set_rate(if is_at_full_rate { 25_000 } else { 600 });
        if second % 10 == 9 {
            board.replace_a_process();
        }
        let end = (second % 300 == 299).then(|| board.restart_a_program());
        let frames: Vec<_> = end.into_iter().chain((0..1_000_000_000 / TICK_NS).flat_map(|_| board.tick())).collect();
        // Between the measured spans the board is heard from once a minute, since analyses would take most of an hour.
        if !is_at_full_rate && second % 60 == 0 && second % DAY_S < DAY_S - 2 * FULL_RATE_S {
            let greeting = Board::from_frame(&MadeUpBoard::greeting()).unwrap();
            watcher.connected(&greeting.to_frame(frames[0].time_ns() + 57_000_000_000).unwrap(), UNIX_EPOCH);
        }
        let started = cpu_time();
        incidents += frames.into_iter().flat_map(|frame| watcher.take(frame)).filter(|it| it.capture.is_some()).count();
        busy += (cpu_time() - started) * u32::from(is_at_full_rate);
        if second + 1 == FULL_RATE_S || (second + 1) % DAY_S == 0 {
            let status = status();
            let [heap_mib, peak_mib] = [status.rssanon, status.vmhwm].map(|kib| kib.unwrap() as f64 / 1024.0);
            let percent = 100.0 * std::mem::take(&mut busy).as_secs_f64() / FULL_RATE_S as f64;
            println!(
                "  After {:>3} hours and {incidents:>4} incidents: {percent:.2}% of a core, {heap_mib:.1} MiB of heap, peak RSS {peak_mib:.1} MiB",
                (second + 1) / HOUR_S
            );
        }
    }
}
