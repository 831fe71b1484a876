//! The table of a program's layers: a tree whose top rows add up to its GPU time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use tegralens_common::kernel_names::{Class, Label};
use tegralens_common::range_names::Families;
use tegralens_common::text::{duration, without_numbers};

use super::evidence::{Evidence, TracedProgram};
use super::loops::Loop;
use crate::index::Durations;
use crate::store::activity::layers::path::SEPARATOR;
use crate::store::activity::layers::{LayerTotals, OwnWork};
use crate::store::loops::Execution;
use crate::store::{Category, SpanStatistics};

const NO_LAYER: &str = "(no layer)";
const NO_KNOWN_LAYER: &str = "(no layer, or summed up by the black box)";

/// Layers whose names differ only in their numbers share a row if this many of them have run just once.
const MIN_SINGLE_RUNS: usize = Families::MAX_MEMBERS / 8;

/// One row of a [`LayerTable`]. Its figures include the layers within it.
#[derive(Clone, Debug, Default)]
pub struct LayerRow {
    /// Its name, as the program gave it.
    pub name: String,
    /// The names of the layers around it and its own, as one text.
    pub path: String,
    /// How many layers lie around it.
    pub depth: usize,
    /// The indexes of its totals: one, or several whose names differ in a number. The row for no layer has none.
    pub totals: Vec<usize>,
    /// How often it ran. For no layer, this counts kernels and copies.
    pub count: u64,
    /// The sum of its kernels and copies.
    pub gpu_ns: u64,
    /// The part of that which lies in no layer within it.
    pub own_ns: u64,
    /// The part that changes a layout or a precision.
    pub reformat_ns: u64,
    /// The part that is copies and memsets.
    pub copy_ns: u64,
    /// Its GPU time in a frame, on average over the loops that it runs in.
    pub per_frame_ns: Option<u64>,
    /// The GPU time that half of its runs stay within.
    pub p50_ns: Option<u64>,
    /// The GPU time that 99% of its runs stay within.
    pub p99_ns: Option<u64>,
    /// The totals of its kernels and copies, those with the most time first.
    pub kernels: Vec<usize>,
    /// Whether the figures are scaled up from a sample.
    pub is_estimate: bool,
}

/// What a row comes to in a span of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct LayerSpan {
    /// How many of its runs ended there, if that is known.
    pub count: Option<u64>,
    /// Its GPU time there.
    pub gpu_ns: u64,
    /// Its GPU time in a frame there.
    pub per_frame_ns: Option<u64>,
}

/// The layers of one program.
#[derive(Clone, Debug)]
pub struct LayerTable {
    /// An index into [`Activity::programs`](crate::store::Activity::programs).
    pub program: usize,
    /// The time of all of its kernels and copies.
    pub gpu_ns: u64,
    /// Each layer is followed by those within it, the one with the most time first. The last row is for no layer.
    pub rows: Vec<LayerRow>,
}

/// Whether a kernel only changes how a tensor is stored.
fn reformats(kernel: &Label) -> bool {
    const WORDS: [&str; 7] = ["layout", "packs", "transpose", "casts", "format", "between layers", "precision"];

    kernel.class() == Class::Glue && kernel.meaning.is_some_and(|it| WORDS.iter().any(|word| it.purpose.contains(word)))
}

/// The work of some layers and of all within them.
#[derive(Default)]
struct Sums {
    by_kernel: BTreeMap<u32, u64>,
    /// The time in the frames of each of the program's loops.
    by_loop: BTreeMap<usize, u64>,
    gpu_ns: u64,
    reformat_ns: u64,
    copy_ns: u64,
}

fn add<K: Ord>(sums: &mut BTreeMap<K, u64>, key: K, more: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(more);
}

impl Sums {
    fn add_work(&mut self, evidence: &Evidence, kernel: Option<u32>, time_ns: u64) {
        self.gpu_ns = self.gpu_ns.saturating_add(time_ns);
        let Some(kernel) = kernel else { return };
        add(&mut self.by_kernel, kernel, time_ns);
        match &evidence.names[kernel as usize] {
            name if name.category == Category::Transfer => self.copy_ns = self.copy_ns.saturating_add(time_ns),
            name if reformats(&name.label) => self.reformat_ns = self.reformat_ns.saturating_add(time_ns),
            _ => {}
        }
    }

    fn add(&mut self, inner: Self) {
        inner.by_kernel.into_iter().for_each(|(kernel, time_ns)| add(&mut self.by_kernel, kernel, time_ns));
        inner.by_loop.into_iter().for_each(|(index, time_ns)| add(&mut self.by_loop, index, time_ns));
        self.gpu_ns = self.gpu_ns.saturating_add(inner.gpu_ns);
        self.reformat_ns = self.reformat_ns.saturating_add(inner.reformat_ns);
        self.copy_ns = self.copy_ns.saturating_add(inner.copy_ns);
    }
}

struct Builder<'a> {
    evidence: &'a Evidence,
    children: HashMap<Option<u32>, Vec<&'a LayerTotals>>,
    own_work: HashMap<u32, Vec<&'a OwnWork>>,
    /// For each layer, the time directly in it in the frames of each loop.
    in_loops: HashMap<u32, BTreeMap<usize, u64>>,
    loops: Vec<&'a Loop>,
}

impl<'a> Builder<'a> {
    fn new(evidence: &'a Evidence, program: &TracedProgram) -> Self {
        let (children, own_work, in_loops) = Default::default();
        let mut builder = Self { evidence, children, own_work, in_loops, loops: evidence.loops_of(program).collect() };
        let is_own = |totals: u32| evidence.names[totals as usize].program == program.index;
        for layer in evidence.layers.iter().filter(|layer| is_own(layer.totals)) {
            builder.children.entry(layer.parent).or_default().push(layer);
        }
        for work in evidence.layer_work.iter().filter(|work| is_own(work.layer)) {
            builder.own_work.entry(work.layer).or_default().push(work);
        }
        for (index, of) in builder.loops.iter().enumerate() {
            for (&layer, &time_ns) in of.parts(&program.loop_detector).flat_map(|part| part.layer_ns.iter()) {
                add(builder.in_loops.entry(layer).or_default(), index, time_ns);
            }
        }
        builder
    }

    /// Groups the layers within `parents` by the name of their row.
    fn groups(&self, parents: impl Iterator<Item = Option<u32>>) -> BTreeMap<String, Vec<&'a LayerTotals>> {
        let name = |layer: &LayerTotals| &self.evidence.names[layer.totals as usize].label.short;
        let mut families = BTreeMap::<String, Vec<&LayerTotals>>::new();
        for &layer in parents.filter_map(|parent| self.children.get(&parent)).flatten() {
            families.entry(without_numbers(name(layer))).or_default().push(layer);
        }
        let mut groups = BTreeMap::<String, Vec<_>>::new();
        for (family, members) in families {
            let has_repeats = || self.evidence.layers.iter().any(|layer| layer.runs.count > 1);
            let is_folded = members.iter().any(|layer| *name(layer) == family)
                || members.iter().filter(|layer| layer.runs.count == 1).count() >= MIN_SINGLE_RUNS && has_repeats();
            for layer in members {
                groups.entry(if is_folded { &family } else { name(layer) }.clone()).or_default().push(layer);
            }
        }
        groups
    }

    /// Returns the rows for the layers within `parents`, and their sum.
    fn rows_within(&self, parents: &[Option<u32>], outer: Option<&LayerRow>) -> (Vec<LayerRow>, Sums) {
        let (mut branches, mut all) = (Vec::new(), Sums::default());
        for (name, members) in self.groups(parents.iter().copied()) {
            let (mut runs, mut sums) = (Durations::default(), Sums::default());
            for layer in &members {
                runs.merge(&layer.runs);
                for own in self.own_work.get(&layer.totals).into_iter().flatten() {
                    sums.add_work(self.evidence, own.kernel, own.work.total_ns);
                }
                sums.add(Sums {
                    by_loop: self.in_loops.get(&layer.totals).cloned().unwrap_or_default(),
                    ..Sums::default()
                });
            }
            let row = LayerRow {
                path: outer.map_or_else(|| name.clone(), |outer| format!("{}{SEPARATOR}{name}", outer.path)),
                name,
                depth: outer.map_or(0, |outer| outer.depth + 1),
                totals: members.iter().map(|layer| layer.totals as usize).collect(),
                count: runs.count,
                own_ns: sums.gpu_ns,
                p50_ns: runs.percentile_ns(50),
                p99_ns: runs.percentile_ns(99),
                is_estimate: members.iter().any(|layer| self.evidence.names[layer.totals as usize].is_estimate),
                ..LayerRow::default()
            };
            let (inner_rows, inner) =
                self.rows_within(&Vec::from_iter(members.iter().map(|it| Some(it.totals))), Some(&row));
            sums.add(inner);
            // TensorRT names the layers that it adds for this purpose, whichever kernel or copy does their work.
            if row.name.starts_with("Reformatting") {
                (sums.reformat_ns, sums.copy_ns) = (sums.gpu_ns, 0);
            }
            branches.push((self.completed(row, &sums), inner_rows));
            all.add(sums);
        }
        branches.sort_by_key(|(row, _)| Reverse(row.gpu_ns));
        (branches.into_iter().flat_map(|(row, inner_rows)| [row].into_iter().chain(inner_rows)).collect(), all)
    }

    fn completed(&self, row: LayerRow, sums: &Sums) -> LayerRow {
        let mut kernels: Vec<_> = sums.by_kernel.iter().filter(|(_, time_ns)| **time_ns > 0).collect();
        kernels.sort_by_key(|(_, time_ns)| Reverse(**time_ns));
        LayerRow {
            gpu_ns: sums.gpu_ns,
            reformat_ns: sums.reformat_ns,
            copy_ns: sums.copy_ns,
            per_frame_ns: self.per_frame_ns(&row, sums),
            kernels: kernels.into_iter().map(|(&totals, _)| totals as usize).collect(),
            ..row
        }
    }

    fn per_frame_ns(&self, row: &LayerRow, sums: &Sums) -> Option<u64> {
        let in_frames_ns = sums.by_loop.values().copied().fold(0, u64::saturating_add).min(sums.gpu_ns);
        let holders = || sums.by_loop.keys().map(|&index| self.loops[index]);
        if row.totals.is_empty() || in_frames_ns > sums.gpu_ns / 4 {
            // Frames that are ranges are spans of the CPU's time. They may overlap, or end before their work has run.
            let is_marked = !row.totals.is_empty() && holders().any(|of| of.range.is_some());
            return if is_marked { sums.gpu_ns } else { in_frames_ns }
                .checked_div(holders().map(Loop::frame_count).sum());
        }
        // It is a stage that lies between the frames if it runs as often as they do, and for as long.
        let (from_ns, to_ns) = self.evidence.names[row.totals[0]].span_ns;
        let accompanies = |of: &&&Loop| {
            let is_as_often = row.count.abs_diff(of.frame_count()) <= 1 + row.count / 20;
            is_as_often && from_ns <= to_ns && 2 * of.indexes_within(&(from_ns..=to_ns)).len() > of.frames.len()
        };
        self.loops.iter().find(accompanies).and(sums.gpu_ns.checked_div(row.count))
    }

    /// Returns the row for what `in_layers` leaves of the program's work.
    fn rest(&self, program: &TracedProgram, in_layers: &Sums) -> LayerRow {
        let by_loop = self.in_loops.get(&Execution::NO_LAYER).cloned().unwrap_or_default();
        let (mut sums, mut count, mut all_ns) = (Sums { by_loop, ..Sums::default() }, 0, 0_u64);
        for (totals, name) in (0..).zip(&self.evidence.names) {
            if name.program == program.index && name.category.is_on_gpu() {
                let in_layers_ns = in_layers.by_kernel.get(&totals).copied().unwrap_or(0);
                sums.add_work(self.evidence, Some(totals), name.work.total_ns.saturating_sub(in_layers_ns));
                (count, all_ns) = (count + name.work.count, all_ns.saturating_add(name.work.total_ns));
            }
        }
        sums.gpu_ns = all_ns.saturating_sub(in_layers.gpu_ns);
        let name = if self.evidence.has_digests { NO_KNOWN_LAYER } else { NO_LAYER }.to_owned();
        let count = count.saturating_sub(self.own_work.values().flatten().map(|own| own.work.count).sum());
        let (own_ns, is_estimate) = (sums.gpu_ns, program.is_sampled);
        self.completed(LayerRow { path: name.clone(), name, count, own_ns, is_estimate, ..LayerRow::default() }, &sums)
    }
}

impl LayerTable {
    /// Returns `None` for a program without layers.
    pub(super) fn of(evidence: &Evidence, program: &TracedProgram) -> Option<Self> {
        let builder = Some(Builder::new(evidence, program)).filter(|builder| !builder.children.is_empty())?;
        let (mut rows, in_layers) = builder.rows_within(&[None], None);
        let rest = builder.rest(program, &in_layers);
        let gpu_ns = in_layers.gpu_ns.saturating_add(rest.gpu_ns);
        rows.push(rest);
        Some(Self { program: program.index, gpu_ns, rows })
    }

    /// Returns a time's share of the program's GPU time.
    pub fn share_percent(&self, time_ns: u64) -> f64 {
        100.0 * time_ns as f64 / self.gpu_ns.max(1) as f64
    }

    /// Returns a sentence on what reformatting and copies cost.
    pub fn overhead(&self) -> String {
        let top =
            |is_layer: bool| self.rows.iter().filter(move |row| row.depth == 0 && row.totals.is_empty() != is_layer);
        let costs_ns = [
            top(true).chain(top(false)).map(|row| row.reformat_ns).fold(0, u64::saturating_add),
            top(true).map(|row| row.copy_ns).fold(0, u64::saturating_add),
            top(false).map(|row| row.copy_ns).fold(0, u64::saturating_add),
        ];
        let [reformats, within, between] =
            costs_ns.map(|time_ns| format!("{} ({:.1}%)", duration(time_ns as f64), self.share_percent(time_ns)));
        format!("Reformatting takes {reformats}. Copies take {within} within layers, and {between} between them.")
    }

    /// Returns each row's figures for a span, in which the program's work came to `gpu_ns`.
    pub fn within(&self, statistics: &SpanStatistics, gpu_ns: u64) -> Vec<LayerSpan> {
        let mut spans = vec![LayerSpan::default(); self.rows.len()];
        // Going backwards, this holds for each depth the sum of the rows whose parent is still to come.
        let mut sums_ns = [0_u64; tegralens_protocol::RangeLabel::MAX_DEPTH + 1];
        for (row, span) in self.rows.iter().zip(&mut spans).rev() {
            let own_ns = row.totals.iter().map(|&totals| statistics.launched(totals).total_ns);
            span.gpu_ns = own_ns.fold(std::mem::take(&mut sums_ns[row.depth + 1]), u64::saturating_add);
            sums_ns[row.depth] = sums_ns[row.depth].saturating_add(span.gpu_ns);
            span.count =
                row.totals.iter().filter_map(|&it| Some(statistics.tally(it)?.count)).reduce(|one, other| one + other);
            // Whole runs are compared, since a span's edges cut through frames.
            let growth =
                span.count.map(|count| span.gpu_ns as f64 / count as f64 / (row.gpu_ns as f64 / row.count as f64));
            span.per_frame_ns = row.per_frame_ns.zip(growth).map(|(time_ns, growth)| (time_ns as f64 * growth) as u64);
        }
        spans.last_mut().into_iter().for_each(|rest| rest.gpu_ns = gpu_ns.saturating_sub(sums_ns[0]));
        spans
    }
}
