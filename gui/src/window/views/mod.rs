//! The views of one session, and the bars and notices around them.

pub(crate) mod analysis_runner;
pub(crate) mod cards;
pub(crate) mod comparison;
pub(crate) mod findings;
pub(crate) mod go_to;
pub(crate) mod history_strip;
mod incidents;
pub(crate) mod session_view;
pub(crate) mod status;
pub(crate) mod toolbar;
