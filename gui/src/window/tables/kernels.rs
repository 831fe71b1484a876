//! The tables of the GPU's work, and of calls and ranges.

use egui::Ui;
use tegralens_common::text::duration_or_dash;
use tegralens_model::index::GpuWork;
use tegralens_model::store::{Category, Occupancy, Program, Tally, Totals};
use tegralens_protocol::TraceMode;

use super::table::{Cells, Column, RowLook, Table, empty_ui, figures, or_dash, words};
use crate::window::drawing::theme;
use crate::window::drawing::widgets::{grouped, marked};
use crate::window::scene::{Picked, Scene, tracing_hints};

struct Row<'a> {
    index: usize,
    totals: &'a Totals,
    program: &'a Program,
    /// The statistics, or `None` for a range that has not ended yet.
    tally: Option<Tally>,
    share_percent: f64,
    launched: Option<GpuWork>,
}

impl Row<'_> {
    fn sum(&self, part: fn(Tally) -> u64) -> (u64, bool) {
        self.tally.map_or((0, false), |tally| (part(tally), tally.is_estimate))
    }

    /// The occupancy of its longest launch ever.
    fn occupancy(&self) -> Option<Occupancy> {
        self.totals.longest_launch.and_then(|(device, launch)| self.program.occupancy(device, &launch))
    }
}

fn rows<'a>(scene: &Scene<'a>, is_listed: impl Fn(Category) -> bool) -> Vec<Row<'a>> {
    let row = |(index, totals): (usize, &'a Totals)| {
        let (program, tally) = (&scene.store.activity().programs()[totals.program], scene.tally(index));
        let launched = program.knows_work_of(totals.category).then(|| scene.launched(index));
        let has_any = tally.is_some() || launched.is_some_and(|launched| launched.count > 0);
        has_any.then_some(Row { index, totals, program, tally, share_percent: 0.0, launched })
    };
    let mut rows: Vec<_> =
        scene.matching().filter(|(_, it)| is_listed(it.category) && !it.is_merged).filter_map(row).collect();
    let all_ns = rows.iter().map(|row| row.sum(|it| it.total_ns).0 as f64).sum::<f64>().max(1.0);
    rows.iter_mut().for_each(|row| row.share_percent = 100.0 * row.sum(|it| it.total_ns).0 as f64 / all_ns);
    rows
}

fn common_columns<'a>() -> [Column<Row<'a>>; 7] {
    [
        words!("Name", Cells::Rest, |row| Some(row.totals.label.short.as_str())),
        figures!("Total time", 68.0, |row| row.sum(|it| it.total_ns), |(ns, about)| marked(
            about,
            &duration_or_dash(Some(ns))
        )),
        figures!("Calls", 78.0, |row| row.sum(|it| it.count), |(count, about)| marked(about, &grouped(count))),
        figures!("Mean", 54.0, |row| row.tally.map(|it| it.mean_ns()), duration_or_dash),
        figures!("Max", 54.0, |row| row.tally.map(|it| it.longest.duration_ns()), duration_or_dash),
        figures!("Min", 54.0, |row| row.tally.map(|it| it.min_ns), duration_or_dash),
        figures!("PID", 54.0, |row| row.program.pid, or_dash),
    ]
}

pub(super) fn gpu_ui(ui: &mut Ui, scene: &mut Scene<'_>, table: &mut Table) {
    let rows = rows(scene, Category::is_on_gpu);
    if rows.is_empty() {
        ui.add_space(6.0);
        return match super::narrowed(scene).filter(|_| !scene.store.activity().totals().is_empty()) {
            Some(reason) => empty_ui(ui, reason),
            None => tracing_hints::no_kernels_ui(ui, scene),
        };
    }
    let [count, total_ns] = [|it: Tally| it.count, |it: Tally| it.total_ns]
        .map(|part: fn(Tally) -> u64| rows.iter().fold(0, |sum: u64, row| sum.saturating_add(row.sum(part).0)));
    let about = if rows.iter().any(|row| row.sum(|it| it.count).1) { "An estimated " } else { "" };
    let uncounted = scene.statistics.map(|statistics| statistics.uncounted).filter(|&uncounted| uncounted > 0);
    let lack = uncounted.map(|it| format!(". Up to {} more are left out, where only summaries remain", grouped(it)));
    let (count, total, lack) = (grouped(count), duration_or_dash(Some(total_ns)), lack.unwrap_or_default());
    super::caption_ui(ui, &format!("{about}{count} kernels, copies and memsets took {total} on the GPU{lack}"));

    let [name, total, calls, mean, max, min, pid] = common_columns();
    let columns: [Column<Row<'_>>; 12] = [
        name,
        figures!("Share", 44.0, |row| row.share_percent, |share| format!("{share:.1}%")),
        total,
        calls,
        mean,
        max,
        words!("Class", Cells::Text(46.0), |row| (row.totals.category == Category::Kernel).then(|| row
            .totals
            .label
            .class()
            .name())),
        pid,
        Column {
            text: |row| or_dash(row.occupancy().map(|it| it.figure())),
            ..figures!("Occupancy", 72.0, |row| row.occupancy().map(|it| it.percent), |_| String::new())
        },
        words!("Limited by", Cells::Text(92.0), |row| row
            .occupancy()
            .map(|it| it.limit_name())
            .filter(|it| !it.is_empty())),
        words!("Owner", Cells::Text(68.0), |row| row.totals.label.meaning.map(|meaning| meaning.owner)),
        min,
    ];
    rows_ui(ui, scene, table, &columns, rows);
}

pub(super) fn host_ui(ui: &mut Ui, scene: &mut Scene<'_>, table: &mut Table, category: Category) {
    let rows = rows(scene, |other| other == category);
    let (caption, how) = if category == Category::Call {
        (
            "These are the CUDA driver's functions. The CUDA runtime calls them for the program",
            "no calls are traced. The tracing mode “full” records launches and synchronisations",
        )
    } else {
        (
            "A range's GPU time is that of the kernels launched directly in it, without its inner ranges",
            "no ranges are traced. The tracing mode “full” records them, and so does any other with `--nvtx`",
        )
    };
    if rows.is_empty() {
        let has_any = scene.store.activity().totals().iter().any(|totals| totals.category == category);
        let is_recorded = |program: &Program| {
            let tracing = program.status.tracing;
            tracing.mode == TraceMode::Full || category == Category::Range && tracing.nvtx
        };
        let how = if scene.store.activity().programs().iter().any(is_recorded) {
            "they are traced, and the programs have made none"
        } else {
            how
        };
        return empty_ui(ui, super::narrowed(scene).filter(|_| has_any).unwrap_or(how));
    }
    super::caption_ui(ui, caption);
    let [name, total, calls, mean, max, min, pid] = common_columns();
    let columns: [Column<Row<'_>>; 9] = [
        name,
        total,
        calls,
        mean,
        max,
        figures!("GPU time", 64.0, |row| row.launched.map(|work| work.total_ns), duration_or_dash),
        figures!("Kernels launched", 100.0, |row| row.launched.map(|work| work.count), |count: Option<u64>| or_dash(
            count.map(grouped)
        )),
        pid,
        min,
    ];
    rows_ui(ui, scene, table, &columns, rows);
}

fn rows_ui<'a>(
    ui: &mut Ui,
    scene: &mut Scene<'_>,
    table: &mut Table,
    columns: &[Column<Row<'a>>],
    mut rows: Vec<Row<'a>>,
) {
    let picked = scene.focus.totals();
    let look = |row: &Row<'_>| RowLook {
        is_selected: picked == Some(row.index),
        swatch: Some(theme::work_color(row.totals)),
        share: row.share_percent as f32 / 100.0,
        ..RowLook::default()
    };
    if let Some(row) = table.ui(ui, columns, "Total time", &mut rows, look) {
        scene.focus.toggle(Picked::Name(row.index));
    }
}
