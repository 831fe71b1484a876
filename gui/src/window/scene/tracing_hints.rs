//! Tells the user how to get a program traced.

use egui::Ui;
use tegralens_common::text::printable;
use tegralens_model::store::Store;

use super::{Scene, newest_programs};
use crate::window::drawing::widgets;

/// Tells the user why there are no kernels, and what to do to get some.
pub(crate) fn no_kernels_ui(ui: &mut Ui, scene: &Scene<'_>) {
    let only = scene.focus.filter.program;
    let programs = newest_programs(scene.store).filter(|(index, _)| only.is_none_or(|only| only == *index));
    let mut programs = programs.filter(|(_, program)| program.is_running || scene.is_at_rest || only.is_some());
    let problem_of = |program| scene.store.untraced(program).filter_map(|span| span.problem).last();
    match programs.next() {
        Some((_, program)) if let Some(problem) = problem_of(program) => {
            ui.weak(printable(&format!("{} could not be traced: {problem}.", program.label())));
        }
        Some((_, program)) if !program.status.tracing.mode.sees_kernels() => {
            let (name, mode) = (program.label(), program.status.tracing.mode);
            ui.weak(format!("{name} is traced as “{mode}”, which records no kernels. The mode “kernels” does."));
        }
        Some((_, program)) => drop(ui.weak(format!("{} is traced, and has run nothing on the GPU.", program.label()))),
        None => {
            ui.weak(if scene.is_at_rest {
                "No program was traced. To record kernels, start one on the board with"
            } else {
                "No kernels yet. On the board, start your program with"
            });
            widgets::command_ui(ui, &run_command(scene.store, None));
        }
    }
}

/// Returns a command that is ready to paste. A program chooses its own command line, so each word is quoted unless it
/// is plain.
pub(crate) fn run_command(store: &Store, command_line: Option<&str>) -> String {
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
