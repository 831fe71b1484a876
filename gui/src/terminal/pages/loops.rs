//! The loops with their rates and their drops, and the tokens of language models.

use std::sync::Arc;

use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use tegralens_common::text::{duration, grouped};
use tegralens_model::analysis::{Analysis, FrameStatistics, Loop, LoopPace, RequestSummary};

use super::Canvas;
use crate::terminal::SECOND_NS;
use crate::terminal::snapshot::Snapshot;
use crate::terminal::table::{Cell, Column, Row, Table};
use crate::terminal::text::{Lines, TITLE_WIDTH, facts, fitted, remark, title};

/// A live model's figures are those of its requests in this much of the past.
const REQUESTS_NS: i64 = 10 * SECOND_NS;

/// Returns each loop's present pace, or for a file that of all of it.
fn paces(snapshot: &Snapshot) -> Vec<LoopPace> {
    let Some(analysis) = snapshot.analysis.as_ref().filter(|_| !snapshot.awaits_kernels) else { return Vec::new() };
    if snapshot.is_live {
        return analysis.paces();
    }
    let frames = analysis.whole.frames.iter();
    frames
        .filter_map(|it| {
            Some(LoopPace { of: Arc::clone(&it.of), rate_hz: it.statistics.rate_hz?, statistics: Some(it.statistics) })
        })
        .collect()
}

/// Returns the statistics of all of a loop's frames that are in memory.
fn whole(snapshot: &Snapshot, of: &Arc<Loop>) -> Option<FrameStatistics> {
    Some(snapshot.analysis.as_ref()?.whole.frames.iter().find(|it| Arc::ptr_eq(&it.of, of))?.statistics)
}

fn requests(snapshot: &Snapshot) -> Vec<RequestSummary> {
    let recent = |analysis: &Analysis| match snapshot.is_live && !analysis.requests().is_empty() {
        true => analysis.measure(&(snapshot.time_ns - REQUESTS_NS..=snapshot.time_ns)).requests,
        false => analysis.whole.requests.clone(),
    };
    snapshot.analysis.as_deref().map(recent).unwrap_or_default()
}

fn token_rate(requests: &[RequestSummary], of: &Loop) -> Option<(f64, String)> {
    let summary = requests.iter().find(|it| it.of.program == of.program && of.source == "steps")?;
    Some((summary.steps_per_s, format!("{:.1} {}s/s", summary.steps_per_s, summary.noun().trim_end_matches('s'))))
}

/// Returns a line for each of the busiest loops.
pub(super) fn summary(Canvas { snapshot, width, .. }: Canvas<'_>, most: usize) -> Lines {
    let (paces, requests) = (paces(snapshot), requests(snapshot));
    let line = |(index, pace): (usize, &LoopPace)| {
        let dropped =
            whole(snapshot, &pace.of).and_then(|it| it.dropped).map(|count| format!(", {} dropped", grouped(count)));
        let time = pace.statistics.map(|it| format!(", p99 {}", duration(it.p99_ns as f64)));
        let frames = || format!("{:.1} Hz{}{}", pace.rate_hz, dropped.unwrap_or_default(), time.unwrap_or_default());
        let figures = token_rate(&requests, &pace.of).map_or_else(frames, |(_, text)| text);
        let more = if index + 1 == most && paces.len() > most {
            format!(" (+{} on page 4)", paces.len() - most)
        } else {
            String::new()
        };
        let label = fitted(&pace.of.label, width.saturating_sub(TITLE_WIDTH + figures.len() + more.len() + 2).max(8));
        Line::from(vec![
            title(if index == 0 { "Loops" } else { "" }),
            format!("{} ", label.trim_end()).dim(),
            figures.into(),
            more.dim(),
        ])
    };
    paces.iter().enumerate().take(most).map(line).collect()
}

fn id_of(of: &Loop) -> String {
    format!("{} {}", of.program, of.number)
}

pub(super) fn content(Canvas { snapshot, width, .. }: Canvas<'_>) -> (Lines, Option<Table>) {
    let requests = requests(snapshot);
    let row = |LoopPace { of, rate_hz, statistics }: LoopPace| {
        let (whole, count) = (whole(snapshot, &of), |count: Option<u64>| {
            Cell::figure(count.map(|it| it as f64), |it| grouped(it as u64))
        });
        let [p50, p99] = [0, 1].map(|place| Cell::figure(statistics.map(|it| it.times_ns()[place] as f64), duration));
        let (rate, rate_text) = token_rate(&requests, &of).unwrap_or_else(|| (rate_hz, format!("{rate_hz:.1} Hz")));
        let cells = vec![
            of.label.clone().into(),
            Cell::figure(rate, |_| rate_text),
            Cell::figure(whole.and_then(|it| it.beat_hz), |beat_hz| format!("{beat_hz:.1} Hz")),
            count(whole.and_then(|it| it.dropped)),
            p50,
            p99,
            count(whole.map(|it| it.slow_count)),
            count(whole.map(|it| it.count)),
            Cell::figure(whole.map(|it| it.worst_ns as f64), duration),
            of.origin().into(),
        ];
        let style = if whole.and_then(|it| it.dropped) > Some(0) { Style::new().yellow() } else { Style::new() };
        Row { id: id_of(&of), pid: snapshot.traced.get(&of.program).map(|it| it.pid), style, cells }
    };
    let rows: Vec<_> = paces(snapshot).into_iter().map(row).collect();
    let figures = [
        ("Rate", if requests.is_empty() { 10 } else { 15 }),
        ("Beat", 9),
        ("Dropped", 7),
        ("p50", 8),
        ("p99", 8),
        ("Slow", 6),
        ("Frames", 9),
        ("Worst", 8),
    ];
    let figures = figures.map(|(title, width)| Column::Figures(title, width));
    let columns = [&[Column::Names("Loop")], &figures[..], &[Column::Names("Frames from")]].concat();
    let caption = "Rates and times are of the last 10 s, and counts of the last 10 minutes or so.";
    let caption = if snapshot.is_live && !rows.is_empty() { remark(caption, width) } else { Vec::new() };
    let when_empty = snapshot.why_untraced().unwrap_or_else(|| "No traced program repeats its work.".to_owned());
    (caption, Some(Table { columns, rows, first_order: None, when_empty }))
}

pub(super) fn details(Canvas { snapshot, width, .. }: Canvas<'_>, id: &str) -> Lines {
    let Some(analysis) = &snapshot.analysis else { return Vec::new() };
    let Some(measures) = analysis.whole.frames.iter().find(|it| id_of(&it.of) == id) else { return Vec::new() };
    let times = |times_ns: [i64; 3]| {
        let [p50, p99, worst] = times_ns.map(|time_ns| duration(time_ns as f64));
        format!("p50 {p50}, p99 {p99}, worst {worst}")
    };
    let (of, statistics) = (&measures.of, measures.statistics);
    let of_frames = [
        ("Frames from", Some(of.origin())),
        ("Frames", Some(statistics.pace())),
        ("Within a frame", Some(times(statistics.times_ns()))),
        ("From start to start", statistics.intervals_ns().map(times)),
    ];
    let of_model = analysis.whole.requests.iter().find(|it| it.of.program == of.program && of.source == "steps");
    let (known, notes) = match of_model {
        Some(summary) => (summary.facts(), summary.notes()),
        None => (
            of_frames.into_iter().filter_map(|(label, text)| Some((label.to_owned(), text?))).collect(),
            of.notes.clone(),
        ),
    };
    let heading = Line::from(of.label.clone()).bold();
    [heading].into_iter().chain(facts(known, width)).chain(notes.iter().flat_map(|note| remark(note, width))).collect()
}
