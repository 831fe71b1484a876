//! What the program's environment asks the probe to record.

use tegralens_common::probe_socket;
use tegralens_protocol::{TraceMode, Tracing};

/// The mode to start in, which is `default_mode` unless a variable names one.
pub(crate) fn first_tracing(default_mode: TraceMode) -> Result<Tracing, String> {
    let word = std::env::var_os(probe_socket::MODE_VARIABLE).filter(|word| !word.is_empty());
    let mode = word.map_or(Ok(default_mode), |word| word.to_string_lossy().parse());
    Ok(Tracing {
        mode: mode.map_err(|advice| format!("{} names no mode: {advice}", probe_socket::MODE_VARIABLE))?,
        nvtx: std::env::var_os(probe_socket::NVTX_VARIABLE).is_some_and(|value| value == "1"),
    })
}

/// Whether the program's threads are to be sampled from the start.
pub(crate) fn wants_cpu() -> bool {
    std::env::var_os(probe_socket::CPU_VARIABLE).is_some_and(|value| value == "1")
}
