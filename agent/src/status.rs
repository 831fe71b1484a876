//! One look at the board, as JSON and as text.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tegralens_protocol::Board;
use tegralens_protocol::metric::{self, BYTES, HERTZ, PERCENT};
use tegralens_protocol::text::{printable, quantity, size_or_dash, unavailable_section};

use crate::history::History;
use crate::sampler::{Latest, Sampler};
use crate::{lock, monotonic_ns};

const PROCESSES_IN_TEXT: usize = 15;

/// What `status --json` prints. Its keys are public.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    board: BoardStatus,
    metrics: BTreeMap<String, f64>,
    unavailable: BTreeMap<String, String>,
    processes: Vec<ProcessStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct BoardStatus {
    name: Option<String>,
    model: Option<String>,
    l4t: Option<String>,
    jetpack: Option<String>,
    power_mode: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ProcessStatus {
    pid: u32,
    name: String,
    gpu_bytes: Option<u64>,
    cpu_bytes: Option<u64>,
}

impl Status {
    /// Reads the board under `root` without a running agent.
    pub fn sample(root: &Path) -> Self {
        // A load needs two reads. More follow only while a sensor is slow, until it counts as hung.
        const PERIOD: Duration = Duration::from_millis(200);
        const MAX_FURTHER_TICKS: usize = 12;

        let mut sampler = Sampler::new(root, PERIOD, Arc::new(History::new(0)));
        sampler.tick(monotonic_ns());
        for _ in 0..MAX_FURTHER_TICKS {
            std::thread::sleep(PERIOD);
            sampler.tick(monotonic_ns());
            if sampler.is_settled() {
                break;
            }
        }
        Self::of(&lock(&sampler.latest))
    }

    pub(crate) fn of(latest: &Latest) -> Self {
        let board = latest.board();
        let (mut metrics, mut unavailable) = (BTreeMap::new(), BTreeMap::new());
        for (metric, raw) in latest.readings() {
            match raw {
                Ok(raw) => drop(metrics.insert(metric.name.clone(), metric.value_from_raw(*raw))),
                Err(gap) => drop(unavailable.insert(metric.name.clone(), gap.to_string())),
            }
        }
        let processes = latest.processes().into_iter().map(|process| ProcessStatus {
            pid: process.pid,
            name: process.name,
            gpu_bytes: process.gpu_bytes,
            cpu_bytes: process.cpu_bytes,
        });
        let name = Some(board.name).filter(|name| !name.is_empty());
        Self {
            board: BoardStatus {
                name,
                model: board.model,
                l4t: board.l4t,
                jetpack: board.jetpack,
                power_mode: board.power_mode,
            },
            metrics,
            unavailable,
            processes: processes.collect(),
        }
    }

    fn shown(&self, name: &str, unit: &str) -> String {
        self.metrics.get(name).map_or_else(|| "-".to_owned(), |&value| quantity(value, unit))
    }

    fn core_loads(&self) -> String {
        let core = |name: &String| name.strip_prefix("cpu.")?.strip_suffix(".load")?.parse::<u32>().ok();
        let mut cores: Vec<_> = self.metrics.iter().filter_map(|(name, load)| Some((core(name)?, load))).collect();
        cores.sort_by_key(|&(core, _)| core);
        cores.iter().map(|(core, load)| format!("  {core}:{load:.0}%")).collect()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let BoardStatus { name, model, l4t, jetpack, power_mode } = self.board.clone();
        writeln!(
            out,
            "{}\n",
            Board { name: name.unwrap_or_default(), model, l4t, jetpack, power_mode, ..Board::default() }.title()
        )?;

        let size = |name| self.shown(name, BYTES);
        let (used, total, available) =
            (size(metric::MEMORY_USED), size(metric::MEMORY_TOTAL), size(metric::MEMORY_AVAILABLE));
        writeln!(out, "Memory  {used} used of {total}, {available} available")?;
        writeln!(out, "Swap    {} used of {}", size(metric::SWAP_USED), size(metric::SWAP_TOTAL))?;
        let (load, clock) = (self.shown(metric::GPU_LOAD, PERCENT), self.shown(metric::GPU_CLOCK, HERTZ));
        writeln!(out, "GPU     load {load}, clock {clock}, memory {}", size(metric::GPU_MEMORY))?;
        writeln!(out, "CPU     load {}{}", self.shown(metric::CPU_LOAD, PERCENT), self.core_loads())?;

        writeln!(out, "\n{:>8}  {:>10}  {:>10}  Process", "PID", "GPU memory", "CPU memory")?;
        for ProcessStatus { pid, name, gpu_bytes, cpu_bytes } in self.processes.iter().take(PROCESSES_IN_TEXT) {
            writeln!(
                out,
                "{pid:>8}  {:>10}  {:>10}  {}",
                size_or_dash(*gpu_bytes),
                size_or_dash(*cpu_bytes),
                printable(name)
            )?;
        }
        if self.processes.len() > PROCESSES_IN_TEXT {
            writeln!(out, "and {} smaller ones, which --json lists", self.processes.len() - PROCESSES_IN_TEXT)?;
        }
        write!(out, "{}", unavailable_section(&self.unavailable))
    }
}
