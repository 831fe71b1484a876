//! A table that sorts by the column whose heading was clicked.

use std::cmp::Ordering;

use egui::{Align, Button, Color32, Label, Layout, RichText, Sense, Ui};
use egui_extras::TableBuilder;

use super::theme;

const ROW_HEIGHT: f32 = 20.0;

pub(super) struct Column<R> {
    pub(super) title: &'static str,
    /// `None` for the column of text, which takes the rest.
    pub(super) width: Option<f32>,
    pub(super) text: fn(&R) -> String,
    /// In the order of the first click: figures fall, and names rise.
    pub(super) order: fn(&R, &R) -> Ordering,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sort {
    column: usize,
    is_reversed: bool,
}

#[derive(Default)]
pub(super) struct RowLook {
    pub(super) is_selected: bool,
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
        if column.width.is_some() { Layout::right_to_left(Align::Center) } else { Layout::left_to_right(Align::Center) }
    };

    ui.spacing_mut().item_spacing.y = 0.0;
    ui.spacing_mut().interact_size.y = ROW_HEIGHT;
    let mut table = TableBuilder::new(ui)
        .id_salt(columns[0].title)
        .sense(Sense::click())
        .auto_shrink(false)
        .min_scrolled_height(0.0);
    for column in columns {
        table = table
            .column(column.width.map_or_else(egui_extras::Column::remainder, egui_extras::Column::exact).clip(true));
    }
    let table = table.header(ROW_HEIGHT, |mut header| {
        for (index, column) in columns.iter().enumerate() {
            header.col(|ui| {
                let is_rising = column.width.is_none() != sort.is_reversed;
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
    let mut clicked = None;
    table.body(|body| {
        body.rows(ROW_HEIGHT, rows.len(), |mut cells| {
            let row = &rows[cells.index()];
            let RowLook { is_selected, swatch } = look(row);
            cells.set_selected(is_selected);
            for column in columns {
                cells.col(|ui| {
                    ui.with_layout(layout(column), |ui| {
                        let text = RichText::new((column.text)(row)).color(theme::TEXT);
                        if let (None, Some(color)) = (column.width, swatch) {
                            let (dot, _) = ui.allocate_exact_size(egui::vec2(7.0, 7.0), Sense::hover());
                            ui.painter().rect_filled(dot, 2, color);
                        }
                        ui.add(Label::new(if column.width.is_some() { text.monospace() } else { text }).truncate());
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
