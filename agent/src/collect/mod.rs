//! Fills the history. The [`sampler`] reads the [`sensors`], and the [`intake`] receives from probes and [`counters`].

pub(crate) mod counters;
pub(crate) mod intake;
pub(crate) mod sampler;
pub(crate) mod sensors;
