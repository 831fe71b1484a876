//! Keeps a sampler running beside an agent that systemd does not run.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::sampler::LASTING_FAULT;

/// The sampler's systemd unit waits as long.
const RESTART_PAUSE: Duration = Duration::from_secs(10);

/// Starts the sampler again whenever it ends. The sampler reports its own faults to the agent, and ends when the agent
/// does.
pub(crate) fn keep_running(mut sampler: Command) -> std::io::Result<()> {
    sampler.stdin(Stdio::null()).stdout(Stdio::null());
    let supervise = move || {
        loop {
            match sampler.status() {
                Ok(status) if status.code() == Some(LASTING_FAULT.into()) => return,
                Ok(status) if status.signal().is_none() => {}
                Ok(status) => log::warn!("the counter sampler ended with {status}"),
                Err(error) => log::warn!("cannot start the counter sampler: {error}"),
            }
            // The first run has logged whatever the sampler says, so later runs are silent.
            sampler.stderr(Stdio::null());
            std::thread::sleep(RESTART_PAUSE);
        }
    };
    std::thread::Builder::new().name("supervisor".into()).spawn(supervise).map(drop)
}
