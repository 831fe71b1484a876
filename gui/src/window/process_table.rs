//! The tables of processes and of containers.

use egui::{Color32, Label, RichText, Ui};
use tegralens_model::{History, Store};
use tegralens_protocol::text::{load_or_dash, printable, size_or_dash};
use tegralens_protocol::{Container, Process, Usage, metric};

use super::table::{Cells, Column, RowLook, Sort, figures, or_dash, table_ui, words};

struct Row<'a, T> {
    history: &'a History<T>,
    /// Unknown once it is no longer listed.
    usage: Usage,
}

fn rows<T>(histories: Vec<&History<T>>, usage: fn(&T) -> Usage) -> Vec<Row<'_, T>> {
    let row = |history| Row {
        history,
        usage: Some(history)
            .filter(|history| history.is_listed)
            .map(|history| usage(&history.last))
            .unwrap_or_default(),
    };
    histories.into_iter().map(row).collect()
}

fn present_columns<'a, T>() -> [Column<Row<'a, T>>; 4] {
    [
        figures!("GPU memory", 82.0, |row| row.usage.gpu_bytes, size_or_dash),
        figures!("CPU memory", 82.0, |row| row.usage.cpu_bytes, size_or_dash),
        figures!("Mapped files", 82.0, |row| row.usage.mapped_bytes, size_or_dash),
        figures!("CPU", 40.0, |row| row.usage.cpu_load_permille, load_or_dash),
    ]
}

fn peak_columns<'a, T>() -> [Column<Row<'a, T>>; 2] {
    [
        figures!("Peak GPU", 70.0, |row| row.history.peak_gpu_bytes, size_or_dash),
        figures!("Peak CPU", 70.0, |row| row.history.peak_cpu_bytes, size_or_dash),
    ]
}

fn with_fate<T>(name: &str, history: &History<T>) -> String {
    printable(name) + if history.has_exited { " (exited)" } else { "" }
}

fn name_columns<'a>(cells: Cells) -> [Column<Row<'a, Process>>; 2] {
    [
        figures!("PID", 52.0, |row| Some(row.history.last.pid), or_dash),
        Column {
            title: "Process",
            cells,
            text: |row| with_fate(&row.history.last.name, row.history),
            order: |one, other| one.history.last.name.cmp(&other.history.last.name),
        },
    ]
}

/// What the table lacks.
pub(super) fn caveat_ui(ui: &mut Ui, store: &Store) {
    let gap = [metric::GPU_HOLDERS, metric::GPU_MEMORY].iter().find_map(|name| store.series(name)?.gap.as_ref());
    match (gap, store.processes().omitted) {
        (Some(gap), _) => {
            drop(ui.add(Label::new(RichText::new(printable(&format!("GPU memory: {gap}"))).weak()).truncate()))
        }
        (None, 0) => {}
        (None, omitted) => drop(ui.weak(format!("and {omitted} small, idle ones"))),
    }
}

/// A live table has the processes as they are. A recording's has all that it saw, at their largest.
pub(super) fn brief_ui(ui: &mut Ui, store: &Store, shows_peaks: bool, sort: &mut Sort) {
    ui.horizontal(|ui| {
        ui.strong("Processes");
        caveat_ui(ui, store);
    });
    let mut rows = rows(store.processes().by_peak(), |process| process.usage);
    rows.retain(|row| shows_peaks || row.history.is_listed);
    let [gpu, cpu, _, load] = present_columns();
    let mut columns = if shows_peaks { Vec::from(peak_columns()) } else { vec![gpu, cpu, load] };
    columns.extend(name_columns(Cells::Rest));
    table_ui(ui, &columns, &mut rows, sort, |_| RowLook::default());
}

/// Peaks come first, so that a process that has exited keeps its place.
pub(super) fn full_ui(
    ui: &mut Ui,
    store: &Store,
    sort: &mut Sort,
    color: impl Fn(&History<Process>) -> Option<Color32>,
) {
    let mut rows = rows(store.processes().by_peak(), |process| process.usage);
    let details: [Column<Row<'_, Process>>; 4] = [
        words!("User", Cells::Text(60.0), |row| row.history.last.details.user.as_deref()),
        words!("Container", Cells::Text(84.0), |row| row.history.last.details.container.as_deref()),
        words!("ROS 2 node", Cells::Text(110.0), |row| row.history.last.details.ros_node.as_deref()),
        words!("Command", Cells::Rest, |row| row.history.last.details.command.as_deref()),
    ];
    let columns =
        peak_columns().into_iter().chain(present_columns()).chain(name_columns(Cells::Text(160.0))).chain(details);
    let look = |row: &Row<'_, Process>| RowLook {
        is_faded: !row.history.is_listed,
        swatch: Some(color(row.history).unwrap_or(Color32::TRANSPARENT)),
        ..RowLook::default()
    };
    table_ui(ui, &columns.collect::<Vec<_>>(), &mut rows, sort, look);
}

pub(super) fn containers_ui(ui: &mut Ui, store: &Store, sort: &mut Sort) {
    let mut rows = rows(store.processes().containers(), |container| container.usage);
    let name = Column::<Row<'_, Container>> {
        title: "Container",
        cells: Cells::Rest,
        text: |row| with_fate(&row.history.last.name, row.history),
        order: |one, other| one.history.last.name.cmp(&other.history.last.name),
    };
    let columns: Vec<_> = peak_columns().into_iter().chain(present_columns()).chain([name]).collect();
    table_ui(ui, &columns, &mut rows, sort, |row| RowLook { is_faded: !row.history.is_listed, ..RowLook::default() });
}
