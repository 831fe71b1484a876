//! Every metric, also those that no plot shows. A click on one gives it a track.

use egui::Ui;
use tegralens_common::text::{natural_order, printable, quantity};
use tegralens_model::index::Series;
use tegralens_protocol::metric;

use super::table::{Cells, Column, RowLook, Table, empty_ui, figures};
use crate::window::drawing::widgets;
use crate::window::scene::Scene;
use crate::window::timeline::catalog::METRIC_PREFIX;

struct Row<'a> {
    series: &'a Series,
    /// The value at the scene's time.
    value: Option<f64>,
    min_mean_max: Option<[f64; 3]>,
    place: (usize, Vec<(Option<u32>, &'a str)>),
}

impl<'a> Row<'a> {
    /// Returns the value to sort by, and what it takes to show it.
    fn figure(&self, value: Option<f64>) -> (Option<f64>, &'a str, bool) {
        (value, &self.series.unit, metric::ESTIMATES.contains(&self.series.name.as_str()))
    }
}

fn shown((value, unit, is_estimate): (Option<f64>, &str, bool)) -> String {
    value.map_or_else(|| "-".to_owned(), |value| widgets::marked(is_estimate, &quantity(value, unit)))
}

pub(super) fn ui(ui: &mut Ui, scene: &Scene<'_>, table: &mut Table, keys: &mut Vec<String>) {
    const SUBJECTS: [&str; 6] = ["power.", "temperature.", "throttle.", "over_current.", "fan.", "engine."];

    let found = scene.store.all_series().filter(|series| scene.focus.filter.finds([series.name.as_str()]));
    let rows = found.map(|series| {
        let subject = SUBJECTS.iter().position(|subject| series.name.starts_with(subject)).unwrap_or(SUBJECTS.len());
        let place = (subject, natural_order(&series.name));
        Row { series, value: scene.value_of(series), min_mean_max: scene.min_mean_max(series), place }
    });
    let mut rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return empty_ui(ui, super::narrowed(scene).unwrap_or("this source has no readings"));
    }
    super::caption_ui(ui, "Click a metric to give it a track in this view");
    let columns: [Column<Row<'_>>; 6] = [
        Column {
            title: "Metric",
            cells: Cells::Rest,
            text: |row| match row.series.gap.as_ref().filter(|_| row.value.is_none()) {
                Some(gap) => printable(&format!("{} · {gap}", row.series.name)),
                None => printable(&row.series.name),
            },
            order: |one, other| one.place.cmp(&other.place),
        },
        figures!("Value", 78.0, |row| row.figure(row.value), shown),
        figures!("Mean", 78.0, |row| row.figure(row.min_mean_max.map(|it| it[1])), shown),
        figures!("Max", 78.0, |row| row.figure(row.min_mean_max.map(|it| it[2])), shown),
        figures!("Min", 78.0, |row| row.figure(row.min_mean_max.map(|it| it[0])), shown),
        figures!("Readings, whole run", 118.0, |row| row.series.count(), widgets::grouped),
    ];
    let key = |row: &Row<'_>| format!("{METRIC_PREFIX}{}", row.series.name);
    let look = |row: &Row<'_>| RowLook {
        is_selected: keys.contains(&key(row)),
        is_faded: row.value.is_none(),
        ..RowLook::default()
    };
    if let Some(key) = table.ui(ui, &columns, "Metric", &mut rows, look).map(key) {
        match keys.iter().position(|known| *known == key) {
            Some(index) => drop(keys.remove(index)),
            None => keys.insert(0, key),
        }
    }
}
