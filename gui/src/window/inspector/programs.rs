//! Each program on the GPU: its mode and what that costs, or how to start it traced.

use egui::{ComboBox, RichText, Ui};
use tegralens_common::text::{duration, duration_or_dash, printable, size_or_dash};
use tegralens_common::tracing_text;
use tegralens_link::Switch;
use tegralens_model::store::{History, Program, Store};
use tegralens_protocol::{MeasureGpuTime, Process, SetCpuSampling, SetTracing, TraceMode, Tracing, metric};

use crate::window::drawing::{theme, widgets};
use crate::window::scene::tracing_hints::run_command;
use crate::window::scene::{Request, Scene, newest_programs};

/// The report has all programs.
const MAX_SHOWN: usize = 12;

/// The switch for all programs, while any can be switched.
pub(crate) fn switch_all_ui(ui: &mut Ui, store: &Store) -> Option<Switch> {
    let programs = || store.activity().programs().iter().filter(|it| it.is_running);
    let mut running = programs().map(|it| it.status.tracing);
    let first = running.next()?;
    let common = running.all(|other| other == first).then_some(first);
    let text = format!("Tracing: {}", common.map_or_else(|| "mixed".to_owned(), |tracing| tracing.to_string()));
    switch_ui(ui, None, &text, common, programs().all(|program| program.cpu.is_on))
}

fn switch_ui(
    ui: &mut Ui,
    pid: Option<u32>,
    text: &str,
    present: Option<Tracing>,
    mut samples_cpu: bool,
) -> Option<Switch> {
    let (mut chosen, mut is_cpu_changed) = (None, false);
    ComboBox::from_id_salt(("tracing", pid)).selected_text(text).height(400.0).show_ui(ui, |ui| {
        ui.style_mut().wrap_mode = Some(egui::TextWrapMode::Extend);
        let mut nvtx = present.is_some_and(|tracing| tracing.nvtx);
        for mode in TraceMode::ALL {
            let is_present = present.is_some_and(|tracing| tracing.mode == mode);
            let entry = ui.selectable_label(is_present, format!("{mode}: {}", mode.description()));
            if entry.on_hover_text(tracing_text::launch_cost(mode)).clicked() {
                chosen = Some(Tracing { mode, nvtx });
            }
        }
        if let Some(present) = present.filter(|tracing| !matches!(tracing.mode, TraceMode::Off | TraceMode::Full))
            && ui.checkbox(&mut nvtx, "NVTX ranges too").changed()
        {
            chosen = Some(Tracing { nvtx, ..present });
        }
        let hint = "This names the function or the rival behind a slow frame, and gives a flame graph";
        is_cpu_changed = ui.checkbox(&mut samples_cpu, "Sample the threads on the CPU").on_hover_text(hint).changed();
    });
    let of_cpu = is_cpu_changed.then_some(Switch::CpuSampling(SetCpuSampling { pid, is_on: samples_cpu }));
    chosen.map(|tracing| Switch::Tracing(SetTracing { pid, tracing })).or(of_cpu)
}

/// The switch for GPU time by process, on the boards that have it off until somebody asks.
fn gpu_time_ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    const SECONDS: u32 = 300;

    let has_nvgpu = tracing_text::has_nvgpu(scene.store.board().and_then(|board| board.soc.as_deref()));
    let is_on = scene.store.series(metric::GPU_UNATTRIBUTED).is_some_and(|series| series.gap.is_none());
    let hint = "That keeps the GPU awake, and locks Nsight Systems out of its trace of context switches";
    if scene.is_live
        && has_nvgpu
        && !is_on
        && ui.button("Measure GPU time by process for 5 min").on_hover_text(hint).clicked()
    {
        scene.requests.push(Request::Switch(Switch::GpuTime(MeasureGpuTime { seconds: SECONDS })));
    }
}

/// Shows the programs, with their stacks and costs if `is_detailed`.
pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, is_detailed: bool) {
    let store = scene.store;
    let heading = if scene.focus.span_ns.is_some() { "Programs, over their whole run" } else { "Programs on the GPU" };
    widgets::section_ui(ui, heading, |_| {});
    for (_, program) in newest_programs(store).take(MAX_SHOWN) {
        ui.horizontal(|ui| {
            widgets::right_ui(ui, |ui| {
                let tracing = program.status.tracing;
                if scene.is_live && program.is_running && program.pid.is_some() {
                    scene.requests.extend(
                        switch_ui(ui, program.pid, &tracing.to_string(), Some(tracing), program.cpu.is_on)
                            .map(Request::Switch),
                    );
                } else {
                    ui.weak(program.modes.iter().map(|mode| mode.name()).collect::<Vec<_>>().join(", "));
                }
                widgets::left_ui(ui, |ui| ui.add(egui::Label::new(widgets::title(ui, program.label())).truncate()));
            });
        });
        ui.add_space(-3.0);
        program_ui(ui, store, program, is_detailed);
    }
    if let others @ 1.. = store.activity().programs().len().saturating_sub(MAX_SHOWN) {
        ui.weak(format!("and {others} earlier programs"));
    }

    let holders = store.processes().by_peak().into_iter().filter(|history| could_be_traced(store, history));
    let untraced: Vec<_> = holders.map(|history| &history.last).take(MAX_SHOWN).collect();
    if untraced.is_empty() && store.activity().programs().is_empty() {
        ui.weak("No program is traced, and none is known to hold GPU memory.");
    }
    for process in &untraced {
        ui.add_space(4.0);
        ui.label(widgets::title(ui, printable(&format!("{} ({})", process.name, process.pid))));
        how_to_trace_ui(ui, store, process);
    }
    if !untraced.is_empty() {
        ui.label(RichText::new("For a service or a container, set what `tegralens-agent env` prints.").small().weak());
    }
    gpu_time_ui(ui, scene);
}

fn program_ui(ui: &mut Ui, store: &Store, program: &Program, is_detailed: bool) {
    let palette = theme::palette(ui);
    let mut say = |color, text: &str| drop(ui.label(RichText::new(widgets::sentence(text)).small().color(color)));
    program.status.problem.iter().for_each(|problem| say(palette.warning, &format!("not traced: {problem}")));
    let ended_problems = store.untraced(program).filter(|span| span.problem != program.status.problem.as_deref());
    if let Some(last) = ended_problems.filter(|span| span.problem.is_some()).last() {
        let (length, problem) = (duration(last.duration_ns() as f64), last.problem.unwrap_or_default());
        say(palette.warning, &format!("not traced for {length}, where its lanes are hatched: {problem}"));
    }
    program.status.notes.iter().for_each(|note| say(palette.warning, note));
    if let Some((span_ns, percent)) = program.busy.span_ns().zip(program.busy_percent()) {
        let length = duration_or_dash(program.traced_span_ns());
        let load = store.series(metric::GPU_LOAD).and_then(|series| series.mean_within(span_ns));
        let load = load.map(|load| format!("; the board's GPU load was {load:.1}%")).unwrap_or_default();
        let about = if program.is_sampled { "an estimated " } else { "" };
        say(palette.text, &format!("GPU busy for {about}{percent:.1}% of {length}{load}"));
    }
    if let Some(memory) = &program.memory {
        let peak = size_or_dash(memory.total.min_mean_max().map(|[.., max]| max as u64));
        let partial =
            if memory.last.is_partial { " It may hold more: not all of its allocations were seen." } else { "" };
        say(palette.text, &format!("Allocated memory: {peak} at its peak.{partial}"));
    }
    let is_its_failure = |event: &&tegralens_protocol::Event| {
        event.is_failure() && event.process.as_ref().map(|(pid, _)| *pid) == program.pid
    };
    if let Some(failure) = store.events().all().iter().map(|timed| &timed.event).rfind(is_its_failure) {
        say(palette.error, &failure.title());
    }
    if !is_detailed {
        return;
    }
    program.cpu.notes().iter().for_each(|note| say(palette.weak, note));
    program.stacks().for_each(|stack| say(palette.weak, &store.activity().explain_stack(&stack)));
    if let Some(cost) = tracing_text::cost_sentence(&program.status)
        .or_else(|| tracing_text::program_launch_cost(&program.status).map(String::from))
    {
        say(palette.text, &cost);
    }
}

/// Whether it holds GPU memory and has no probe.
pub(super) fn could_be_traced(store: &Store, history: &History<Process>) -> bool {
    let has_probe = || store.activity().programs().iter().any(|program| program.pid == Some(history.last.pid));
    history.is_listed && history.last.usage.gpu_bytes > Some(0) && !has_probe()
}

pub(super) fn how_to_trace_ui(ui: &mut Ui, store: &Store, process: &Process) {
    let held = size_or_dash(process.usage.gpu_bytes);
    ui.label(
        RichText::new(format!(
            "Holds {held} of GPU memory, and is not traced. To trace it, start it anew as below, with its arguments"
        ))
        .small(),
    );
    widgets::command_ui(ui, &run_command(store, process.details.command.as_deref()));
}
