//! The QUIC link between an agent and its viewers. Internal to tegralens: its Rust interface may change at any time.

mod address_race;
pub mod announcement;
mod connection_limiter;
mod connector;
mod error;
mod fetcher;
mod handshake;
mod identity;
mod requests;
mod runtime;
#[cfg(feature = "search")]
pub mod search;
mod server;
mod subscription;
mod ticket;
mod tls;
mod watching;

pub use error::LinkError;
pub use fetcher::{FetchProgress, Fetcher};
pub use handshake::{Close, Start};
pub use identity::{Fingerprint, Identity, IdentityError, Secret};
pub use requests::{BlackBoxFile, Fetch, Inventory, Request, ResumePoint, Switch, Versions};
pub use server::{FrameSender, Listener, UnverifiedClient, Viewer};
pub use subscription::{Event, Heads, Subscription, Wish};
pub use ticket::{Ticket, TicketError};
pub use watching::{
    FetchIncidentFile, IncidentFile, IncidentFiles, LoopFigures, MAX_INCIDENTS, ModelFigures, OpenFinding, WatchFigures,
};

/// The agent's UDP port, unless it is told another.
pub const DEFAULT_PORT: u16 = 7470;
