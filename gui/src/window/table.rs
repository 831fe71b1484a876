//! A table that sorts by the column whose heading was clicked.

use std::cmp::Ordering;

use egui::{Align, Button, Color32, Label, Layout, RichText, Sense, Ui};
use egui_extras::TableBuilder;

use super::theme;

const ROW_HEIGHT: f32 = 20.0;

#[derive(Clone, Copy)]
pub(super) enum Cells {
    /// Of this width, aligned to the right.
    Figures(f32),
    Text(f32),
    /// Text that takes the rest of the width.
    Rest,
}

pub(super) struct Column<R> {
    pub(super) title: &'static str,
    pub(super) cells: Cells,
    pub(super) text: fn(&R) -> String,
    /// In the order of the first click: figures fall, and names rise.
    pub(super) order: fn(&R, &R) -> Ordering,
}

impl<R> Column<R> {
    fn has_figures(&self) -> bool {
        matches!(self.cells, Cells::Figures(_))
    }
}

/// A column of figures that sorts by `$value`, the largest first.
macro_rules! figures {
    ($title:literal, $width:literal, |$row:ident| $value:expr, $text:expr) => {
        $crate::window::table::Column {
            title: $title,
            cells: $crate::window::table::Cells::Figures($width),
            text: |$row| $text($value),
            order: |one, other| {
                let [one, other] = [one, other].map(|$row| $value);
                other.partial_cmp(&one).unwrap_or(std::cmp::Ordering::Equal)
            },
        }
    };
}

/// A column of text that sorts by `$value`, which is an `Option<&str>`.
macro_rules! words {
    ($title:literal, $cells:expr, |$row:ident| $value:expr) => {
        $crate::window::table::Column {
            title: $title,
            cells: $cells,
            text: |$row| tegralens_protocol::text::printable($value.unwrap_or_default()),
            order: |one, other| {
                let [one, other] = [one, other].map(|$row| $value);
                (one.is_none(), one).cmp(&(other.is_none(), other))
            },
        }
    };
}

pub(super) use {figures, words};

pub(super) fn or_dash(figure: Option<impl ToString>) -> String {
    figure.map_or_else(|| "-".to_owned(), |figure| figure.to_string())
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sort {
    column: usize,
    is_reversed: bool,
}

#[derive(Default)]
pub(super) struct RowLook {
    pub(super) is_selected: bool,
    pub(super) is_faded: bool,
    /// Shown in the column of names, which is the one after the last figures.
    pub(super) swatch: Option<Color32>,
}

/// Gives the row that was clicked.
pub(super) fn table_ui<'a, R>(
    ui: &mut Ui,
    columns: &[Column<R>],
    rows: &'a mut [R],
    sort: &mut Sort,
    look: impl Fn(&R) -> RowLook,
) -> Option<&'a R> {
    let order = columns[sort.column].order;
    rows.sort_by(|one, other| if sort.is_reversed { order(other, one) } else { order(one, other) });
    let rows = &*rows;
    let layout = |column: &Column<R>| {
        if column.has_figures() { Layout::right_to_left(Align::Center) } else { Layout::left_to_right(Align::Center) }
    };

    ui.spacing_mut().item_spacing.y = 0.0;
    ui.spacing_mut().interact_size.y = ROW_HEIGHT;
    let mut table = TableBuilder::new(ui)
        .id_salt(columns.iter().map(|column| column.title).collect::<Vec<_>>())
        .sense(Sense::click())
        .auto_shrink(false)
        .min_scrolled_height(0.0);
    for column in columns {
        let size = match column.cells {
            Cells::Figures(width) | Cells::Text(width) => egui_extras::Column::exact(width),
            Cells::Rest => egui_extras::Column::remainder(),
        };
        table = table.column(size.clip(true));
    }
    let table = table.header(ROW_HEIGHT, |mut header| {
        for (index, column) in columns.iter().enumerate() {
            header.col(|ui| {
                let is_rising = column.has_figures() == sort.is_reversed;
                let (mark, color) = match (index == sort.column, is_rising) {
                    (false, _) => ("", theme::TEXT_WEAK),
                    (true, true) => (" ⏶", theme::TEXT_STRONG),
                    (true, false) => (" ⏷", theme::TEXT_STRONG),
                };
                let title = RichText::new(format!("{}{mark}", column.title)).small().color(color);
                if ui.with_layout(layout(column), |ui| ui.add(Button::new(title).frame(false))).inner.clicked() {
                    *sort = Sort { column: index, is_reversed: index == sort.column && !sort.is_reversed };
                }
            });
        }
    });
    let name_column = columns.iter().rposition(Column::has_figures).map_or(0, |last| last + 1);
    let mut clicked = None;
    table.body(|body| {
        body.rows(ROW_HEIGHT, rows.len(), |mut cells| {
            let row = &rows[cells.index()];
            let RowLook { is_selected, is_faded, swatch } = look(row);
            cells.set_selected(is_selected);
            for (index, column) in columns.iter().enumerate() {
                cells.col(|ui| {
                    ui.with_layout(layout(column), |ui| {
                        let text = RichText::new((column.text)(row)).color(if is_faded {
                            theme::TEXT_WEAK
                        } else {
                            theme::TEXT
                        });
                        if let Some(color) = swatch.filter(|_| index == name_column) {
                            let (dot, _) = ui.allocate_exact_size(egui::vec2(7.0, 7.0), Sense::hover());
                            ui.painter().rect_filled(dot, 2, color);
                        }
                        ui.add(Label::new(if column.has_figures() { text.monospace() } else { text }).truncate());
                    });
                });
            }
            if cells.response().clicked() {
                clicked = Some(row);
            }
        });
    });
    clicked
}
