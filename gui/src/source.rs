//! What a user can open, and how a word on the command line becomes one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tegralens_link::Ticket;
use tegralens_protocol::recording::Reader;

use crate::boards::Boards;
use crate::session::Progress;

pub(crate) enum Source {
    Board(Ticket),
    Recording(PathBuf),
    Demo,
    #[cfg(target_os = "linux")]
    ThisMachine,
}

impl Source {
    /// A file beats a remembered board of the same name.
    pub(crate) fn resolve(word: &OsStr, boards: &Boards) -> anyhow::Result<Self> {
        let path = Path::new(word);
        match word.to_str() {
            Some(text)
                if !path.is_file()
                    && (Ticket::is_intended_by(text) || !text.contains(['/', '\\']) && !text.ends_with(".mcap")) =>
            {
                Ok(Self::Board(ticket_of(text, boards)?))
            }
            _ => Ok(Self::Recording(path.to_owned())),
        }
    }
}

/// The ticket that `text` is, or that of the board that it names.
pub(crate) fn ticket_of(text: &str, boards: &Boards) -> anyhow::Result<Ticket> {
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

pub(crate) fn open_recording(path: &Path, progress: &Arc<Progress>) -> anyhow::Result<Reader<impl Read + use<>>> {
    let shown = path.display().to_string();
    ensure!(
        path.exists() || !Ticket::is_intended_by(&shown),
        "that is a ticket, not a file. Record first: `tegralens record TICKET --output FILE`"
    );
    ensure!(!path.is_dir(), "{shown} is a directory. Name a recording, which is an .mcap file");
    let file = File::open(path).map_err(|error| anyhow::anyhow!("cannot open {shown}: {error}. Check the path"))?;
    let length_bytes = file.metadata().map_or(0, |metadata| metadata.len());
    Reader::new(progress.watch(file, length_bytes)).with_context(|| format!("cannot open {shown}"))
}
