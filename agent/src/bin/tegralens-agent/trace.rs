//! `tegralens-agent trace`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use tegralens_agent::control;
use tegralens_agent::places::Places;
use tegralens_protocol::{SetTracing, TraceMode, Tracing};

/// A dormant probe looks for orders four times a second, and then may have to load CUPTI.
const PATIENCE: Duration = Duration::from_secs(5);
const SETTLE: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub(crate) struct Trace {
    /// The new mode [default: only list the programs]
    #[arg(value_parser = crate::variables::mode_parser())]
    mode: Option<TraceMode>,
    /// Only this program [default: all]
    #[arg(long)]
    pid: Option<u32>,
    /// Record NVTX ranges too; `full` always does
    #[arg(long, requires = "mode")]
    nvtx: bool,
}

impl Trace {
    pub(crate) fn execute(&self, places: &Places, out: &mut impl std::io::Write) -> anyhow::Result<()> {
        let order = self.mode.map(|mode| SetTracing { pid: self.pid, tracing: Tracing { mode, nvtx: self.nvtx } });
        let meant = |order| {
            let mut programs = control::programs(places, order)?;
            programs.retain(|program| self.pid.is_none_or(|pid| pid == program.pid));
            anyhow::Ok(programs)
        };
        let (started, asked) = (Instant::now(), order.map(|order| order.tracing.to_string()));
        let mut programs = meant(order)?;
        let mut has_switched = asked.is_none();
        while !has_switched && !programs.is_empty() && started.elapsed() < PATIENCE {
            std::thread::sleep(SETTLE);
            programs = meant(None)?;
            has_switched = programs.iter().all(|program| Some(&program.tracing) == asked.as_ref());
        }
        programs.iter().flat_map(|program| &program.lines).try_for_each(|line| writeln!(out, "{line}"))?;

        let none = tegralens_protocol::explain::no_probe(self.pid);
        if order.is_none() && self.pid.is_none() && programs.is_empty() {
            return Ok(writeln!(out, "{none}.")?);
        }
        ensure!(!programs.is_empty(), none);
        ensure!(has_switched, tegralens_protocol::explain::NOT_SWITCHED);
        let is_refused = order.is_some() && programs.iter().any(|program| program.has_problem);
        ensure!(!is_refused, tegralens_protocol::explain::NOT_TRACED);
        Ok(())
    }
}
