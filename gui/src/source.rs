//! What a user can open, and how a word on the command line becomes one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tegralens_link::Ticket;
use tegralens_model::{Input, Store};
use tegralens_protocol::recording::Damage;
use tegralens_protocol::{Frame, print_message};

use crate::boards::Boards;
use crate::progress::Progress;

/// What recordings and logs are usually called. Their content decides how they are read.
pub(crate) const EXTENSIONS: [&str; 4] = ["mcap", "log", "txt", "gz"];

const TICKET_VARIABLE: &str = "TEGRALENS_TICKET";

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

/// The ticket in the environment, which unlike an argument is closed to other users.
pub(crate) fn ticket_variable() -> Option<String> {
    std::env::var(TICKET_VARIABLE).ok().filter(|text| !text.trim().is_empty())
}

/// The board that a command is given: by its name, as `-` with its ticket on standard input, or in the environment.
pub(crate) fn ticket_from_argument(word: Option<&str>, boards: &Boards) -> anyhow::Result<Ticket> {
    const MAX_TICKET_BYTES: u64 = 4096;

    match word {
        None => ticket_of(&ticket_variable().unwrap_or_default(), boards).context(TICKET_VARIABLE),
        Some("-") => {
            if std::io::stdin().is_terminal() {
                print_message!("Paste the ticket that `tegralens-agent ticket` prints on the board:");
            }
            let mut line = String::new();
            std::io::stdin().lock().take(MAX_TICKET_BYTES).read_line(&mut line).context("cannot read the ticket")?;
            ticket_of(line.trim_start_matches('\u{feff}'), boards).context("standard input")
        }
        Some(word) => {
            if Ticket::is_intended_by(word) && std::io::stderr().is_terminal() {
                print_message!(
                    "Warning: other users of this machine can read a ticket that is an argument. Give the board's name, or - and paste it."
                );
            }
            ticket_of(word, boards)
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

/// A recording or a tegrastats log.
#[derive(Clone, Debug)]
pub(crate) struct InputFile {
    pub(crate) path: PathBuf,
    /// Between a log's samples, where it has no times.
    pub(crate) interval: Option<Duration>,
}

impl InputFile {
    pub(crate) fn open(&self, progress: &Arc<Progress>) -> anyhow::Result<Input> {
        let (path, shown) = (&self.path, self.path.display().to_string());
        ensure!(
            path.exists() || !Ticket::is_intended_by(&shown),
            "that is a ticket, not a file. Record first: `tegralens record BOARD --output FILE`"
        );
        ensure!(
            !path.is_dir(),
            "{shown} is a directory. Name a recording, which is an .mcap file, or a tegrastats log"
        );
        let file = File::open(path).map_err(|error| anyhow::anyhow!("cannot open {shown}: {error}. Check the path"))?;
        let length_bytes = file.metadata().map_or(0, |metadata| metadata.len());
        Input::new(progress.watch(file, length_bytes), self.interval).with_context(|| format!("cannot open {shown}"))
    }

    /// Gives each of its frames to `take`.
    pub(crate) fn read(
        &self,
        progress: &Arc<Progress>,
        mut take: impl FnMut(&Frame) -> anyhow::Result<()>,
    ) -> anyhow::Result<Damage> {
        let mut input = self.open(progress)?;
        while let Some(frame) = input.next_frame().with_context(|| format!("cannot read {}", self.path.display()))? {
            take(&frame)?;
        }
        Ok(input.damage())
    }

    /// Reads all of it into `store`, with the help of a second thread.
    pub(crate) fn fill(&self, mut store: Store) -> anyhow::Result<Store> {
        /// Frames of readings are small, and a thread is slow to wake.
        const FRAMES_AT_ONCE: usize = 256;
        const BYTES_AT_ONCE: usize = 256 << 10;

        let (sender, batches) = mpsc::sync_channel(4);
        let read = move || {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let damage = self.read(&Arc::default(), |frame| {
                batch.push(frame.clone());
                bytes += frame.as_bytes().len();
                if batch.len() >= FRAMES_AT_ONCE || bytes >= BYTES_AT_ONCE {
                    sender.send(std::mem::take(&mut batch))?;
                    bytes = 0;
                }
                Ok(())
            });
            sender.send(batch).map_err(anyhow::Error::from).and(damage)
        };
        let damage = std::thread::scope(|scope| {
            let reader = scope.spawn(read);
            batches.into_iter().flatten().for_each(|frame: Frame| store.ingest(&frame));
            reader.join().ok().context("the reader crashed; please report this")?
        })?;
        store.note_damage(damage);
        Ok(store)
    }
}
