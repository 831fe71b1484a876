//! What the probe, the agent and the laptop share besides the wire format. Internal to tegralens: its Rust interface
//! may change at any time.

#[cfg(feature = "programs")]
pub mod black_box_outline;
pub mod cpu_rights;
#[cfg(unix)]
pub mod cupti_discovery;
#[cfg(feature = "programs")]
pub mod kernel_names;
#[cfg(feature = "programs")]
pub mod logging;
pub mod memory_text;
pub mod probe_socket;
pub mod rails;
pub mod range_names;
#[cfg(feature = "programs")]
pub mod recording_writer;
#[cfg(unix)]
pub mod signals;
pub mod text;
pub mod tracing_text;
