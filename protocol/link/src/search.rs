//! Looks for the agents that announce themselves on the local networks. It listens only while it is asked to.

use std::net::{SocketAddr, SocketAddrV6};
use std::time::{Duration, Instant};

use mdns_sd::{ResolvedService, ScopedIp, ServiceDaemon, ServiceEvent};

use crate::announcement;
use crate::error::{LinkError, broken};
use crate::identity::Fingerprint;
use crate::ticket::Ticket;

/// How long a search lasts. A query is repeated after a second, and an agent answers at most once a second.
const LENGTH: Duration = Duration::from_millis(2500);

const MAX_BOARDS: usize = 256;

/// What a board says of itself. Anyone on the network could have said it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiscoveredBoard {
    /// Its host name.
    pub name: String,
    /// From its device tree.
    pub model: Option<String>,
    /// The key that it claims.
    pub fingerprint: Fingerprint,
    /// The board's addresses, IPv4 first. There is at least one.
    pub addresses: Vec<SocketAddr>,
}

/// Returns all boards that answer, sorted by name. It blocks for a few seconds.
pub fn boards() -> Result<Vec<DiscoveredBoard>, LinkError> {
    let mut boards = Vec::<DiscoveredBoard>::new();
    listen(|discovered| {
        boards.retain(|known| known.fingerprint != discovered.fingerprint);
        boards.push(discovered);
        boards.len() < MAX_BOARDS
    })?;
    boards.sort_by(|one, other| (&one.name, &one.addresses).cmp(&(&other.name, &other.addresses)));
    Ok(boards)
}

pub(crate) fn addresses_of(key: Fingerprint) -> Vec<SocketAddr> {
    let mut addresses = Vec::new();
    // Where no search is possible, the board is simply not found.
    drop(listen(|discovered| {
        if discovered.fingerprint == key {
            addresses = discovered.addresses;
        }
        // An IPv4 address is the better one to remember, and may come in the next packet.
        !addresses.iter().any(SocketAddr::is_ipv4)
    }));
    addresses
}

/// Reports boards until the time is over or `goes_on` returns false. A board is reported again when more is known of
/// it.
fn listen(mut goes_on: impl FnMut(DiscoveredBoard) -> bool) -> Result<(), LinkError> {
    let (daemon, deadline) = (ServiceDaemon::new().map_err(broken)?, Instant::now() + LENGTH);
    let listened = daemon.browse(&format!("{}.", announcement::SERVICE)).map(|events| {
        while Instant::now() < deadline
            && let Ok(event) = events.recv_deadline(deadline)
        {
            if let ServiceEvent::ServiceResolved(service) = event
                && DiscoveredBoard::of(&service).is_some_and(|discovered| !goes_on(discovered))
            {
                break;
            }
        }
    });
    drop(daemon.shutdown());
    listened.map_err(broken)
}

impl DiscoveredBoard {
    fn of(service: &ResolvedService) -> Option<Self> {
        let socket = |address: &ScopedIp| match address {
            ScopedIp::V6(scoped) if scoped.addr().is_unicast_link_local() => {
                SocketAddrV6::new(*scoped.addr(), service.port, 0, scoped.scope_id().index).into()
            }
            other => SocketAddr::new(other.to_ip_addr(), service.port),
        };
        let mut addresses: Vec<_> = service.addresses.iter().map(socket).collect();
        addresses.sort();
        addresses.truncate(Ticket::MAX_ADDRESSES);
        let text = |key| service.get_property_val_str(key).map(str::to_owned);
        let fingerprint = Fingerprint::from_hex(&text(announcement::KEY)?)?;
        let (name, model) = (text(announcement::NAME)?, text(announcement::MODEL));
        (!addresses.is_empty() && service.port != 0).then_some(Self { name, model, fingerprint, addresses })
    }
}
