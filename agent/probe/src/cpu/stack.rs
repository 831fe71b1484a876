//! A stack as the sampler takes it, before its addresses have names.

use std::sync::Arc;

use tegralens_protocol::Function;

use super::native::Library;

/// 199 Hz keeps step with no camera. A delay that costs a frame at 60 Hz then has three samples.
pub(super) const PERIOD_NS: u64 = 5_025_000;

/// Deeper stacks lose their outer calls.
pub(super) const MAX_CALLS: usize = 200;

#[derive(Clone)]
pub(super) enum Call {
    /// An address as the library's own file counts it.
    Native(Arc<Library>, u64),
    /// A function and a line.
    Named(Arc<Function>, u32),
}

#[derive(Default)]
pub(super) struct Stack {
    /// The innermost call comes first.
    pub(super) calls: Vec<Call>,
    /// Whether the outer calls are missing.
    pub(super) is_cut: bool,
}
