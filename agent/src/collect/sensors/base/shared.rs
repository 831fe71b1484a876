//! The state that outlasts a sensor, or that several sensors need.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use tegralens_protocol::Gap;

use super::gpu_idle::IdlePause;
use super::gpu_time_state::GpuTimeState;
use super::kernel_log_progress::KernelLogProgress;
use super::nvml::Nvml;
use crate::collect::counters::CounterState;

/// All that the GPU's driver held when its table was last read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GpuTotal {
    pub(crate) bytes: u64,
    /// How many tables came before this one.
    pub(crate) number: u64,
    /// What nvmap's quick counter had on top of this table, where there is such a counter. It may be negative.
    pub(crate) offset_bytes: Option<i64>,
    /// The lowest offset so far, from when two tables in a row first agreed on one.
    pub(crate) lowest_offset_bytes: Option<i64>,
    pub(crate) is_in_ram: bool,
}

/// What one sensor learns and another needs. No lock here is held across a read.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) nvml: Nvml,
    pub(crate) gpu_idle_pause: Mutex<IdlePause>,
    pub(crate) gpu_total: Mutex<Option<Result<GpuTotal, Gap>>>,
    pub(crate) gpu_time: Arc<Mutex<GpuTimeState>>,
    /// `AnonPages`, or zero while it is unknown.
    pub(crate) all_anonymous_bytes: AtomicU64,
    pub(crate) kernel_log: Mutex<KernelLogProgress>,
    pub(crate) counters: Arc<Mutex<CounterState>>,
    pub(crate) late_samples: AtomicU64,
}

impl Shared {
    /// Notes that an earlier run has read the kernel's log up to this line. Call it before the first read.
    pub(crate) fn resume_kernel_log_at(&self, line: Option<u64>) {
        crate::host::lock::lock(&self.kernel_log).first_unreported_line = line;
    }
}
