//! GPU memory by process, from nvmap's client table in debugfs. Every Jetson before Thor has it.

use tegralens_protocol::Gap;

use crate::collect::sensors::base::nvml::GpuHolders;
use crate::collect::sensors::base::shared::GpuTotal;
use crate::host::files::{Files, SensorFile};

/// This table is costly: nvmap walks every buffer under the allocator's locks to print it.
const CLIENTS: &str = "sys/kernel/debug/nvmap/iovmm/clients";

/// This total is in bytes, and costs one atomic read. It also counts requests that are still being tried, and carveouts,
/// which lie outside the RAM that Linux manages.
const COUNTER: &str = "sys/kernel/debug/nvmap/stats/total_memory";

pub(super) fn read(files: &Files, last: Option<GpuTotal>) -> Result<(GpuTotal, GpuHolders), Gap> {
    let (mut counter, last) = (Counter::new(files), last.unwrap_or_default());
    let before = counter.bytes();
    let table = files.source(CLIENTS).parsed("a table of clients", parse);
    let (bytes, holders) = table.map_err(|gap| files.blame_debugfs(gap))?;
    let after = counter.bytes();

    // If the counter moved meanwhile, the higher value is the one that claims no rise that the table already has.
    let offset_bytes = before.max(after).map(|counter_bytes| counter_bytes.saturating_sub_unsigned(bytes));
    let settled_bytes = offset_bytes.filter(|_| before == after);
    let lowest_offset_bytes = match last.lowest_offset_bytes {
        Some(lowest_bytes) => Some(lowest_bytes.min(settled_bytes.unwrap_or(lowest_bytes))),
        None => settled_bytes.filter(|_| settled_bytes == last.offset_bytes),
    };
    Ok((GpuTotal { bytes, number: last.number + 1, offset_bytes, lowest_offset_bytes, is_in_ram: true }, holders))
}

/// Reads the total quickly, between two reads of the table.
pub(in crate::collect::sensors) struct Counter(SensorFile);

impl Counter {
    pub(in crate::collect::sensors) fn new(files: &Files) -> Self {
        Self(files.source(COUNTER))
    }

    /// The counter can drift below zero, which the driver prints as a huge unsigned number.
    pub(in crate::collect::sensors) fn bytes(&mut self) -> Option<i64> {
        self.0.parsed("a number", |text| text.trim().parse::<u64>().ok()).ok().map(u64::cast_signed)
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
    fn the_lowest_offset_takes_two_tables_that_agree_and_never_a_later_request() {
        let (_directory, files) = crate::host::files::tree(&[(CLIENTS, "CLIENT\ntotal 10K\n")]);
        let mut last = None;
        let lowest = [90_112, 14_336, 14_336, 90_112, 90_112, -2048_i64].map(|counter| {
            std::fs::create_dir_all(files.on_disk(COUNTER).parent().unwrap()).unwrap();
            std::fs::write(files.on_disk(COUNTER), counter.cast_unsigned().to_string()).unwrap();
            let (total, _) = read(&files, last).unwrap();
            last.insert(total).lowest_offset_bytes
        });
        assert_eq!(lowest, [None, None, Some(4096), Some(4096), Some(4096), Some(-12_288)]);
    }

    #[test]
    fn what_is_no_table_is_not_zero_use() {
        assert_eq!([parse(""), parse("\0\0garbage 12K")], [None, None]);
    }
}
