//! Where each second of a program's time on the GPU went.

use std::cmp::Reverse;
use std::sync::Arc;

use super::window::{ExecutionWindow, PAUSE_NS, Role};
use crate::index::GpuWork;

const SLICE_NS: i64 = 1_000_000_000;

/// This is over four hours. Beyond it, the older half of the slices is joined in pairs.
const MAX_SLICES: usize = 1 << 14;

/// A launch costs the CPU about as long as such a kernel runs.
pub(crate) const TINY_KERNEL_NS: i64 = 10_000;

/// A shorter gap is the time from one launch to the next.
pub(crate) const LAUNCH_GAP_NS: i64 = 100_000;

/// A longer gap may be a wait for input.
pub(crate) const INPUT_GAP_NS: i64 = 1_000_000;

/// This many kernels stand for a slice's speed.
const HEAVIEST: usize = 8;

/// Some gaps of one sort.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gaps {
    pub(crate) count: u64,
    pub(crate) total_ns: i64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TimeSlice {
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    pub(crate) busy_ns: i64,
    pub(crate) kernels: u64,
    pub(crate) tiny_kernels: u64,
    /// The copies between the host and the GPU.
    pub(crate) copies: GpuWork,
    /// The gaps by their sort, whose indexes are the constants below.
    pub(crate) gaps: [Gaps; 5],
    /// The heaviest kernels, by the key of the kernel and its shape.
    pub(crate) heaviest: Vec<(u64, GpuWork)>,
}

impl TimeSlice {
    pub(crate) const LAUNCHING: usize = 0;
    /// Gaps after the CPU has waited for the GPU.
    pub(crate) const SYNCHRONISING: usize = 1;
    pub(crate) const STALLING: usize = 2;
    /// The last two sorts again, for gaps of [`INPUT_GAP_NS`] or more.
    pub(crate) const LONG_SYNCHRONISING: usize = 3;
    pub(crate) const LONG_STALLING: usize = 4;

    /// Adds a later slice to this one, which keeps its own heaviest kernels.
    pub(crate) fn join(&mut self, later: &Self) {
        (self.end_ns, self.busy_ns) = (self.end_ns.max(later.end_ns), self.busy_ns.saturating_add(later.busy_ns));
        (self.kernels, self.tiny_kernels) = (self.kernels + later.kernels, self.tiny_kernels + later.tiny_kernels);
        self.copies.add(later.copies);
        for (gaps, more) in self.gaps.iter_mut().zip(later.gaps) {
            (gaps.count, gaps.total_ns) = (gaps.count + more.count, gaps.total_ns.saturating_add(more.total_ns));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct TimeSlices {
    pub(super) all: Arc<Vec<TimeSlice>>,
}

impl TimeSlices {
    /// Adds the executions that start before `until_ns`.
    pub(super) fn add(&mut self, window: &ExecutionWindow, wait_ends_ns: &[i64], until_ns: i64) {
        let (mut waits_ns, mut sums) = (wait_ends_ns, vec![GpuWork::default(); window.keys.len()]);
        let (mut index, mut before) = (0, None::<(i64, Role)>);
        let settled = &window.executions[..window.executions_before(until_ns)];
        while let Some(first) = settled.get(index) {
            let mut slice = TimeSlice { start_ns: first.start_ns, ..TimeSlice::default() };
            let (mut used, slice_end_ns) = (Vec::new(), (first.start_ns.div_euclid(SLICE_NS) + 1) * SLICE_NS);
            while let Some(execution) = settled.get(index).filter(|execution| execution.start_ns < slice_end_ns) {
                let (reached_ns, last_role) = before.unwrap_or((execution.start_ns, execution.role));
                if let gap_ns @ 1..=PAUSE_NS = execution.start_ns - reached_ns {
                    while let [passed_ns, later @ ..] = waits_ns
                        && *passed_ns < reached_ns
                    {
                        waits_ns = later;
                    }
                    let has_waited =
                        last_role == Role::Download || waits_ns.first().is_some_and(|&it| it <= execution.start_ns);
                    let gaps = &mut slice.gaps[sort_of_gap(gap_ns, has_waited)];
                    (gaps.count, gaps.total_ns) = (gaps.count + 1, gaps.total_ns + gap_ns);
                }
                if execution.end_ns >= reached_ns {
                    slice.busy_ns += execution.end_ns - execution.start_ns.max(reached_ns);
                    before = Some((execution.end_ns, execution.role));
                }
                let (work, symbol) =
                    (GpuWork { count: 1, total_ns: execution.duration_ns() as u64 }, window.symbols[index]);
                if execution.role.is_kernel() {
                    slice.kernels += 1;
                    slice.tiny_kernels += u64::from(execution.duration_ns() < TINY_KERNEL_NS);
                    if sums[symbol as usize].count == 0 {
                        used.push(symbol as usize);
                    }
                    sums[symbol as usize].add(work);
                } else if execution.role != Role::OtherTransfer {
                    slice.copies.add(work);
                }
                index += 1;
            }
            slice.end_ns = before.map_or(slice.start_ns, |(reached_ns, _)| reached_ns);
            let mut kernels: Vec<_> =
                used.into_iter().map(|it| (window.keys[it], std::mem::take(&mut sums[it]))).collect();
            kernels.sort_by_key(|(_, work)| Reverse(work.total_ns));
            slice.heaviest = kernels[..kernels.len().min(HEAVIEST)].to_vec();
            self.push(slice);
        }
    }

    fn push(&mut self, slice: TimeSlice) {
        let all = Arc::make_mut(&mut self.all);
        match all.last_mut() {
            Some(last) if slice.start_ns.div_euclid(SLICE_NS) <= last.start_ns.div_euclid(SLICE_NS) => {
                last.join(&slice)
            }
            _ => all.push(slice),
        }
        if all.len() == MAX_SLICES {
            let newer = all.split_off(MAX_SLICES / 2);
            let joined = all.chunks_exact_mut(2).map(|pair| {
                let mut both = std::mem::take(&mut pair[0]);
                both.join(&pair[1]);
                both
            });
            *all = joined.chain(newer).collect();
        }
    }
}

fn sort_of_gap(gap_ns: i64, has_waited: bool) -> usize {
    match (gap_ns, has_waited) {
        (INPUT_GAP_NS.., true) => TimeSlice::LONG_SYNCHRONISING,
        (INPUT_GAP_NS.., false) => TimeSlice::LONG_STALLING,
        (_, true) => TimeSlice::SYNCHRONISING,
        (LAUNCH_GAP_NS.., false) => TimeSlice::STALLING,
        (_, false) => TimeSlice::LAUNCHING,
    }
}
