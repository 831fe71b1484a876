//! A process's resident memory, split so that no page is also counted as GPU memory.
//!
//! Newer nvmap adds each GPU allocation to its owner's `RssAnon`, and no file says whether it does. But those pages are
//! in no page table, so `smaps_rollup` lacks them. That file is costly, and is read only when the answer may have
//! changed.

use crate::collect::sensors::base::timing::SECOND_NS;
use crate::host::files::Files;

/// Below this size, a difference between the two files may come from their being read moments apart.
const LEAST_GPU_BYTES: u64 = 4 << 20;

const LEAST_PAUSE_NS: u64 = 5 * SECOND_NS;

/// The number after `key` in a file like `/proc/PID/status`.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_ascii_whitespace().next()?.parse().ok()
}

fn bytes(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.checked_mul(1024)
}

/// What `/proc/PID/status` says.
#[derive(Clone, Copy, Default)]
pub(super) struct Status {
    pub(super) uid: Option<u32>,
    pub(super) anonymous_bytes: Option<u64>,
    pub(super) shared_bytes: Option<u64>,
    pub(super) mapped_bytes: Option<u64>,
}

impl Status {
    pub(super) fn read(files: &Files, pid: u32) -> Self {
        let text = files.text(&format!("proc/{pid}/status")).unwrap_or_default();
        Self {
            uid: field(&text, "Uid:").and_then(|uid| uid.try_into().ok()),
            anonymous_bytes: bytes(&text, "RssAnon:"),
            shared_bytes: bytes(&text, "RssShmem:"),
            mapped_bytes: bytes(&text, "RssFile:"),
        }
    }
}

#[derive(Clone, Copy)]
struct Measurement {
    time_ns: u64,
    gpu_bytes: u64,
    /// How far `RssAnon` was above the page tables. An imported buffer is in it whole, and in `gpu_bytes` only in part.
    excess_bytes: Option<u64>,
}

/// How much of one process's `RssAnon` is GPU memory.
#[derive(Default)]
pub(super) struct Overlap(Option<Measurement>);

/// One process at one moment.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) anonymous_bytes: u64,
    pub(super) gpu_bytes: u64,
    /// The anonymous memory of the whole system, or zero while that is unknown.
    pub(super) all_anonymous_bytes: u64,
}

impl Overlap {
    pub(super) fn bytes(&mut self, files: &Files, pid: u32, now_ns: u64, sizes: Sizes) -> u64 {
        let Sizes { anonymous_bytes, gpu_bytes, all_anonymous_bytes } = sizes;
        if gpu_bytes < LEAST_GPU_BYTES || anonymous_bytes < gpu_bytes / 2 {
            return 0;
        }
        self.0.take_if(|last| {
            now_ns.saturating_sub(last.time_ns) >= LEAST_PAUSE_NS && last.gpu_bytes.abs_diff(gpu_bytes) > gpu_bytes / 4
        });
        let last = *self.0.get_or_insert_with(|| {
            let walked_bytes =
                files.text(&format!("proc/{pid}/smaps_rollup")).ok().and_then(|text| bytes(&text, "Anonymous:"));
            Measurement {
                time_ns: now_ns,
                gpu_bytes,
                excess_bytes: walked_bytes.map(|walked| anonymous_bytes.saturating_sub(walked)),
            }
        });
        let overlap_bytes = match last.excess_bytes {
            Some(excess_bytes) if excess_bytes >= last.gpu_bytes / 2 => {
                excess_bytes.saturating_add(gpu_bytes).saturating_sub(last.gpu_bytes)
            }
            // No process can have more than the whole system has.
            None if (1..anonymous_bytes).contains(&all_anonymous_bytes) => gpu_bytes,
            _ => 0,
        };
        overlap_bytes.min(anonymous_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a process whose `RssAnon` and GPU memory go through these MiB.
    fn overlaps_mib(walked_mib: Option<u64>, steps: &[(u64, u64)]) -> Vec<u64> {
        let rollup =
            walked_mib.map(|mebibytes| format!("Rss: 1 kB\nAnonymous: {} kB\n", mebibytes << 10)).unwrap_or_default();
        let (_directory, files) = crate::host::files::tree(&[("proc/7/smaps_rollup", &rollup)]);
        let mut overlap = Overlap::default();
        let sizes = |&(anonymous, gpu): &(u64, u64)| Sizes {
            anonymous_bytes: anonymous << 20,
            gpu_bytes: gpu << 20,
            all_anonymous_bytes: 2000 << 20,
        };
        steps.iter().map(|step| overlap.bytes(&files, 7, 0, sizes(step)) >> 20).collect()
    }

    #[test]
    fn gpu_memory_is_taken_out_only_where_the_driver_put_it_in() {
        assert_eq!(overlaps_mib(Some(300), &[(1300, 1000), (1800, 1500), (300, 0)]), [1000, 1500, 0], "newer nvmap");
        assert_eq!(overlaps_mib(Some(300), &[(1300, 500)]), [1000], "a buffer shared with one other process");
        assert_eq!(overlaps_mib(Some(1300), &[(1300, 1000), (1800, 1500)]), [0, 0], "older nvmap");
        assert_eq!(overlaps_mib(None, &[(1300, 1000), (3300, 3000)]), [0, 3000], "no smaps_rollup");
    }
}
