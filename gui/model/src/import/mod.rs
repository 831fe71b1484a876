//! Turns a file into decoded wire frames, whatever its format.

pub(crate) mod decoded;
mod importer;
pub(crate) mod input;
mod joined;
mod jtop;
mod loader;
mod logs;
#[cfg(feature = "other-formats")]
mod nsight;
mod progress;
#[cfg(feature = "other-formats")]
mod pytorch;
mod recording;
mod tegrastats;
#[cfg(test)]
mod tests;
mod trace_formats;
#[cfg(feature = "other-formats")]
mod traces;

pub use decoded::{DecodedFrame, OwningDecoder};
pub use importer::{Context, InputError};
pub use input::Input;
pub use loader::{Delivery, Loader};
pub use progress::Progress;

/// All formats, in the order in which they are tried. A new importer is one line here, before the last.
const IMPORTERS: &[importer::Importer] = &[
    trace_formats::NSIGHT_SQLITE,
    trace_formats::NSIGHT_REPORT,
    recording::IMPORTER,
    trace_formats::CHROME_TRACE,
    jtop::IMPORTER,
    tegrastats::IMPORTER,
];

/// Whether a board stands for another tool's log or trace. No host name has a space.
pub(crate) fn is_imported(board: &tegralens_protocol::Board) -> bool {
    board.name.ends_with(" log") || board.name.ends_with(" trace")
}
