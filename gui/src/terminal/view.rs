//! What the user has chosen to see, and the screen that this comes to.

use ratatui::style::Stylize;
use ratatui::text::Line;
use tegralens_common::text::printable;

use super::pages::{self, Canvas};
use super::table::TableState;
use super::text::{Lines, fitted, paragraph, width_of};

/// The table keeps this many lines, even if the lines above it must be cut.
const LEAST_TABLE_HEIGHT: usize = 4;

/// What takes the keys.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Browsing,
    /// All about the row with this id fills the page.
    Details(String),
    Help,
    Filtering,
    /// The next key chooses the tracing of this process.
    Tracing(u32),
}

#[derive(Default)]
pub(super) struct View {
    pub(super) page: usize,
    pub(super) mode: Mode,
    pub(super) tables: [TableState; pages::ALL.len()],
    /// How many lines of a text have been scrolled past.
    pub(super) scrolled: usize,
    pub(super) is_paused: bool,
    /// The moment of a file that is shown, if the user has chosen one.
    pub(super) cursor_ns: Option<i64>,
    /// What the last key has led to. It stays until the next.
    pub(super) message: Option<String>,
}

/// What the session says about itself.
pub(super) struct Heading<'a> {
    pub(super) label: &'a str,
    /// What keeps the picture from being current.
    pub(super) trouble: Option<&'a str>,
    /// What an agent of its own cannot see.
    pub(super) notice: Option<&'a str>,
}

impl View {
    /// Returns all lines of the screen.
    pub(super) fn lines(&mut self, canvas: Canvas<'_>, heading: &Heading<'_>) -> Lines {
        let (width, mut lines) = (canvas.width, vec![self.title(canvas, heading), self.tabs(canvas.width)]);
        let warning = heading.trouble.or(heading.notice.filter(|_| self.page == 0 && self.mode != Mode::Help));
        lines.extend(warning.into_iter().flat_map(|text| paragraph("", text, width)).map(Stylize::yellow));
        let footer = self.footer(canvas);
        let height = canvas.height.saturating_sub(lines.len() + footer.len());
        if canvas.snapshot.span_ns.is_some() || self.mode == Mode::Help {
            lines.extend(self.body(Canvas { height, ..canvas }));
        }
        lines.resize(canvas.height.saturating_sub(footer.len()), Line::default());
        lines.extend(footer);
        lines
    }

    fn title(&self, Canvas { snapshot, width, .. }: Canvas<'_>, heading: &Heading<'_>) -> Line<'static> {
        let state = match (self.is_paused, heading.trouble, snapshot.is_live) {
            (true, ..) => "PAUSED at".yellow().bold(),
            (_, Some(_), true) if snapshot.span_ns.is_some() => "last seen".yellow().bold(),
            (_, Some(_), _) => "".into(),
            (_, None, true) => "live".green(),
            (_, None, false) => if self.cursor_ns.is_some() { "at" } else { "at its end," }.dim(),
        };
        let board = &snapshot.board;
        let release = board
            .jetpack
            .as_ref()
            .map(|it| format!("JetPack {it}"))
            .or_else(|| board.l4t.as_ref().map(|it| format!("L4T {it}")));
        let model = board.model.as_ref().map(|model| model.trim_start_matches("NVIDIA ").replace(" Developer Kit", ""));
        let about: String =
            [model, board.power_mode.clone(), release].into_iter().flatten().map(|it| format!("  {it}")).collect();
        let room = width.saturating_sub(state.width() + width_of(&snapshot.time) + 2);
        let label = fitted(heading.label, width_of(heading.label).min(room));
        let about = fitted(&about, room.saturating_sub(width_of(&label)));
        Line::from(vec![label.bold(), about.into(), " ".into(), state, format!(" {}", snapshot.time).into()])
    }

    fn tabs(&self, width: usize) -> Line<'static> {
        let all_width: usize = pages::ALL.iter().map(|page| page.title.len() + 3).sum();
        let tab = |(index, page): (usize, &pages::Page)| {
            let is_shown = index == self.page;
            let text = if is_shown || all_width <= width {
                format!("{} {}", index + 1, page.title)
            } else {
                (index + 1).to_string()
            };
            [
                if is_shown { text.reversed() } else { text.dim() },
                if all_width + 8 <= width { "  " } else { " " }.into(),
            ]
        };
        Line::from_iter(pages::ALL.iter().enumerate().flat_map(tab))
    }

    fn footer(&self, Canvas { snapshot, width, .. }: Canvas<'_>) -> Lines {
        let filter = &self.tables[self.page].filter;
        let keys = match (&self.mode, &self.message) {
            (Mode::Filtering, _) => return vec![Line::from(format!("Filter: {}_", printable(filter)))],
            (Mode::Tracing(pid), _) => {
                let label = snapshot.traced_with(*pid).map_or("it", |traced| &traced.label);
                let choices =
                    "o off, m memory, s sampled, g graphs, k kernels, f full; n NVTX and c CPU samples on or off";
                return paragraph(format!("Trace {label}: ").bold(), choices, width);
            }
            (_, Some(message)) => return paragraph("", message, width).into_iter().map(Stylize::bold).collect(),
            (Mode::Details(_) | Mode::Help, _) => "Esc back  Up Down scroll  q quit".to_owned(),
            _ if !filter.is_empty() => format!("? keys  q quit  Esc clears the filter: {filter}"),
            _ if snapshot.is_live => {
                "? keys  q quit  Enter details  s sort  / filter  p pause  t trace  w save".to_owned()
            }
            _ => "? keys  q quit  Enter details  s sort  / filter  < > move in time".to_owned(),
        };
        // The last cell stays empty, since some terminals scroll when it is written.
        vec![Line::from(fitted(&keys, width.saturating_sub(1)).trim_end().to_owned()).dim()]
    }

    fn body(&mut self, canvas: Canvas<'_>) -> Lines {
        let page = &pages::ALL[self.page];
        let (mut lines, table) = match &self.mode {
            Mode::Help => (pages::help(canvas.width), None),
            Mode::Details(id) => ((page.details)(canvas, id), None),
            _ => (page.content)(canvas),
        };
        let state = &mut self.tables[self.page];
        let Some(table) = table else {
            self.scrolled = self.scrolled.saturating_add_signed(std::mem::take(&mut state.pending_move));
            self.scrolled = self.scrolled.min(lines.len().saturating_sub(canvas.height));
            return cut(lines.split_off(self.scrolled), canvas.height, "Down shows more.");
        };
        lines.truncate(canvas.height.saturating_sub(LEAST_TABLE_HEIGHT));
        let room = canvas.height - lines.len();
        lines.extend(table.lines(
            state,
            canvas.width,
            if page.shows_details { (room * 2 / 5).max(LEAST_TABLE_HEIGHT) } else { room },
        ));
        if let Some((id, _)) = state.selected.as_ref().filter(|_| page.shows_details) {
            lines.push(Line::default());
            lines.extend((page.details)(canvas, id));
        }
        cut(lines, canvas.height, "Enter shows all.")
    }
}

/// Cuts lines to a height, and then says in the last how to see the rest.
fn cut(mut lines: Lines, height: usize, hint: &'static str) -> Lines {
    if lines.len() > height {
        lines.truncate(height.saturating_sub(1));
        lines.push(Line::from(hint).dim());
    }
    lines
}
