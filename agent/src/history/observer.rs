//! Lets the agent's own summaries see what the intake has decoded, so that no batch is decoded twice.

use tegralens_protocol::{ActivityBatch, CudaMemory, Frame, Source};

/// What a wire frame of the activity log holds.
pub(crate) enum Activity<'a> {
    Source(&'a Source),
    Batch(&'a ActivityBatch<'a>),
    Memory(&'a CudaMemory),
    /// Anything that the agent only passes on.
    Other,
}

impl Activity<'_> {
    /// How many GPU operations it delivers.
    pub(crate) fn operations(&self) -> u64 {
        match self {
            Self::Batch(batch) => batch.spans.len() as u64,
            Self::Source(_) | Self::Memory(_) | Self::Other => 0,
        }
    }
}

/// A summary of the activity log. It runs on the thread that appends, so it must never wait for a disk or a socket.
pub(crate) trait ActivityObserver: Send {
    /// Takes the log's next wire frame, which reports `lost` operations as lost.
    fn observe(&mut self, frame: &Frame, activity: &Activity<'_>, lost: u64);
}
