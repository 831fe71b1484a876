//! GPU memory by process, from nvmap's client table in debugfs. Every Jetson before Thor has it.

use tegralens_protocol::Gap;

use crate::collect::sensors::base::nvml::GpuHolders;
use crate::collect::sensors::base::shared::GpuTotal;
use crate::host::files::{Files, SensorFile};

/// This table is costly: nvmap walks every buffer under the allocator's locks to print it.
const CLIENTS: &str = "sys/kernel/debug/nvmap/iovmm/clients";

/// This total is in bytes, and costs one atomic read. It also counts carveouts, which lie outside the RAM that Linux
/// manages.
const COUNTER: &str = "sys/kernel/debug/nvmap/stats/total_memory";

pub(super) fn read(files: &Files, last: Option<GpuTotal>) -> Result<(GpuTotal, GpuHolders), Gap> {
    let mut counter = Counter::new(files);
    let before = counter.bytes();
    let table = files.source(CLIENTS).parsed("a table of clients", parse);
    let (bytes, holders) = table.map_err(|gap| files.blame_debugfs(gap))?;
    let carveout_bytes = match (before, counter.bytes()) {
        (Some(before), Some(after)) if before == after => after.checked_sub(bytes),
        // An allocation came in between, so the two cannot be compared.
        _ => last.and_then(|last| last.carveout_bytes),
    };
    Ok((GpuTotal { bytes, carveout_bytes, is_in_ram: true }, holders))
}

/// Reads the total quickly, between two reads of the table.
pub(in crate::collect::sensors) struct Counter(SensorFile);

impl Counter {
    pub(in crate::collect::sensors) fn new(files: &Files) -> Self {
        Self(files.source(COUNTER))
    }

    fn bytes(&mut self) -> Option<u64> {
        self.0.number(0..=i64::MAX).ok().map(|bytes| bytes as u64)
    }

    /// What `total` is by now.
    pub(in crate::collect::sensors) fn update(&mut self, total: GpuTotal) -> u64 {
        total.carveout_bytes.and_then(|carveout_bytes| self.bytes()?.checked_sub(carveout_bytes)).unwrap_or(total.bytes)
    }
}

fn parse(table: &str) -> Option<(u64, GpuHolders)> {
    let mut lines = table.lines().map(str::trim).skip_while(|line| !line.starts_with("CLIENT"));
    lines.next()?;
    let mut holders = GpuHolders::new();
    let mut total_bytes = None;
    // Lines are parsed from the right, since a name may hold spaces. A name with a line break in it costs only its
    // first half.
    for (rest, size) in lines.filter_map(|line| line.rsplit_once(' ')) {
        let Some(bytes) = size.strip_suffix('K').and_then(|size| size.parse::<u64>().ok()?.checked_mul(1024)) else {
            continue;
        };
        let rest = rest.trim_end();
        if rest == "total" {
            total_bytes = Some(bytes);
        } else if let (labels, pid) = rest.rsplit_once(' ').unwrap_or(("", rest))
            && let Ok(pid) = pid.parse()
        {
            let name = labels.trim_end().split_once(' ').map(|(_client, name)| name.trim().to_owned());
            // Before L4T 36 a process has a row for each time that it opened nvmap.
            let (_, held_bytes) = holders.entry(pid).or_insert((name, 0));
            *held_bytes = held_bytes.saturating_add(bytes);
        }
    }
    // The driver's total also counts buffers that no client holds.
    let sum_bytes = || holders.values().fold(0_u64, |sum, (_, bytes)| sum.saturating_add(*bytes));
    Some((total_bytes.unwrap_or_else(sum_bytes), holders))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_spaces_and_repeated_pids_add_up() {
        let table = "CLIENT                        PROCESS      PID        SIZE\n\
                     user                   Web Content 2     2210         10K\n\
                     user                            total       77          0K\n\
                     user                   Web Content 2     2210          5K\n\
                     user                              two\nlines       78          1K\n\
                     total                                                 20K\n";
        let expected =
            [(77, (Some("total".into()), 0)), (78, (None, 1024)), (2210, (Some("Web Content 2".into()), 15 * 1024))];
        assert_eq!(parse(table), Some((20 * 1024, expected.into())));
    }

    #[test]
    fn the_counter_follows_allocations_between_tables_and_leaves_out_carveouts() {
        let (_directory, files) = crate::host::files::tree(&[(CLIENTS, "CLIENT\ntotal 10K\n"), (COUNTER, "14336\n")]);
        let (total, _) = read(&files, None).unwrap();
        std::fs::write(files.on_disk(COUNTER), "24576\n").unwrap();
        assert_eq!((total.bytes, Counter::new(&files).update(total)), (10 << 10, 20 << 10));
    }

    #[test]
    fn what_is_no_table_is_not_zero_use() {
        assert_eq!([parse(""), parse("\0\0garbage 12K")], [None, None]);
    }
}
