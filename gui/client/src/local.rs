//! The agent behind `tegralens local`.

use tegralens_agent::host::directories::Directories;
use tegralens_agent::serve::agent::{Agent, Config, RunningAgent};
use tegralens_agent::serve::control;
use tegralens_link::Ticket;

/// Returns the ticket of an agent on this machine, and that agent if it runs within this process.
///
/// An agent that is already running is preferred, because probes report to it.
pub(crate) fn agent() -> anyhow::Result<(Ticket, Option<RunningAgent>)> {
    let directories = Directories::default();
    if let Ok(ticket) = control::ticket(&directories, false) {
        return Ok((ticket.parse()?, None));
    }
    let agent = Agent::start(&Config::embedded(directories))?;
    Ok((agent.ticket(), Some(agent.spawn()?)))
}
