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
