//! Lines, bars and plots, made of characters.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use tegralens_common::text::printable;
use tegralens_model::analysis::Severity;
use tegralens_model::index::Series;

use super::SECOND_NS;
use super::screen::Look;

pub(super) type Lines = Vec<Line<'static>>;

/// The columns that the titles at the left take.
pub(super) const TITLE_WIDTH: usize = 6;

/// The columns that a text takes. Some characters take two.
pub(super) fn width_of(text: &str) -> usize {
    Span::raw(text).width()
}

/// Splits off the longest start of a text that fits into some columns.
fn split_at_width(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let too_far = text.char_indices().find(|(_, it)| {
        used += width_of(it.encode_utf8(&mut [0; 4]));
        used > width
    });
    text.split_at(too_far.map_or(text.len(), |(index, _)| index))
}

/// Makes a text safe to print and exactly so wide, with an ellipsis where it is cut.
pub(super) fn fitted(text: &str, width: usize) -> String {
    let text = printable(text);
    let text = if width_of(&text) <= width {
        text
    } else {
        split_at_width(&text, width.saturating_sub(1)).0.to_owned() + "…"
    };
    let padding = " ".repeat(width.saturating_sub(width_of(&text)));
    text + &padding
}

/// Puts items into lines, after a `lead` whose width the later lines are indented by.
pub(super) fn flowed(
    lead: Span<'static>,
    items: impl IntoIterator<Item = Line<'static>>,
    gap: usize,
    width: usize,
) -> Lines {
    let (indent, mut lines) = (lead.width(), vec![Line::from(lead)]);
    let mut used = indent;
    for item in items {
        let space = if used > indent { gap } else { 0 };
        if used > indent && used + space + item.width() > width {
            lines.push(Line::from(" ".repeat(indent)));
            used = indent + item.width();
        } else {
            used += space + item.width();
            lines.last_mut().into_iter().for_each(|line| line.push_span(" ".repeat(space)));
        }
        let style = item.style;
        lines
            .last_mut()
            .into_iter()
            .zip([item])
            .for_each(|(line, item)| line.spans.extend(item.spans.into_iter().map(|it| it.patch_style(style))));
    }
    lines
}

/// Wraps a text after a `lead`. A word that is longer than a line, such as a path, is split.
pub(super) fn paragraph(lead: impl Into<Span<'static>>, text: &str, width: usize) -> Lines {
    let (lead, text) = (lead.into(), printable(text));
    let room = width.saturating_sub(lead.width()).max(2);
    let pieces = text.split(' ').flat_map(|mut word| {
        std::iter::from_fn(move || {
            let piece;
            (piece, word) = split_at_width(word, room);
            (!piece.is_empty()).then(|| Line::from(piece.to_owned()))
        })
    });
    flowed(lead, pieces, 1, width)
}

/// Wraps a text that only explains.
pub(super) fn remark(text: &str, width: usize) -> Lines {
    paragraph("", text, width).into_iter().map(Stylize::dim).collect()
}

/// Lists texts beside their labels.
pub(super) fn facts<L: AsRef<str>, T: AsRef<str>>(facts: impl IntoIterator<Item = (L, T)>, width: usize) -> Lines {
    let facts = Vec::from_iter(facts);
    let label_width = facts.iter().map(|(label, _)| width_of(label.as_ref()) + 2).max().unwrap_or(0).min(width / 2);
    facts
        .iter()
        .flat_map(|(label, text)| paragraph(fitted(label.as_ref(), label_width).dim(), text.as_ref(), width))
        .collect()
}

pub(super) fn title(text: &str) -> Span<'static> {
    fitted(text, TITLE_WIDTH).bold()
}

pub(super) fn severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Failure => Style::new().red().bold(),
        Severity::Warning => Style::new().yellow().bold(),
        Severity::Hint => Style::new().cyan(),
    }
}

/// Returns a metric's mean in each of some steps. A step without a reading has the value that holds in it.
fn means(series: &Series, from_ns: i64, step_ns: i64, count: usize) -> Vec<Option<f64>> {
    let step_at = |index: usize| from_ns + index as i64 * step_ns..=from_ns + (index as i64 + 1) * step_ns - 1;
    let mut sums = vec![(0.0, 0); count];
    // A search for each step would go through the newest readings again and again.
    if step_ns <= SECOND_NS {
        series.for_each_reading(&(from_ns..=*step_at(count - 1).end()), |time_ns, value| {
            if let Some((sum, readings)) =
                sums.get_mut(((time_ns - from_ns) / step_ns) as usize).filter(|_| !value.is_nan())
            {
                (*sum, *readings) = (*sum + value, *readings + 1);
            }
        });
    }
    let mean = |(index, (sum, readings)): (usize, (f64, u32))| match readings {
        0 if step_ns > SECOND_NS => series.min_mean_max_within(&step_at(index)).map(|[_, mean, _]| mean),
        0 => series.value_at(*step_at(index).end()),
        _ => Some(sum / f64::from(readings)),
    };
    sums.into_iter().enumerate().map(mean).collect()
}

impl Look {
    pub(super) fn block(self) -> &'static str {
        if self.has_unicode { "■" } else { "#" }
    }

    /// Draws a load. One that is unknown has no bar at all.
    pub(super) fn bar(self, percent: Option<f64>, width: usize, color: Color) -> [Span<'static>; 2] {
        let Some(percent) = percent else { return [" ".repeat(width).into(), "".into()] };
        let filled = (percent.clamp(0.0, 100.0) / 100.0 * width as f64).round() as usize;
        [self.block().repeat(filled).fg(color), if self.has_unicode { "·" } else { "." }.repeat(width - filled).dim()]
    }

    /// Plots a metric from zero to `top`, with one column for the mean of each step. Where it has no value, a column
    /// is empty, and one of zero has a line.
    pub(super) fn plot(
        self,
        series: &Series,
        top: f64,
        (from_ns, step_ns): (i64, i64),
        (width, height): (usize, usize),
    ) -> Vec<String> {
        let levels: &[char] = match self {
            Self { has_fine_blocks: true, .. } => &['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'],
            Self { has_unicode: true, .. } => &['▄', '█'],
            _ => &['.', ':', '#'],
        };
        let level = |mean: Option<f64>| Some((mean? / top * (height * levels.len()) as f64).round().max(0.0) as usize);
        let columns: Vec<_> = means(series, from_ns, step_ns, width).into_iter().map(level).collect();
        let cell = |row: usize, level: &Option<usize>| match level.map(|level| level.saturating_sub(row * levels.len()))
        {
            Some(0) if row == 0 => '_',
            Some(0) | None => ' ',
            Some(level) => levels[level.min(levels.len()) - 1],
        };
        (0..height).rev().map(|row| columns.iter().map(|level| cell(row, level)).collect()).collect()
    }
}
