//! What every part of the probe needs in order to live inside another program.

pub(crate) mod clock;
pub(crate) mod environment;
pub(crate) mod guard;
pub(crate) mod worker_thread;
