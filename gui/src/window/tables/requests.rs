//! The table of a language model's requests. A click opens one.

use egui::Ui;
use tegralens_common::text::duration_or_dash;
use tegralens_model::analysis::Request;
use tegralens_model::clock::TimeLabels;

use super::table::{Cells, Column, RowLook, Table, empty_ui, figures, or_dash};
use crate::window::drawing::widgets::grouped;
use crate::window::scene::Scene;

struct Row<'a> {
    request: &'a Request,
    times: TimeLabels<'a>,
    pid: Option<u32>,
}

impl Row<'_> {
    /// The mean time in each decode step for which the GPU worked, and for which it did not.
    fn step_ns(&self) -> [i64; 2] {
        let (all_ns, gpu_ns) = (self.request.decode_time_ns(), self.request.decode_gpu_ns);
        [gpu_ns, all_ns - gpu_ns].map(|time_ns| time_ns / (self.request.steps() as i64 - 1))
    }
}

fn time(time_ns: Option<i64>) -> String {
    duration_or_dash(time_ns.map(|time_ns| time_ns.max(0) as u64))
}

pub(super) fn ui<'a>(ui: &mut Ui, scene: &mut Scene<'a>, table: &mut Table) {
    let span_ns = scene.focus.span_ns.clone().unwrap_or(i64::MIN..=i64::MAX);
    let mut rows = Vec::new();
    for summary in scene.request_summaries() {
        let pid = scene.store.activity().programs()[summary.of.program].pid;
        let row = |request: &'a Request| Row { request, times: scene.times, pid };
        rows.extend(summary.of.touching(&span_ns).map(row));
    }
    if rows.is_empty() {
        return empty_ui(ui, super::narrowed(scene).unwrap_or("no language model has answered a request"));
    }
    super::caption_ui(
        ui,
        "The prefill reads the prompt and gives the first token. The rate is that of the later tokens",
    );
    let columns: [Column<Row<'_>>; 9] = [
        Column {
            title: "Request",
            cells: Cells::Rest,
            text: |row| {
                format!("{}, at {}", row.request.number, row.times.moment(*row.request.span_ns.start(), 1_000_000))
            },
            order: |one, other| one.request.span_ns.start().cmp(other.request.span_ns.start()),
        },
        figures!("Output", 84.0, |row| (row.request.steps(), row.request.noun()), |(steps, noun)| format!(
            "{} {noun}s",
            grouped(steps)
        )),
        figures!("Per second", 68.0, |row| row.request.steps_per_s(), |rate| format!("{rate:.1}")),
        figures!("First token", 68.0, |row| row.request.first_token_ns(), time),
        figures!("Prefill on GPU", 88.0, |row| row.request.prefill_gpu_ns, time),
        figures!("Decode", 58.0, |row| Some(row.request.decode_time_ns()), time),
        figures!("GPU per step", 82.0, |row| Some(row.step_ns()[0]), time),
        figures!("Idle per step", 80.0, |row| Some(row.step_ns()[1]), time),
        figures!("PID", 54.0, |row| row.pid, or_dash),
    ];
    let look = |row: &Row<'_>| RowLook { is_selected: row.request.span_ns == span_ns, ..RowLook::default() };
    table.start_reversed();
    if let Some(row) = table.ui(ui, &columns, "Request", &mut rows, look) {
        scene.open(row.request.span_ns.clone());
    }
}
