//! What the user can ask of the window. The panels collect actions, and the app carries them out after the repaint.

use std::time::Duration;

use tegralens_client::session::Content;
use tegralens_client::source::Source;
use tegralens_model::output::Format;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Saving {
    /// The selection, or all if there is none.
    Selection,
    All,
    Picture,
    /// An export of the selection, or of all if there is none.
    Export(Format),
    /// The black box from this long ago on, or all of it.
    BlackBox(Option<Duration>),
}

pub(crate) enum Action {
    Open(Source),
    /// Show the session with this index.
    Show(usize),
    Close(usize),
    /// Show the start screen.
    Start,
    AskForFile,
    Save(Saving),
    /// Write a file of the session that is shown into the working directory, without asking for a name.
    SaveAtOnce(Content),
    ToggleRecording,
    /// Forget a remembered board.
    Forget(String),
    Help,
}
