//! The agent behind `tegralens local`.

use std::net::Ipv4Addr;

use tegralens_agent::places::Places;
use tegralens_agent::{Agent, Config, DEFAULT_RATE_HZ, RunningAgent, control};
use tegralens_link::Ticket;

/// The ticket of an agent on this machine, and that agent if it runs within this process.
///
/// One that is already running is preferred, because probes report to it.
pub(crate) fn agent() -> anyhow::Result<(Ticket, Option<RunningAgent>)> {
    let places = Places::default();
    if let Ok(ticket) = control::ticket(&places, false) {
        return Ok((ticket.parse()?, None));
    }
    let listen = (Ipv4Addr::LOCALHOST, 0).into();
    let agent = Agent::start(&Config {
        root: "/".into(),
        places,
        listen,
        rate_hz: DEFAULT_RATE_HZ,
        keeps_identity: false,
        black_box: None,
    })?;
    Ok((agent.ticket(), Some(agent.spawn()?)))
}
