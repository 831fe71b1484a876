//! RAM and swap, from `/proc/meminfo`.
//!
//! Not through the procfs crate, whose parser gives nothing unless some twenty unrelated keys are all there.

use std::path::Path;

use tegralens_protocol::{Metric, metric};

use super::{Sample, Sensor, files};

const NAMES: [&str; 5] =
    [metric::MEMORY_TOTAL, metric::MEMORY_USED, metric::MEMORY_AVAILABLE, metric::SWAP_TOTAL, metric::SWAP_USED];

fn metrics() -> [Metric; 5] {
    NAMES.map(|name| Metric::new(name, metric::BYTES).scaled(1024, 1))
}

pub(super) fn sensor(root: &Path) -> Sensor {
    let path = root.join("proc/meminfo");
    let mut open = files::OpenFiles::default();
    Sensor::cheap(metrics().into(), move || {
        let values =
            kibibytes(&open.text(&path)?).map(|value| value.ok_or_else(|| files::garbled(&path, "the usual keys")));
        Ok(Sample { readings: metrics().into_iter().zip(values).collect(), ..Sample::default() })
    })
}

/// In the order of [`NAMES`].
fn kibibytes(meminfo: &str) -> [Option<i64>; 5] {
    let field = |key: &str| {
        let value = meminfo.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        value.trim().strip_suffix("kB")?.trim_end().parse::<i64>().ok().filter(|&value| value >= 0)
    };
    let difference = |total: Option<i64>, parts: &[&str]| {
        parts.iter().try_fold(total?, |rest, key| rest.checked_sub(field(key)?)).filter(|&rest| rest >= 0)
    };
    let (total, swap_total) = (field("MemTotal"), field("SwapTotal"));
    let used = difference(total, &["MemFree", "Buffers", "Cached"]);
    [total, used, field("MemAvailable"), swap_total, difference(swap_total, &["SwapFree"])]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn used_leaves_out_buffers_and_cache_but_not_swap_cache() {
        let meminfo = "SwapCached: 7 kB\nMemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 500 kB\nBuffers: 20 kB\n\
                       Cached: 300 kB\nSwapTotal: 64 kB\nSwapFree: 60 kB\n";
        assert_eq!(kibibytes(meminfo), [1000, 580, 500, 64, 4].map(Some));
    }

    #[test]
    fn a_missing_or_cut_key_costs_only_what_needs_it() {
        assert_eq!(
            kibibytes("MemTotal: 1000 kB\nMemFree: x kB\nMemAvailable: 50"),
            [Some(1000), None, None, None, None]
        );
    }
}
