//! What `run` prints when its program has exited: the top kernels, or why there are none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use tegralens_common::kernel_names::{Class, Label};
use tegralens_common::text::{duration, printable, size_or_dash};
use tegralens_protocol::{ActivityBatch, Event, Events, Frame, Payload, ProbeStatus, Remark, Source, Work, event};

use crate::history::observer::{Activity, ActivityObserver};

const ROWS_SHOWN: usize = 10;
const PROGRAMS_SHOWN: usize = 8;
const FAILURES_SHOWN: usize = 3;

/// Names past this many bytes are summed up as one.
const MAX_NAME_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Default)]
struct Sum {
    count: u64,
    total_ns: u64,
}

/// Totals over all processes of one run.
#[derive(Default)]
pub(super) struct Summary {
    statuses: BTreeMap<u32, ProbeStatus>,
    /// Kernels by their mangled names, so that only those that are shown are ever demangled.
    sums: HashMap<(bool, String), Sum>,
    name_bytes: usize,
    is_estimate: bool,
    peak_bytes: Option<u64>,
    failures: Vec<Event>,
    failed: u64,
    lost: u64,
    /// For each source that is not traced at present: why, and since when.
    untraced_since_ns: BTreeMap<u32, (String, u64)>,
    /// For each reason: how long programs were not traced.
    untraced_ns: BTreeMap<String, u64>,
    pub(super) remarks: Vec<String>,
}

impl ActivityObserver for Summary {
    fn observe(&mut self, frame: &Frame, activity: &Activity<'_>, lost: u64) {
        self.lost = self.lost.saturating_add(lost);
        match activity {
            Activity::Source(source) => self.note_source(frame, (*source).clone()),
            Activity::Batch(batch) => self.add(batch),
            Activity::Memory(memory) => {
                self.peak_bytes = self.peak_bytes.max(memory.levels.iter().map(|level| level.total_bytes()).max());
            }
            Activity::Other => {}
        }
    }
}

impl Summary {
    /// Takes the wire frame if it holds a remark or failed allocations.
    pub(super) fn take_notice(&mut self, frame: &Frame) {
        if let Ok(remark) = Remark::from_frame(frame) {
            self.remarks.push(remark.text);
        }
        let Events(events) = Events::from_frame(frame).unwrap_or_default();
        for failure in events.into_iter().filter(|event| event.kind == event::ALLOCATION_FAILED) {
            self.failed += u64::from(failure.count);
            self.failures.push(failure);
            self.failures.drain(..self.failures.len().saturating_sub(FAILURES_SHOWN));
        }
    }

    fn note_source(&mut self, frame: &Frame, Source { pid, status, ended }: Source) {
        if let Some((reason, since_ns)) = self.untraced_since_ns.remove(&frame.source())
            && (self.untraced_ns.len() < PROGRAMS_SHOWN || self.untraced_ns.contains_key(&reason))
        {
            *self.untraced_ns.entry(reason).or_default() += frame.time_ns().saturating_sub(since_ns);
        }
        if let Some(problem) = status.problem.clone().filter(|_| !ended) {
            self.untraced_since_ns.insert(frame.source(), (problem, frame.time_ns()));
        }
        if self.statuses.len() < PROGRAMS_SHOWN || self.statuses.contains_key(&pid) {
            self.statuses.insert(pid, ProbeStatus { cost: None, ..status });
        }
    }

    fn add(&mut self, batch: &ActivityBatch<'_>) {
        let weight = u64::from(batch.weight.unwrap_or(1));
        self.is_estimate |= batch.weight.is_some();
        let mut sums = vec![Sum::default(); batch.operations.len()];
        for span in &batch.spans {
            sums[span.operation]
                .add(Sum { count: weight, total_ns: (span.end_ns - span.start_ns).saturating_mul(weight) });
        }
        for (operation, sum) in
            batch.operations.iter().zip(sums).filter(|(it, sum)| sum.count > 0 && it.work.is_on_gpu())
        {
            let mut key = match operation.work {
                Work::Kernel { name, .. } => (true, batch.names[name.0 as usize].clone()),
                _ => (false, Label::of(operation, batch.names).full),
            };
            if !self.sums.contains_key(&key) {
                self.name_bytes = self.name_bytes.saturating_add(key.1.len() + 64);
                if self.name_bytes > MAX_NAME_BYTES {
                    key = (false, "(all others)".to_owned());
                }
            }
            self.sums.entry(key).or_default().add(sum);
        }
    }

    fn write_work(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = Sum::default();
        self.sums.values().for_each(|sum| all.add(*sum));
        let about = if self.is_estimate { "an estimated " } else { "" };
        writeln!(out, "The GPU ran {about}{} operations, which took {}.", all.count, duration(all.total_ns as f64))?;
        writeln!(out, "{:>7}{:>10}{:>10}{:>10}  Name", "Share", "Total", "Calls", "Mean")?;
        let mut rows: Vec<_> = self.sums.iter().collect();
        rows.sort_by_key(|(key, sum)| (Reverse(sum.total_ns), *key));
        for ((is_kernel, name), Sum { count, total_ns }) in rows.iter().take(ROWS_SHOWN) {
            let label = if *is_kernel { Label::of_kernel(name) } else { Label::plain(name) };
            let remark = match label.meaning {
                Some(meaning) if meaning.class == Class::Work => format!("  ({})", meaning.owner),
                Some(meaning) => format!("  ({}: {})", meaning.owner, meaning.purpose),
                None => String::new(),
            };
            let share = 100.0 * *total_ns as f64 / all.total_ns.max(1) as f64;
            let [total, mean] = [*total_ns, total_ns / count].map(|ns| duration(ns as f64));
            writeln!(out, "{share:>6.1}%{total:>10}{count:>10}{mean:>10}  {}{remark}", printable(&label.short))?;
        }
        match rows.len().saturating_sub(ROWS_SHOWN) {
            0 => Ok(()),
            others => writeln!(out, "and {others} other names"),
        }
    }

    fn why_no_kernels(&self) -> &'static str {
        let working = || self.statuses.values().filter(|status| status.problem.is_none());
        if self.statuses.is_empty() {
            "the probe was never loaded. The program did not start CUDA or OpenCL, or its OpenCL loader takes no \
             layers, or it cleared CUDA_INJECTION64_PATH and OPENCL_LAYERS first, as sudo, docker and ssh do"
        } else if working().next().is_none() {
            "the program could not be traced"
        } else if working().all(|status| !status.tracing.mode.sees_kernels()) {
            "this mode does not record them. Use --trace kernels"
        } else if !self.untraced_ns.is_empty() {
            "none ended on the GPU in the time in which the program could be traced"
        } else if self.lost > 0 {
            "their records were lost"
        } else if working().any(|status| status.tracing.mode == tegralens_protocol::TraceMode::Sampled) {
            "no burst met one. Use --trace kernels for a short program"
        } else {
            "the program started CUDA or OpenCL, but no work of its own ended on the GPU while it was traced"
        }
    }
}

impl Sum {
    fn add(&mut self, other: Self) {
        *self = Self {
            count: self.count.saturating_add(other.count),
            total_ns: self.total_ns.saturating_add(other.total_ns),
        };
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in
            self.statuses.iter().flat_map(|(pid, status)| tegralens_common::tracing_text::status_lines(status, *pid))
        {
            writeln!(out, "{line}")?;
        }
        if self.sums.is_empty() {
            writeln!(out, "No kernels: {}.", self.why_no_kernels())?;
        } else {
            self.write_work(out)?;
        }
        if self.peak_bytes > Some(0) {
            writeln!(out, "The most that one process had allocated was {}.", size_or_dash(self.peak_bytes))?;
        }
        if self.failed > self.failures.iter().map(|failure| u64::from(failure.count)).sum() {
            writeln!(out, "{} allocations failed. The last ones:", self.failed)?;
        }
        self.failures.iter().try_for_each(|failure| writeln!(out, "{}.", failure.title()))?;
        if self.lost > 0 {
            writeln!(out, "Warning: {} records were lost, so the totals are too low.", self.lost)?;
        }
        // Where nothing was traced at all, the programs' own lines have said why.
        let was_any_traced = !self.sums.is_empty() || self.statuses.values().any(|status| status.problem.is_none());
        for (reason, &untraced_ns) in self.untraced_ns.iter().filter(|_| was_any_traced) {
            writeln!(out, "Warning: not traced for {}: {}.", duration(untraced_ns as f64), printable(reason))?;
        }
        self.remarks.iter().try_for_each(|remark| writeln!(out, "{remark}"))
    }
}
