//! Finds the spans in which another process took turns on the GPU and slowed a program down.
//!
//! A slowdown alone does not tell. The clocks must not explain it, and something must show the rival: its own trace, or
//! a load on the board beyond the program's.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use tegralens_common::text::{grouped, length, quantity};
use tegralens_protocol::metric::{self, HERTZ};
use tegralens_protocol::{Process, event};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::slowdowns::{self, SLOWER_KERNELS, Slowdown};
use super::wording::{label, label_of, listed, time};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::units::SECOND_NS;
use crate::clock::length_ns;
use crate::store::processes::History;

pub(crate) const GPU_CONTENTION: FindingKind = FindingKind {
    name: "gpu_contention",
    title: "Another process took the GPU",
    severity: Severity::Warning,
    subject: Subject::Kernels,
};

pub(super) const ADVICE: &str = "Move the other process's work out of this time, or run both in one process on streams of different priority. Processes take turns on the GPU.";

/// A slowdown is compared with this much time beside it.
const CALM_NS: i64 = 2 * SECOND_NS;

/// The others' share of the GPU must rise by this, in percent. It takes more if only the frames were longer, and not
/// their kernels, since a busy CPU does that too.
const LEAST_RISE_PERCENT: f64 = 10.0;
const SURE_RISE_PERCENT: f64 = 30.0;

/// Above this share of its own, a program leaves no room in the board's load for a rival to show.
const SATURATED_PERCENT: f64 = 70.0;

/// A process that feeds the GPU takes more CPU time than this, in thousandths of a core.
const SLEEPING_PERMILLE: f64 = 5.0;

const MAX_SUSPECTS: usize = 4;

/// Each slowdown takes some queries of the readings, so only the longest are looked into.
const MAX_SLOWDOWNS: usize = 64;

/// Finds the spans of contention, the one that cost the most first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut found = Vec::new();
    for program in &evidence.programs {
        let mut slowdowns = slowdowns::of(evidence, program);
        slowdowns.sort_by_key(|slowdown| Reverse(length_ns(&slowdown.span_ns)));
        for slowdown in slowdowns.iter().take(MAX_SLOWDOWNS) {
            let case = calm_ns(program, slowdown).map(|calm_ns| Case { evidence, program, slowdown, calm_ns });
            let lost_ns = (slowdown.busy_ns[0] - slowdown.busy_ns[1]).max(slowdown.time_ns[0] - slowdown.time_ns[1]);
            found.extend(case.and_then(|case| case.finding()).map(|finding| (lost_ns as i64, finding)));
        }
    }
    found.sort_by_key(|(lost_ns, _)| Reverse(*lost_ns));
    found.into_iter().map(|(_, finding)| finding).collect()
}

/// Returns the time just before a slowdown, or else that just after it, in which the program ran as usual.
fn calm_ns(program: &TracedProgram, slowdown: &Slowdown<'_>) -> Option<RangeInclusive<i64>> {
    let running_ns = match slowdown.of {
        Some(of) => of.steady()[0].start_ns..=*of.span_ns().end(),
        None => program.busy.span_ns()?,
    };
    let (from_ns, to_ns) = (*slowdown.span_ns.start(), *slowdown.span_ns.end());
    let sides_ns =
        [(from_ns - CALM_NS).max(*running_ns.start())..=from_ns, to_ns..=(to_ns + CALM_NS).min(*running_ns.end())];
    let [before_ns, after_ns] = sides_ns.each_ref().map(length_ns);
    sides_ns
        .into_iter()
        .nth(usize::from(before_ns < after_ns.min(CALM_NS / 4)))
        .filter(|it| length_ns(it) >= CALM_NS / 10)
}

struct Case<'a> {
    evidence: &'a Evidence,
    program: &'a TracedProgram,
    slowdown: &'a Slowdown<'a>,
    calm_ns: RangeInclusive<i64>,
}

impl Case<'_> {
    /// Returns a figure of the calm time, and that of the slowdown.
    fn calm_and_slow(&self, figure: impl Fn(&RangeInclusive<i64>) -> Option<f64>) -> Option<(f64, f64)> {
        figure(&self.calm_ns).zip(figure(&self.slowdown.span_ns))
    }

    /// Returns by how much lower clocks have slowed the kernels, or `None` if the chip was throttled by an unknown
    /// amount.
    fn clock_factor(&self) -> Option<f64> {
        let clocks = [metric::GPU_CLOCK, metric::EMC_CLOCK]
            .map(|it| self.calm_and_slow(|span_ns| self.evidence.mean(it, span_ns)));
        let near_ns = self.slowdown.span_ns.start() - SECOND_NS..=self.slowdown.span_ns.end() + SECOND_NS;
        let reads = |name: &str| self.evidence.min_mean_max(name, &near_ns).is_some_and(|[.., most]| most > 0.0);
        let has_alarm = reads(metric::OVER_CURRENT_COUNT)
            || self.evidence.events_within(event::OVER_CURRENT, near_ns.clone()).count() > 0;
        if has_alarm || clocks[0].is_none() && reads(metric::THROTTLE_ACTIVE) {
            return None;
        }
        Some(clocks.into_iter().flatten().map(|(calm, slow)| calm / slow.max(1.0)).fold(1.0, f64::max))
    }

    /// Returns the traced program whose share of the GPU rose the most, and that rise.
    fn traced_rival(&self) -> Option<(&TracedProgram, f64)> {
        let others = self.evidence.programs.iter().filter(|other| other.index != self.program.index);
        let rises = others.map(|it| (it, it.busy_percent(&self.slowdown.span_ns) - it.busy_percent(&self.calm_ns)));
        rises.max_by(|one, other| one.1.total_cmp(&other.1))
    }

    /// Returns the process whose measured share of the GPU rose the most, with that share, if it rose by enough.
    fn measured_rival(&self) -> Option<(&Process, f64)> {
        let others = self.evidence.processes.iter().filter(|other| Some(other.last.pid) != self.program.pid);
        let shares = others.filter_map(|other| {
            let percent =
                |span_ns: &RangeInclusive<i64>| self.evidence.gpu_shares.mean_percent(&other.gpu_share, span_ns);
            let (calm, slow) = (percent(&self.calm_ns).unwrap_or(0.0), percent(&self.slowdown.span_ns)?);
            (slow - calm >= LEAST_RISE_PERCENT).then_some((&other.last, slow - calm, slow))
        });
        shares.max_by(|one, other| one.1.total_cmp(&other.1)).map(|(process, _, percent)| (process, percent))
    }

    /// Returns the other holders of the GPU whose kernels are not known, each with its CPU load, the busiest first.
    fn other_holders(&self) -> Vec<(&History<Process>, Option<f64>)> {
        let span_ns = &self.slowdown.span_ns;
        let is_known = |process: &History<Process>| {
            let mut traced = self.evidence.programs.iter().filter(|it| it.pid == Some(process.last.pid));
            traced.any(|it| it.index == self.program.index || !self.evidence.has_hole_in(it, span_ns))
        };
        // Processes are read once a second, and a load covers the second before its reading.
        let read_ns = *span_ns.start()..=span_ns.end() + SECOND_NS;
        let holders = self.evidence.processes.iter().filter(|it| it.holds_gpu_memory_in(&read_ns) && !is_known(it));
        let load =
            |process: &History<Process>| process.load_permille.min_mean_max_within(&read_ns).map(|[.., most]| most);
        let mut holders: Vec<_> = holders.map(|process| (process, load(process))).collect();
        holders.sort_by(|one, other| other.1.unwrap_or(0.0).total_cmp(&one.1.unwrap_or(0.0)));
        holders
    }

    fn finding(&self) -> Option<Finding> {
        let Self { evidence, program, slowdown, .. } = *self;
        let clock_factor = self.clock_factor()?;
        let has_slower_kernels = slowdown.kernel_factor() / clock_factor >= SLOWER_KERNELS - 0.05;
        if !has_slower_kernels && (clock_factor > 1.1 || slowdown.of.is_none()) {
            return None;
        }
        let least_rise = if has_slower_kernels { LEAST_RISE_PERCENT } else { SURE_RISE_PERCENT };
        let loads = self.calm_and_slow(|span_ns| evidence.mean(metric::GPU_LOAD, span_ns));
        let own = self.calm_and_slow(|span_ns| Some(program.busy_percent(span_ns)))?;
        let load_shows_rival = loads.is_some_and(|loads| (loads.1 - own.1) - (loads.0 - own.0).max(0.0) >= least_rise);

        let mut holders = self.other_holders();
        if holders.iter().any(|(_, load)| *load >= Some(SLEEPING_PERMILLE)) || !load_shows_rival {
            holders.retain(|(_, load)| load.is_none_or(|load| load >= SLEEPING_PERMILLE));
        }
        holders.truncate(MAX_SUSPECTS);
        let may_hide_rival = has_slower_kernels && (loads.is_none() || own.1 >= SATURATED_PERCENT);
        let traced_rival = self.traced_rival().filter(|(_, rise)| *rise >= least_rise);
        let is_measured = traced_rival.is_some() || self.measured_rival().is_some();
        let (who, suspects) = match traced_rival {
            Some((rival, _)) => (
                format!(
                    "{} had work on the GPU for {:.0}% of that time",
                    rival.label,
                    rival.busy_percent(&slowdown.span_ns)
                ),
                rival.pid.map(|pid| (pid, rival.name.clone())).into_iter().collect(),
            ),
            None if !load_shows_rival && (!may_hide_rival || holders.is_empty()) => return None,
            // The shares are too rough to prove a rival by themselves, but they tell which one it is.
            None if let Some((rival, percent)) = self.measured_rival() => (
                format!("{} had the GPU for an estimated {percent:.0}% of those seconds", label_of(rival)),
                vec![(rival.pid, rival.name.clone())],
            ),
            None => {
                let who = match listed(holders.iter().map(|(process, _)| label_of(&process.last))) {
                    Some(names) if holders.len() == 1 => {
                        format!("The suspect is {names}, which held the GPU too and is not traced")
                    }
                    Some(names) => format!("The suspects are {names}, which held the GPU too and are not traced"),
                    None => "The board's load shows other work, of a process that is not listed".to_owned(),
                };
                (who, holders.iter().map(|(process, _)| (process.last.pid, process.last.name.clone())).collect())
            }
        };
        let load = loads.map(|loads| {
            format!(
                "{:.0}% instead of {:.0}%, while its own work was there {:.0}% of the time",
                loads.1, loads.0, own.1
            )
        });
        let factor = if has_slower_kernels { slowdown.kernel_factor() } else { slowdown.frame_factor() };
        let taker = match &suspects[..] {
            [(pid, name)] if is_measured => label(*pid, name),
            [(pid, name)] => format!("Another process, probably {},", label(*pid, name)),
            _ => "Another process".to_owned(),
        };
        let headline = format!("{taker} took the GPU, and {} took {factor:.1} times as long", program.label);
        Some(Finding { suspects, headline, ..self.described(has_slower_kernels, &who).with_fact("GPU load", load) })
    }

    fn described(&self, has_slower_kernels: bool, who: &str) -> Finding {
        let Self { evidence, program, slowdown, .. } = *self;
        let label = slowdown.of.map_or(&program.label, |of| &of.label);
        let effect = if has_slower_kernels {
            format!("the same kernels of {label} took {:.1} times as long", slowdown.kernel_factor())
        } else {
            format!(
                "the same frames of {label} took {:.1} times as long, waiting for turns on the GPU",
                slowdown.frame_factor()
            )
        };
        let clocks = self.calm_and_slow(|span_ns| evidence.mean(metric::GPU_CLOCK, span_ns));
        let unexplained = if clocks.is_some() { ", which the clocks do not explain" } else { "" };
        let summary = format!("For {}, {effect}{unexplained}. {who}.", length(length_ns(&slowdown.span_ns)));
        let [own, usual] = slowdown.time_ns.map(|sum_ns| time((sum_ns / slowdown.count as f64) as i64));
        let frames = slowdown.of.map(|_| format!("{} took {own} instead of {usual}", grouped(slowdown.count as u64)));
        let finding = Finding::new(GPU_CONTENTION, slowdown.span_ns.clone(), summary, ADVICE)
            .about(program.pid, &program.name)
            .with_fact("Frames", frames)
            .with_fact(
                "GPU clock",
                clocks
                    .map(|(calm, slow)| format!("{}, and {} beside it", quantity(slow, HERTZ), quantity(calm, HERTZ))),
            )
            .with_figure("kernel_slowdown_percent", 100.0 * (slowdown.kernel_factor() - 1.0))
            .with_figure("frames_count", slowdown.of.map(|_| slowdown.count as f64));
        Finding { loop_number: slowdown.of.map(|of| of.number), ..finding }
    }
}
