//! Where the GPU's time goes: by kernel, and by layer.

use ratatui::style::Stylize;
use ratatui::text::Line;
use tegralens_common::text::{duration, grouped, printable};
use tegralens_model::analysis::{LayerRow, LayerTable};

use super::Canvas;
use crate::terminal::SECOND_NS;
use crate::terminal::kernel_rates::{KernelRow, RATE_NS};
use crate::terminal::snapshot::Snapshot;
use crate::terminal::table::{Cell, Column, Row, Table};
use crate::terminal::text::{Lines, facts, remark};

/// A figure that is scaled up from a sample gets a mark.
fn figure(value: impl Into<Option<f64>>, is_estimate: bool, text: fn(f64) -> String) -> Cell {
    Cell::figure(value, |value| if is_estimate { "~" } else { "" }.to_owned() + &text(value))
}

fn share(part: f64, whole: f64) -> Cell {
    Cell::figure(100.0 * part / whole.max(1.0), |percent| format!("{percent:.1}%"))
}

fn count(count: f64) -> String {
    if count < 10.0 && count.fract() != 0.0 { format!("{count:.1}") } else { grouped(count.round() as u64) }
}

fn pid_of(snapshot: &Snapshot, program: usize) -> Option<u32> {
    snapshot.traced.get(&program).map(|traced| traced.pid)
}

fn pid_cell(pid: Option<u32>) -> Cell {
    Cell::figure(pid.map(f64::from), |pid| pid.to_string())
}

pub(super) fn content(Canvas { snapshot, width, .. }: Canvas<'_>) -> (Lines, Option<Table>) {
    let [all_count, all_ns] = [|it: &KernelRow| it.count, |it: &KernelRow| it.time_ns]
        .map(|part: fn(&KernelRow) -> f64| snapshot.kernels.iter().map(part).sum::<f64>());
    let row = |kernel: &KernelRow| {
        let pid = pid_of(snapshot, kernel.program);
        let cells = vec![
            kernel.label.short.clone().into(),
            share(kernel.time_ns, all_ns),
            figure(kernel.time_ns, kernel.is_estimate, duration),
            figure(kernel.count, kernel.is_estimate, count),
            Cell::figure(kernel.time_ns / kernel.count, duration),
            pid_cell(pid),
        ];
        Row { id: kernel.index.to_string(), pid, cells, ..Row::default() }
    };
    let [time, calls] = if snapshot.is_live { ["Time/s", "Calls/s"] } else { ["Time", "Calls"] };
    let figures = [("Share", 6), (time, 9), (calls, 10), ("Mean", 8), ("PID", 7)]
        .map(|(title, width)| Column::Figures(title, width));
    let when =
        if snapshot.is_live { format!("in each of the last {} s", RATE_NS / SECOND_NS) } else { "in all".to_owned() };
    let caption = format!("{} kernels and copies took {} {when}.", count(all_count), duration(all_ns));
    let table = Table {
        columns: [&[Column::Names("Kernel")], &figures[..]].concat(),
        rows: snapshot.kernels.iter().map(row).collect(),
        first_order: Some(1),
        when_empty: snapshot.why_untraced().unwrap_or_else(|| "The traced programs run nothing on the GPU.".to_owned()),
    };
    (if table.rows.is_empty() { Vec::new() } else { remark(&caption, width) }, Some(table))
}

pub(super) fn details(Canvas { snapshot, width, .. }: Canvas<'_>, id: &str) -> Lines {
    let Some(kernel) = snapshot.kernels.iter().find(|it| it.index.to_string() == id) else {
        return remark("It no longer runs.", width);
    };
    let known = [
        ("Program", snapshot.traced.get(&kernel.program).map(|traced| traced.label.clone())),
        ("From", kernel.label.meaning.map(|meaning| meaning.owner.to_owned())),
        ("Purpose", kernel.label.meaning.map(|meaning| meaning.purpose.to_owned())),
        ("Mean", Some(duration(kernel.time_ns / kernel.count))),
        ("Longest ever", Some(duration(kernel.max_ns as f64))),
        ("Full name", Some(kernel.label.full.clone())),
    ];
    let heading = Line::from(printable(&kernel.label.short)).bold();
    [vec![heading], facts(known.into_iter().filter_map(|(label, text)| Some((label, text?))), width)].concat()
}

/// Returns the layers of the programs that run, each with its id.
fn all_layers(snapshot: &Snapshot) -> impl Iterator<Item = (String, &LayerTable, &LayerRow)> {
    let tables =
        snapshot.analysis.iter().flat_map(|it| &it.layers).filter(|it| snapshot.traced.contains_key(&it.program));
    tables.flat_map(|table| table.rows.iter().map(move |row| (format!("{} {}", table.program, row.path), table, row)))
}

pub(super) fn layers(Canvas { snapshot, width, .. }: Canvas<'_>) -> (Lines, Option<Table>) {
    let row = |(id, table, layer): (String, &LayerTable, &LayerRow)| {
        let (pid, time) = (pid_of(snapshot, table.program), |time_ns: Option<u64>| {
            figure(time_ns.map(|it| it as f64), layer.is_estimate, duration)
        });
        let name = " ".repeat(layer.depth.min(16)) + &layer.name;
        let cells = vec![
            name.into(),
            share(layer.gpu_ns as f64, table.gpu_ns as f64),
            time(layer.per_frame_ns),
            time(layer.p50_ns),
            time(layer.p99_ns),
            pid_cell(pid),
        ];
        Row { id, pid, cells, ..Row::default() }
    };
    let figures = [("Share", 6), ("Per frame", 9), ("p50", 9), ("p99", 9), ("PID", 7)]
        .map(|(title, width)| Column::Figures(title, width));
    let how = "No traced program has layers. They come from NVTX ranges, as TensorRT makes them: trace with --nvtx, or press t and n.";
    let table = Table {
        columns: [&[Column::Names("Layer")], &figures[..]].concat(),
        rows: all_layers(snapshot).map(row).collect(),
        first_order: None,
        when_empty: snapshot.why_untraced().unwrap_or_else(|| how.to_owned()),
    };
    let caption = if snapshot.is_live {
        "GPU time of each layer with those within it, since this view began."
    } else {
        "GPU time of each layer with those within it."
    };
    (if table.rows.is_empty() { Vec::new() } else { remark(caption, width) }, Some(table))
}

pub(super) fn layer_details(Canvas { snapshot, width, .. }: Canvas<'_>, id: &str) -> Lines {
    let Some((_, _, layer)) = all_layers(snapshot).find(|(known, ..)| known == id) else { return Vec::new() };
    let times = [
        ("In all", layer.gpu_ns),
        ("Its own", layer.own_ns),
        ("Reformatting", layer.reformat_ns),
        ("Copies", layer.copy_ns),
    ];
    let kernels =
        layer.kernels.iter().filter_map(|index| snapshot.kernels.iter().find(|kernel| kernel.index == *index));
    let known = [("Path", layer.path.clone()), ("Runs", grouped(layer.count))]
        .into_iter()
        .chain(times.map(|(label, time_ns)| (label, duration(time_ns as f64))))
        .chain(
            kernels
                .enumerate()
                .map(|(rank, kernel)| (if rank == 0 { "Kernels" } else { "" }, kernel.label.short.clone())),
        );
    [vec![Line::from(printable(&layer.name)).bold()], facts(known, width)].concat()
}
