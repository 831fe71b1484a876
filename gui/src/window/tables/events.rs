//! The list of events and notes. A click on one brings it into view.

use egui::{RichText, Ui};
use tegralens_common::text::printable;
use tegralens_model::clock::TimeLabels;
use tegralens_protocol::Event;

use super::table::{Cells, Column, RowLook, Table, empty_ui, words};
use crate::window::drawing::widgets;
use crate::window::scene::Scene;

struct Row<'a> {
    time_ns: i64,
    times: TimeLabels<'a>,
    /// The event, or `None` for a note.
    event: Option<&'a Event>,
    detail: &'a str,
}

impl Row<'_> {
    fn title(&self) -> String {
        self.event.map_or_else(|| format!("Note: {}", printable(self.detail)), Event::title)
    }
}

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, table: &mut Table, shows_small_processes: &mut bool) {
    const MILLISECOND_NS: i64 = 1_000_000;

    let (store, filter) = (scene.store, &scene.focus.filter);
    ui.horizontal(|ui| {
        ui.checkbox(shows_small_processes, RichText::new("Starts and exits of small processes").small().weak());
        if let forgotten @ 1.. = store.events().forgotten {
            ui.label(RichText::new(format!("{} older ones were dropped", widgets::grouped(forgotten))).small().weak());
        }
    });
    ui.add_space(-8.0);
    let range_ns = scene.focus.span_ns.clone().unwrap_or(i64::MIN..=i64::MAX);
    let events =
        store.events().within(range_ns.clone()).iter().filter(|timed| *shows_small_processes || timed.is_notable);
    let events = events.filter(|timed| filter.admits_pid(store.activity(), timed.event.pid()));
    let row = |time_ns, event, detail| Row { time_ns, times: scene.times, event, detail };
    let notes = store.notes().range(range_ns).map(|(&time_ns, text)| row(time_ns, None, text.as_str()));
    let mut rows: Vec<_> =
        events.map(|it| row(it.time_ns, Some(&it.event), it.event.detail.as_str())).chain(notes).collect();
    rows.retain(|row| filter.text.is_empty() || filter.finds([&row.title(), row.detail]));
    if rows.is_empty() {
        return empty_ui(
            ui,
            super::narrowed(scene).unwrap_or("nothing has happened yet. Press N over a track to pin a note"),
        );
    }
    let time_width = 6.8 * scene.times.moment(*scene.whole_ns.end(), MILLISECOND_NS).len().max(12) as f32;
    let columns: [Column<Row<'_>>; 3] = [
        Column {
            title: "Event",
            cells: Cells::Rest,
            text: Row::title,
            order: |one, other| one.event.map(|it| &it.kind).cmp(&other.event.map(|it| &it.kind)),
        },
        Column {
            title: "Time",
            cells: Cells::Figures(time_width),
            text: |row| row.times.moment(row.time_ns, MILLISECOND_NS),
            order: |one, other| other.time_ns.cmp(&one.time_ns),
        },
        words!("Detail", Cells::Text(0.34 * ui.available_width()), |row| row.event.map(|_| row.detail)),
    ];
    let palette = scene.palette;
    let look = |row: &Row<'_>| RowLook {
        swatch: Some(row.event.map_or(palette.note, |it| palette.event(it))),
        ..RowLook::default()
    };
    if let Some(row) = table.ui(ui, &columns, "Time", &mut rows, look) {
        *scene.view = scene.view.around(&scene.whole_ns, row.time_ns);
    }
}
