//! Each program on the GPU: its mode and what that costs, or how to start it traced.

use egui::{ComboBox, RichText, Ui};
use tegralens_model::{Program, Store};
use tegralens_protocol::text::{duration, printable, size_or_dash};
use tegralens_protocol::{Process, SetTracing, TraceMode, Tracing, metric};

use super::session_view::Scene;
use super::{theme, widgets};

/// The report has them all.
const MAX_SHOWN: usize = 12;

/// Those that run come before all that have ended.
pub(super) fn newest_first(store: &Store) -> impl Iterator<Item = &Program> {
    let programs = || store.activity().programs().iter().rev();
    programs().filter(|program| program.is_running).chain(programs().filter(|program| !program.is_running))
}

/// The switch for all programs, while any can be switched.
pub(super) fn switch_all_ui(ui: &mut Ui, store: &Store, order: &mut Option<SetTracing>) {
    let mut running = store.activity().programs().iter().filter(|it| it.is_running).map(|it| it.status.tracing);
    let Some(first) = running.next() else { return };
    let common = running.all(|other| other == first).then_some(first);
    let text = format!("Tracing: {}", common.map_or_else(|| "mixed".to_owned(), |tracing| tracing.to_string()));
    *order = switch_ui(ui, None, &text, common).or(*order);
}

fn switch_ui(ui: &mut Ui, pid: Option<u32>, text: &str, present: Option<Tracing>) -> Option<SetTracing> {
    let mut chosen = None;
    ComboBox::from_id_salt(("tracing", pid)).selected_text(text).height(400.0).show_ui(ui, |ui| {
        ui.style_mut().wrap_mode = Some(egui::TextWrapMode::Extend);
        let mut nvtx = present.is_some_and(|tracing| tracing.nvtx);
        for mode in TraceMode::ALL {
            let is_present = present.is_some_and(|tracing| tracing.mode == mode);
            let entry = ui.selectable_label(is_present, format!("{mode}: {}", mode.description()));
            if entry.on_hover_text(mode.launch_cost()).clicked() {
                chosen = Some(Tracing { mode, nvtx });
            }
        }
        if let Some(present) = present.filter(|tracing| !matches!(tracing.mode, TraceMode::Off | TraceMode::Full))
            && ui.checkbox(&mut nvtx, "NVTX ranges too").changed()
        {
            chosen = Some(Tracing { nvtx, ..present });
        }
    });
    chosen.map(|tracing| SetTracing { pid, tracing })
}

pub(super) fn programs_ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    let store = scene.store;
    for program in newest_first(store).take(MAX_SHOWN) {
        ui.horizontal(|ui| {
            ui.strong(program.label());
            match scene.order.as_mut().filter(|_| program.is_running && program.pid.is_some()) {
                Some(order) => {
                    let tracing = program.status.tracing;
                    **order = switch_ui(ui, program.pid, &tracing.to_string(), Some(tracing)).or(**order);
                }
                None => drop(ui.weak(program.modes.iter().map(|mode| mode.name()).collect::<Vec<_>>().join(", "))),
            }
        });
        program_ui(ui, store, program);
        ui.separator();
    }
    if let others @ 1.. = store.activity().programs().len().saturating_sub(MAX_SHOWN) {
        ui.weak(format!("and {others} earlier programs"));
    }

    let has_probe = |pid| store.activity().programs().iter().any(|program| program.pid == Some(pid));
    let holders =
        store.processes().by_peak().into_iter().filter(|it| it.is_listed && it.last.usage.gpu_bytes > Some(0));
    let mut untraced = holders.map(|history| &history.last).filter(|process| !has_probe(process.pid)).peekable();
    if untraced.peek().is_none() && store.activity().programs().is_empty() {
        ui.weak("No program is traced, and none is known to hold GPU memory.");
    }
    untraced.take(MAX_SHOWN).for_each(|process| untraced_ui(ui, store, process));
}

fn program_ui(ui: &mut Ui, store: &Store, program: &Program) {
    let mut say = |color, text: &str| drop(ui.label(RichText::new(widgets::sentence(text)).small().color(color)));
    program.status.problem.iter().for_each(|problem| say(theme::WARNING, &format!("not traced: {problem}")));
    program.status.notes.iter().for_each(|note| say(theme::WARNING, note));
    if let Some((span_ns, percent)) = program.busy.span_ns().zip(program.busy.percent()) {
        let length = duration((span_ns.end() - span_ns.start()).max(1) as f64);
        let load = store.series(metric::GPU_LOAD).and_then(|series| series.mean_within(span_ns));
        let load = load.map(|load| format!("; the board's GPU load was {load:.1}%")).unwrap_or_default();
        let about = if program.is_sampled { "an estimated " } else { "" };
        say(theme::TEXT, &format!("GPU busy for {about}{percent:.1}% of {length}{load}"));
    }
    if let Some(memory) = &program.memory {
        let peak = size_or_dash(memory.total.min_mean_max().map(|[.., max]| max as u64));
        let partial =
            if memory.last.is_partial { " It may hold more: not all of its allocations were seen." } else { "" };
        say(theme::TEXT, &format!("CUDA memory: {peak} at its peak.{partial}"));
    }
    let is_its_failure = |event: &&tegralens_protocol::Event| {
        event.is_failure() && event.process.as_ref().map(|(pid, _)| *pid) == program.pid
    };
    if let Some(failure) = store.events().all().iter().map(|timed| &timed.event).rfind(is_its_failure) {
        say(theme::ERROR, &failure.title());
    }
    program.stacks().for_each(|stack| say(theme::TEXT_WEAK, &store.activity().explain_stack(&stack)));
    if program.status.problem.is_none() {
        let cost =
            program.status.cost_sentence().unwrap_or_else(|| program.status.tracing.mode.launch_cost().to_owned());
        say(theme::TEXT, &cost);
    }
}

fn untraced_ui(ui: &mut Ui, store: &Store, process: &Process) {
    ui.strong(printable(&format!("{} ({})", process.name, process.pid)));
    let held = size_or_dash(process.usage.gpu_bytes);
    ui.label(
        RichText::new(format!("Holds {held} of GPU memory, and is not traced. To trace it, start it anew with"))
            .small(),
    );
    ui.horizontal_wrapped(|ui| widgets::command_ui(ui, &run_command(store, process.details.command.as_deref())));
    ui.label(RichText::new("For a service or a container, set what `tegralens-agent env` prints.").small().weak());
    ui.separator();
}

/// Ready to paste. A program chooses its own command line, so each word is quoted unless it is plain.
pub(super) fn run_command(store: &Store, command_line: Option<&str>) -> String {
    let quoted = |word: &str| {
        let is_plain = word.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-+=@:,".contains(letter));
        if is_plain { word.to_owned() } else { format!("'{}'", printable(word).replace('\'', r"'\''")) }
    };
    let words: Vec<_> = command_line.unwrap_or("COMMAND").split_whitespace().map(quoted).collect();
    let is_jetson = store.board().is_some_and(|board| board.l4t.is_some());
    format!("tegralens-agent run{} -- {}", if is_jetson { " --sudo" } else { "" }, words.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_command_line_stays_words() {
        assert_eq!(
            run_command(&Store::default(), Some("yolo --n=1 $(id);x it's\n\x1b")),
            r"tegralens-agent run -- yolo --n=1 '$(id);x' 'it'\''s' '\u{1b}'"
        );
    }
}
