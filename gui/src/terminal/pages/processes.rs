//! The table of processes, and all that is known of one.

use ratatui::style::Stylize;
use ratatui::text::Line;
use tegralens_common::text::{load_or_dash, printable, quantity, size_or_dash};
use tegralens_protocol::metric::BYTES;

use super::Canvas;
use crate::terminal::snapshot::{ProcessRow, Snapshot};
use crate::terminal::table::{Cell, Column, Row, Table};
use crate::terminal::text::{Lines, facts, remark};

fn size(bytes: Option<u64>) -> Cell {
    Cell::figure(bytes.map(|bytes| bytes as f64), |bytes| quantity(bytes, BYTES))
}

fn tracing(snapshot: &Snapshot, pid: u32) -> String {
    let Some(traced) = snapshot.traced_with(pid) else { return String::new() };
    let mode = if traced.has_problem { "failed" } else { traced.tracing.mode.name() };
    mode.to_owned() + if traced.samples_cpu { "+cpu" } else { "" }
}

/// Lists the processes with their loads, or else with more on their memory.
pub(super) fn table(snapshot: &Snapshot, is_about_memory: bool) -> Table {
    let [gpu, cpu] = if snapshot.shows_peaks { ["Peak GPU", "Peak CPU"] } else { ["GPU mem", "CPU mem"] };
    let mut columns =
        vec![Column::Figures("PID", 7), Column::Names("Process"), Column::Figures(gpu, 9), Column::Figures(cpu, 9)];
    columns.extend(match is_about_memory {
        true => [Column::Figures("Mapped", 9), Column::Figures("Most GPU", 9), Column::Figures("Most CPU", 9)],
        false => [Column::Figures("GPU", 5), Column::Figures("CPU", 5), Column::Words("Traced", 11)],
    });
    columns.extend([Column::Words("User", 8), Column::Words("Container", 14), Column::Names("Command")]);
    let row = |ProcessRow { process, usage, peak_bytes, gpu_percent }: &ProcessRow| {
        let (pid, details, whole) = (process.pid, &process.details, |value: f64| format!("{value:.0}%"));
        let name =
            details.ros_node.as_ref().map_or_else(|| process.name.clone(), |node| format!("{} {node}", process.name));
        let mut cells = vec![
            Cell::figure(f64::from(pid), |_| pid.to_string()),
            name.into(),
            size(usage.gpu_bytes),
            size(usage.cpu_bytes),
        ];
        cells.extend(match is_about_memory {
            true => [usage.mapped_bytes, peak_bytes[0], peak_bytes[1]].map(size),
            false => {
                let cpu_percent = usage.cpu_load_permille.map(|permille| f64::from(permille) / 10.0);
                [Cell::figure(*gpu_percent, whole), Cell::figure(cpu_percent, whole), tracing(snapshot, pid).into()]
            }
        });
        cells.extend(
            [&details.user, &details.container, &details.command].map(|text| text.clone().unwrap_or_default().into()),
        );
        Row { id: format!("{pid} {}", process.name), pid: Some(pid), cells, ..Row::default() }
    };
    let mut processes = Vec::from_iter(&snapshot.processes);
    processes.sort_by_key(|row| std::cmp::Reverse(row.usage.cpu_bytes));
    let when_empty = "This source lists no processes.".to_owned();
    Table { columns, rows: processes.into_iter().map(row).collect(), first_order: Some(2), when_empty }
}

pub(super) fn details(Canvas { snapshot, width, .. }: Canvas<'_>, id: &str) -> Lines {
    let found = snapshot.processes.iter().find(|row| format!("{} {}", row.process.pid, row.process.name) == id);
    let Some(ProcessRow { process, usage, peak_bytes, gpu_percent }) = found else {
        return remark("It has exited.", width);
    };
    let with_peak = |bytes, peak| Some(format!("{}, and {} at most", size_or_dash(bytes), size_or_dash(peak)));
    let unmeasured = if snapshot.is_live { "not measured. The key g asks the board to" } else { "not measured" };
    let known = [
        ("Command", process.details.command.clone()),
        ("User", process.details.user.clone()),
        ("Container", process.details.container.clone()),
        ("ROS 2 node", process.details.ros_node.clone()),
        ("GPU memory", with_peak(usage.gpu_bytes, peak_bytes[0])),
        ("CPU memory", with_peak(usage.cpu_bytes, peak_bytes[1])),
        ("Mapped files", Some(size_or_dash(usage.mapped_bytes))),
        ("CPU load", Some(load_or_dash(usage.cpu_load_permille) + " of one core")),
        (
            "GPU time",
            Some(gpu_percent.map_or(unmeasured.to_owned(), |it| {
                format!("about {it:.0}%. {}", snapshot.gpu_time_caveat.unwrap_or_default())
            })),
        ),
    ];
    let traced = snapshot.traced_with(process.pid).into_iter().flat_map(|traced| &traced.status).enumerate();
    let traced = traced.map(|(index, line)| (if index == 0 { "Traced" } else { "" }, line.trim().to_owned()));
    let known = known.into_iter().filter_map(|(label, text)| Some((label, text?))).chain(traced);
    let heading = Line::from(printable(&format!("{} ({})", process.name, process.pid))).bold();
    let omitted = Some(snapshot.omitted_processes).filter(|&count| count > 0);
    let omitted = omitted.map(|count| remark(&format!("{count} small, idle processes are not listed."), width));
    [vec![heading], facts(known, width), omitted.unwrap_or_default()].concat()
}
