//! Describes a probe's status, alike in each command and in the window.

use tegralens_protocol::{ProbeCost, ProbeStatus, TraceMode};

use crate::text;

/// Whether a board's GPU time by process comes from nvgpu's trace, as on each Tegra but Thor.
pub fn has_nvgpu(soc: Option<&str>) -> bool {
    soc.is_some_and(|soc| soc != "tegra264")
}

/// What CUPTI adds to the program's own threads in a mode. The figures are those of docs/performance.md.
pub fn launch_cost(mode: TraceMode) -> &'static str {
    match mode {
        TraceMode::Off | TraceMode::Memory => "This mode does not slow launches, unless kernels were traced before.",
        TraceMode::Sampled => "CUPTI adds about 1 µs to each launch on an x86-64 server; expect more on a Jetson.",
        _ => "CUPTI adds about 2 µs to each launch on an x86-64 server; expect more on a Jetson.",
    }
}

/// What CUPTI adds in the program's present mode, unless the program has not used CUDA.
pub fn program_launch_cost(status: &ProbeStatus) -> Option<&'static str> {
    (status.problem.is_none() && !status.devices.is_empty()).then(|| launch_cost(status.tracing.mode))
}

/// What the program's mode costs, once that has been measured.
pub fn cost_sentence(status: &ProbeStatus) -> Option<String> {
    let ProbeCost { records_per_second, cpu_ppm } = status.cost.filter(|_| status.problem.is_none())?;
    let percent = f64::from(cpu_ppm) / 1e4;
    let own_cost = format!("The probe takes {percent:.2}% of a core for {records_per_second} records a second.");
    Some(match program_launch_cost(status) {
        Some(launch_cost) => format!("{own_cost} {launch_cost}"),
        None => own_cost,
    })
}

/// A line with the program's mode, and then one for each thing that the probe leaves out. They are safe to print.
pub fn status_lines(status: &ProbeStatus, pid: u32) -> Vec<String> {
    let mut lines = vec![format!("{} ({pid}): {}", status.program, status.tracing)];
    lines.extend(status.problem.iter().map(|problem| format!("  Not traced: {problem}.")));
    lines.extend(status.notes.iter().chain(&cost_sentence(status)).map(|note| format!("  {note}")));
    lines.iter().map(|line| text::printable(line)).collect()
}

/// The lines that follow those of [`status_lines`] while a program's threads are sampled, with the sampler's notes.
pub fn cpu_lines(notes: Option<&[String]>) -> Vec<String> {
    let sentences = notes
        .into_iter()
        .flat_map(|notes| ["Its threads are sampled."].into_iter().chain(notes.iter().map(String::as_str)));
    sentences.map(|sentence| text::printable(&format!("  {sentence}"))).collect()
}

/// How one program stands after `trace`.
#[derive(Clone, Copy)]
pub struct Switched {
    /// Whether the program is as it was asked to be.
    pub has_switched: bool,
    /// Whether its probe cannot trace.
    pub has_problem: bool,
}

/// What `trace` adds to its list of `programs`, or why it has failed. `is_switch` says that it asked for a change.
pub fn trace_verdict(pid: Option<u32>, is_switch: bool, programs: &[Switched]) -> Result<String, String> {
    if programs.is_empty() {
        let who = pid.map_or_else(|| "no program has".to_owned(), |pid| format!("process {pid} does not have"));
        let none = format!(
            "{who} the probe loaded. Start it with `tegralens-agent run -- COMMAND`, or with what `tegralens-agent env` prints"
        );
        if is_switch || pid.is_some() { Err(none) } else { Ok(none + ".\n") }
    } else if !programs.iter().all(|program| program.has_switched) {
        Err("not every program has switched. One that is stopped does so when it goes on".into())
    } else if is_switch && programs.iter().any(|program| program.has_problem) {
        Err("not every program can be traced; the reason and the fix are above".into())
    } else {
        Ok(String::new())
    }
}
