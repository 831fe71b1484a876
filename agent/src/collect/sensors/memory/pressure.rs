//! Signs that memory is tight although some is free: fragmentation, tasks that wait for it, and swapping.

use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use crate::collect::sensors::base::sample::{Sample, SensorReader};
use crate::collect::sensors::base::shared::Shared;
use crate::collect::sensors::base::timing::SECOND_NS;
use crate::host::files::Files;

/// The kernel's largest order is 13, with pages of 64 KiB.
const MAX_ORDERS: usize = 16;

pub(in crate::collect::sensors) fn pressure_sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let (mut buddyinfo, mut pressure) = (files.source("proc/buddyinfo"), files.source("proc/pressure/memory"));
    let (mut vmstat, mut last) = (files.source("proc/vmstat"), None);
    Box::new(move |tick| {
        let mut sample = Sample::default();
        let block = buddyinfo
            .parsed("counts of free blocks", |text| largest_free_block(text, rustix::param::page_size() as i64));
        sample
            .add(Metric::new(metric::MEMORY_LARGEST_FREE_BLOCK, metric::BYTES), block.clone().map(|(bytes, _)| bytes));
        sample.add(Metric::new(metric::MEMORY_LARGEST_FREE_BLOCK_COUNT, metric::COUNT), block.map(|(_, count)| count));

        let hundredths = pressure.parsed("a share of time", pressure_hundredths).map_err(|gap| {
            if gap.cause != GapCause::NotOnBoard {
                return gap;
            }
            Gap::new(
                gap.cause,
                "this kernel keeps no such figure; memory.reclaim_stalls, swap.in and swap.out show the pressure instead",
            )
        });
        sample.add(Metric::new(metric::MEMORY_PRESSURE, metric::PERCENT).scaled(1, 100), hundredths);

        let counts = vmstat.parsed("the counts of reclaim and swap", reclaim_counts);
        let before = std::mem::replace(&mut last, counts.clone().ok().map(|counts| (tick.now_ns, counts)));
        let page_bytes = rustix::param::page_size() as u32;
        let metrics = [
            Metric::new(metric::MEMORY_RECLAIM_STALLS, metric::PER_SECOND).scaled(1, 10),
            Metric::new(metric::SWAP_IN, metric::BYTES_PER_SECOND).scaled(page_bytes, 10),
            Metric::new(metric::SWAP_OUT, metric::BYTES_PER_SECOND).scaled(page_bytes, 10),
        ];
        for (index, metric) in metrics.into_iter().enumerate() {
            let tenths_per_second = |counts: [u64; 3]| {
                let (before_ns, before) = before.filter(|(before_ns, _)| *before_ns < tick.now_ns)?;
                let seconds = (tick.now_ns - before_ns) as f64 / SECOND_NS as f64;
                Some((10.0 * counts[index].checked_sub(before[index])? as f64 / seconds).round() as i64)
            };
            sample.add(metric, counts.clone().map(tenths_per_second).transpose());
        }
        sample
    })
}

/// The size of the largest free block, and how many of that size there are in all zones.
fn largest_free_block(buddyinfo: &str, page_bytes: i64) -> Option<(i64, i64)> {
    let mut counts = [0_i64; MAX_ORDERS];
    let mut zones = buddyinfo.lines().filter(|line| line.starts_with("Node")).peekable();
    zones.peek()?;
    for zone in zones {
        // A line looks like `Node 0, zone Normal 12 5 0`.
        for (sum, count) in counts.iter_mut().zip(zone.split_ascii_whitespace().skip(4)) {
            *sum = sum.saturating_add(count.parse::<u32>().ok()?.into());
        }
    }
    Some(counts.iter().rposition(|&count| count > 0).map_or((0, 0), |request| (page_bytes << request, counts[request])))
}

/// The stalls for reclaim, and the pages that were swapped in and out, since boot. From Linux 4.8 on, each zone has its own
/// count of stalls.
fn reclaim_counts(vmstat: &str) -> Option<[u64; 3]> {
    let sum = |start: &str| {
        let counts = vmstat.lines().filter_map(|line| line.strip_prefix(start)?.split_once(' ')?.1.parse().ok());
        counts.reduce(u64::saturating_add)
    };
    Some([sum("allocstall")?, sum("pswpin")?, sum("pswpout")?])
}

fn pressure_hundredths(pressure: &str) -> Option<i64> {
    let percent: f64 = pressure.strip_prefix("some avg10=")?.split_once(' ')?.0.parse().ok()?;
    (0.0..=100.0).contains(&percent).then(|| (100.0 * percent).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    #[test]
    fn stalls_and_swapping_are_rates_on_a_kernel_with_or_without_its_own_pressure_figure() {
        let vmstat = |count: u32| {
            format!("pswpin 5\npswpout {}\nallocstall_dma {count}\nallocstall_normal {count}\n", 10 * count)
        };
        let mut tester = SensorTester::new(pressure_sensor, &[("proc/vmstat", &vmstat(1))]);
        assert_eq!(tester.readings()[2..], ["memory.pressure=NotOnBoard"]);
        tester.set("proc/vmstat", &vmstat(4));
        tester.set("proc/pressure/memory", "some avg10=1.25 avg60=0.40 avg300=0.10 total=912345\n");
        let swapped = format!("swap.out={}", 30 * rustix::param::page_size());
        assert_eq!(tester.readings()[2..], ["memory.pressure=1.25", "memory.reclaim_stalls=6", "swap.in=0", &swapped]);
    }

    #[test]
    fn a_block_is_counted_in_the_systems_pages_over_all_zones() {
        let buddyinfo =
            "Node 0, zone      DMA      9      0      2      0\nNode 0, zone   Normal      1      4      3      0\n";
        assert_eq!(
            [4096, 65_536].map(|page| largest_free_block(buddyinfo, page)),
            [Some((16 << 10, 5)), Some((256 << 10, 5))]
        );
        assert_eq!(["", "Node 0, zone DMA 1 x"].map(|text| largest_free_block(text, 4096)), [None, None]);
    }
}
