//! What `tegralens report` prints. Serialised it is the JSON, whose keys are public; displayed it is the text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tegralens_protocol::text::{duration, printable, quantity, size_or_dash, unavailable_section};

use crate::{Losses, Store};

const PROCESSES_IN_TEXT: usize = 10;

/// The summary of a store.
#[derive(Debug, Serialize)]
pub struct Report {
    complete: bool,
    duration_s: f64,
    lost: Losses,
    board: BoardRow,
    metrics: BTreeMap<String, MetricRow>,
    unavailable: BTreeMap<String, String>,
    processes: Vec<ProcessRow>,
    kernels: Vec<WorkRow>,
    transfers: Vec<WorkRow>,
    untraced: Vec<UntracedRow>,
    #[serde(skip)]
    notices: Vec<String>,
}

#[derive(Debug, Serialize)]
struct BoardRow {
    name: Option<String>,
    model: Option<String>,
    l4t: Option<String>,
    jetpack: Option<String>,
    power_mode: Option<String>,
    #[serde(skip)]
    title: String,
}

#[derive(Debug, Serialize)]
struct MetricRow {
    unit: String,
    count: u64,
    min: f64,
    max: f64,
    mean: f64,
}

#[derive(Debug, Serialize)]
struct ProcessRow {
    pid: u32,
    name: String,
    gpu_bytes: Option<u64>,
    cpu_bytes: Option<u64>,
    peak_gpu_bytes: Option<u64>,
    peak_cpu_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
struct WorkRow {
    name: String,
    pid: Option<u32>,
    count: u64,
    share_percent: f64,
    total_ns: u64,
    mean_ns: u64,
    min_ns: u64,
    max_ns: u64,
    p50_ns: u64,
    p99_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip)]
    program: String,
}

#[derive(Debug, Serialize)]
struct UntracedRow {
    pid: Option<u32>,
    name: String,
    reason: String,
    #[serde(skip)]
    label: String,
}

impl Report {
    /// Sums up `store`.
    pub fn of(store: &Store) -> Self {
        let board = store.board().cloned().unwrap_or_default();
        let metrics = store.all_series().filter_map(|series| {
            let [min, mean, max] = series.min_mean_max()?;
            Some((series.name.clone(), MetricRow { unit: series.unit.clone(), count: series.count(), min, max, mean }))
        });
        let unavailable =
            store.all_series().filter_map(|series| Some((series.name.clone(), series.gap.as_ref()?.to_string())));
        let processes = store.processes().by_peak().into_iter().map(|history| ProcessRow {
            pid: history.last.pid,
            name: history.last.name.clone(),
            gpu_bytes: history.last.gpu_bytes,
            cpu_bytes: history.last.cpu_bytes,
            peak_gpu_bytes: history.peak_gpu_bytes,
            peak_cpu_bytes: history.peak_cpu_bytes,
        });
        let untraced = store.activity().programs().iter().filter_map(|program| {
            Some(UntracedRow {
                pid: program.pid,
                name: program.name.clone(),
                reason: program.problem.clone()?,
                label: program.label(),
            })
        });
        let (transfers, kernels) = work_rows(store).into_iter().partition(|row| row.bytes.is_some());
        Self {
            complete: store.is_complete(),
            duration_s: store.duration_s(),
            lost: store.losses(),
            board: BoardRow {
                title: board.title(),
                name: Some(board.name).filter(|name| !name.is_empty()),
                model: board.model,
                l4t: board.l4t,
                jetpack: board.jetpack,
                power_mode: board.power_mode,
            },
            metrics: metrics.collect(),
            unavailable: unavailable.collect(),
            processes: processes.collect(),
            kernels,
            transfers,
            untraced: untraced.collect(),
            notices: store.loss_notices(),
        }
    }

    fn write_metrics(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{:<18}{:>12}{:>12}{:>12}{:>10}", "Metric", "Min", "Mean", "Max", "Readings")?;
        let mut metrics: Vec<_> = self.metrics.iter().collect();
        // So that cpu.10 follows cpu.9.
        metrics
            .sort_by_key(|(name, _)| name.split('.').map(|part| (part.parse::<u32>().ok(), part)).collect::<Vec<_>>());
        for (name, row) in metrics {
            let [min, mean, max] = [row.min, row.mean, row.max].map(|value| quantity(value, &row.unit));
            writeln!(out, "{:<18}{min:>12}{mean:>12}{max:>12}{:>10}", printable(name), row.count)?;
        }
        write!(out, "{}", unavailable_section(&self.unavailable))
    }

    fn write_processes(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{:>8}  {:>15}  {:>15}  Process", "PID", "Peak GPU memory", "Peak CPU memory")?;
        for row in self.processes.iter().take(PROCESSES_IN_TEXT) {
            let [gpu, cpu] = [row.peak_gpu_bytes, row.peak_cpu_bytes].map(size_or_dash);
            writeln!(out, "{:>8}  {gpu:>15}  {cpu:>15}  {}", row.pid, printable(&row.name))?;
        }
        if self.processes.len() > PROCESSES_IN_TEXT {
            writeln!(out, "and {} smaller ones, which --json lists", self.processes.len() - PROCESSES_IN_TEXT)?;
        }
        Ok(())
    }

    fn write_work(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: Vec<_> = self.kernels.iter().chain(&self.transfers).collect();
        rows.sort_by_key(|row| (row.pid, &row.program, Reverse(row.total_ns)));
        for of_program in rows.chunk_by(|one, other| one.program == other.program) {
            writeln!(out, "\nGPU activity of {}", of_program[0].program)?;
            writeln!(
                out,
                "{:>7}{:>10}{:>10}{:>10}{:>10}{:>10}  Name",
                "Share", "Total", "Calls", "Mean", "Min", "Max"
            )?;
            for row in of_program {
                let [total, mean, min, max] =
                    [row.total_ns, row.mean_ns, row.min_ns, row.max_ns].map(|ns| duration(ns as f64));
                let (share, calls, name) = (row.share_percent, row.count, printable(&row.name));
                writeln!(out, "{share:>6.2}%{total:>10}{calls:>10}{mean:>10}{min:>10}{max:>10}  {name}")?;
            }
        }
        for row in &self.untraced {
            writeln!(out, "\n{} was not traced: {}", row.label, printable(&row.reason))?;
        }
        if rows.is_empty() && self.untraced.is_empty() {
            writeln!(
                out,
                "\nNo kernels. To trace a program, start it on the board with `tegralens-agent run -- COMMAND`."
            )?;
        }
        Ok(())
    }
}

/// The longest total first.
fn work_rows(store: &Store) -> Vec<WorkRow> {
    let activity = store.activity();
    let all_ns = activity.total_ns().max(1.0);
    let rows = activity.totals().iter().map(|totals| {
        let (program, durations) = (&activity.programs()[totals.program], &totals.durations);
        WorkRow {
            name: totals.name.to_string(),
            pid: program.pid,
            count: durations.count,
            share_percent: 100.0 * durations.total_ns as f64 / all_ns,
            total_ns: durations.total_ns,
            mean_ns: durations.mean_ns(),
            min_ns: durations.min_ns,
            max_ns: durations.max_ns,
            p50_ns: durations.percentile_ns(50),
            p99_ns: durations.percentile_ns(99),
            bytes: (!totals.is_kernel).then_some(totals.bytes),
            program: program.label(),
        }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}: {:.1} s", self.board.title, self.duration_s)?;
        for notice in &self.notices {
            writeln!(out, "Warning: {notice}")?;
        }
        self.write_metrics(out)?;
        self.write_processes(out)?;
        self.write_work(out)
    }
}
