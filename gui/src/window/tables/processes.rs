//! The tables of processes and of containers.

use egui::{Color32, Ui};
use tegralens_common::text::{load_or_dash, printable, size_or_dash};
use tegralens_model::store::{History, SpanUsage};
use tegralens_protocol::{Container, Process, Usage, metric};

use super::table::{Cells, Column, RowLook, Table, empty_ui, figures, or_dash, words};
use crate::window::drawing::widgets::quantity_or_dash;
use crate::window::scene::{Picked, Scene};
use crate::window::timeline::stack::GpuSplit;

struct Row<'a, T> {
    history: &'a History<T>,
    figures: SpanUsage,
    gpu_percent: Option<f64>,
}

fn rows<'a, T>(
    scene: &Scene<'_>,
    histories: impl Iterator<Item = &'a History<T>>,
    usage: fn(&T) -> Usage,
) -> Vec<Row<'a, T>> {
    histories
        .filter_map(|history| {
            Some(Row {
                history,
                figures: scene.usage(history, usage(&history.last))?,
                gpu_percent: scene.gpu_percent(history),
            })
        })
        .collect()
}

fn size_columns<'a, T>() -> [Column<Row<'a, T>>; 6] {
    [
        figures!("Peak GPU memory", 120.0, |row| row.figures.peak_gpu_bytes, size_or_dash),
        figures!("Peak CPU memory", 120.0, |row| row.figures.peak_cpu_bytes, size_or_dash),
        figures!("GPU memory", 82.0, |row| row.figures.usage.gpu_bytes, size_or_dash),
        figures!("CPU memory", 82.0, |row| row.figures.usage.cpu_bytes, size_or_dash),
        figures!("CPU load", 60.0, |row| row.figures.usage.cpu_load_permille, load_or_dash),
        figures!("Mapped files", 82.0, |row| row.figures.usage.mapped_bytes, size_or_dash),
    ]
}

/// Adds the column of GPU time after the first few, where that was measured.
fn with_gpu_time<'a, T>(
    scene: &Scene<'_>,
    mut columns: Vec<Column<Row<'a, T>>>,
    place: usize,
) -> Vec<Column<Row<'a, T>>> {
    if scene.store.processes().gpu_shares.source.is_some() {
        columns.insert(
            place,
            figures!("GPU time", 64.0, |row| row.gpu_percent, |it| quantity_or_dash(it, metric::PERCENT)),
        );
    }
    columns
}

fn with_fate<T>(name: &str, history: &History<T>) -> String {
    printable(name) + if history.has_exited { " (exited)" } else { "" }
}

pub(super) fn processes_ui(ui: &mut Ui, scene: &mut Scene<'_>, table: &mut Table) {
    let (store, filter) = (scene.store, &scene.focus.filter);
    let found = store.processes().by_peak().into_iter().filter(|History { last: process, .. }| {
        let details = [&process.details.command, &process.details.container, &process.details.ros_node];
        filter.admits_pid(store.activity(), Some(process.pid))
            && filter.finds(details.into_iter().flatten().chain([&process.name]).map(String::as_str))
    });
    let mut rows = rows(scene, found, |process| process.usage);
    if rows.is_empty() {
        return empty_ui(ui, super::narrowed(scene).unwrap_or("this source has listed no processes"));
    }
    let gap = [metric::GPU_HOLDERS, metric::GPU_MEMORY].iter().find_map(|name| store.series(name)?.gap.as_ref());
    let facts = [
        gap.map(|gap| printable(&format!("GPU memory: {gap}"))),
        scene
            .focus
            .span_ns
            .as_ref()
            .map(|_| "Sizes are at the selection's end, and the CPU load is its mean".to_owned()),
        store
            .processes()
            .gpu_shares
            .caveat()
            .map(|caveat| format!("GPU time is an estimate: {}", caveat.trim_end_matches('.'))),
        Some(store.processes().omitted)
            .filter(|&omitted| omitted > 0)
            .map(|it| format!("{it} small, idle processes are not listed")),
    ];
    Some(facts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
        .filter(|it| !it.is_empty())
        .iter()
        .for_each(|it| super::caption_ui(ui, it));

    let [peak_gpu, peak_cpu, gpu, cpu, load, mapped] = size_columns();
    let columns: [Column<Row<'_, Process>>; 12] = [
        Column {
            title: "Process",
            cells: Cells::Rest,
            text: |row| with_fate(&row.history.last.name, row.history),
            order: |one, other| one.history.last.name.cmp(&other.history.last.name),
        },
        figures!("PID", 54.0, |row| Some(row.history.last.pid), or_dash),
        peak_gpu,
        peak_cpu,
        gpu,
        cpu,
        load,
        words!("Container", Cells::Text(84.0), |row| row.history.last.details.container.as_deref()),
        mapped,
        words!("User", Cells::Text(60.0), |row| row.history.last.details.user.as_deref()),
        words!("ROS 2 node", Cells::Text(100.0), |row| row.history.last.details.ros_node.as_deref()),
        words!("Command", Cells::Text(180.0), |row| row.history.last.details.command.as_deref()),
    ];
    let columns = with_gpu_time(scene, columns.into(), 2);
    let (split, picked) =
        (GpuSplit::new(scene), |process: &Process| Picked::Process((process.pid, process.name.clone())));
    let look = |row: &Row<'_, Process>| RowLook {
        is_selected: scene.focus.picked == Some(picked(&row.history.last)),
        is_faded: !row.history.is_listed && scene.focus.span_ns.is_none() && !scene.is_at_rest,
        swatch: Some(split.color_of(row.history).unwrap_or(Color32::TRANSPARENT)),
        ..RowLook::default()
    };
    if let Some(row) = table.ui(ui, &columns, "Peak GPU memory", &mut rows, look) {
        scene.focus.toggle(picked(&row.history.last));
    }
}

pub(super) fn containers_ui(ui: &mut Ui, scene: &Scene<'_>, table: &mut Table) {
    let all = scene.store.processes().containers();
    let mut rows =
        rows(scene, all.iter().copied().filter(|it| scene.focus.filter.finds([it.last.name.as_str()])), |it| it.usage);
    if rows.is_empty() {
        return empty_ui(
            ui,
            super::narrowed(scene).filter(|_| !all.is_empty()).unwrap_or("no process has run in a container"),
        );
    }
    super::caption_ui(ui, "Sums over their processes, so a page that several share counts for each");
    let name = Column::<Row<'_, Container>> {
        title: "Container",
        cells: Cells::Rest,
        text: |row| with_fate(&row.history.last.name, row.history),
        order: |one, other| one.history.last.name.cmp(&other.history.last.name),
    };
    let columns = with_gpu_time(scene, [name].into_iter().chain(size_columns()).collect(), 1);
    table.ui(ui, &columns, "Peak GPU memory", &mut rows, |row| RowLook {
        is_faded: !row.history.is_listed,
        ..RowLook::default()
    });
}
