//! A copy of all that the pages show. Pausing is keeping it, so every page and key still works then.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_client::incidents::Listing;
use tegralens_common::text::{natural_order, printable, quantity};
use tegralens_common::tracing_text::status_lines;
use tegralens_model::analysis::{Analysis, Finding};
use tegralens_model::edit::REMEMBERED_NS;
use tegralens_model::index::Series;
use tegralens_model::store::{History, Program, Store};
use tegralens_protocol::{Board, Gap, GapCause, Process, Tracing, Usage, metric};

use super::SECOND_NS;
use super::kernel_rates::KernelRow;

/// A process's GPU time is the mean of this long.
const GPU_TIME_NS: i64 = 3 * SECOND_NS;

/// The metrics whose past is drawn.
const DRAWN: [&str; 3] = [metric::GPU_LOAD, metric::MEMORY_USED, metric::POWER_TOTAL];

/// No page has the past of these families, so that is not worked out each second.
const SHOWN_NOW_ONLY: [&str; 6] = ["cpu.", "engine.", "memory.", "swap.", "temperature.", "throttle_point."];

pub(super) struct Reading {
    pub(super) value: Option<f64>,
    pub(super) unit: String,
    pub(super) gap: Option<Gap>,
    pub(super) min_mean_max: Option<[f64; 3]>,
}

pub(super) struct ProcessRow {
    pub(super) process: Process,
    pub(super) usage: Usage,
    pub(super) peak_bytes: [Option<u64>; 2],
    pub(super) gpu_percent: Option<f64>,
}

/// A program that has the probe loaded.
pub(super) struct Traced {
    pub(super) pid: u32,
    pub(super) label: String,
    pub(super) tracing: Tracing,
    pub(super) has_problem: bool,
    pub(super) samples_cpu: bool,
    /// Its mode, and what its probe says.
    pub(super) status: Vec<String>,
}

#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) board: Board,
    pub(super) is_live: bool,
    /// All the time with data, if there is any.
    pub(super) span_ns: Option<RangeInclusive<i64>>,
    /// The moment that the values are of.
    pub(super) time_ns: i64,
    /// That moment in words.
    pub(super) time: String,
    pub(super) readings: BTreeMap<String, Reading>,
    pub(super) histories: Vec<Series>,
    pub(super) processes: Vec<ProcessRow>,
    /// Whether those are all of a file's processes at their peaks, and not those of one moment.
    pub(super) shows_peaks: bool,
    pub(super) omitted_processes: u32,
    pub(super) gpu_time_caveat: Option<&'static str>,
    /// The programs that run, or for a file all that ran, by their index in the store.
    pub(super) traced: BTreeMap<usize, Traced>,
    /// Whether the newest kernels are still on their way, so that nothing is known of the loops.
    pub(super) awaits_kernels: bool,
    pub(super) kernels: Vec<KernelRow>,
    pub(super) analysis: Option<Arc<Analysis>>,
    /// The time from which a live board's findings are all known.
    pub(super) findings_from_ns: i64,
    pub(super) incidents: Arc<Listing>,
    /// Sentences on what is missing.
    pub(super) losses: Vec<String>,
}

/// Loads and powers are means of a second, since single readings jump.
fn reading(series: &Series, time_ns: i64) -> Reading {
    let is_mean = [metric::PERCENT, metric::WATTS].contains(&&*series.unit);
    let mean = || is_mean.then(|| series.mean_within(time_ns - SECOND_NS..=time_ns)).flatten();
    let value = series.value_at(time_ns).map(|last| mean().unwrap_or(last));
    let is_shown_now_only = SHOWN_NOW_ONLY.iter().any(|prefix| series.name.starts_with(prefix));
    let min_mean_max = if is_shown_now_only { None } else { series.min_mean_max() };
    Reading { value, unit: series.unit.clone(), gap: series.gap.clone(), min_mean_max }
}

fn traced((index, program): (usize, &Program)) -> Option<(usize, Traced)> {
    let (pid, status) = (program.pid?, &program.status);
    let (tracing, has_problem, samples_cpu) = (status.tracing, status.problem.is_some(), program.cpu.is_on);
    Some((
        index,
        Traced { pid, label: program.label(), tracing, has_problem, samples_cpu, status: status_lines(status, pid) },
    ))
}

impl Snapshot {
    /// Copies a store as it is at `cursor_ns`, or else at its end.
    pub(super) fn of(store: &Store, is_live: bool, cursor_ns: Option<i64>) -> Self {
        let Some(span_ns) = store.span_ns() else { return Self { is_live, ..Self::default() } };
        let (time_ns, shows_peaks) = (cursor_ns.unwrap_or(*span_ns.end()), !is_live && cursor_ns.is_none());
        let processes = store.processes();
        let row = |history: &History<Process>| {
            let (usage, gpu_time_ns) = match cursor_ns {
                Some(time_ns) => (history.within(&(time_ns..=time_ns))?.usage, time_ns - GPU_TIME_NS..=time_ns),
                None if is_live => (history.is_listed.then_some(history.last.usage)?, time_ns - GPU_TIME_NS..=time_ns),
                None => {
                    let mean = history.within(&span_ns).map_or(history.last.usage, |whole| whole.usage);
                    let (gpu_bytes, cpu_bytes) = (history.peak_gpu_bytes, history.peak_cpu_bytes);
                    (Usage { gpu_bytes, cpu_bytes, ..mean }, span_ns.clone())
                }
            };
            let (peak_bytes, gpu_percent) =
                ([history.peak_gpu_bytes, history.peak_cpu_bytes], processes.gpu_percent(history, &gpu_time_ns));
            Some(ProcessRow { process: history.last.clone(), usage, peak_bytes, gpu_percent })
        };
        let programs = store.activity().programs().iter().enumerate().filter(|(_, it)| it.is_running || !is_live);
        Self {
            board: store.board().cloned().unwrap_or_default(),
            is_live,
            time_ns,
            time: store.time_labels().moment(time_ns, SECOND_NS),
            readings: store.all_series().map(|series| (series.name.clone(), reading(series, time_ns))).collect(),
            histories: DRAWN.into_iter().filter_map(|name| store.series(name).cloned()).collect(),
            processes: processes.by_peak().into_iter().filter_map(row).collect(),
            shows_peaks,
            omitted_processes: processes.omitted,
            gpu_time_caveat: processes.gpu_shares.caveat(),
            traced: programs.filter_map(traced).collect(),
            losses: store.loss_notices(),
            span_ns: Some(span_ns),
            ..Self::default()
        }
    }

    pub(super) fn value(&self, name: &str) -> Option<f64> {
        self.readings.get(name)?.value
    }

    /// A metric's value with its unit.
    pub(super) fn shown(&self, name: &str) -> Option<String> {
        let reading = self.readings.get(name)?;
        Some(quantity(reading.value?, &reading.unit))
    }

    pub(super) fn gap(&self, name: &str) -> Option<GapCause> {
        Some(self.readings.get(name)?.gap.as_ref()?.cause)
    }

    /// A metric's value, or else in a word or two why it has none.
    pub(super) fn shown_or_why(&self, name: &str) -> String {
        self.shown(name).unwrap_or_else(|| match self.gap(name) {
            Some(GapCause::Asleep) => "off".to_owned(),
            Some(cause @ (GapCause::NeedsRoot | GapCause::Failed)) => cause.to_string(),
            _ => "-".to_owned(),
        })
    }

    /// Returns what stands between `prefix` and one of the `suffixes` in the names of metrics that the board has.
    pub(super) fn parts(&self, prefix: &str, suffixes: &[&str]) -> Vec<&str> {
        let present = self.readings.keys().filter(|name| self.gap(name) != Some(GapCause::NotOnBoard));
        let rests = present.filter_map(|name| name.strip_prefix(prefix));
        let mut parts: Vec<_> = rests.filter_map(|rest| suffixes.iter().find_map(|it| rest.strip_suffix(it))).collect();
        parts.sort_by_key(|part| natural_order(part));
        parts.dedup();
        parts
    }

    pub(super) fn traced_with(&self, pid: u32) -> Option<&Traced> {
        self.traced.values().rfind(|traced| traced.pid == pid)
    }

    /// Returns the findings, the gravest first and of those the newest. A live board's are those of the last minutes.
    pub(super) fn findings(&self) -> Vec<&Finding> {
        let all = self.analysis.iter().flat_map(|analysis| &analysis.findings);
        let mut recent: Vec<_> =
            all.filter(|it| !self.is_live || self.time_ns - it.span_ns.end() < REMEMBERED_NS).collect();
        recent.sort_by_key(|finding| (finding.kind.severity, std::cmp::Reverse(*finding.span_ns.end())));
        recent
    }

    /// Says for which time findings are known.
    pub(super) fn findings_span(&self) -> String {
        let Some((analysis, span_ns)) = self.analysis.as_ref().zip(self.span_ns.as_ref()) else { return String::new() };
        match self.is_live {
            true => format!(
                "since {}",
                analysis.time_labels().moment(self.findings_from_ns.max(*span_ns.start()), SECOND_NS)
            ),
            false => "in this file".to_owned(),
        }
    }

    /// Says why there are no kernels, loops or layers, if that is for lack of tracing.
    pub(super) fn why_untraced(&self) -> Option<String> {
        if self.awaits_kernels {
            return Some("The newest kernels are still on their way.".to_owned());
        }
        if self.traced.values().any(|it| it.tracing.mode.sees_kernels() && !it.has_problem) {
            return None;
        }
        Some(match self.traced.values().next() {
            Some(traced) if traced.has_problem => {
                traced.status.iter().map(|it| it.trim()).collect::<Vec<_>>().join(". ")
            }
            Some(Traced { label, tracing, .. }) if self.is_live => printable(&format!(
                "{label} is traced as `{}`, which records no kernels. The key t changes that.",
                tracing.mode
            )),
            None if self.is_live => "No program is traced. Start one with `tegralens-agent run -- COMMAND`.".to_owned(),
            _ => "No kernels were traced.".to_owned(),
        })
    }
}
