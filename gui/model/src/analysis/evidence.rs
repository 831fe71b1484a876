//! The input of the analysis: a copy of a store that is quick to make, for another thread to work on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_common::kernel_names::Label;
use tegralens_common::text::printable;
use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{Board, Event, Log, Process, TraceMode, event};

use super::known_verdicts::KnownVerdicts;
use super::loops::Loop;
use super::request::Requests;
use super::units::SECOND_NS;
use crate::clock::{TimeLabels, WallClock};
use crate::index::{GpuWork, Series};
use crate::store::activity::layers::{LayerTotals, OwnWork};
use crate::store::activity::{Busy, Category, HeldMemory, Stack};
use crate::store::events::TimedEvent;
use crate::store::holes::Hole;
use crate::store::loops::LoopDetector;
use crate::store::processes::History;
use crate::store::{CpuLog, GpuShares, Store};

// The window waits while the copy is made, so the copy is limited.
const MAX_PROCESSES: usize = 256;
const MAX_PROGRAMS: usize = 64;
const MAX_EVENTS: usize = 4096;

/// A program that retries, or a driver that repeats itself, is heard from again within this time.
const BURST_PAUSE_NS: i64 = 10_000_000_000;

/// Events that follow each other closely and tell of one thing. There is at least one.
pub(crate) struct Burst<'a>(Vec<&'a TimedEvent>);

impl<'a> Burst<'a> {
    pub(crate) fn first(&self) -> &'a TimedEvent {
        self.0[0]
    }

    pub(crate) fn last(&self) -> &'a TimedEvent {
        self.0[self.0.len() - 1]
    }

    /// Returns the first event that has a pid, or else a name, or else the first of all.
    pub(crate) fn best_named(&self) -> &'a TimedEvent {
        let best = self.0.iter().min_by_key(|timed| (timed.event.pid().is_none(), timed.event.process.is_none()));
        best.copied().unwrap_or(self.first())
    }

    pub(crate) fn span_ns(&self) -> RangeInclusive<i64> {
        self.first().time_ns..=self.last().time_ns
    }

    /// How many events it stands for.
    pub(crate) fn count(&self) -> u64 {
        self.0.iter().map(|timed| u64::from(timed.event.count)).sum()
    }
}

/// All executions of one name in one program.
#[derive(Debug)]
pub(crate) struct NameTotals {
    pub(crate) program: usize,
    pub(crate) label: Arc<Label>,
    pub(crate) category: Category,
    pub(crate) work: GpuWork,
    pub(crate) bytes: u64,
    pub(crate) is_estimate: bool,
    pub(crate) span_ns: (i64, i64),
}

/// A program that had the probe loaded.
#[derive(Debug)]
pub(crate) struct TracedProgram {
    pub(crate) index: usize,
    pub(crate) pid: Option<u32>,
    pub(crate) name: String,
    /// The program's label, safe to print.
    pub(crate) label: String,
    pub(crate) modes: BTreeSet<TraceMode>,
    pub(crate) is_sampled: bool,
    pub(crate) is_running: bool,
    pub(crate) announced_ns: Option<i64>,
    pub(crate) ended_ns: Option<i64>,
    pub(crate) loop_detector: LoopDetector,
    pub(crate) busy: Busy,
    pub(crate) memory: Option<Box<HeldMemory>>,
    pub(crate) stacks: Vec<Stack>,
    pub(crate) cpu: CpuLog,
    /// Whether it comes from another tool's trace.
    is_imported: bool,
    untraced_ns: Vec<RangeInclusive<i64>>,
}

impl TracedProgram {
    /// Returns a sentence on how to see more of its CPU side. It names only what is not switched on yet.
    pub(crate) fn how_to_see_cpu_side(&self) -> &'static str {
        match (self.cpu.sampled_ns > 0 || self.cpu.is_on, self.modes.contains(&TraceMode::Full)) {
            _ if self.is_imported => "Run it under `tegralens-agent run`, which names the function.",
            (false, _) => "Trace it with `--cpu`, which names the function.",
            (true, false) => "The window has its threads' lanes, and the mode `full` adds its calls.",
            (true, true) => "The window has its threads' lanes and its calls.",
        }
    }

    /// Returns the share of a span in which it had work on the GPU.
    pub(crate) fn busy_percent(&self, span_ns: &RangeInclusive<i64>) -> f64 {
        let (start_ns, end_ns) = (*span_ns.start(), *span_ns.end());
        if start_ns < end_ns { self.busy.percent_between(start_ns, end_ns) } else { 0.0 }
    }
}

/// All that the analysis reads of a store.
#[derive(Debug)]
pub struct Evidence {
    pub(crate) span_ns: RangeInclusive<i64>,
    /// The span that budgets are held against, where that is not the whole.
    pub(crate) judged_ns: Option<RangeInclusive<i64>>,
    /// The moment that is shown as time zero.
    zero_ns: i64,
    pub(crate) clock: WallClock,
    pub(crate) board: Board,
    pub(crate) events: Vec<TimedEvent>,
    pub(crate) processes: Vec<History<Process>>,
    pub(crate) gpu_shares: GpuShares,
    pub(crate) programs: Vec<TracedProgram>,
    /// The totals of each name, with the same indexes as in the store.
    pub(crate) names: Vec<NameTotals>,
    /// The layers in the order of their totals, and what ran directly in each.
    pub(crate) layers: Vec<LayerTotals>,
    pub(crate) layer_work: Vec<OwnWork>,
    /// Whether a black box has summed some work up, which leaves its layers unknown.
    pub(crate) has_digests: bool,
    pub(crate) frame_range: Option<String>,
    /// The time that the user allows a frame.
    pub(crate) deadline_ns: Option<i64>,
    /// The programs' loops. The analysis finds them first, since most of its other steps read them.
    pub(crate) loops: Vec<Arc<Loop>>,
    /// The requests of each program that runs a language model. They are found before the loops.
    pub(crate) requests: Vec<Arc<Requests>>,
    /// The size of that model, if the user has given it.
    pub(crate) model_bytes: Option<u64>,
    /// One sentence for each kind of loss that the data has.
    pub(crate) losses: Vec<String>,
    /// How many programs and events did not fit.
    pub(crate) left_out: usize,
    /// What earlier analyses of a live board have worked out.
    pub(super) known_verdicts: Option<KnownVerdicts>,
    activity_holes: Vec<Hole>,
    pub(crate) readings_holes: Vec<Hole>,
    series: BTreeMap<String, Series>,
}

impl Evidence {
    /// Copies what the analysis needs of `store`.
    pub fn of(store: &Store) -> Self {
        let (activity, span_ns) = (store.activity(), store.span_ns().unwrap_or(0..=0));
        let mut programs: Vec<_> = activity.programs().iter().enumerate().rev().collect();
        programs.retain(|(_, program)| {
            program.memory.is_some() || !program.modes.is_empty() || program.busy.total_ns() > 0
        });
        programs.sort_by_key(|(_, program)| !program.is_running);
        let mut events: Vec<_> = store.events().all().iter().filter(|timed| timed.is_notable).collect();
        let early_events = events.len().saturating_sub(MAX_EVENTS);
        let traced = programs.iter().take(MAX_PROGRAMS).map(|&(index, program)| TracedProgram {
            index,
            pid: program.pid,
            name: program.status.program.clone(),
            label: program.label(),
            modes: program.modes.clone(),
            is_sampled: program.is_sampled,
            is_running: program.is_running,
            announced_ns: program.announced_ns,
            ended_ns: program.ended_ns,
            loop_detector: program.loop_detector.clone(),
            busy: program.busy.clone(),
            memory: program.memory.clone(),
            stacks: program.stacks().collect(),
            cpu: program.cpu.clone(),
            is_imported: store.board().is_some_and(crate::import::is_imported),
            untraced_ns: store.untraced(program).map(|span| span.range_ns).collect(),
        });
        let names = activity.totals().iter().map(|totals| NameTotals {
            program: totals.program,
            label: Arc::clone(&totals.label),
            category: totals.category,
            work: GpuWork { count: totals.durations.count, total_ns: totals.durations.total_ns },
            bytes: totals.bytes,
            is_estimate: totals.is_estimate,
            span_ns: totals.span_ns,
        });
        let (layers, layer_work) = activity.layer_totals();
        Self {
            judged_ns: None,
            layers,
            layer_work,
            has_digests: activity.has_digests(),
            zero_ns: store.zero_ns().unwrap_or(0),
            clock: store.clock().clone(),
            board: store.board().cloned().unwrap_or_default(),
            events: events.drain(early_events..).cloned().collect(),
            processes: store.processes().foremost(MAX_PROCESSES),
            gpu_shares: store.processes().gpu_shares.clone(),
            programs: traced.collect(),
            names: names.collect(),
            frame_range: activity.frame_options.range.clone(),
            deadline_ns: activity.frame_options.deadline.map(|deadline| deadline.as_nanos().clamp(1, 1 << 60) as i64),
            loops: Vec::new(),
            requests: Vec::new(),
            model_bytes: activity.frame_options.model_bytes,
            losses: store.loss_notices(),
            left_out: early_events + programs.len().saturating_sub(MAX_PROGRAMS),
            readings_holes: store.holes(Log::Readings, &span_ns).to_vec(),
            activity_holes: store.holes(Log::Activity, &span_ns).to_vec(),
            series: store.all_series().map(|series| (series.name.clone(), series.clone())).collect(),
            known_verdicts: None,
            span_ns,
        }
    }

    /// Lets the analysis use and add to the verdicts of the earlier ones of the same store.
    pub fn with_verdicts(self, known: &KnownVerdicts) -> Self {
        Self { known_verdicts: Some(known.clone()), ..self }
    }

    /// Returns a metric, unless it never had a value.
    pub(crate) fn series(&self, name: &str) -> Option<&Series> {
        self.series.get(name).filter(|series| series.count() > 0)
    }

    /// Returns the metrics whose names begin with `prefix`, each with the rest of its name.
    pub(crate) fn family<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Series)> {
        let read = self.series.values().filter(|series| series.count() > 0);
        read.filter_map(move |series| Some((series.name.strip_prefix(prefix)?, series)))
    }

    pub(crate) fn value_at(&self, name: &str, time_ns: i64) -> Option<f64> {
        self.series(name)?.value_at(time_ns)
    }

    pub(crate) fn min_mean_max(&self, name: &str, range_ns: &RangeInclusive<i64>) -> Option<[f64; 3]> {
        self.series(name)?.min_mean_max_within(range_ns)
    }

    pub(crate) fn mean(&self, name: &str, range_ns: &RangeInclusive<i64>) -> Option<f64> {
        self.min_mean_max(name, range_ns).map(|[_, mean, _]| mean)
    }

    /// Returns what writes its moments for people.
    pub(crate) fn time_labels(&self) -> TimeLabels<'_> {
        TimeLabels::new(&self.clock, self.zero_ns..=*self.span_ns.end())
    }

    /// Returns a moment's time of day, or else its time since the start.
    pub(crate) fn time_of(&self, time_ns: i64) -> String {
        let labels = self.time_labels();
        let step_ns = if labels.is_time_of_day(time_ns) { SECOND_NS } else { SECOND_NS / 10 };
        labels.moment(time_ns.max(self.zero_ns), step_ns)
    }

    /// Returns the events of one kind in a span of time.
    pub(crate) fn events_within(&self, kind: &str, range_ns: RangeInclusive<i64>) -> impl Iterator<Item = &TimedEvent> {
        let later = &self.events[self.events.partition_point(|timed| timed.time_ns < *range_ns.start())..];
        let within = later.iter().take_while(move |timed| range_ns.contains(&timed.time_ns));
        within.filter(move |timed| timed.event.kind == kind)
    }

    /// Groups the events of one kind, the oldest first. An event joins a recent burst that it `belongs` to.
    pub(crate) fn bursts(&self, kind: &str, belongs: impl Fn(&Event, &Event) -> bool) -> Vec<Burst<'_>> {
        const BURSTS_SEARCHED: usize = 16;

        let mut bursts = Vec::<(Burst<'_>, &Event)>::new();
        for timed in self.events.iter().filter(|timed| timed.event.kind == kind) {
            let mut recent = bursts.iter_mut().rev().take(BURSTS_SEARCHED);
            let is_open = |burst: &Burst<'_>| timed.time_ns - burst.last().time_ns <= BURST_PAUSE_NS;
            match recent.find(|(burst, named)| is_open(burst) && belongs(named, &timed.event)) {
                Some((burst, named)) => {
                    burst.0.push(timed);
                    if named.pid().is_none() && timed.event.process.is_some() {
                        *named = &timed.event;
                    }
                }
                None => bursts.push((Burst(vec![timed]), &timed.event)),
            }
        }
        bursts.into_iter().map(|(burst, _)| burst).collect()
    }

    /// Whether some program's allocations were being recorded at a time.
    pub(crate) fn traces_memory_at(&self, time_ns: i64) -> bool {
        let lives =
            |it: &&TracedProgram| it.announced_ns <= Some(time_ns) && it.ended_ns.is_none_or(|it| it >= time_ns);
        self.programs.iter().filter(lives).any(|it| it.modes.iter().any(|mode| *mode != TraceMode::Off))
    }

    /// Whether the GPU's memory is known to be part of RAM.
    pub(crate) fn shares_ram(&self) -> bool {
        self.board.soc.is_some()
            || [Band::Gpu.metric_name(), metric::MEMORY_CUDA_USED].iter().any(|it| self.series(it).is_some())
    }

    /// Whether kernels of `program` may be missing in a span.
    pub(crate) fn has_hole_in(&self, program: &TracedProgram, range_ns: &RangeInclusive<i64>) -> bool {
        let later = self.activity_holes.partition_point(|hole| hole.range_ns.end() < range_ns.start());
        let hole_ns = self.activity_holes.get(later).map(|hole| &hole.range_ns);
        let later = program.untraced_ns.partition_point(|untraced_ns| untraced_ns.end() < range_ns.start());
        hole_ns.into_iter().chain(program.untraced_ns.get(later)).any(|it| it.start() <= range_ns.end())
    }

    /// Returns the short name of some totals, safe to print.
    pub(crate) fn short_name(&self, totals: u32) -> String {
        printable(tegralens_common::text::cut(&self.names[totals as usize].label.short, 80))
    }

    /// Returns a layer and those around it, the innermost first.
    pub(crate) fn layers_around(&self, totals: u32) -> impl Iterator<Item = u32> {
        let parent = |totals: &u32| self.layers[self.layers.binary_search_by_key(totals, |it| it.totals).ok()?].parent;
        std::iter::successors(Some(totals), parent)
    }

    /// Returns a program's loops, the busiest first.
    pub(crate) fn loops_of(&self, program: &TracedProgram) -> impl Iterator<Item = &Loop> + use<'_> {
        let index = program.index;
        self.loops.iter().map(Arc::as_ref).filter(move |it| it.program == index)
    }

    /// Returns a program's requests, if it answers any.
    pub(crate) fn requests_of(&self, program: usize) -> Option<&Requests> {
        self.requests.iter().map(Arc::as_ref).find(|requests| requests.program == program)
    }

    pub(crate) fn program_of(&self, of: &Loop) -> &TracedProgram {
        self.programs.iter().find(|program| program.index == of.program).expect("loops are found in the programs")
    }

    /// Returns the event that tells how the program of `run` ended, unless it succeeded.
    pub(crate) fn ending(&self) -> Option<&Event> {
        let mut events = self.events.iter().map(|timed| &timed.event);
        events.rfind(|it| [event::PROGRAM_FAILED, event::PROGRAM_STOPPED].contains(&it.kind.as_str()))
    }

    /// The process that a traced program is.
    pub(crate) fn process_of(&self, program: &TracedProgram) -> Option<&History<Process>> {
        let with_pid = || self.processes.iter().filter(|process| Some(process.last.pid) == program.pid);
        with_pid().find(|process| process.last.name == program.name).or_else(|| with_pid().next())
    }
}
