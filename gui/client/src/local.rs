//! The agent of this machine, for `tegralens local`, `top` and `watch`.

use tegralens_agent::host::directories::Directories;
use tegralens_agent::serve::agent::{Agent, Config, RunningAgent};
use tegralens_agent::serve::control::{self, AccessDenied};
use tegralens_link::Ticket;

/// An agent that runs within this process, until this is dropped.
pub struct OwnAgent {
    /// Why there is one and what it cannot see, in whole sentences.
    pub notice: String,
    _running: RunningAgent,
}

/// Returns the ticket of the agent that runs on this machine, if one does. It fails if this user may not ask that.
pub fn running_agent() -> anyhow::Result<Option<Ticket>> {
    match control::local_ticket(&Directories::default()) {
        Err(error) if error.is::<AccessDenied>() => Err(error),
        ticket => Ok(ticket.ok()),
    }
}

/// Returns the ticket of an agent on this machine, and that agent if it runs within this process.
///
/// An agent that is already running is preferred, because probes report to it.
pub fn agent() -> anyhow::Result<(Ticket, Option<OwnAgent>)> {
    let notice = match running_agent() {
        Ok(Some(ticket)) => return Ok((ticket, None)),
        Err(_) => {
            "You are not in the service's group, so this has its own agent, which sees no traced program. \
             Run `sudo usermod -aG tegralens $USER`, and log in again."
        }
        Ok(None) if rustix::process::geteuid().is_root() => "No service runs, so this has its own agent.",
        Ok(None) => {
            "No service runs, so this has its own agent. GPU memory by process and the kernel's log need root: \
             use sudo, or `sudo tegralens-agent install`."
        }
    };
    let agent = Agent::start(&Config::embedded(Directories::default()))?;
    Ok((agent.ticket(), Some(OwnAgent { notice: notice.to_owned(), _running: agent.spawn()? })))
}
