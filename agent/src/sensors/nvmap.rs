//! GPU memory by process, from nvmap's client table in debugfs. Every Jetson before Thor has it.

use std::path::Path;

use tegralens_protocol::{Gap, GapCause};

use super::{GpuHolders, files};

/// The total and the holders.
pub(super) fn read(root: &Path) -> Result<(u64, GpuHolders), Gap> {
    let path = root.join("sys/kernel/debug/nvmap/iovmm/clients");
    let table = files::read_text(&path).map_err(|gap| match gap.cause {
        GapCause::NotOnBoard => {
            Gap::new(gap.cause, format!("{}; mount debugfs, or bind /sys/kernel/debug into the container", gap.detail))
        }
        _ => gap,
    })?;
    parse(&table).ok_or_else(|| files::garbled(&path, "a table of clients"))
}

fn parse(table: &str) -> Option<(u64, GpuHolders)> {
    let mut lines = table.lines().map(str::trim).skip_while(|line| !line.starts_with("CLIENT"));
    lines.next()?;
    let mut holders = GpuHolders::new();
    let mut total_bytes = None;
    // From the right, since a name may hold spaces. A name with a line break in it costs only its first half.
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
    fn what_is_no_table_is_not_zero_use() {
        assert_eq!([parse(""), parse("\0\0garbage 12K")], [None, None]);
    }
}
