//! The agent behind `tegralens local`.

use tegralens_agent::places::Places;
use tegralens_agent::{Agent, Config, RunningAgent, control};
use tegralens_link::Ticket;

/// The ticket of an agent on this machine, and that agent if it runs within this process.
///
/// One that is already running is preferred, because probes report to it.
pub(crate) fn agent() -> anyhow::Result<(Ticket, Option<RunningAgent>)> {
    let places = Places::default();
    if let Ok(ticket) = control::ticket(&places, false) {
        return Ok((ticket.parse()?, None));
    }
    let agent = Agent::start(&Config::embedded(places))?;
    Ok((agent.ticket(), Some(agent.spawn()?)))
}
