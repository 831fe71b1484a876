//! Keeps a sampler running beside an agent that systemd does not run.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use tegralens_protocol::print_message;

use super::sampler::LASTING_FAULT;

/// As the sampler's unit has it.
const RESTART_PAUSE: Duration = Duration::from_secs(10);

/// The sampler tells the agent of its faults, and the agent notices its crash. It ends when the agent does.
pub(crate) fn keep_running(mut sampler: Command) -> std::io::Result<()> {
    sampler.stdin(Stdio::null()).stdout(Stdio::null());
    let supervise = move || {
        loop {
            match sampler.status() {
                Ok(status) if status.code() == Some(LASTING_FAULT.into()) => return,
                Ok(status) if status.signal().is_none() => {}
                Ok(status) => print_message!("tegralens-agent: the counter sampler ended with {status}"),
                Err(error) => print_message!("tegralens-agent: cannot start the counter sampler: {error}"),
            }
            // What it says once has been logged.
            sampler.stderr(Stdio::null());
            std::thread::sleep(RESTART_PAUSE);
        }
    };
    std::thread::Builder::new().name("supervisor".into()).spawn(supervise).map(drop)
}
