//! The tables of the GPU's work, and of calls and ranges.

use egui::{Label, RichText, Ui};
use tegralens_model::{Activity, Category, GpuWork, Occupancy, Totals};
use tegralens_protocol::text::duration_or_dash;

use super::session_view::Focus;
use super::table::{Cells, Column, RowLook, Sort, figures, or_dash, table_ui, words};
use super::{theme, widgets};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Width {
    /// With least and most.
    Narrow,
    /// With what explains a kernel.
    Wide,
}

struct Row<'a> {
    index: usize,
    totals: &'a Totals,
    pid: Option<u32>,
    share_percent: f64,
    occupancy: Option<Occupancy>,
    launched: Option<GpuWork>,
}

impl<'a> Row<'a> {
    fn new(activity: &Activity, (index, totals): (usize, &'a Totals), all_ns: u64) -> Self {
        let program = &activity.programs()[totals.program];
        Self {
            index,
            totals,
            pid: program.pid,
            share_percent: 100.0 * totals.durations.total_ns as f64 / all_ns.max(1) as f64,
            occupancy: totals.longest_launch.and_then(|(device, launch)| program.occupancy(device, &launch)),
            launched: program.ties_calls().then_some(totals.launched),
        }
    }

    /// A range that has not ended yet has no durations.
    fn if_any(&self, duration_ns: u64) -> Option<u64> {
        (self.totals.durations.count > 0).then_some(duration_ns)
    }
}

fn marked(is_estimate: bool, figure: &str) -> String {
    format!("{}{figure}", if is_estimate { "≈" } else { "" })
}

fn time_columns<'a>() -> [Column<Row<'a>>; 5] {
    [
        figures!("Total", 60.0, |row| (row.totals.durations.total_ns, row.totals.is_estimate), |(ns, is_estimate)| {
            marked(is_estimate, &duration_or_dash(Some(ns)))
        }),
        figures!("Calls", 76.0, |row| (row.totals.durations.count, row.totals.is_estimate), |(count, is_estimate)| {
            marked(is_estimate, &widgets::grouped(count))
        }),
        figures!("Mean", 54.0, |row| row.if_any(row.totals.durations.mean_ns()), duration_or_dash),
        figures!("Min", 54.0, |row| row.if_any(row.totals.durations.min_ns), duration_or_dash),
        figures!("Max", 54.0, |row| row.if_any(row.totals.durations.max_ns), duration_or_dash),
    ]
}

fn name_columns<'a>() -> [Column<Row<'a>>; 2] {
    [
        figures!("PID", 52.0, |row| row.pid, or_dash),
        words!("Name", Cells::Rest, |row| Some(row.totals.label.short.as_str())),
    ]
}

/// The sum, and the one switch for all tuning kernels.
pub(super) fn caption_ui(ui: &mut Ui, activity: &Activity, focus: &mut Focus) {
    let GpuWork { count, total_ns } = activity.gpu_work(focus.hides_tuning);
    let is_estimate = activity.programs().iter().any(|program| program.is_sampled);
    ui.weak(match count {
        0 => "none".to_owned(),
        _ if is_estimate => {
            format!("an estimated {} calls, {} on the GPU", widgets::grouped(count), duration_or_dash(Some(total_ns)))
        }
        _ => format!("{} calls, {} on the GPU", widgets::grouped(count), duration_or_dash(Some(total_ns))),
    });
    if let GpuWork { count: count @ 1.., total_ns } = activity.tuning_work() {
        let hint = format!(
            "{} kernels, which took {}, are autotuning's own",
            widgets::grouped(count),
            duration_or_dash(Some(total_ns))
        );
        ui.checkbox(&mut focus.hides_tuning, "Hide tuning kernels").on_hover_text(hint);
    }
}

pub(super) fn gpu_table_ui(ui: &mut Ui, activity: &Activity, width: Width, sort: &mut Sort, focus: &mut Focus) {
    let all_ns = activity.gpu_work(focus.hides_tuning).total_ns;
    let rows = activity.gpu_totals(focus.hides_tuning).map(|entry| Row::new(activity, entry, all_ns)).collect();
    let share: Column<Row<'_>> = figures!("Share", 48.0, |row| row.share_percent, |share| format!("{share:.1}%"));
    let [total, calls, mean, min, max] = time_columns();
    let mut columns = vec![share, total, calls, mean];
    if width == Width::Narrow {
        columns.extend([min, max]);
    } else {
        let percent: Column<Row<'_>> =
            figures!("Occupancy", 66.0, |row| row.occupancy.map(|it| it.percent), |percent: Option<f64>| {
                or_dash(percent.map(|percent| format!("{percent:.0}%")))
            });
        let explaining: [Column<Row<'_>>; 2] = [
            words!("Limited by", Cells::Text(92.0), |row| row
                .occupancy
                .map(|it| it.limit_name())
                .filter(|it| !it.is_empty())),
            words!("Owner", Cells::Text(64.0), |row| row.totals.label.meaning.map(|meaning| meaning.owner)),
        ];
        columns.extend([max, percent].into_iter().chain(explaining));
    }
    let class: Column<Row<'_>> = words!("Class", Cells::Text(44.0), |row| (row.totals.category == Category::Kernel)
        .then(|| row.totals.label.class().name()));
    columns.extend([class].into_iter().chain(name_columns()));
    rows_ui(ui, &columns, rows, sort, focus);
}

pub(super) fn host_caption_ui(ui: &mut Ui, activity: &Activity, category: Category) {
    let text = match (activity.totals().iter().any(|totals| totals.category == category), category) {
        (false, Category::Call) => "The mode full records launch and synchronise calls",
        (false, _) => "The mode full records them, and so does any other with --nvtx",
        (true, Category::Call) => "The driver's functions, which the runtime's call",
        (true, _) => "GPU time is of what was launched in a range, and in none within it",
    };
    ui.add(Label::new(RichText::new(text).weak()).truncate());
}

pub(super) fn host_table_ui(ui: &mut Ui, activity: &Activity, category: Category, sort: &mut Sort, focus: &mut Focus) {
    let of_category = activity.totals().iter().enumerate().filter(|(_, totals)| totals.category == category);
    let launched: [Column<Row<'_>>; 2] = [
        figures!("Launched", 76.0, |row| row.launched.map(|work| work.count), |count: Option<u64>| or_dash(
            count.map(widgets::grouped)
        )),
        figures!("GPU time", 60.0, |row| row.launched.map(|work| work.total_ns), duration_or_dash),
    ];
    let columns: Vec<_> = time_columns().into_iter().chain(launched).chain(name_columns()).collect();
    rows_ui(ui, &columns, of_category.map(|entry| Row::new(activity, entry, 0)).collect(), sort, focus);
}

fn rows_ui<'a>(ui: &mut Ui, columns: &[Column<Row<'a>>], mut rows: Vec<Row<'a>>, sort: &mut Sort, focus: &mut Focus) {
    let look = |row: &Row<'_>| RowLook {
        is_selected: focus.selected == Some(row.index),
        swatch: Some(theme::work_color(row.totals)),
        ..RowLook::default()
    };
    if let Some(row) = table_ui(ui, columns, &mut rows, sort, look) {
        focus.selected = Some(row.index).filter(|&index| focus.selected != Some(index));
    }
}
