//! The overlay that lists the keys and what the mouse does.

use egui::{Grid, Id, Modal, RichText, Ui};

use crate::window::drawing::{theme, widgets};

type Section = (&'static str, &'static [(&'static str, &'static str)]);

const LEFT: [Section; 2] = [
    (
        "Move",
        &[
            ("W, S", "Zoom in and out at the pointer"),
            ("Ctrl+wheel, pinch", "The same; on the ruler, the wheel alone"),
            ("A, D", "Pan"),
            ("Shift+drag, Shift+wheel", "The same; or drag with another button"),
            ("Wheel", "Scroll the tracks"),
            ("Home, double-click", "Show all"),
            ("Space", "Pause, or follow again"),
            ("End", "Go to the newest data"),
            ("G", "Go to a time, such as 03:12"),
            ("T", "Time of day, or time since the start"),
        ],
    ),
    (
        "Window",
        &[
            ("1 to 6", "Change the view"),
            ("Ctrl+O", "Open a recording or a tegrastats log"),
            ("Ctrl+S", "Save the selection, or all"),
            ("Ctrl+plus, Ctrl+minus", "Scale the window"),
        ],
    ),
];

const RIGHT: [Section; 2] = [
    (
        "Select",
        &[
            ("Drag", "Select a span; the tables follow it"),
            ("Click", "Pick a kernel for the inspector"),
            ("F", "Zoom to that kernel, or to the span"),
            ("M", "Select the span of that kernel"),
            ("Comma, period", "The kernel before, and the next"),
            ("Esc", "Deselect the kernel, then the span"),
            ("N", "Pin a note at the pointer"),
            ("Drag a legend", "Move its track"),
            ("Click a legend", "Open a steady track, or close it"),
        ],
    ),
    (
        "Search",
        &[
            ("/, Ctrl+F", "Search the names"),
            ("Enter", "Go to the next match"),
            ("Shift+Enter", "Go to the one before"),
            ("?", "Show or hide this help"),
        ],
    ),
];

/// Shows the help, and returns whether it stays open.
pub(crate) fn ui(ui: &Ui) -> bool {
    let command = if ui.os() == egui::os::OperatingSystem::Mac { "Cmd" } else { "Ctrl" };
    let modal = Modal::new(Id::unique("help")).frame(theme::dialog(ui)).show(ui, |ui| {
        ui.spacing_mut().interact_size.y = 16.0;
        ui.horizontal_top(|ui| {
            for sections in [LEFT, RIGHT] {
                Grid::new(sections[0].0).spacing([16.0, 7.0]).show(ui, |ui| {
                    for (heading, rows) in sections {
                        ui.label(widgets::title(ui, heading).size(13.5));
                        ui.end_row();
                        for (keys, effect) in rows {
                            ui.label(RichText::new(keys.replace("Ctrl", command)).color(theme::palette(ui).accent));
                            ui.label(*effect);
                            ui.end_row();
                        }
                        ui.end_row();
                    }
                });
                ui.add_space(12.0);
            }
        });
        ui.button("Close").clicked()
    });
    !modal.should_close() && !modal.inner
}
