//! The table of kernels, copies and memsets.

use egui::Ui;
use tegralens_model::{Activity, Totals, names};
use tegralens_protocol::text::{cut, duration, printable};

use super::table::{Cells, Column, RowLook, Sort, figures, or_dash, table_ui};
use super::{theme, widgets};

struct KernelRow<'a> {
    index: usize,
    totals: &'a Totals,
    pid: Option<u32>,
    share_percent: f64,
}

fn time(nanoseconds: u64) -> String {
    duration(nanoseconds as f64)
}

pub(super) fn kernel_table_ui(ui: &mut Ui, activity: &Activity, sort: &mut Sort, selected: &mut Option<usize>) {
    // The rest of a longer name is in the clipboard after Copy name, and in the report.
    const NAME_BYTES: usize = 2000;

    let all_ns = activity.total_ns().max(1.0);
    let rows = activity.totals().iter().enumerate().map(|(index, totals)| KernelRow {
        index,
        totals,
        pid: activity.programs()[totals.program].pid,
        share_percent: 100.0 * totals.durations.total_ns as f64 / all_ns,
    });
    let mut rows: Vec<_> = rows.collect();

    ui.horizontal(|ui| {
        ui.strong("Kernels, copies and memsets");
        let calls = rows.iter().map(|row| row.totals.durations.count).sum();
        ui.weak(if calls == 0 {
            "none".to_owned()
        } else {
            format!("{} calls, {} on the GPU", widgets::grouped(calls), duration(all_ns))
        });
        if let Some(totals) = selected.and_then(|index| activity.totals().get(index))
            && ui.small_button("Copy name").clicked()
        {
            ui.copy_text(printable(&totals.name));
        }
    });
    let columns: [Column<KernelRow<'_>>; 8] = [
        figures!("Share", 48.0, |row| row.share_percent, |share| format!("{share:.1}%")),
        figures!("Total", 54.0, |row| row.totals.durations.total_ns, time),
        figures!("Calls", 72.0, |row| row.totals.durations.count, widgets::grouped),
        figures!("Mean", 54.0, |row| row.totals.durations.mean_ns(), time),
        figures!("Min", 54.0, |row| row.totals.durations.min_ns, time),
        figures!("Max", 54.0, |row| row.totals.durations.max_ns, time),
        figures!("PID", 52.0, |row| row.pid, or_dash),
        Column {
            title: "Name",
            cells: Cells::Rest,
            text: |row| printable(cut(names::without_return_type(&row.totals.name), NAME_BYTES)),
            order: |one, other| {
                names::without_return_type(&one.totals.name).cmp(names::without_return_type(&other.totals.name))
            },
        },
    ];
    let look = |row: &KernelRow<'_>| RowLook {
        is_selected: *selected == Some(row.index),
        swatch: Some(theme::work_color(row.totals)),
        ..RowLook::default()
    };
    if let Some(row) = table_ui(ui, &columns, &mut rows, sort, look) {
        *selected = Some(row.index).filter(|&index| *selected != Some(index));
    }
}
