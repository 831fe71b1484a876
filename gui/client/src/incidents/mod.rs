//! Incidents as they are stored, and how they are listed and fetched. [`watch`](crate::watch) makes them.

mod feed;
mod places;
mod record;
mod transfer;

pub use feed::{IncidentFeed, Listing};
pub use places::{THIS_MACHINE, remember_directory};
pub use record::{Alert, AlertState, Record, Resume, Status};
pub use transfer::{Incident, Place, Pulled, count_on_board, fetch, pull_all};

pub(crate) use record::FORMAT;
pub(crate) use transfer::incidents_in;
