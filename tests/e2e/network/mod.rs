//! The link between the agent and its viewers, and what becomes of data when it fails.

pub(crate) mod accounting;
pub(crate) mod backfill;
pub(crate) mod fleet;
pub(crate) mod link;
pub(crate) mod losses;
pub(crate) mod relay;
