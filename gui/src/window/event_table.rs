//! The list of events. A click on one brings it into view.

use egui::Ui;
use tegralens_model::TimedEvent;
use tegralens_protocol::text::printable;

use super::session_view::Scene;
use super::table::{Cells, Column, RowLook, Sort, figures, table_ui};
use super::{axis, theme, widgets};

/// With its time since zero.
type Row<'a> = (i64, &'a TimedEvent);

#[derive(Default)]
pub(super) struct EventTable {
    sort: Sort,
    shows_all: bool,
}

impl EventTable {
    pub(super) fn options_ui(&mut self, ui: &mut Ui, scene: &Scene<'_>) {
        ui.checkbox(&mut self.shows_all, "Starts and exits of small processes");
        if let forgotten @ 1.. = scene.store.events().forgotten {
            ui.weak(format!("{} older ones were dropped", widgets::grouped(forgotten)));
        }
    }

    pub(super) fn ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>) {
        const TENTH_OF_A_SECOND_NS: i64 = 100_000_000;

        let Some((span_ns, zero_ns)) = scene.store.span_ns().zip(scene.store.zero_ns()) else { return };
        let events = scene.store.events().all().iter().filter(|timed| self.shows_all || timed.is_notable);
        let mut rows: Vec<_> = events.map(|timed| (timed.time_ns - zero_ns, timed)).collect();
        let columns: [Column<Row<'_>>; 3] = [
            figures!("Time", 84.0, |row| row.0, |since_ns| axis::time_label(since_ns, TENTH_OF_A_SECOND_NS)),
            Column {
                title: "Event",
                cells: Cells::Text(0.5 * ui.available_width()),
                text: |row| row.1.event.title(),
                order: |one, other| one.1.event.kind.cmp(&other.1.event.kind),
            },
            Column {
                title: "Detail",
                cells: Cells::Rest,
                text: |row| printable(&row.1.event.detail),
                order: |one, other| one.1.event.detail.cmp(&other.1.event.detail),
            },
        ];
        let look = |row: &Row<'_>| RowLook { swatch: Some(theme::event_color(&row.1.event)), ..RowLook::default() };
        if let Some((_, timed)) = table_ui(ui, &columns, &mut rows, &mut self.sort, look) {
            *scene.view = scene.view.around(&span_ns, timed.time_ns);
        }
    }
}
