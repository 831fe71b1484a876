//! The memory ledger, in brief for the first page and in full on its own.

use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use tegralens_common::memory_text;
use tegralens_common::text::quantity;
use tegralens_protocol::GapCause;
use tegralens_protocol::metric::{self, BYTES, Band};

use super::{Canvas, processes};
use crate::terminal::table::Table;
use crate::terminal::text::{Lines, TITLE_WIDTH, facts, fitted, flowed, title};

/// Returns how a band is drawn. Without colours, each has its own character.
fn mark(canvas: Canvas<'_>, band: Band, width: usize) -> Span<'static> {
    let (color, letter) = match band {
        Band::Gpu => (Color::Green, "G"),
        Band::GpuPool => (Color::LightGreen, "g"),
        Band::Programs => (Color::Blue, "P"),
        Band::Shared => (Color::Cyan, "S"),
        Band::Cache => (Color::Yellow, "c"),
        Band::Zram => (Color::Magenta, "z"),
        Band::Kernel => (Color::Red, "K"),
        Band::Unexplained => (Color::Gray, "u"),
        Band::Free => return if canvas.look.has_unicode { "·" } else { "." }.repeat(width).dim(),
    };
    if canvas.look.has_color { canvas.look.block() } else { letter }.repeat(width).fg(color)
}

/// Returns the bands that have a value, with the free one last.
fn bands(canvas: Canvas<'_>) -> Vec<(Band, f64)> {
    let mut bands: Vec<_> =
        Band::ALL.into_iter().filter_map(|it| Some((it, canvas.snapshot.value(it.metric_name())?))).collect();
    bands.sort_by_key(|(band, _)| *band == Band::Free);
    bands
}

fn bar(canvas: Canvas<'_>) -> Line<'static> {
    let (snapshot, bands) = (canvas.snapshot, bands(canvas));
    let figures =
        format!(" {} of {}", snapshot.shown_or_why(metric::MEMORY_USED), snapshot.shown_or_why(metric::MEMORY_TOTAL));
    let (width, mut line) = (canvas.width.saturating_sub(TITLE_WIDTH + 22), Line::from(title("RAM")));
    let total = snapshot.value(metric::MEMORY_TOTAL).unwrap_or(f64::INFINITY).max(1.0);
    if bands.is_empty() {
        line.extend(canvas.look.bar(
            snapshot.value(metric::MEMORY_USED).map(|used| 100.0 * used / total),
            width,
            Color::Blue,
        ));
    }
    let (mut sum, mut drawn) = (0.0, 0);
    for (band, bytes) in bands {
        sum += bytes.max(0.0);
        let end = ((sum / total * width as f64).round() as usize).clamp(drawn, width);
        line.push_span(mark(canvas, band, end - std::mem::replace(&mut drawn, end)));
    }
    line.push_span(figures.bold());
    line
}

pub(super) fn ledger(canvas: Canvas<'_>) -> Lines {
    let snapshot = canvas.snapshot;
    let item = |(band, bytes): (Band, f64)| {
        Line::from(vec![
            mark(canvas, band, 1),
            format!(" {} ", memory_text::band(band).0).dim(),
            quantity(bytes, BYTES).into(),
        ])
    };
    let hidden =
        (snapshot.gap(Band::Gpu.metric_name()) == Some(GapCause::NeedsRoot)).then(|| Line::from("GPU needs root"));
    let swap = snapshot.shown(metric::SWAP_USED).filter(|_| snapshot.value(metric::SWAP_TOTAL) > Some(0.0));
    let swap = swap.map(|used| Line::from(vec!["Swap ".dim(), used.into()]));
    let items = bands(canvas).into_iter().filter(|(band, bytes)| *bytes != 0.0 || *band == Band::Gpu).map(item);
    let legend = flowed(title(""), hidden.into_iter().chain(items).chain(swap), 2, canvas.width);
    [bar(canvas)].into_iter().chain(legend.into_iter().filter(|line| line.width() > TITLE_WIDTH)).collect()
}

pub(super) fn content(canvas: Canvas<'_>) -> (Lines, Option<Table>) {
    let (snapshot, value) = (canvas.snapshot, |name: &str| canvas.snapshot.value(name));
    let mut lines = vec![bar(canvas)];
    if let Some(total) = value(metric::MEMORY_TOTAL).filter(|_| canvas.height >= 32) {
        lines.extend(canvas.history(metric::MEMORY_USED, (total, "all"), canvas.height / 10, Color::Blue));
    }
    let unexplained = memory_text::unexplained(value, |name| snapshot.gap(name));
    for band in Band::ALL.into_iter().filter(|band| snapshot.readings.contains_key(band.metric_name())) {
        let (name, meaning) = memory_text::band(band);
        let meaning =
            fitted(if band == Band::Unexplained { &unexplained } else { meaning }, canvas.width.saturating_sub(26));
        let figures = format!(" {name:<12}{:>10}  ", snapshot.shown_or_why(band.metric_name()));
        lines.push(Line::from(vec![mark(canvas, band, 1), figures.into(), meaning.dim()]));
    }
    let answers = memory_text::answers(value).into_iter().filter_map(|answer| {
        Some((answer.title, quantity(answer.bytes?, BYTES) + if answer.is_estimate { " (estimate)" } else { "" }))
    });
    let all = answers.chain(memory_text::memory_details(value));
    if canvas.height >= 32 {
        lines.extend(facts(all, canvas.width));
    } else {
        let items = all.map(|(label, text)| Line::from(vec![format!("{label} ").dim(), text.into()]));
        lines.extend(flowed("".into(), items, 2, canvas.width));
    }
    (lines, Some(processes::table(snapshot, true)))
}
