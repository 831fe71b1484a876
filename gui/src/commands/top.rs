//! The arguments of `tegralens top`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::ensure;
use tegralens_client::boards::Boards;
use tegralens_client::session::{Keeping, Session, SessionOpener};
use tegralens_client::source::{self, Source};

use super::arguments::{FrameArguments, LogArguments};

#[derive(clap::Args)]
pub(crate) struct TopArguments {
    /// A remembered board's name, a recording, a trace, a log, or - to read a ticket from standard input
    /// [default: $TEGRALENS_TICKET, or else this machine]
    source: Option<OsString>,
    #[command(flatten)]
    logs: LogArguments,
    #[command(flatten)]
    frames: FrameArguments,
}

/// What `top` is to show.
pub(crate) struct Opened {
    pub(crate) session: Session,
    pub(crate) is_this_machine: bool,
    pub(crate) silence: Silence,
}

/// Keeps messages off the terminal until it is dropped. An agent of its own would write into the picture.
pub(crate) struct Silence(log::LevelFilter);

impl Silence {
    fn begin() -> Self {
        let earlier = log::max_level();
        log::set_max_level(log::LevelFilter::Off);
        Self(earlier)
    }
}

impl Drop for Silence {
    fn drop(&mut self) {
        log::set_max_level(self.0);
    }
}

impl TopArguments {
    pub(crate) fn open(self, boards: Boards) -> anyhow::Result<Opened> {
        ensure!(
            std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb"),
            "top needs a terminal, which `ssh -t` gives. For text, use `tegralens-agent status` on the board, \
             or `tegralens report` on a file"
        );
        let is_this_machine = self.source.is_none() && source::ticket_variable().is_none();
        let source = match &self.source {
            Some(word) => Source::resolve(word, &boards)?,
            #[cfg(target_os = "linux")]
            None if is_this_machine => Source::ThisMachine,
            None => Source::Board(super::arguments::BoardArgument { board: None }.ticket(&boards)?),
        };
        let opener = SessionOpener {
            boards,
            keeping: Keeping::Recent,
            logs: self.logs.options(),
            frames: self.frames.options(),
            zone: jiff::tz::TimeZone::system(),
            // The terminal is repainted by the clock, whatever comes.
            wake: Arc::new(|_| {}),
        };
        let silence = Silence::begin();
        Ok(Opened { session: opener.open(source)?, is_this_machine, silence })
    }
}
