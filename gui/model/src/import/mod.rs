//! Turns a file into decoded wire frames, whatever its format.

pub(crate) mod decoded;
mod importer;
pub(crate) mod input;
mod loader;
mod recording;
mod tegrastats;

pub use decoded::{DecodedFrame, OwningDecoder};
pub use importer::InputError;
pub use input::Input;
pub use loader::{Delivery, Loader};

/// All formats, in the order in which they are tried. A new importer is one line here, before the last.
const IMPORTERS: &[importer::Importer] = &[recording::IMPORTER, tegrastats::IMPORTER];
