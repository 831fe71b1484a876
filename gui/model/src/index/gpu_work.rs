//! The sum of some work on the GPU.

/// A number of the GPU's operations, and their time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuWork {
    /// How many.
    pub count: u64,
    /// The sum of their durations.
    pub total_ns: u64,
}

impl GpuWork {
    #[inline]
    pub(crate) fn add(&mut self, other: Self) {
        (self.count, self.total_ns) = (self.count + other.count, self.total_ns.saturating_add(other.total_ns));
    }
}
