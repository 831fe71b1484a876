//! `tegralens-agent trace`.

use std::time::{Duration, Instant};

use tegralens_common::tracing_text::{Switched, trace_verdict};
use tegralens_protocol::{SetTracing, TraceMode, Tracing};

use super::variables::CpuSwitch;
use crate::host::directories::Directories;
use crate::serve::control::{self, TracedProgram};

/// A dormant probe looks for requests four times a second, and then may have to load CUPTI.
const PATIENCE: Duration = Duration::from_secs(5);
const SETTLE: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub(super) struct Trace {
    /// The new mode [default: only list the programs]
    #[arg(value_parser = super::variables::mode_parser())]
    mode: Option<TraceMode>,
    /// Only this program [default: all]
    #[arg(long)]
    pid: Option<u32>,
    /// Record NVTX ranges too; `full` always does
    #[arg(long, requires = "mode")]
    nvtx: bool,
    #[command(flatten)]
    cpu: CpuSwitch,
}

impl Trace {
    pub(super) fn execute(&self, directories: &Directories, out: &mut impl std::io::Write) -> anyhow::Result<()> {
        let request = self.mode.map(|mode| SetTracing { pid: self.pid, tracing: Tracing { mode, nvtx: self.nvtx } });
        let meant = |request| {
            let mut programs = control::programs(directories, request)?;
            programs.retain(|program| self.pid.is_none_or(|pid| pid == program.pid));
            anyhow::Ok(programs)
        };
        let (started, asked) = (Instant::now(), request.map(|request| request.tracing.to_string()));
        let samples_cpu = self.cpu.choice();
        if let Some(is_on) = samples_cpu {
            control::sample_cpu(directories, self.pid, is_on)?;
        }
        let mut programs = meant(request)?;
        let has_switched = |program: &TracedProgram| {
            asked.as_ref().is_none_or(|asked| *asked == program.tracing)
                && samples_cpu.is_none_or(|is_on| is_on == program.samples_cpu)
        };
        let is_switch = request.is_some() || samples_cpu.is_some();
        // This waits at least once, since a probe with a problem tries again.
        while is_switch && !programs.is_empty() && started.elapsed() < PATIENCE {
            std::thread::sleep(SETTLE);
            programs = meant(None)?;
            if programs.iter().all(has_switched) {
                break;
            }
        }
        programs.iter().flat_map(|program| &program.lines).try_for_each(|line| writeln!(out, "{line}"))?;

        let states: Vec<_> = programs
            .iter()
            .map(|it| Switched { has_switched: has_switched(it), has_problem: it.has_problem && request.is_some() })
            .collect();
        Ok(write!(out, "{}", trace_verdict(self.pid, is_switch, &states).map_err(anyhow::Error::msg)?)?)
    }
}
