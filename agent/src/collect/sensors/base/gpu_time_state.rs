//! What the sensor of GPU time by process needs from other sensors and from the viewers.

use tegralens_protocol::MeasureGpuTime;

#[derive(Debug, Default)]
pub(crate) struct GpuTimeState {
    /// Until when nvgpu's context switches are to be traced.
    traces_until_ns: u64,
    /// The sum of the readings of the GPU's load since they were last taken, and their number.
    load_permille: (u64, u64),
    /// The one holder of GPU memory that ran in the last second, if all others slept.
    pub(crate) only_awake_holder: Option<u32>,
    /// Whether NVML has been asked once under load, and has shares to give a second later.
    pub(crate) is_first_answer_due: bool,
}

impl GpuTimeState {
    pub(crate) fn trace_always(&mut self) {
        self.traces_until_ns = u64::MAX;
    }

    /// Follows a viewer's request, unless the settings have the trace on for good.
    pub(crate) fn ask(&mut self, request: MeasureGpuTime, now_ns: u64) {
        if self.traces_until_ns != u64::MAX {
            self.traces_until_ns = now_ns + u64::from(request.seconds.min(MeasureGpuTime::MAX_SECONDS)) * 1_000_000_000;
        }
    }

    pub(crate) fn wants_trace(&self, now_ns: u64) -> bool {
        now_ns < self.traces_until_ns
    }

    pub(crate) fn note_load(&mut self, permille: i64) {
        self.load_permille = (self.load_permille.0 + permille.clamp(0, 1000) as u64, self.load_permille.1 + 1);
    }

    /// The mean load since the last call, from 0 to 1, if it has been read since.
    pub(crate) fn take_load(&mut self) -> Option<f64> {
        let (sum, count) = std::mem::take(&mut self.load_permille);
        (count > 0).then(|| sum as f64 / count as f64 / 1000.0)
    }
}
