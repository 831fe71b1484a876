//! What a user can open, and how a word on the command line becomes one.

use std::ffi::OsStr;
use std::io::{BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tegralens_link::Ticket;

use crate::boards::Boards;

/// What recordings, traces and logs are usually called. Their content decides how they are read.
pub const EXTENSIONS: [&str; 8] = ["mcap", "log", "txt", "csv", "json", "sqlite", "nsys-rep", "gz"];

pub(crate) const TICKET_VARIABLE: &str = "TEGRALENS_TICKET";

/// What can be opened.
pub enum Source {
    /// A live board.
    Board(Ticket),
    /// A recording, a trace or a log.
    Recording(PathBuf),
    /// The recording that is built in.
    #[cfg(feature = "demo")]
    Demo,
    /// This machine, live.
    #[cfg(target_os = "linux")]
    ThisMachine,
}

impl Source {
    /// Turns a word of the command line into a source. A file wins over a remembered board of the same name.
    pub fn resolve(word: &OsStr, boards: &Boards) -> anyhow::Result<Self> {
        let path = Path::new(word);
        let has_extension = path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known));
        match word.to_str() {
            Some("-") => Ok(Self::Board(ticket_from_argument(Some("-"), boards)?)),
            Some(text)
                if !path.is_file()
                    && (Ticket::is_intended_by(text) || !text.contains(['/', '\\']) && !has_extension) =>
            {
                Ok(Self::Board(ticket_from_argument(Some(text), boards)?))
            }
            _ => Ok(Self::Recording(path.to_owned())),
        }
    }
}

/// Returns the ticket in the environment, which other users cannot read as they can an argument.
pub fn ticket_variable() -> Option<String> {
    std::env::var(TICKET_VARIABLE).ok().filter(|text| !text.trim().is_empty())
}

/// Returns the ticket of the board that a command is given: by its name, as `-` on standard input, or in the
/// environment.
pub fn ticket_from_argument(word: Option<&str>, boards: &Boards) -> anyhow::Result<Ticket> {
    const MAX_TICKET_BYTES: u64 = 4096;

    match word {
        None => ticket_of(&ticket_variable().unwrap_or_default(), boards).context(TICKET_VARIABLE),
        Some("-") => {
            if std::io::stdin().is_terminal() {
                log::info!("Paste the ticket that `tegralens-agent ticket` prints on the board:");
            }
            let mut line = String::new();
            std::io::stdin().lock().take(MAX_TICKET_BYTES).read_line(&mut line).context("cannot read the ticket")?;
            ticket_of(line.trim_start_matches('\u{feff}'), boards).context("standard input")
        }
        Some(word) => {
            if Ticket::is_intended_by(word) && std::io::stderr().is_terminal() {
                log::info!(
                    "Warning: other users of this machine can read a ticket that is an argument. Give the board's name, or - and paste it."
                );
            }
            ticket_of(word, boards)
        }
    }
}

/// Returns the ticket that `text` is, or that of the board that it names.
pub fn ticket_of(text: &str, boards: &Boards) -> anyhow::Result<Ticket> {
    if Ticket::is_intended_by(text) {
        return Ok(text.parse()?);
    }
    let mut remembered = boards.list()?;
    if let Some(ticket) = remembered.remove(text.trim()) {
        return Ok(ticket);
    }
    let names: Vec<_> = remembered.into_keys().collect();
    let known = if names.is_empty() { String::new() } else { format!(" (those are: {})", names.join(", ")) };
    // The text is not repeated: it may be part of a ticket.
    bail!(
        "that is neither a ticket nor a remembered board{known}. Run `tegralens-agent ticket` on the board to get its ticket"
    )
}
