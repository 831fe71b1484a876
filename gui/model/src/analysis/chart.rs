//! The one picture that shows a finding. The window, the terminal and the page draw the same columns.

use std::ops::RangeInclusive;

use tegralens_common::text::{NANOSECONDS, printable};
use tegralens_protocol::Process;
use tegralens_protocol::metric::{self, BYTES, CELSIUS, PERCENT, WATTS};

use super::evidence::Evidence;
use super::findings::{Finding, Subject, contention, freezes, slow_frames, throttling, waste};
use super::loops::Loop;
use super::units::SECOND_NS;
use crate::clock::{length_ns, overlap};
use crate::index::Series;
use crate::store::History;

/// A chart of frames has at least this many usual ones on either side.
const FRAMES_AROUND: i64 = 20;

/// Most sensors are read once a second, so a shorter chart of readings would be a few steps.
const LEAST_MARGIN_NS: i64 = 15 * SECOND_NS;

/// A chart of the memory by process has this many.
const HOLDERS_DRAWN: usize = 4;

/// What a curve stands for, which decides how it is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CurveRole {
    /// What the finding is about.
    Subject,
    /// What it is to be seen against.
    Context,
    /// A threshold.
    Limit,
}

/// One curve of a chart.
#[derive(Clone, Debug)]
pub struct ChartCurve {
    /// Its name, safe to print.
    pub label: String,
    /// How it is drawn.
    pub role: CurveRole,
    /// The highest value in each of [`Chart::COLUMNS`] columns, or `None` where there is none.
    pub values: Vec<Option<f64>>,
}

/// A few curves over a span of time, of a size that does not depend on the span.
#[derive(Clone, Debug)]
pub struct Chart {
    /// What its values are.
    pub title: &'static str,
    /// Their unit, for `quantity`.
    pub unit: &'static str,
    /// The span that it covers.
    pub range_ns: RangeInclusive<i64>,
    /// The span to point at, unless the curves show it by themselves.
    pub marked_ns: Option<RangeInclusive<i64>>,
    /// Whether the values are bars, and not a line.
    pub has_bars: bool,
    /// The curves, of which the first is the main one.
    pub curves: Vec<ChartCurve>,
}

impl Chart {
    /// This is a column for about three pixels of a page.
    pub const COLUMNS: usize = 240;

    pub(super) fn of(evidence: &Evidence, finding: &Finding) -> Option<Self> {
        let pid = finding.process.as_ref().map(|(pid, _)| *pid);
        let mut loops = evidence.loops.iter().filter(|of| Some(of.number) == finding.loop_number);
        let of = loops.find(|of| evidence.program_of(of).pid == pid && of.span_ns().start() <= finding.span_ns.end());
        let of_frames = [slow_frames::SLOW_FRAME, freezes::FREEZE, contention::GPU_CONTENTION];
        if let Some(of) = of.filter(|_| of_frames.iter().any(|kind| kind.name == finding.kind.name)) {
            return Self::of_frames(evidence, finding, of).drawable();
        }
        let from_ns = finding.culprit.as_ref().map_or(*finding.span_ns.start(), |culprit| culprit.from_ns);
        let range_ns = widened(evidence, &(from_ns..=*finding.span_ns.end()), LEAST_MARGIN_NS);
        let mut chart = Self { marked_ns: Some(finding.span_ns.clone()), ..Self::empty("", "", range_ns) };
        match finding.kind.subject {
            Subject::Memory => chart.show_memory(evidence, finding),
            _ if finding.kind == waste::STACK_RESERVATION => chart.show_memory(evidence, finding),
            Subject::Power if finding.kind == throttling::THERMAL_THROTTLE => chart.show_heat(evidence, finding),
            Subject::Power => {
                (chart.title, chart.unit) = ("Power", WATTS);
                chart.add(evidence, "The whole module", CurveRole::Subject, evidence.series(metric::POWER_TOTAL));
            }
            Subject::Kernels => chart.show_load(evidence, pid),
        }
        chart.drawable()
    }

    /// Makes a chart of the processes that held the most memory.
    pub(crate) fn of_holders(evidence: &Evidence) -> Option<Self> {
        let mut chart = Self::empty("Memory of the largest processes", BYTES, evidence.span_ns.clone());
        let mut holders: Vec<_> = evidence.processes.iter().collect();
        holders.sort_by_key(|it| {
            std::cmp::Reverse(it.peak_gpu_bytes.unwrap_or(0).saturating_add(it.peak_cpu_bytes.unwrap_or(0)))
        });
        holders.iter().take(HOLDERS_DRAWN).for_each(|it| chart.add_process(evidence, it, CurveRole::Context));
        chart.drawable()
    }

    fn empty(title: &'static str, unit: &'static str, range_ns: RangeInclusive<i64>) -> Self {
        Self { title, unit, range_ns, marked_ns: None, has_bars: false, curves: Vec::new() }
    }

    fn drawable(mut self) -> Option<Self> {
        self.curves.retain(|curve| curve.values.iter().any(Option::is_some));
        self.curves.iter().any(|curve| curve.role != CurveRole::Limit).then_some(self)
    }

    /// Returns the values at its bottom and at its top.
    pub fn scale(&self) -> (f64, f64) {
        // A long frame with another cause must not flatten those of the finding.
        let deciding = if self.has_bars { &self.curves[..1] } else { &self.curves };
        let values = || deciding.iter().flat_map(|curve| curve.values.iter().flatten().copied());
        let (lowest, highest) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        match self.unit {
            PERCENT => (0.0, highest.max(100.0)),
            CELSIUS => (10.0 * (lowest / 10.0).floor(), 10.0 * ((highest / 10.0).floor() + 1.0)),
            _ => (0.0, highest.max(f64::MIN_POSITIVE)),
        }
    }

    /// Returns where a moment lies, from 0 at the left to 1 at the right.
    pub fn share_of(&self, time_ns: i64) -> f64 {
        let length_ns = (self.range_ns.end() - self.range_ns.start()).max(1);
        (time_ns.saturating_sub(*self.range_ns.start()) as f64 / length_ns as f64).clamp(0.0, 1.0)
    }

    fn column_of(&self, time_ns: i64) -> usize {
        ((self.share_of(time_ns) * Self::COLUMNS as f64) as usize).min(Self::COLUMNS - 1)
    }

    fn column_ns(&self) -> i64 {
        (length_ns(&self.range_ns) / Self::COLUMNS as i64).max(1)
    }

    /// Returns the highest of the values that hold in each column.
    fn columns(&self, held: impl Iterator<Item = (RangeInclusive<i64>, f64)>) -> Vec<Option<f64>> {
        let mut columns = vec![None; Self::COLUMNS];
        for (span_ns, value) in held.filter(|(span_ns, value)| overlap(span_ns, &self.range_ns) && value.is_finite()) {
            let within = self.column_of(*span_ns.start())..=self.column_of(*span_ns.end());
            for column in columns.get_mut(within).unwrap_or_default() {
                *column = Some(column.map_or(value, |known: f64| known.max(value)));
            }
        }
        columns
    }

    fn columns_of(&self, evidence: &Evidence, series: &Series) -> Vec<Option<f64>> {
        let lines = series.lines(self.range_ns.clone(), self.column_ns());
        let steps = lines.iter().flat_map(|line| line.windows(2));
        let mut columns = self.columns(steps.map(|step| (step[0].0..=(step[1].0 - 1).max(step[0].0), step[0].1)));
        // A value does not hold through a span without readings.
        for hole_ns in evidence.readings_holes.iter().map(|hole| &hole.range_ns) {
            let within = self.column_of(*hole_ns.start()) + 1..self.column_of(*hole_ns.end());
            columns.get_mut(within).unwrap_or_default().fill(None);
        }
        columns
    }

    fn add(&mut self, evidence: &Evidence, label: &str, role: CurveRole, series: Option<&Series>) {
        let values = series.map(|series| self.columns_of(evidence, series));
        self.curves.extend(values.map(|values| ChartCurve { label: printable(label), role, values }));
    }

    /// Adds the sum of a process's GPU and CPU memory.
    fn add_process(&mut self, evidence: &Evidence, of: &History<Process>, role: CurveRole) {
        let sum = |one: Vec<Option<f64>>, other: Vec<Option<f64>>| {
            one.into_iter().zip(other).map(|(one, other)| one.into_iter().chain(other).reduce(|a, b| a + b)).collect()
        };
        let values = of.sizes[..2].iter().map(|series| self.columns_of(evidence, series)).reduce(sum);
        let label = printable(&format!("{} ({})", of.last.name, of.last.pid));
        self.curves.extend(values.map(|values| ChartCurve { label, role, values }));
    }

    fn of_frames(evidence: &Evidence, finding: &Finding, of: &Loop) -> Self {
        let margin_ns = of.usual.interval_ns.saturating_mul(FRAMES_AROUND);
        let mut chart = Self::empty("Frame time", NANOSECONDS, widened(evidence, &finding.span_ns, margin_ns));
        let mut frames_ns = of.thinned(chart.range_ns.clone(), chart.column_ns());
        // The start-up's long frames would look like further faults.
        frames_ns.retain(|it| of.steady().first().is_none_or(|first| *it.start() >= first.start_ns));
        let (label, faults_ns) = match finding.kind {
            contention::GPU_CONTENTION => (
                "With the rival",
                frames_ns.iter().filter(|it| finding.span_ns.contains(it.start())).cloned().collect(),
            ),
            freezes::FREEZE => ("The freeze", vec![finding.span_ns.clone()]),
            _ => ("Slow or late frames", finding.frames_ns.clone()),
        };
        for (label, role, spans_ns) in
            [(label, CurveRole::Subject, faults_ns), ("Other frames", CurveRole::Context, frames_ns)]
        {
            let values = chart.columns(spans_ns.into_iter().map(|it| (it.clone(), length_ns(&it) as f64)));
            chart.curves.push(ChartCurve { label: label.to_owned(), role, values });
        }
        Self { has_bars: true, ..chart }
    }

    fn show_memory(&mut self, evidence: &Evidence, finding: &Finding) {
        (self.title, self.unit) = ("Memory", BYTES);
        let key = finding.culprit.as_ref().and_then(|culprit| culprit.process.as_ref()).or(finding.process.as_ref());
        let is_it =
            |it: &&History<Process>| key.is_some_and(|(pid, name)| it.last.pid == *pid && it.last.name == *name);
        let program = evidence.programs.iter().find(|it| it.pid.is_some() && it.pid == key.map(|(pid, _)| *pid));
        match (evidence.processes.iter().find(is_it), program.and_then(|it| Some((&it.label, it.memory.as_ref()?)))) {
            (Some(history), _) => self.add_process(evidence, history, CurveRole::Subject),
            (None, Some((label, memory))) => self.add(evidence, label, CurveRole::Subject, Some(&memory.total)),
            (None, None) => {}
        }
        self.curves.retain(|curve| curve.values.iter().any(Option::is_some));
        let (own_bytes, total) = (self.scale().1, evidence.series(metric::MEMORY_TOTAL));
        let total_bytes = total.and_then(Series::min_mean_max).map_or(0.0, |[.., most]| most);
        // Beside all of the RAM, a small leak would be a flat line. A GPU's own memory is no part of the RAM.
        let holds_other_memory = !evidence.shares_ram() && program.is_some();
        if self.curves.is_empty() || own_bytes >= total_bytes / 8.0 && !holds_other_memory {
            let role = if self.curves.is_empty() { CurveRole::Subject } else { CurveRole::Context };
            self.add(evidence, "RAM in use", role, evidence.series(metric::MEMORY_USED));
            if self.scale().1 >= total_bytes / 4.0 {
                self.add(evidence, "All RAM", CurveRole::Limit, total);
            }
        }
    }

    fn show_heat(&mut self, evidence: &Evidence, finding: &Finding) {
        (self.title, self.unit) = ("Temperature", CELSIUS);
        if let Some((zone, ..)) = throttling::deciding_zone(evidence, &finding.span_ns) {
            self.add(
                evidence,
                &format!("Sensor {zone}"),
                CurveRole::Subject,
                evidence.series(&metric::temperature(zone)),
            );
            self.add(evidence, "Throttle point", CurveRole::Limit, evidence.series(&metric::throttle_point(zone)));
        }
    }

    fn show_load(&mut self, evidence: &Evidence, pid: Option<u32>) {
        (self.title, self.unit) = ("GPU load", PERCENT);
        if let Some(program) = evidence.programs.iter().find(|it| it.pid == pid && it.busy.total_ns() > 0) {
            // Columns that are shorter than a frame would swing between all and nothing.
            let busy = program.busy.curve(self.range_ns.clone(), self.column_ns().max(SECOND_NS / 4), &[]);
            self.add(evidence, &program.label, CurveRole::Subject, Some(&busy));
        }
        let role = if self.curves.is_empty() { CurveRole::Subject } else { CurveRole::Context };
        self.add(evidence, "The whole GPU", role, evidence.series(metric::GPU_LOAD));
    }
}

/// Returns a span with enough on either side to show what is usual, as far as there is data.
fn widened(evidence: &Evidence, span_ns: &RangeInclusive<i64>, least_margin_ns: i64) -> RangeInclusive<i64> {
    let margin_ns = (length_ns(span_ns) / 3).max(least_margin_ns);
    let (first_ns, last_ns) = (*evidence.span_ns.start(), *evidence.span_ns.end());
    span_ns.start().saturating_sub(margin_ns).clamp(first_ns, last_ns)
        ..=span_ns.end().saturating_add(margin_ns).clamp(first_ns, last_ns)
}
