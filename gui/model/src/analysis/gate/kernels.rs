//! What a loop or a program runs, by name, and how that differs between runs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::figures::working_ns;
use crate::analysis::evidence::{Evidence, NameTotals, TracedProgram};
use crate::analysis::layers::LayerRow;
use crate::analysis::loops::Loop;
use crate::analysis::summary::Analysis;
use crate::index::GpuWork;
use crate::store::activity::Category;

/// The executions of one name in a frame or in a second.
#[derive(Clone, Copy, Debug)]
struct Share<'a> {
    full_name: &'a str,
    short_name: &'a str,
    is_transfer: bool,
    count: f64,
    time_ns: f64,
}

/// The kernels, copies and graphs of a frame or of a second, by their full names.
#[derive(Clone, Debug, Default)]
pub(super) struct Kernels<'a>(BTreeMap<&'a str, Share<'a>>);

fn working_s(evidence: &Evidence, program: &TracedProgram) -> f64 {
    let span_ns = program.busy.span_ns().unwrap_or_else(|| working_ns(evidence));
    (span_ns.end() - span_ns.start()).max(1) as f64 / 1e9
}

impl<'a> Kernels<'a> {
    pub(super) fn of_loop(evidence: &'a Evidence, of: &Loop) -> Self {
        let (program, frames) = (evidence.program_of(of), of.frame_count() as f64);
        let work = of.parts(&program.loop_detector).flat_map(|part| part.work.iter());
        let in_frames = Self::of(work.map(|(totals, work)| (&evidence.names[*totals as usize], *work)), frames);
        // Sampled kernels are in no frame.
        if in_frames.0.is_empty() { Self::of_all(evidence, program, frames) } else { in_frames }
    }

    pub(super) fn of_second(evidence: &'a Evidence, program: &TracedProgram) -> Self {
        Self::of_all(evidence, program, working_s(evidence, program))
    }

    /// Returns a program's layers by their paths, with the time that `part` gives, for each frame or else each second.
    pub(super) fn of_layers(
        run: &'a Analysis,
        program: &TracedProgram,
        is_per_frame: bool,
        part: fn(&LayerRow) -> u64,
    ) -> Self {
        let mut layers = Self::default();
        for row in run.layers.iter().filter(|table| table.program == program.index).flat_map(|table| &table.rows) {
            let per_second = || Some(row.gpu_ns as f64 / working_s(&run.evidence, program));
            let time_ns = if is_per_frame { row.per_frame_ns.map(|it| it as f64) } else { per_second() };
            let Some(share) = time_ns.filter(|it| *it > 0.0).map(|time_ns| time_ns / row.gpu_ns.max(1) as f64) else {
                continue;
            };
            let (count, time_ns) = (share * row.count as f64, share * part(row) as f64);
            layers.add(Share { full_name: &row.path, short_name: &row.name, is_transfer: false, count, time_ns });
        }
        layers
    }

    fn of_all(evidence: &'a Evidence, program: &TracedProgram, parts: f64) -> Self {
        let names = evidence.names.iter().filter(|name| name.program == program.index && name.category.is_on_gpu());
        Self::of(names.map(|name| (name, name.work)), parts)
    }

    fn of(all: impl Iterator<Item = (&'a NameTotals, GpuWork)>, parts: f64) -> Self {
        let mut kernels = Self::default();
        for (name, work) in all.filter(|(_, work)| work.count > 0) {
            let (full_name, short_name) = (&*name.label.full, &*name.label.short);
            let (count, time_ns) = (work.count as f64 / parts, work.total_ns as f64 / parts);
            kernels.add(Share {
                full_name,
                short_name,
                is_transfer: name.category == Category::Transfer,
                count,
                time_ns,
            });
        }
        kernels
    }

    fn add(&mut self, more: Share<'a>) {
        let share = self.0.entry(more.full_name).or_insert(Share { count: 0.0, time_ns: 0.0, ..more });
        (share.count, share.time_ns) = (share.count + more.count, share.time_ns + more.time_ns);
    }

    pub(super) fn mean_of(runs: &[Self]) -> Self {
        let (mut mean, count) = (Self::default(), runs.len() as f64);
        for share in runs.iter().flat_map(|run| run.0.values()) {
            mean.add(Share { count: share.count / count, time_ns: share.time_ns / count, ..*share });
        }
        mean
    }

    pub(super) fn time_ns(&self) -> Option<f64> {
        self.0.values().map(|share| share.time_ns).reduce(|sum, more| sum + more)
    }

    pub(super) fn count(&self) -> f64 {
        self.0.values().map(|share| share.count).sum()
    }

    /// How many different names there are.
    pub(super) fn kinds(&self) -> usize {
        self.0.len()
    }

    /// Returns how alike two programs' or loops' kernels are, from 0 to 1, or `None` if one has none. It goes by
    /// launches, since the time of one kernel is what a change may alter.
    pub(super) fn likeness(&self, other: &Self) -> Option<f64> {
        let shares = |kernels: &Self| {
            let launches = || kernels.0.values().filter(|share| !share.is_transfer);
            let all: f64 = launches().map(|share| share.count).sum();
            let mut by_short_name = BTreeMap::<String, f64>::new();
            launches().for_each(|it| *by_short_name.entry(it.short_name.to_owned()).or_default() += it.count / all);
            Some(by_short_name).filter(|shares| !shares.is_empty())
        };
        let (own, theirs) = shares(self).zip(shares(other))?;
        Some(own.iter().filter_map(|(name, share)| Some(share.min(*theirs.get(name)?))).sum())
    }

    /// Prices the launches of `baseline` at this run's durations. New kernels stand in for those that have vanished.
    pub(super) fn time_of_launches_ns(&self, baseline: &Self) -> Option<f64> {
        let common = || self.0.iter().filter_map(|(name, own)| Some((own, baseline.0.get(name)?)));
        let priced_ns: f64 = common().map(|(own, theirs)| theirs.count * own.time_ns / own.count).sum();
        let new_ns: f64 =
            self.0.iter().filter(|(name, _)| !baseline.0.contains_key(*name)).map(|(_, it)| it.time_ns).sum();
        // This run may get through more or less in a second, which the kernels that both have tell.
        let counts =
            common().map(|(own, theirs)| (own.count, theirs.count)).reduce(|sum, it| (sum.0 + it.0, sum.1 + it.1));
        let (own_count, their_count) = counts.unwrap_or((self.count(), baseline.count()));
        (own_count > 0.0 && their_count > 0.0).then(|| priced_ns + new_ns * their_count / own_count)
    }

    /// Returns each kernel of either run, the one with the largest difference in time first.
    pub(super) fn changes(&self, after: &Self) -> Vec<KernelChange> {
        let new = after.0.iter().filter(|(full, _)| !self.0.contains_key(*full));
        let change = |(full, share): (&&str, &Share<'_>)| {
            let (before, after) = (self.0.get(full), after.0.get(full));
            let percent = |(before, after): (&Share<'_>, &Share<'_>)| 100.0 * (after.time_ns / before.time_ns - 1.0);
            KernelChange {
                name: (*full).to_owned(),
                short_name: share.short_name.to_owned(),
                status: match (before, after) {
                    (None, _) => "new",
                    (_, None) => "vanished",
                    _ => "both",
                },
                before_count: before.map(|share| share.count),
                after_count: after.map(|share| share.count),
                before_ns: before.map(|share| share.time_ns),
                after_ns: after.map(|share| share.time_ns),
                change_percent: before.zip(after).map(percent).filter(|percent| percent.is_finite()),
            }
        };
        let mut changes: Vec<_> = self.0.iter().chain(new).map(change).collect();
        changes.sort_by(|one, other| other.added_ns().abs().total_cmp(&one.added_ns().abs()));
        changes
    }
}

/// One kernel, copy, graph or layer in both runs, for each frame or each second. A layer's name is its whole path.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "a side that lacks it has no figures")]
pub struct KernelChange {
    pub name: String,
    pub short_name: String,
    /// Which runs have it: `new`, `vanished` or `both`.
    pub status: &'static str,
    pub before_count: Option<f64>,
    pub after_count: Option<f64>,
    pub before_ns: Option<f64>,
    pub after_ns: Option<f64>,
    pub change_percent: Option<f64>,
}

impl KernelChange {
    /// The time that it adds, or saves.
    pub fn added_ns(&self) -> f64 {
        self.after_ns.unwrap_or(0.0) - self.before_ns.unwrap_or(0.0)
    }
}
