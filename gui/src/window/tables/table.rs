//! A table that sorts by the column whose heading was clicked, drops columns that have no room, and can be copied.

use std::cmp::Ordering;

use egui::{Align, Button, Color32, Label, Layout, RichText, Sense, Ui, vec2};
use egui_extras::TableBuilder;
use tegralens_common::text::cut;

use crate::window::drawing::{theme, widgets};

const ROW_HEIGHT: f32 = 21.0;
const DEPTH_WIDTH: f32 = 14.0;
const COLUMN_SPACING: f32 = 4.0;

/// A name that is cut stays apart from those in so many rows above and below it.
const NEIGHBOURS: usize = 12;
const MAX_TOOLTIP_BYTES: usize = 1000;

/// The least width of the column that takes the rest.
const LEAST_REST_WIDTH: f32 = 230.0;

#[derive(Clone, Copy)]
pub(crate) enum Cells {
    /// Figures of this width, aligned to the right.
    Figures(f32),
    Text(f32),
    /// Text that takes the rest of the width.
    Rest,
}

pub(crate) struct Column<R> {
    pub(crate) title: &'static str,
    pub(crate) cells: Cells,
    pub(crate) text: fn(&R) -> String,
    /// The order after the first click: figures fall, and names rise.
    pub(crate) order: fn(&R, &R) -> Ordering,
}

impl<R> Column<R> {
    fn has_figures(&self) -> bool {
        matches!(self.cells, Cells::Figures(_))
    }

    fn layout(&self) -> Layout {
        if self.has_figures() { Layout::right_to_left(Align::Center) } else { Layout::left_to_right(Align::Center) }
    }

    /// Keeps text clear of the figures to its left.
    fn indent(&self) -> f32 {
        if matches!(self.cells, Cells::Text(_)) { 8.0 } else { 0.0 }
    }

    /// Keeps the last figures clear of the scroll bar.
    fn outdent(&self) -> f32 {
        if self.has_figures() { 8.0 } else { 0.0 }
    }

    fn least_width(&self) -> f32 {
        if let Cells::Figures(width) | Cells::Text(width) = self.cells {
            width + self.indent() + self.outdent()
        } else {
            LEAST_REST_WIDTH
        }
    }
}

/// A column of figures that sorts by `$value`, the largest first.
macro_rules! figures {
    ($title:expr, $width:literal, |$row:ident| $value:expr, $text:expr) => {
        $crate::window::tables::table::Column {
            title: $title,
            cells: $crate::window::tables::table::Cells::Figures($width),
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
        $crate::window::tables::table::Column {
            title: $title,
            cells: $cells,
            text: |$row| tegralens_common::text::printable($value.unwrap_or_default()),
            order: |one, other| {
                let [one, other] = [one, other].map(|$row| $value);
                (one.is_none(), one).cmp(&(other.is_none(), other))
            },
        }
    };
}

pub(crate) use {figures, words};

pub(crate) fn or_dash(figure: Option<impl ToString>) -> String {
    figure.map_or_else(|| "-".to_owned(), |figure| figure.to_string())
}

#[derive(Default)]
pub(crate) struct Table {
    /// The title of the column that the user sorts by.
    sorted_by: Option<&'static str>,
    is_reversed: bool,
    /// Whether its rows go to the clipboard when it is next shown.
    pub(crate) copies: bool,
    /// Whether its caller sorts the rows, as a tree needs.
    pub(crate) keeps_order: bool,
}

#[derive(Default)]
pub(crate) struct RowLook {
    pub(crate) is_selected: bool,
    pub(crate) is_faded: bool,
    /// A colour that is shown in the first column.
    pub(crate) swatch: Option<Color32>,
    /// A share from 0 to 1, which is shown as a line under the first column.
    pub(crate) share: f32,
    /// How many rows of a tree lie around it.
    pub(crate) depth: usize,
}

impl Table {
    /// Returns the column that the user sorts by, or else the one called `sorted_by`.
    pub(crate) fn sorting<'a, R>(&self, columns: &'a [Column<R>], sorted_by: &'static str) -> Option<&'a Column<R>> {
        let find = |title| columns.iter().find(|column| column.title == title);
        self.sorted_by.and_then(find).or_else(|| find(sorted_by))
    }

    /// Reverses the first order, until the user chooses one.
    pub(crate) fn start_reversed(&mut self) {
        self.is_reversed |= self.sorted_by.is_none();
    }

    pub(crate) fn order<R>(&self, sorting: &Column<R>) -> impl Fn(&R, &R) -> Ordering + use<R> {
        let (order, is_reversed) = (sorting.order, self.is_reversed);
        move |one, other| if is_reversed { order(other, one) } else { order(one, other) }
    }

    /// Shows the table, and returns the row that was clicked. `columns` come in order of importance, and the one called
    /// `sorted_by` gives the order at first.
    pub(crate) fn ui<'a, R>(
        &mut self,
        ui: &mut Ui,
        columns: &[Column<R>],
        sorted_by: &'static str,
        rows: &'a mut [R],
        look: impl Fn(&R) -> RowLook,
    ) -> Option<&'a R> {
        let sorting = self.sorting(columns, sorted_by)?;
        if !self.keeps_order {
            rows.sort_by(self.order(sorting));
        }
        let (rows, palette) = (&*rows, theme::palette(ui));
        if std::mem::take(&mut self.copies) {
            ui.copy_text(as_text(columns, rows));
        }
        let mut room = ui.available_width();
        let fitting = columns.iter().take_while(|column| {
            room -= column.least_width() + COLUMN_SPACING;
            room >= 0.0
        });
        let columns = &columns[..fitting.count().max(2).min(columns.len())];

        ui.spacing_mut().item_spacing = vec2(COLUMN_SPACING, 0.0);
        ui.spacing_mut().interact_size.y = ROW_HEIGHT;
        let titles: Vec<_> = columns.iter().map(|column| column.title).collect();
        let mut table =
            TableBuilder::new(ui).id_salt(titles).sense(Sense::CLICK).auto_shrink(false).min_scrolled_height(0.0);
        for column in columns {
            let is_rest = matches!(column.cells, Cells::Rest);
            let size = if is_rest {
                egui_extras::Column::remainder()
            } else {
                egui_extras::Column::exact(column.least_width())
            };
            table = table.column(size.clip(true));
        }
        let table = table.header(ROW_HEIGHT, |mut header| {
            columns
                .iter()
                .for_each(|column| drop(header.col(|ui| self.heading_ui(ui, column, column.title == sorting.title))));
        });
        let mut clicked = None;
        table.body(|body| {
            body.rows(ROW_HEIGHT, rows.len(), |mut cells| {
                let (row, near) = (
                    &rows[cells.index()],
                    &rows[cells.index().saturating_sub(NEIGHBOURS)..rows.len().min(cells.index() + NEIGHBOURS)],
                );
                let RowLook { is_selected, is_faded, swatch, share, depth } = look(row);
                cells.set_selected(is_selected);
                for (index, column) in columns.iter().enumerate() {
                    cells.col(|ui| {
                        let mut rect = ui.max_rect();
                        rect.min.x += column.indent() + if index == 0 { DEPTH_WIDTH * depth as f32 } else { 0.0 };
                        rect.max.x -= column.outdent();
                        if let Some(color) = swatch.filter(|_| index == 0) {
                            let dot = egui::Rect::from_center_size(rect.left_center() + vec2(4.0, 0.0), vec2(8.0, 8.0));
                            rect.min.x += 14.0;
                            let line =
                                rect.with_min_y(rect.bottom() - 2.0).with_max_x(rect.left() + share * rect.width());
                            ui.painter().rect_filled(dot, 2, color);
                            ui.painter().rect_filled(line, 1, palette.faded(color, 0.55));
                        }
                        let color = if is_faded { palette.weak } else { palette.text };
                        let whole = (column.text)(row);
                        let neighbours = || near.iter().map(column.text).collect();
                        let shown = match column.has_figures() {
                            true => whole.clone(),
                            false => {
                                widgets::fitted(ui.painter(), rect.width(), whole.clone(), theme::TABLE, neighbours)
                            }
                        };
                        let is_cut = shown != whole;
                        let text = RichText::new(shown).font(theme::TABLE).color(color);
                        let cell = egui::UiBuilder::new().max_rect(rect).layout(column.layout());
                        let label = ui.new_child(cell).add(Label::new(text).truncate());
                        if is_cut {
                            widgets::describe(&label, || whole.clone());
                            label.on_hover_text(cut(&whole, MAX_TOOLTIP_BYTES));
                        }
                    });
                }
                if cells.response().clicked() {
                    clicked = Some(row);
                }
            });
        });
        clicked
    }

    fn heading_ui<R>(&mut self, ui: &mut Ui, column: &Column<R>, sorts: bool) {
        let palette = theme::palette(ui);
        let mark = if column.has_figures() == self.is_reversed { " ↑" } else { " ↓" };
        let (mark, color) = if sorts { (mark, palette.strong) } else { ("", palette.weak) };
        let title = RichText::new(format!("{}{mark}", column.title)).font(theme::SMALL).color(color);
        let button_ui = |ui: &mut Ui| {
            ui.add_space(column.indent() + column.outdent());
            ui.add(Button::new(title).frame(false))
        };
        if ui.with_layout(column.layout(), button_ui).inner.clicked() {
            (self.sorted_by, self.is_reversed) = (Some(column.title), sorts && !self.is_reversed);
        }
    }
}

/// Returns the table with tabs between the cells, which a spreadsheet takes as columns. No name can become a formula or
/// swallow a row.
fn as_text<R>(columns: &[Column<R>], rows: &[R]) -> String {
    let cell = |column: &Column<R>, row| match (column.text)(row) {
        text if !column.has_figures() && text.trim_start().starts_with(['=', '+', '-', '@', '"']) => format!("'{text}"),
        text => text,
    };
    let titles = columns.iter().map(|column| column.title.to_owned()).collect::<Vec<_>>();
    let lines = rows.iter().map(|row| columns.iter().map(|column| cell(column, row)).collect());
    std::iter::once(titles).chain(lines).map(|cells| cells.join("\t") + "\n").collect()
}

/// Shows a message in place of a table that has no rows.
pub(crate) fn empty_ui(ui: &mut Ui, message: &str) {
    ui.add_space(6.0);
    ui.weak(widgets::sentence(message));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copied_name_stays_text_in_its_own_cell() {
        let columns: [Column<(&str, i32)>; 2] =
            [words!("Name", Cells::Rest, |row| Some(row.0)), figures!("Count", 9.0, |row| Some(row.1), or_dash)];
        assert_eq!(
            as_text(&columns, &[("=cmd|'/c x'!A1", -1), ("a\tb\nc", 2), ("\"open", 3)]),
            "Name\tCount\n'=cmd|'/c x'!A1\t-1\na\\tb\\nc\t2\n'\"open\t3\n"
        );
    }
}
