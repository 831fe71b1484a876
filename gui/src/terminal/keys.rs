//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tegralens_link::Switch;
use tegralens_protocol::{MeasureGpuTime, SetCpuSampling, SetTracing, TraceMode, Tracing};

use super::pages;
use super::snapshot::Snapshot;
use super::view::{Mode, View};

const PAGE_ROWS: isize = 10;
const MAX_FILTER_BYTES: usize = 64;
const GPU_TIME_SECONDS: u32 = 600;

/// A file is crossed in this many steps.
const TIME_STEPS: i64 = 50;

/// What a key asks that the view cannot do by itself.
pub(super) enum Order {
    Quit,
    Suspend,
    Redraw,
    /// Take a new snapshot.
    Refresh,
    Save,
    Switch(Switch),
}

impl View {
    pub(super) fn press(&mut self, key: KeyEvent, snapshot: &Snapshot) -> Option<Order> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                KeyCode::Char('c') => Some(Order::Quit),
                KeyCode::Char('z') => Some(Order::Suspend),
                KeyCode::Char('l') => Some(Order::Redraw),
                // A serial terminal may send these for Backspace and Enter.
                KeyCode::Char('h') => self.press(KeyCode::Backspace.into(), snapshot),
                KeyCode::Char('j') => self.press(KeyCode::Enter.into(), snapshot),
                _ => None,
            };
        }
        match self.mode {
            Mode::Filtering => {
                self.edit_filter(key.code);
                None
            }
            Mode::Tracing(pid) => {
                self.mode = Mode::Browsing;
                self.choose_tracing(key.code, pid, snapshot).map(Order::Switch)
            }
            _ => self.browse(key.code, snapshot),
        }
    }

    fn edit_filter(&mut self, key: KeyCode) {
        let filter = &mut self.tables[self.page].filter;
        match key {
            KeyCode::Char(character) if filter.len() < MAX_FILTER_BYTES => filter.push(character),
            KeyCode::Backspace => drop(filter.pop()),
            KeyCode::Enter => self.mode = Mode::Browsing,
            KeyCode::Esc => (*filter, self.mode) = Default::default(),
            _ => {}
        }
    }

    fn show(&mut self, page: usize, mode: Mode) {
        (self.page, self.mode, self.scrolled) = (page % pages::ALL.len(), mode, 0);
    }

    fn browse(&mut self, key: KeyCode, snapshot: &Snapshot) -> Option<Order> {
        let (page, is_browsing) = (self.page, self.mode == Mode::Browsing);
        let table = &mut self.tables[page];
        let mut step =
            |rows: isize| (table.pending_move, table.is_pinned) = (table.pending_move.saturating_add(rows), true);
        match key {
            KeyCode::Char('q' | 'Q') => return Some(Order::Quit),
            KeyCode::Up | KeyCode::Char('k') => step(-1),
            KeyCode::Down | KeyCode::Char('j') => step(1),
            KeyCode::PageUp => step(-PAGE_ROWS),
            KeyCode::PageDown => step(PAGE_ROWS),
            KeyCode::Home => step(isize::MIN),
            KeyCode::End => step(isize::MAX),
            KeyCode::Char(digit @ '1'..='8') => self.show(digit as usize - '1' as usize, Mode::Browsing),
            KeyCode::Tab | KeyCode::Right => self.show(page + 1, Mode::Browsing),
            KeyCode::BackTab | KeyCode::Left => self.show(page + pages::ALL.len() - 1, Mode::Browsing),
            KeyCode::Char('?' | 'h') if self.mode != Mode::Help => self.show(page, Mode::Help),
            KeyCode::Esc | KeyCode::Enter | KeyCode::Char('?' | 'h') if !is_browsing => self.show(page, Mode::Browsing),
            KeyCode::Esc => (table.filter, table.is_pinned) = Default::default(),
            KeyCode::Enter => {
                let (id, _) = table.selected.clone()?;
                self.show(page, Mode::Details(id));
            }
            KeyCode::Char('s') => table.sort_steps += 1,
            KeyCode::Char('r') => table.is_reversed ^= true,
            KeyCode::Char('/') => self.mode = Mode::Filtering,
            KeyCode::Char('<' | ',' | '>' | '.') if !snapshot.is_live => {
                let (from_ns, to_ns) = snapshot.span_ns.clone()?.into_inner();
                let step_ns =
                    ((to_ns - from_ns) / TIME_STEPS + 1) * if matches!(key, KeyCode::Char('<' | ',')) { -1 } else { 1 };
                self.cursor_ns =
                    Some((self.cursor_ns.unwrap_or(to_ns) + step_ns).max(from_ns)).filter(|it| *it < to_ns);
                return Some(Order::Refresh);
            }
            KeyCode::Char('p' | ' ' | 't' | 'g' | 'w') if !snapshot.is_live => {
                self.message = Some("That key is for a live board, and this is a file.".to_owned());
            }
            KeyCode::Char('p' | ' ') => {
                self.is_paused ^= true;
                return Some(Order::Refresh);
            }
            KeyCode::Char('t') => self.ask_for_tracing(snapshot),
            KeyCode::Char('g') => {
                self.message =
                    Some("Asked for 10 minutes of GPU time by process. That keeps the GPU awake.".to_owned());
                return Some(Order::Switch(Switch::GpuTime(MeasureGpuTime { seconds: GPU_TIME_SECONDS })));
            }
            KeyCode::Char('w') => return Some(Order::Save),
            _ => {}
        }
        None
    }

    /// Offers the modes for the selected program, or for the only one that is traced. The offer names it.
    fn ask_for_tracing(&mut self, snapshot: &Snapshot) {
        let selected = self.tables[self.page].selected.as_ref().and_then(|(_, pid)| snapshot.traced_with((*pid)?));
        match selected.or(snapshot.traced.values().next().filter(|_| snapshot.traced.len() == 1)) {
            Some(traced) => self.mode = Mode::Tracing(traced.pid),
            None if snapshot.traced.is_empty() => self.message = snapshot.why_untraced(),
            None => self.message = Some("Select a traced program first. Page 1 marks them.".to_owned()),
        }
    }

    fn choose_tracing(&mut self, key: KeyCode, pid: u32, snapshot: &Snapshot) -> Option<Switch> {
        let (traced, letter) = (snapshot.traced_with(pid)?, key.as_char()?);
        let tracing = match letter {
            'c' => {
                let (is_on, verb) = if traced.samples_cpu { (false, "stop") } else { (true, "start") };
                self.message = Some(format!("Asked {} to {verb} sampling its threads.", traced.label));
                return Some(Switch::CpuSampling(SetCpuSampling { pid: Some(pid), is_on }));
            }
            'n' => Tracing { nvtx: !traced.tracing.nvtx, ..traced.tracing },
            _ => Tracing {
                mode: TraceMode::ALL.into_iter().find(|mode| mode.name().starts_with(letter))?,
                ..traced.tracing
            },
        };
        self.message = Some(format!("Asked {} for the tracing {tracing}.", traced.label));
        Some(Switch::Tracing(SetTracing { pid: Some(pid), tracing }))
    }
}
