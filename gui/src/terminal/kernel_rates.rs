//! What each kernel has done in the last seconds, from the growth of its totals.

use std::collections::VecDeque;
use std::sync::Arc;

use tegralens_common::kernel_names::Label;
use tegralens_model::index::GpuWork;
use tegralens_model::store::{Store, Totals};

use super::SECOND_NS;

pub(super) const RATE_NS: i64 = 5 * SECOND_NS;

/// One kernel, copy or graph of one program.
pub(super) struct KernelRow {
    /// The index of its totals.
    pub(super) index: usize,
    pub(super) program: usize,
    pub(super) label: Arc<Label>,
    /// Its launches and its time: in a second for a live board, and in all for a file.
    pub(super) count: f64,
    pub(super) time_ns: f64,
    pub(super) max_ns: u64,
    pub(super) is_estimate: bool,
}

struct Look {
    time_ns: i64,
    /// When the newest kernel ended.
    newest_ns: Option<i64>,
    /// The first name. The store has learnt its programs anew if that is another one.
    first: Option<Arc<Label>>,
    work: Vec<GpuWork>,
}

#[derive(Default)]
pub(super) struct KernelRates(VecDeque<Look>);

fn rows(store: &Store, before: &[GpuWork], seconds: f64) -> Vec<KernelRow> {
    let row = |(index, totals): (usize, &Totals)| {
        let (before, durations) = (before.get(index).copied().unwrap_or_default(), &totals.durations);
        let count =
            durations.count.checked_sub(before.count).filter(|&count| count > 0 && totals.category.is_on_gpu())?;
        Some(KernelRow {
            index,
            program: totals.program,
            label: Arc::clone(&totals.label),
            count: count as f64 / seconds,
            time_ns: durations.total_ns.saturating_sub(before.total_ns) as f64 / seconds,
            max_ns: durations.max_ns,
            is_estimate: totals.is_estimate,
        })
    };
    store.activity().totals().iter().enumerate().filter_map(row).collect()
}

pub(super) fn of_file(store: &Store) -> Vec<KernelRow> {
    rows(store, &[], 1.0)
}

impl KernelRates {
    /// Starts anew, as it must while kernels of an earlier time are coming in.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes another look at a live store, and returns the rates since an earlier one.
    pub(super) fn update(&mut self, store: &Store) -> Vec<KernelRow> {
        let (activity, time_ns) = (store.activity(), store.span_ns().map_or(0, |span_ns| *span_ns.end()));
        let first = activity.totals().first().map(|totals| Arc::clone(&totals.label));
        self.0
            .retain(|look| look.first.as_ref().is_none_or(|old| first.as_ref().is_some_and(|it| Arc::ptr_eq(old, it))));
        while self.0.get(1).is_some_and(|next| time_ns - next.time_ns >= RATE_NS) {
            self.0.pop_front();
        }
        let rows = self.0.front().filter(|oldest| time_ns - oldest.time_ns >= SECOND_NS / 2).map(|oldest| {
            // Kernels come in batches, so their own times tell best how long they took to run up.
            let (passed_ns, own_ns) =
                (time_ns - oldest.time_ns, activity.newest_ns.zip(oldest.newest_ns).map(|(new, old)| new - old));
            let passed_ns = own_ns.filter(|own_ns| (own_ns - passed_ns).abs() < SECOND_NS / 4).unwrap_or(passed_ns);
            rows(store, &oldest.work, passed_ns as f64 / 1e9)
        });
        if self.0.back().is_none_or(|last| time_ns - last.time_ns >= SECOND_NS / 2) {
            let work = activity
                .totals()
                .iter()
                .map(|it| GpuWork { count: it.durations.count, total_ns: it.durations.total_ns });
            self.0.push_back(Look { time_ns, newest_ns: activity.newest_ns, first, work: work.collect() });
        }
        rows.unwrap_or_default()
    }
}
