//! The QUIC link between an agent and its viewers. Internal to tegralens: its Rust interface may change at any time.

pub mod announcement;
mod dialer;
mod door;
mod error;
mod fetcher;
mod handshake;
mod identity;
mod race;
mod requests;
mod runtime;
#[cfg(feature = "search")]
pub mod search;
mod server;
mod ticket;
mod tls;
mod viewer;

pub use error::LinkError;
pub use fetcher::{Fetcher, Wait};
pub use handshake::{Close, Start};
pub use identity::{Fingerprint, Identity, IdentityError, Secret};
pub use requests::{Bookmark, BoxFile, Fetch, Inventory, Request};
pub use server::{Caller, FrameSender, Listener, Viewer};
pub use ticket::{Ticket, TicketError};
pub use viewer::{Event, Heads, Subscription};

/// The agent's UDP port, unless it is told another.
pub const DEFAULT_PORT: u16 = 7470;
