//! What the layer records at present.

use std::sync::atomic::{AtomicU8, Ordering};

use tegralens_protocol::TraceMode;

/// The mode, and whether CUPTI works. Relaxed ordering is enough, as this guards no other memory.
static STATE: AtomicU8 = AtomicU8::new(TraceMode::Off as u8);
const HAS_CUPTI: u8 = 0x80;

pub(crate) fn record(mode: TraceMode, has_cupti: bool) {
    STATE.store(mode as u8 | if has_cupti { HAS_CUPTI } else { 0 }, Ordering::Relaxed);
}

/// Whether the mode is `least` or more, and CUPTI does not record the same.
pub(super) fn records(least: TraceMode, runs_on_cuda: bool) -> bool {
    let state = STATE.load(Ordering::Relaxed);
    state & !HAS_CUPTI >= least as u8 && !(runs_on_cuda && state & HAS_CUPTI != 0)
}
