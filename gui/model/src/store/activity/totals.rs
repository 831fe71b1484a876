//! All executions of one name in one program, and the bounded list of those.

use std::sync::Arc;

use tegralens_common::kernel_names::{Class, Label};
use tegralens_common::range_names::{self, Families};
use tegralens_common::text::without_numbers;
use tegralens_protocol::{Launch, Operation, Work};

use super::bar::{Bar, Detail, Tally};
use super::labels::KernelLabels;
use super::table::Table;
use crate::index::{Durations, GpuWork};
use crate::store::loops::{Cues, Role};

// These limits are far above real use.
const MAX_TOTALS: usize = 1 << 17;

/// Beyond this many names of calls and ranges, numbers are taken out of new names. Beyond twice as many, all new names
/// count as one.
const MAX_EXACT_HOST_NAMES: usize = 4096;

/// What sort of thing ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    /// A kernel.
    Kernel,
    /// A copy or a memset.
    Transfer,
    /// A whole CUDA graph.
    Graph,
    /// A call of the driver.
    Call,
    /// An NVTX range or mark.
    Range,
    /// The GPU's work in an NVTX range. Its label's full name has the layers around it too.
    Layer,
}

impl Category {
    /// Whether it is work that the GPU ran. A layer only adds such work up.
    pub fn is_on_gpu(self) -> bool {
        matches!(self, Self::Kernel | Self::Transfer | Self::Graph)
    }
}

/// For each counter, the sum and the number of some samples.
#[derive(Clone, Debug, Default)]
pub(super) struct CounterSums(pub(super) Vec<(f64, u64)>);

/// All executions of one name in one program.
#[derive(Debug)]
pub struct Totals {
    /// An index into [`Activity::programs`](super::Activity::programs).
    pub program: usize,
    /// What it is called, and what it is for.
    pub label: Arc<Label>,
    /// What sort of thing it is.
    pub category: Category,
    /// How often and how long.
    pub durations: Durations,
    /// Whether any of that is scaled up from a sample.
    pub is_estimate: bool,
    /// What copies and memsets moved.
    pub bytes: u64,
    /// The device and the shape of a kernel's longest execution.
    pub longest_launch: Option<(u32, Launch)>,
    /// The longest execution.
    pub(super) longest: Option<Bar>,
    /// The start of the first and the end of the last.
    pub(crate) span_ns: (i64, i64),
    /// What a call launched, or what ran directly in a range or a layer. See [`knows_work_of`](super::Program::knows_work_of).
    pub launched: GpuWork,
    /// Whether it is a range whose figures have moved to those of its name without numbers. No table lists it.
    pub is_merged: bool,
    pub(super) counters: CounterSums,
    /// What it means for the loop, if it is a kernel.
    pub(super) kernel_role: Role,
    /// What its name says about a language model, if it is a kernel.
    pub(super) kernel_cues: Cues,
}

impl Totals {
    fn new(program: usize, category: Category, label: Arc<Label>) -> Self {
        Self {
            program,
            kernel_role: super::loop_roles::of_kernel(&label),
            kernel_cues: if category == Category::Kernel { Cues::of_name(&label) } else { Cues::default() },
            label,
            category,
            durations: Durations::default(),
            is_estimate: false,
            bytes: 0,
            longest_launch: None,
            longest: None,
            span_ns: (i64::MAX, i64::MIN),
            launched: GpuWork::default(),
            is_merged: false,
            counters: CounterSums::default(),
        }
    }

    /// Returns the statistics, or `None` for a range that has not ended yet.
    pub fn tally(&self) -> Option<Tally> {
        let Durations { count, total_ns, min_ns, .. } = self.durations;
        Some(Tally { count, total_ns, min_ns, longest: self.longest?, is_estimate: self.is_estimate })
    }

    /// Notes an execution's times. It must be called before `duration_ns` is added to the durations.
    #[inline(always)]
    pub(super) fn note_extremes_of(&mut self, bar: &Bar, duration_ns: u64, detail: &Detail) {
        self.span_ns = (self.span_ns.0.min(bar.start_ns), self.span_ns.1.max(bar.end_ns));
        if duration_ns >= self.durations.max_ns {
            self.longest = Some(*bar);
            if let Detail::Launch(device, launch) = *detail {
                self.longest_launch = Some((device, launch));
            }
        }
    }

    /// Whether it is one of the kernels that the switch for tuning hides.
    pub fn is_tuning(&self) -> bool {
        self.label.class() == Class::Tuning
    }
}

#[derive(Debug, Default)]
pub(super) struct AllTotals {
    pub(super) table: Table<(usize, Category, Arc<Label>), Totals>,
    pub(super) labels: KernelLabels,
    host_names: usize,
    families: Families,
    /// The totals of the ranges whose family has been folded, each with the totals of the family.
    pub(super) merged: Vec<(usize, usize)>,
}

impl AllTotals {
    /// Returns the index of an operation's totals and a range's number, or `None` if there are too many names.
    pub(super) fn index(
        &mut self,
        program: usize,
        operation: &Operation,
        names: &[String],
    ) -> Option<(usize, Option<u64>)> {
        let (category, label) = match operation.work {
            Work::Call { name, .. } => {
                return Some((self.host_index(program, Category::Call, &names[name.0 as usize])?, None));
            }
            Work::Range { name, .. } => return self.range_index(program, &names[name.0 as usize]),
            Work::Kernel { name, .. } => (Category::Kernel, self.labels.get(&names[name.0 as usize])?),
            Work::Graph => (Category::Graph, Label::of(operation, names).into()),
            Work::Copy { .. } | Work::Memset { .. } => (Category::Transfer, Label::of(operation, names).into()),
        };
        Some((self.find(program, category, label, MAX_TOTALS)?, None))
    }

    /// Returns the index of a range's totals, and the number that has been taken out of its name.
    pub(super) fn range_index(&mut self, program: usize, name: &str) -> Option<(usize, Option<u64>)> {
        let (folded, known) = (self.families.fold(name), self.table.entries.len());
        let index = self.host_index(program, Category::Range, &folded.name)?;
        if index >= known && folded.name != range_names::fold(name).name {
            let is_member = |totals: &Totals| {
                let is_listed =
                    (totals.program, totals.category, totals.is_merged) == (program, Category::Range, false);
                is_listed && without_numbers(&totals.label.full) == folded.name
            };
            for (member, totals) in self.table.entries[..known].iter_mut().enumerate().filter(|(_, it)| is_member(it)) {
                totals.is_merged = true;
                self.merged.push((member, index));
            }
        }
        Some((index, folded.number))
    }

    /// Moves what the members of folded families have gained to their families.
    pub(super) fn merge_folded_ranges(&mut self) {
        for &(member, family) in &self.merged {
            let Ok([member, family]) = self.table.entries.get_disjoint_mut([member, family]) else { continue };
            family.launched.add(std::mem::take(&mut member.launched));
            if let Some(longest) = member.longest.take() {
                family.note_extremes_of(&longest, longest.duration_ns(), &Detail::Bare);
                family.durations.merge(&std::mem::take(&mut member.durations));
            }
        }
    }

    /// Returns the index of new totals for a layer. Two layers may well have the same label.
    pub(super) fn add_layer(&mut self, program: usize, label: Label) -> Option<usize> {
        let index = self.table.entries.len();
        (index < MAX_TOTALS).then(|| self.table.entries.push(Totals::new(program, Category::Layer, label.into())))?;
        Some(index)
    }

    /// Returns the index of a call's or range's totals. Names that never repeat must not use up the table.
    fn host_index(&mut self, program: usize, category: Category, name: &str) -> Option<usize> {
        let (known, host_names) = (self.table.entries.len(), self.host_names);
        let mut find = |name: &str, most_names| {
            let label = Label::plain(tegralens_common::text::cut(name, 1024)).into();
            self.find(program, category, label, if host_names < most_names { MAX_TOTALS } else { 0 })
        };
        let index = find(name, MAX_EXACT_HOST_NAMES)
            .or_else(|| find(&without_numbers(name), 2 * MAX_EXACT_HOST_NAMES))
            .or_else(|| find("(other names)", usize::MAX));
        self.host_names += self.table.entries.len() - known;
        index
    }

    fn find(&mut self, program: usize, category: Category, label: Arc<Label>, limit: usize) -> Option<usize> {
        self.table.index((program, category, Arc::clone(&label)), limit, || Totals::new(program, category, label))
    }
}
