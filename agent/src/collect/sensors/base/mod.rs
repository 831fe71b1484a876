//! What all sensors are built from, and the state that several of them share.

pub(crate) mod gpu_idle;
pub(crate) mod gpu_time_state;
pub(crate) mod kernel_log_progress;
pub(crate) mod nvml;
pub(crate) mod sample;
pub(crate) mod shared;
#[cfg(test)]
pub(crate) mod tester;
pub(crate) mod timing;
