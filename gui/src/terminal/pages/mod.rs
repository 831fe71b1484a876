//! The pages. Each is some lines, and below them a table whose rows have details.

mod board;
mod findings;
mod help;
mod kernels;
mod loops;
mod memory;
mod overview;
mod processes;

use ratatui::style::{Color, Stylize};
use ratatui::text::Line;

use super::SECOND_NS;
use super::screen::Look;
use super::snapshot::Snapshot;
use super::table::Table;
use super::text::{Lines, TITLE_WIDTH, fitted};

pub(super) use self::help::lines as help;

/// What a page is made from, and the room that it has.
#[derive(Clone, Copy)]
pub(super) struct Canvas<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) look: Look,
    pub(super) width: usize,
    pub(super) height: usize,
}

pub(super) struct Page {
    pub(super) title: &'static str,
    pub(super) content: fn(Canvas<'_>) -> (Lines, Option<Table>),
    /// Returns all that is known of the row with an id.
    pub(super) details: fn(Canvas<'_>, &str) -> Lines,
    /// Whether the details of the selected row always stand below the table.
    pub(super) shows_details: bool,
}

pub(super) const ALL: [Page; 8] = [
    Page { title: "Overview", content: overview::content, details: processes::details, shows_details: false },
    Page { title: "Memory", content: memory::content, details: processes::details, shows_details: false },
    Page { title: "Board", content: board::content, details: |_, _| Vec::new(), shows_details: false },
    Page { title: "Loops", content: loops::content, details: loops::details, shows_details: true },
    Page { title: "Layers", content: kernels::layers, details: kernels::layer_details, shows_details: false },
    Page { title: "Kernels", content: kernels::content, details: kernels::details, shows_details: false },
    Page { title: "Findings", content: findings::content, details: findings::details, shows_details: true },
    Page { title: "Incidents", content: findings::incidents, details: findings::incident_details, shows_details: true },
];

impl Canvas<'_> {
    /// Plots a metric's past from zero to `top`, which is labelled `top_label`. A live board has a column for each second,
    /// and a file is shown whole, with the moment of its values marked.
    fn history(self, name: &str, (top, top_label): (f64, &str), height: usize, color: Color) -> Lines {
        let series = self.snapshot.histories.iter().find(|series| series.name == name && series.count() > 0);
        let Some((series, span_ns)) = series.zip(self.snapshot.span_ns.as_ref()) else { return Vec::new() };
        let width = self.width.saturating_sub(TITLE_WIDTH).max(1);
        let (from_ns, step_ns) = match self.snapshot.is_live {
            // The steps are whole seconds that have passed, so that old columns keep their height.
            true => ((self.snapshot.time_ns.div_euclid(SECOND_NS) - width as i64) * SECOND_NS, SECOND_NS),
            false => (*span_ns.start(), (span_ns.end() - span_ns.start()) / width as i64 + 1),
        };
        let marked =
            (!self.snapshot.is_live && !self.snapshot.shows_peaks).then(|| (self.snapshot.time_ns - from_ns) / step_ns);
        let shown_ns = step_ns * width as i64;
        let shown = match (shown_ns + SECOND_NS / 2) / SECOND_NS {
            seconds @ ..1000 => format!("{seconds} s"),
            seconds @ ..6000 => format!("{}min", (seconds + 30) / 60),
            seconds @ ..36_000 => format!("{:.1} h", seconds as f64 / 3600.0),
            seconds => format!("{} h", (seconds + 1800) / 3600),
        };
        let line = |(row, text): (usize, String)| {
            let label = if row == 0 {
                top_label
            } else if row + 1 == height {
                &shown
            } else {
                ""
            };
            let mut line = Line::from(fitted(label, TITLE_WIDTH).dim());
            let (place, mut cells) = (marked.map_or(width, |column| column as usize), text.chars());
            line.push_span(String::from_iter(cells.by_ref().take(place)).fg(color));
            line.extend(cells.next().map(|cell| cell.to_string().reversed()));
            line.push_span(String::from_iter(cells).fg(color));
            line
        };
        self.look.plot(series, top, (from_ns, step_ns), (width, height)).into_iter().enumerate().map(line).collect()
    }
}

/// A percentage in four columns.
fn percent(value: Option<f64>) -> String {
    value.map_or_else(|| "   -".to_owned(), |percent| format!("{percent:3.0}%"))
}
