//! The Compare view: the session that is shown, held against another that is open.

use std::cmp::Ordering;
use std::sync::Arc;

use egui::{ComboBox, Grid, RichText, ScrollArea, TextStyle, TextWrapMode, Ui};
use tegralens_common::text::{cut, duration, duration_or_dash};
use tegralens_model::analysis::{Analysis, Change, Comparison, Gate, KernelChange, Verdict};

use crate::window::drawing::{theme, widgets};
use crate::window::scene::worker::Worker;
use crate::window::scene::{Request, Scene};
use crate::window::tables::table::{Cells, Column, RowLook, Table, figures, words};

/// Figures are aligned at the right of a column this wide.
const FIGURE_WIDTH: f32 = 76.0;

/// Another session, to compare with.
pub(crate) struct Other {
    pub(crate) id: u64,
    pub(crate) label: String,
    pub(crate) analysis: Option<Arc<Analysis>>,
}

/// One side of a comparison. Two sides are equal if they are the same analysis.
struct Side(Arc<Analysis>);

impl PartialEq for Side {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Default)]
pub(crate) struct CompareView {
    /// The session to compare with. Until the user chooses, it is the other one that was opened last.
    chosen: Option<u64>,
    /// Whether the session that is shown is the one before.
    is_swapped: bool,
    worker: Worker<[Side; 2], Comparison>,
    table: Table,
    /// Whether the user has chosen the kernels over the layers.
    prefers_kernels: bool,
}

impl CompareView {
    pub(crate) fn is_working(&self) -> bool {
        self.worker.is_running()
    }

    /// Shows the view. `label` is that of the scene's session.
    pub(crate) fn ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>, label: &str, others: &[Other]) {
        let Some(other) = others.iter().find(|other| Some(other.id) == self.chosen).or(others.last()) else {
            return widgets::column_ui(ui, 0.25, |ui| {
                ui.heading("Compare two runs");
                ui.label("Open another recording, log or board. This view then holds its frame time, kernels, memory, energy and temperature against this one's.");
                scene.requests.extend(ui.button("Open the other run…").clicked().then_some(Request::OpenFile));
            });
        };
        ui.add_space(4.0);
        let saves = ui
            .horizontal(|ui| {
                self.sides_ui(ui, label, other, others);
                widgets::save_page_button(ui).clicked()
            })
            .inner;
        let Some(mut sides) = other.analysis.as_ref().zip(scene.analysis).map(<[_; 2]>::from) else {
            return drop(ui.weak("Waiting for the data of both runs…"));
        };
        sides.rotate_left(self.is_swapped.into());
        self.worker.ask(ui, sides.map(|it| Side(Arc::clone(it))), || {
            let [before, after] = sides.map(Arc::clone);
            move || Comparison::of(&[&before], &[&after], &Gate::default())
        });
        let Some((runs, comparison)) = self.worker.latest() else { return };
        if saves {
            let mut names = [other.label.clone(), label.to_owned()];
            names.rotate_left(self.is_swapped.into());
            let [before, after] = [0, 1].map(|side| [(names[side].clone(), &*runs[side].0)]);
            scene.requests.push(Request::SaveComparison(comparison.page([&before, &after])));
        }
        let most = if comparison.kernels.is_empty() { 1.0 } else { 0.6 } * ui.available_height();
        ScrollArea::vertical().max_height(most).auto_shrink([false, true]).show(ui, |ui| {
            ui.set_max_width(ui.available_width() - theme::SCROLL_MARGIN);
            comparison
                .doubts
                .iter()
                .chain(&comparison.warnings)
                .for_each(|it| widgets::notice_ui(ui, scene.palette.warning, it, |_| {}));
            changes_ui(ui, comparison);
        });
        if !comparison.kernels.is_empty() {
            ui.separator();
            kernels_ui(ui, scene, comparison, &mut self.table, &mut self.prefers_kernels);
        }
    }

    fn sides_ui(&mut self, ui: &mut Ui, label: &str, other: &Other, others: &[Other]) {
        for (side, is_other) in [("Before", !self.is_swapped), ("After", self.is_swapped)] {
            ui.weak(side);
            if is_other {
                ComboBox::from_id_salt("other run").selected_text(&other.label).width(180.0).truncate().show_ui(
                    ui,
                    |ui| {
                        others
                            .iter()
                            .for_each(|it| drop(ui.selectable_value(&mut self.chosen, Some(it.id), &it.label)));
                    },
                );
            } else {
                ui.label(widgets::title(ui, cut(label, 40)));
            }
            ui.add_space(10.0);
        }
        self.is_swapped ^= ui.button("Swap").clicked();
    }
}

fn changes_ui(ui: &mut Ui, comparison: &Comparison) {
    let palette = theme::palette(ui);
    let color = |change: &Change| match change.verdict {
        Some(Verdict::Better) => palette.good,
        Some(Verdict::Worse | Verdict::Regression) => palette.error,
        Some(Verdict::Same | Verdict::TooNoisy) | None => palette.text,
    };
    // Each column is as wide as its widest cell, so no figure can print over another.
    let row_ui = |ui: &mut Ui, [title, figures @ .., verdict]: [RichText; 6]| {
        ui.label(title);
        for figure in figures {
            let width = egui::WidgetText::from(figure.clone())
                .into_galley(ui, Some(TextWrapMode::Extend), f32::INFINITY, TextStyle::Body)
                .size()
                .x;
            ui.horizontal(|ui| {
                ui.add_space((FIGURE_WIDTH - width).max(0.0));
                ui.label(figure);
            });
        }
        ui.label(verdict);
        ui.end_row();
    };
    Grid::new("changes").min_row_height(18.0).spacing([12.0, 2.0]).show(ui, |ui| {
        for section in comparison.sections() {
            let heading = |text: &str| RichText::new(text).font(theme::SMALL).weak();
            let [before, after, change, noise, verdict] = ["Before", "After", "Change", "Noise", ""].map(heading);
            row_ui(ui, [widgets::title(ui, cut(&section[0].subject, 40)), before, after, change, noise, verdict]);
            for change in section {
                let [before, after, percent, noise, verdict] = change.cells().map(RichText::new);
                let [percent, verdict] = [percent, verdict].map(|cell| cell.color(color(change)));
                row_ui(ui, [RichText::new(change.title), before, after, percent, noise.weak(), verdict]);
            }
        }
    });
}

/// A kernel, with the time that it adds in words.
type Row<'a> = (&'a KernelChange, String);

fn falling(one: Option<f64>, other: Option<f64>) -> Ordering {
    other.partial_cmp(&one).unwrap_or(Ordering::Equal)
}

fn kernels_ui(ui: &mut Ui, scene: &Scene<'_>, comparison: &Comparison, table: &mut Table, prefers_kernels: &mut bool) {
    let (title, changes) = match *prefers_kernels || comparison.layers.is_empty() {
        true => ("Kernels and copies", &comparison.kernels),
        false => ("Layers", &comparison.layers),
    };
    ui.horizontal(|ui| {
        let subject = comparison.kernels_of.as_deref().map(|subject| format!(" of {}", cut(subject, 40)));
        ui.label(widgets::title(ui, format!("{title}{}, per {}", subject.unwrap_or_default(), comparison.per)));
        widgets::right_ui(ui, |ui| {
            ui.add_space(theme::SCROLL_MARGIN);
            table.copies = widgets::quiet_button(ui, "Copy table").clicked();
            let other = if *prefers_kernels { "Show layers" } else { "Show kernels" };
            *prefers_kernels ^= !comparison.layers.is_empty() && widgets::quiet_button(ui, other).clicked();
        });
    });
    let added = |time_ns: f64| format!("{}{}", if time_ns > 0.0 { "+" } else { "" }, duration(time_ns));
    let mut rows: Vec<_> = changes.iter().map(|kernel| (kernel, added(kernel.added_ns()))).collect();
    rows.retain(|(kernel, _)| {
        scene.focus.filter.text.is_empty() || scene.focus.filter.finds([&*kernel.short_name, &kernel.name])
    });
    let columns: [Column<Row<'_>>; 6] = [
        words!("Name", Cells::Rest, |row| Some(row.0.short_name.as_str())),
        Column {
            title: "Difference",
            cells: Cells::Figures(84.0),
            text: |row| row.1.clone(),
            order: |one, other| other.0.added_ns().abs().total_cmp(&one.0.added_ns().abs()),
        },
        Column {
            title: "Change",
            cells: Cells::Figures(72.0),
            text: |row| row.0.cells()[2].clone(),
            order: |one, other| falling(one.0.change_percent, other.0.change_percent),
        },
        figures!("Before", 72.0, |row| row.0.before_ns.map(|it| it as u64), duration_or_dash),
        figures!("After", 72.0, |row| row.0.after_ns.map(|it| it as u64), duration_or_dash),
        Column {
            title: "Calls",
            cells: Cells::Figures(110.0),
            text: |row| row.0.cells()[3].clone(),
            order: |one, other| falling(one.0.after_count, other.0.after_count),
        },
    ];
    let (palette, most_ns) = (scene.palette, changes.iter().map(|it| it.added_ns().abs()).fold(1.0, f64::max));
    table.ui(ui, &columns, "Difference", &mut rows, |(kernel, _)| RowLook {
        swatch: Some(if kernel.added_ns() > 0.0 { palette.error } else { palette.good }),
        share: (kernel.added_ns().abs() / most_ns) as f32,
        is_faded: kernel.after_ns.is_none(),
        ..RowLook::default()
    });
}
