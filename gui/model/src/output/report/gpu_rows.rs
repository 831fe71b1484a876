//! The report's part on traced programs, as JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use tegralens_common::text::quantity;
use tegralens_protocol::{Launch, MemoryKind, Queue, metric};

use crate::index::Series;
use crate::store::Store;
use crate::store::activity::occupancy::Occupancy;
use crate::store::activity::{Activity, Category, CounterFigures, Counters, HeldMemory, Program, Stack, Totals};

#[derive(Debug, Serialize)]
pub(super) struct GpuReport {
    pub(super) programs: Vec<ProgramRow>,
    pub(super) kernels: Vec<WorkRow>,
    pub(super) transfers: Vec<WorkRow>,
    pub(super) graphs: Vec<WorkRow>,
    pub(super) calls: Vec<WorkRow>,
    pub(super) ranges: Vec<WorkRow>,
    pub(super) tuning: TuningRow,
    pub(super) untraced: Vec<UntracedRow>,
}

#[derive(Debug, Serialize)]
pub(super) struct ProgramRow {
    pid: Option<u32>,
    name: String,
    pub(super) modes: Vec<&'static str>,
    pub(super) notes: Vec<String>,
    pub(super) estimated: bool,
    pub(super) gpu_busy_ns: Option<u64>,
    pub(super) gpu_busy_percent: Option<f64>,
    gpu_span_ns: Option<u64>,
    pub(super) gpu_traced_ns: Option<u64>,
    pub(super) board_gpu_load_percent: Option<f64>,
    pub(super) cuda_memory: Option<MemoryRow>,
    pub(super) stacks: Vec<StackRow>,
    #[serde(skip)]
    pub(super) index: usize,
    #[serde(skip)]
    pub(super) label: String,
}

#[derive(Debug, Serialize)]
pub(super) struct MemoryRow {
    pub(super) bytes: u64,
    pub(super) peak_bytes: u64,
    pub(super) partial: bool,
    pub(super) failed: u64,
    pub(super) kinds: BTreeMap<&'static str, KindRow>,
}

#[derive(Debug, Serialize)]
pub(super) struct KindRow {
    pub(super) bytes: u64,
    pub(super) peak_bytes: u64,
    pub(super) allocations: u64,
    pub(super) frees: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct StackRow {
    #[serde(flatten)]
    stack: Stack,
    pub(super) summary: String,
}

#[derive(Debug, Serialize)]
pub(super) struct WorkRow {
    pub(super) name: String,
    pid: Option<u32>,
    pub(super) count: u64,
    pub(super) estimated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) share_percent: Option<f64>,
    pub(super) total_ns: u64,
    /// A range that has not ended yet has none of these durations.
    pub(super) mean_ns: Option<u64>,
    pub(super) min_ns: Option<u64>,
    pub(super) max_ns: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) counters: Option<CountersRow>,
    #[serde(flatten)]
    pub(super) details: KindDetails,
    #[serde(skip)]
    pub(super) program: usize,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum KindDetails {
    Kernel {
        short_name: String,
        class: &'static str,
        owner: Option<&'static str>,
        purpose: Option<&'static str>,
        launch: Option<LaunchRow>,
        occupancy: Option<Occupancy>,
    },
    Transfer {
        bytes: u64,
    },
    Graph {},
    Host {
        gpu_count: Option<u64>,
        gpu_ns: Option<u64>,
    },
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum LaunchRow {
    Cuda {
        grid: [u32; 3],
        block: [u32; 3],
        registers: u16,
        static_shared_bytes: u32,
        dynamic_shared_bytes: u32,
        local_bytes: Option<u64>,
    },
    OpenCl {
        global_size: [u32; 3],
        local_size: Option<[u32; 3]>,
    },
}

impl LaunchRow {
    fn of(program: &Program, device: u32, launch: &Launch) -> Self {
        let Launch { grid, block, registers, static_shared_bytes, dynamic_shared_bytes, .. } = *launch;
        if (Queue { device, ..Queue::default() }).opencl_device().is_some() {
            return Self::OpenCl { global_size: grid, local_size: Some(block).filter(|&size| size != [0; 3]) };
        }
        let local_bytes = program.local_bytes(device, launch);
        Self::Cuda { grid, block, registers, static_shared_bytes, dynamic_shared_bytes, local_bytes }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct CountersRow {
    pub(super) samples: u64,
    pub(super) means: BTreeMap<String, f64>,
    /// The means in words.
    #[serde(skip)]
    pub(super) phrases: Vec<String>,
}

impl From<CounterFigures<'_>> for CountersRow {
    fn from(CounterFigures { samples, means }: CounterFigures<'_>) -> Self {
        let phrase =
            |(it, mean): &(&Series, f64)| format!("{} {}", Counters::title(&it.name), quantity(*mean, &it.unit));
        let phrases = means.iter().map(phrase).collect();
        Self { samples, means: means.into_iter().map(|(series, mean)| (series.name.clone(), mean)).collect(), phrases }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct TuningRow {
    pub(super) count: u64,
    pub(super) total_ns: u64,
    pub(super) hidden: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct UntracedRow {
    pid: Option<u32>,
    name: String,
    pub(super) reason: String,
    pub(super) duration_s: f64,
    pub(super) spans: Vec<SpanRow>,
    #[serde(skip)]
    pub(super) program: usize,
    #[serde(skip)]
    pub(super) label: String,
}

#[derive(Debug, Serialize)]
pub(super) struct SpanRow {
    at: Option<String>,
    #[serde(skip)]
    pub(super) when: String,
    from_s: f64,
    to_s: f64,
}

impl UntracedRow {
    /// Makes one row for each of a program's problems.
    fn all_of(store: &Store, index: usize, program: &Program) -> Vec<Self> {
        let row = |reason: &str| Self {
            pid: program.pid,
            name: program.status.program.clone(),
            reason: reason.to_owned(),
            duration_s: 0.0,
            spans: Vec::new(),
            program: index,
            label: program.label(),
        };
        let seconds = |time_ns: i64| (time_ns - store.zero_ns().unwrap_or(time_ns)) as f64 / 1e9;
        let mut rows = Vec::from_iter(program.status.problem.as_deref().map(row));
        for span in store.untraced(program) {
            let Some(reason) = span.problem else { continue };
            let known = rows.iter().position(|row| row.reason == reason).unwrap_or(rows.len());
            rows.extend((known == rows.len()).then(|| row(reason)));
            rows[known].duration_s += span.duration_ns() as f64 / 1e9;
            rows[known].spans.push(SpanRow {
                at: store.clock().iso(*span.range_ns.start()),
                when: store.time_labels().moment(*span.range_ns.start(), 100_000_000),
                from_s: seconds(*span.range_ns.start()),
                to_s: seconds(*span.range_ns.end()),
            });
        }
        rows
    }
}

impl GpuReport {
    pub(super) fn of(store: &Store, hides_tuning: bool) -> Self {
        let activity = store.activity();
        let all_ns = activity.gpu_work(hides_tuning).total_ns.max(1) as f64;
        let rows = |category| {
            let shown = activity
                .totals()
                .iter()
                .filter(|it| it.category == category && !it.is_merged && !(hides_tuning && it.is_tuning()));
            let mut rows: Vec<_> = shown.map(|totals| WorkRow::of(activity, totals, all_ns)).collect();
            rows.sort_by_key(|row| Reverse(row.total_ns));
            rows
        };
        let programs = activity.programs().iter().enumerate();
        let traced = programs.filter(|(_, program)| !program.modes.is_empty() || program.busy.span_ns().is_some());
        let untraced =
            activity.programs().iter().enumerate().flat_map(|(index, it)| UntracedRow::all_of(store, index, it));
        let tuning = activity.tuning_work();
        Self {
            programs: traced.map(|(index, program)| ProgramRow::of(store, index, program)).collect(),
            kernels: rows(Category::Kernel),
            transfers: rows(Category::Transfer),
            graphs: rows(Category::Graph),
            calls: rows(Category::Call),
            ranges: rows(Category::Range),
            tuning: TuningRow { count: tuning.count, total_ns: tuning.total_ns, hidden: hides_tuning },
            untraced: untraced.collect(),
        }
    }
}

impl ProgramRow {
    fn of(store: &Store, index: usize, program: &Program) -> Self {
        let span_ns = program.busy.span_ns();
        let gpu_span_ns = span_ns.as_ref().map(|span| span.end().abs_diff(*span.start()));
        Self {
            pid: program.pid,
            name: program.status.program.clone(),
            modes: program.modes.iter().map(|mode| mode.name()).collect(),
            notes: program.status.notes.clone(),
            estimated: program.is_sampled,
            gpu_busy_ns: gpu_span_ns.map(|_| program.busy.total_ns()),
            gpu_busy_percent: program.busy_percent(),
            gpu_span_ns,
            gpu_traced_ns: program.traced_span_ns(),
            board_gpu_load_percent: span_ns.and_then(|span_ns| store.series(metric::GPU_LOAD)?.mean_within(span_ns)),
            cuda_memory: program.memory.as_deref().map(MemoryRow::of),
            stacks: program
                .stacks()
                .map(|stack| StackRow { summary: store.activity().explain_stack(&stack), stack })
                .collect(),
            index,
            label: program.label(),
        }
    }
}

impl MemoryRow {
    fn of(HeldMemory { total, kinds, last, .. }: &HeldMemory) -> Self {
        let peak = |series: &Series| series.min_mean_max().map_or(0, |[.., max]| max as u64);
        let level = last.levels.last().copied().unwrap_or_default();
        let kinds = MemoryKind::ALL.into_iter().zip(kinds).map(|(kind, series)| {
            let [bytes, allocations, frees] = [level.bytes, last.allocations, last.frees].map(|all| all[kind as usize]);
            (kind.name(), KindRow { bytes, peak_bytes: peak(series), allocations, frees })
        });
        Self {
            bytes: level.total_bytes(),
            peak_bytes: peak(total),
            partial: last.is_partial,
            failed: last.failed,
            kinds: kinds.filter(|(_, row)| row.peak_bytes > 0 || row.allocations > 0).collect(),
        }
    }
}

impl WorkRow {
    fn of(activity: &Activity, totals: &Totals, all_ns: f64) -> Self {
        let (Totals { label, durations, launched, .. }, program) = (totals, &activity.programs()[totals.program]);
        let details = match totals.category {
            Category::Kernel => KindDetails::Kernel {
                short_name: label.short.clone(),
                class: label.class().name(),
                owner: label.meaning.map(|meaning| meaning.owner),
                purpose: label.meaning.map(|meaning| meaning.purpose),
                launch: totals.longest_launch.map(|(device, launch)| LaunchRow::of(program, device, &launch)),
                occupancy: totals.longest_launch.and_then(|(device, launch)| program.occupancy(device, &launch)),
            },
            Category::Transfer => KindDetails::Transfer { bytes: totals.bytes },
            Category::Graph => KindDetails::Graph {},
            Category::Call | Category::Range | Category::Layer => {
                let launched = Some(launched).filter(|_| program.knows_work_of(totals.category));
                KindDetails::Host {
                    gpu_count: launched.map(|work| work.count),
                    gpu_ns: launched.map(|work| work.total_ns),
                }
            }
        };
        let if_any = |duration_ns| (durations.count > 0).then_some(duration_ns);
        Self {
            name: label.full.clone(),
            pid: program.pid,
            count: durations.count,
            estimated: totals.is_estimate,
            share_percent: totals.category.is_on_gpu().then(|| 100.0 * durations.total_ns as f64 / all_ns),
            total_ns: durations.total_ns,
            mean_ns: totals.tally().map(|tally| tally.mean_ns()),
            min_ns: if_any(durations.min_ns),
            max_ns: if_any(durations.max_ns),
            p50_ns: durations.percentile_ns(50),
            p99_ns: durations.percentile_ns(99),
            counters: activity.counters().of_calls(totals).filter(|_| totals.category.is_on_gpu()).map(Into::into),
            details,
            program: totals.program,
        }
    }
}
