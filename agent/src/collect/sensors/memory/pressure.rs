//! Signs that memory is tight although some is free: fragmentation, and tasks that wait for it.

use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use crate::collect::sensors::base::sample::{Sample, SensorReader};
use crate::collect::sensors::base::shared::Shared;
use crate::host::files::Files;

/// The kernel's largest order is 13, with pages of 64 KiB.
const MAX_ORDERS: usize = 16;

pub(in crate::collect::sensors) fn pressure_sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let (mut buddyinfo, mut pressure) = (files.source("proc/buddyinfo"), files.source("proc/pressure/memory"));
    Box::new(move |_| {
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
                "this kernel keeps no pressure figures; that takes CONFIG_PSI, and psi=1 on its command line",
            )
        });
        sample.add(Metric::new(metric::MEMORY_PRESSURE, metric::PERCENT).scaled(1, 100), hundredths);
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

fn pressure_hundredths(pressure: &str) -> Option<i64> {
    let percent: f64 = pressure.strip_prefix("some avg10=")?.split_once(' ')?.0.parse().ok()?;
    (0.0..=100.0).contains(&percent).then(|| (100.0 * percent).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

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
