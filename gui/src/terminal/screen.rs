//! Takes over the terminal, draws on it within what it can show, and gives it back as it was.

use std::io::{self, BufWriter, Stdout};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::{cursor, execute, style, terminal};
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::Line;
use ratatui::widgets::Widget;
use ratatui::{TerminalOptions, Viewport};

/// A serial line tells no size.
const USUAL_SIZE: (u16, u16) = (80, 24);
const MAX_SIZE: (u16, u16) = (1000, 500);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// What the terminal can show.
#[derive(Clone, Copy)]
pub(super) struct Look {
    pub(super) has_color: bool,
    pub(super) has_unicode: bool,
    /// Linux's own console has whole and half blocks, but no eighths.
    pub(super) has_fine_blocks: bool,
}

impl Look {
    fn of_environment() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let name = variable("TERM").unwrap_or_default();
        // A login on a serial port gets the name of one of DEC's terminals.
        let is_plain = name.strip_prefix("vt").is_some_and(|model| model.starts_with(|it: char| it.is_ascii_digit()));
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable).unwrap_or_default();
        let has_unicode = cfg!(windows) || !is_plain && locale.to_ascii_lowercase().replace('-', "").contains("utf8");
        Self {
            has_color: !is_plain && variable("NO_COLOR").is_none(),
            has_unicode,
            has_fine_blocks: has_unicode && name != "linux",
        }
    }

    fn restrict(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            if !self.has_color {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
            if !self.has_unicode && !cell.symbol().is_ascii() {
                let plain = match cell.symbol() {
                    "µ" => 'u',
                    "°" => ' ',
                    "·" | "–" | "—" | "−" => '-',
                    "…" => '~',
                    "×" => 'x',
                    "↓" => '*',
                    "↑" => '^',
                    "→" | "›" => '>',
                    "“" | "”" => '"',
                    _ => '?',
                };
                cell.set_char(plain);
            }
        }
    }
}

/// The terminal in raw mode, until this is dropped.
pub(super) struct Screen {
    pub(super) look: Look,
    /// What has been drawn, and at what size. Without it, the next repaint draws all anew.
    drawn: Option<(Terminal<CrosstermBackend<BufWriter<Stdout>>>, Rect)>,
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, SeqCst);
    execute!(io::stdout(), terminal::EnterAlternateScreen)
}

fn give_back() {
    if IS_TAKEN.swap(false, SeqCst) {
        // A terminal without a second screen keeps the picture, and the prompt goes on its last line.
        let (last_line, clear) =
            (cursor::MoveTo(0, size().height - 1), terminal::Clear(terminal::ClearType::CurrentLine));
        drop(execute!(io::stdout(), style::ResetColor, last_line, clear, terminal::LeaveAlternateScreen, cursor::Show));
        drop(terminal::disable_raw_mode());
    }
}

fn size() -> Rect {
    let told = terminal_size::terminal_size().map(|(width, height)| (width.0, height.0));
    let (width, height) = told.unwrap_or(USUAL_SIZE);
    Rect::new(0, 0, width.clamp(1, MAX_SIZE.0), height.clamp(1, MAX_SIZE.1))
}

impl Screen {
    pub(super) fn take() -> io::Result<Self> {
        // A panic's message must come after the terminal is back, or it would vanish with the second screen.
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            print_panic(panic);
        }));
        let screen = Self { look: Look::of_environment(), drawn: None };
        take().map(|()| screen)
    }

    /// Whether it still has the terminal. A panic on any thread gives that back.
    pub(super) fn is_taken(&self) -> bool {
        IS_TAKEN.load(SeqCst)
    }

    /// Gives the terminal to the shell until this process is continued.
    #[cfg(unix)]
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        give_back();
        signal_hook::low_level::raise(signal_hook::consts::SIGSTOP)?;
        self.forget();
        take()
    }

    /// Makes the next repaint draw everything, as it must after something else has written to the terminal.
    pub(super) fn forget(&mut self) {
        // ratatui would show the cursor when this is dropped, and print to a terminal that may have gone.
        if let Some((mut terminal, _)) = self.drawn.take()
            && terminal.show_cursor().is_err()
        {
            std::mem::forget(terminal);
        }
    }

    /// Draws the lines that `compose` makes for a width and a height. Only the cells that have changed are sent.
    pub(super) fn draw(&mut self, compose: impl FnOnce(usize, usize) -> Vec<Line<'static>>) -> io::Result<()> {
        let (area, look) = (size(), self.look);
        if self.drawn.as_ref().is_none_or(|(_, drawn)| *drawn != area) {
            self.forget();
            execute!(io::stdout(), terminal::Clear(terminal::ClearType::All))?;
            // With a fixed viewport, ratatui never asks the terminal anything, which a serial line may not answer.
            let (backend, viewport) = (CrosstermBackend::new(BufWriter::new(io::stdout())), Viewport::Fixed(area));
            self.drawn = Some((Terminal::with_options(backend, TerminalOptions { viewport })?, area));
        }
        let Some((terminal, _)) = &mut self.drawn else { return Ok(()) };
        let lines = compose(area.width.into(), area.height.into());
        let drawn = terminal.draw(|frame| {
            lines.into_iter().zip(area.rows()).for_each(|(line, row)| line.render(row, frame.buffer_mut()));
            look.restrict(frame.buffer_mut());
        });
        drawn.map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.forget();
        give_back();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tegralens_tests::Pty;

    use super::*;

    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back_before_its_message() {
        const NAME: &str = "terminal::screen::tests::a_panic_on_any_thread_gives_the_terminal_back_before_its_message";

        if std::env::var_os("IS_IN_TERMINAL").is_some() {
            let screen = Screen::take().unwrap();
            assert!(std::thread::spawn(|| panic!("as planned")).join().is_err() && !screen.is_taken());
            // Nothing is dropped, so only the hook can have restored it.
            std::process::exit(7);
        }
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let mut pty = Pty::run(command.args(["--exact", NAME, "--nocapture"]).env("IS_IN_TERMINAL", "1"), 80, 200);
        assert_eq!(pty.wait().code(), Some(7));
        pty.wait_for("as planned");
        assert!(pty.is_restored());
    }
}
