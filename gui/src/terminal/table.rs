//! A table that can be sorted, filtered and scrolled, and that drops its last columns where it is too narrow.

use std::cmp::Ordering;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::{Lines, fitted, remark, width_of};

/// The column of names gets at least this much, before other columns are dropped.
const LEAST_NAME_WIDTH: usize = 15;

#[derive(Clone, Copy)]
pub(super) enum Column {
    /// Texts that take as much room as the others leave, or as they need.
    Names(&'static str),
    /// Texts of this width.
    Words(&'static str, usize),
    /// Figures of this width, at the right.
    Figures(&'static str, usize),
}

impl Column {
    fn title(self) -> &'static str {
        let (Self::Names(title) | Self::Words(title, _) | Self::Figures(title, _)) = self;
        title
    }

    /// Its width with the space after it.
    fn least_width(self) -> usize {
        1 + if let Self::Words(_, width) | Self::Figures(_, width) = self { width } else { LEAST_NAME_WIDTH }
    }
}

/// A text, and the number by which it is sorted if it is a figure.
pub(super) struct Cell(String, Option<f64>);

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(text.into(), None)
    }
}

impl Cell {
    /// A figure, or a dash where that is unknown.
    pub(super) fn figure(value: impl Into<Option<f64>>, text: impl FnOnce(f64) -> String) -> Self {
        let value = value.into();
        Self(value.map_or_else(|| "-".to_owned(), text), value)
    }
}

#[derive(Default)]
pub(super) struct Row {
    /// What it is about. The selection follows this when the order changes.
    pub(super) id: String,
    /// The process that keys on it are about.
    pub(super) pid: Option<u32>,
    pub(super) style: Style,
    pub(super) cells: Vec<Cell>,
}

pub(super) struct Table {
    pub(super) columns: Vec<Column>,
    pub(super) rows: Vec<Row>,
    /// The column that it is sorted by at first. Without one, the rows stay in their order.
    pub(super) first_order: Option<usize>,
    /// What to say if it has no rows.
    pub(super) when_empty: String,
}

/// What the user has done to a table.
#[derive(Default)]
pub(super) struct TableState {
    /// How often the next column has been chosen for sorting.
    pub(super) sort_steps: usize,
    pub(super) is_reversed: bool,
    pub(super) filter: String,
    /// By how many rows the selection is to move in the next repaint.
    pub(super) pending_move: isize,
    /// The id and the pid of the selected row. Until the selection is moved, that is whichever comes first.
    pub(super) selected: Option<(String, Option<u32>)>,
    /// Whether the selection stays with its row.
    pub(super) is_pinned: bool,
    first_shown: usize,
}

impl Table {
    /// Filters and sorts the rows, and returns the column that they are sorted by.
    fn arrange(&mut self, state: &TableState, shown_columns: usize) -> Option<usize> {
        let wanted = state.filter.to_lowercase();
        if !wanted.is_empty() {
            self.rows.retain(|row| row.cells.iter().any(|Cell(text, _)| text.to_lowercase().contains(&wanted)));
        }
        let order = match self.first_order {
            Some(first) => Some((first + state.sort_steps) % shown_columns.max(first + 1)),
            None => (state.sort_steps % (shown_columns + 1)).checked_sub(1),
        };
        let compare = |one: &Row, other: &Row| {
            let Some(column) = order else { return Ordering::Equal };
            let (Cell(text, value), Cell(other_text, other_value)) = (&one.cells[column], &other.cells[column]);
            let largest_first = other_value.unwrap_or(f64::MIN).total_cmp(&value.unwrap_or(f64::MIN));
            if matches!(self.columns[column], Column::Figures(..)) { largest_first } else { text.cmp(other_text) }
        };
        self.rows.sort_by(compare);
        if state.is_reversed {
            self.rows.reverse();
        }
        order
    }

    fn widths(&self, width: usize) -> Vec<usize> {
        let mut widths: Vec<_> = self.columns.iter().map(|column| column.least_width()).collect();
        while widths.len() > 1 && widths.iter().sum::<usize>() > width + 1 {
            widths.pop();
        }
        let mut spare = (width + 1).saturating_sub(widths.iter().sum());
        for (index, column_width) in
            widths.iter_mut().enumerate().filter(|(index, _)| matches!(self.columns[*index], Column::Names(_)))
        {
            let needed = self.rows.iter().map(|row| width_of(&row.cells[index].0) + 2).max().unwrap_or(0);
            let more = needed.saturating_sub(*column_width).min(spare);
            (*column_width, spare) = (*column_width + more, spare - more);
        }
        widths
    }

    /// Returns at most `height` lines, of which the first has the titles.
    pub(super) fn lines(mut self, state: &mut TableState, width: usize, height: usize) -> Lines {
        let (widths, had_rows) = (self.widths(width), !self.rows.is_empty());
        let order = self.arrange(state, widths.len());
        let known = state.selected.take().filter(|_| state.is_pinned);
        let Some(last) = self.rows.len().checked_sub(1) else {
            return remark(if had_rows { "Nothing fits the filter. Esc clears it." } else { &self.when_empty }, width);
        };
        let index = known.and_then(|(id, _)| self.rows.iter().position(|row| row.id == id)).unwrap_or(0);
        let index = index.saturating_add_signed(std::mem::take(&mut state.pending_move)).min(last);
        state.selected = Some((self.rows[index].id.clone(), self.rows[index].pid));

        let has_more = self.rows.len() >= height && height > 3;
        let room = height.saturating_sub(1 + usize::from(has_more)).max(1);
        state.first_shown =
            state.first_shown.min(self.rows.len().saturating_sub(room)).clamp((index + 1).saturating_sub(room), index);
        let cell = |column: usize, text: &str| match (self.columns[column], widths[column] - 1) {
            (Column::Figures(..), width) => fitted(&format!("{text:>width$}"), width) + " ",
            (_, width) => fitted(text, width) + " ",
        };
        let title = |column: usize| {
            let is_descending = matches!(self.columns[column], Column::Figures(..)) != state.is_reversed;
            let mut text = cell(column, self.columns[column].title());
            if order == Some(column) {
                let end = text.trim_end().len();
                text.replace_range(end..=end, if is_descending { "↓" } else { "↑" });
            }
            Span::from(text).bold()
        };
        let row = |(position, row): (usize, &Row)| {
            let text: String =
                row.cells.iter().take(widths.len()).enumerate().map(|(column, it)| cell(column, &it.0)).collect();
            Line::styled(text, if position == index { row.style.reversed() } else { row.style })
        };
        let rows = self.rows.iter().enumerate().skip(state.first_shown).take(room).map(row);
        let count = has_more.then(|| Line::from(format!("{} of {}", index + 1, self.rows.len())).dim());
        [Line::from_iter((0..widths.len()).map(title))].into_iter().chain(rows).chain(count).collect()
    }
}
