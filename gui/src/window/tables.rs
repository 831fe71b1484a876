//! The kernel table and the process table.

use egui::{Label, RichText, Ui};
use tegralens_model::{Activity, ProcessHistory, Store, Totals, names};
use tegralens_protocol::metric;
use tegralens_protocol::text::{cut, duration, printable, size_or_dash};

use super::table::{Column, RowLook, Sort, table_ui};
use super::{theme, widgets};

/// A column of figures that sorts by `$value`, the largest first.
macro_rules! figures {
    ($title:literal, $width:literal, |$row:ident| $value:expr, $text:expr) => {
        Column {
            title: $title,
            width: Some($width),
            text: |$row| $text($value),
            order: |one, other| {
                let [one, other] = [one, other].map(|$row| $value);
                other.partial_cmp(&one).unwrap_or(std::cmp::Ordering::Equal)
            },
        }
    };
}

struct KernelRow<'a> {
    index: usize,
    totals: &'a Totals,
    pid: Option<u32>,
    share_percent: f64,
}

fn time(nanoseconds: u64) -> String {
    duration(nanoseconds as f64)
}

fn or_dash(figure: Option<impl ToString>) -> String {
    figure.map_or_else(|| "-".to_owned(), |figure| figure.to_string())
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
            width: None,
            text: |row| printable(cut(names::without_return_type(&row.totals.name), NAME_BYTES)),
            order: |one, other| {
                names::without_return_type(&one.totals.name).cmp(names::without_return_type(&other.totals.name))
            },
        },
    ];
    let look = |row: &KernelRow<'_>| RowLook {
        is_selected: *selected == Some(row.index),
        swatch: Some(theme::work_color(row.totals)),
    };
    if let Some(row) = table_ui(ui, &columns, &mut rows, sort, look) {
        *selected = Some(row.index).filter(|&index| *selected != Some(index));
    }
}

/// A live table has the processes as they are. A recording's has all that it saw, at their largest.
pub(super) fn process_table_ui(ui: &mut Ui, store: &Store, shows_peaks: bool, sort: &mut Sort) {
    let mut rows = store.processes().by_peak();
    ui.horizontal(|ui| {
        ui.strong("Processes");
        match (store.series(metric::GPU_MEMORY).and_then(|series| series.gap.as_ref()), store.processes().omitted) {
            (Some(gap), _) => {
                let reason = RichText::new(printable(&format!("GPU memory: {gap}"))).weak();
                ui.add(Label::new(reason).truncate());
            }
            (None, 0) => {}
            (None, omitted) => drop(ui.weak(format!("and {omitted} small, idle ones"))),
        }
    });
    let pid = || -> Column<&ProcessHistory> { figures!("PID", 52.0, |row| Some(row.last.pid), or_dash) };
    let name = || Column::<&ProcessHistory> {
        title: "Process",
        width: None,
        text: |row| printable(&row.last.name),
        order: |one, other| one.last.name.cmp(&other.last.name),
    };
    let columns: Vec<Column<&ProcessHistory>> = if shows_peaks {
        vec![
            figures!("Peak GPU memory", 108.0, |row| row.peak_gpu_bytes, size_or_dash),
            figures!("Peak CPU memory", 108.0, |row| row.peak_cpu_bytes, size_or_dash),
            pid(),
            name(),
        ]
    } else {
        rows.retain(|row| row.is_listed);
        vec![
            figures!("GPU memory", 82.0, |row| row.last.gpu_bytes, size_or_dash),
            figures!("CPU memory", 82.0, |row| row.last.cpu_bytes, size_or_dash),
            figures!("CPU", 40.0, |row| row.last.cpu_load_permille, percent_of_a_core),
            pid(),
            name(),
        ]
    };
    table_ui(ui, &columns, &mut rows, sort, |_| RowLook::default());
}

fn percent_of_a_core(permille: Option<u32>) -> String {
    or_dash(permille.map(|permille| format!("{:.0}%", f64::from(permille) / 10.0)))
}
