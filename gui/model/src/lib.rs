//! All that tegralens knows about a source of data, without a window or a network.
//!
//! Each module depends only on those before it in this list:
//!
//! 1. [`index`] has the containers that keep many numbers in bounded memory.
//! 2. [`clock`] knows the time of day.
//! 3. [`import`] turns a file into decoded wire frames.
//! 4. [`store`] takes the wire frames of any source, and holds what they say.
//! 5. [`analysis`] works out findings, energy and comparisons from a store.
//! 6. [`edit`] makes new recordings from wire frames: excerpts, live recordings and pulls.
//! 7. [`output`] writes reports and exports.
//!
//! This crate is internal to tegralens: its Rust interface may change at any time.

pub mod analysis;
pub mod clock;
pub mod edit;
pub mod import;
pub mod index;
pub mod output;
pub mod store;
