//! Tries all of a ticket's addresses, each a little after the one before, and takes the first that proves the key.

use std::collections::HashSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::{Connection, Endpoint};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::error::{LinkError, broken};
use crate::identity::Fingerprint;
use crate::ticket::Ticket;
use crate::tls::{self, PinnedKey};

/// The delay between attempts that RFC 8305 recommends. On a local network the first address wins before the others are
/// tried.
const STAGGER: Duration = Duration::from_millis(250);

/// How many socket addresses are tried for one host name or one announcement.
const MAX_SOCKETS_OF_ONE: usize = 8;

/// A board that has been silent for this long after its last address was tried may have moved.
const SEARCH_DELAY: Duration = Duration::from_millis(1500);

/// A window may wait all day for a board that is switched off, and a search is heard by the whole network.
const SEARCH_PAUSE: Duration = Duration::from_secs(20);

pub(crate) struct Connected {
    pub(crate) endpoint: Endpoint,
    pub(crate) connection: Connection,
    /// The address as the ticket spells it, unless a search found it.
    pub(crate) address: String,
}

enum Step {
    LookedUp(String, Vec<SocketAddr>),
    Searched(Vec<SocketAddr>),
    Tried(Result<Connected, LinkError>),
}

pub(crate) async fn run(ticket: &Ticket, last_search: &mut Option<Instant>) -> Result<Connected, LinkError> {
    let (mut steps, key) = (JoinSet::new(), ticket.fingerprint);
    for (place, address) in (0..).zip(ticket.addresses.clone()) {
        steps.spawn(async move {
            pause(STAGGER * place).await;
            let sockets = look_up(&address).await;
            Step::LookedUp(address, sockets)
        });
    }
    if ticket.announces && last_search.is_none_or(|time| time.elapsed() >= SEARCH_PAUSE) {
        let delay = STAGGER * ticket.addresses.len() as u32 + SEARCH_DELAY;
        steps.spawn(async move {
            sleep(delay).await;
            Step::Searched(search(key).await)
        });
    }

    let (mut tried, mut errors) = (HashSet::new(), Vec::new());
    while let Some(step) = steps.join_next().await {
        let (name, mut sockets) = match step.map_err(broken)? {
            Step::Tried(Ok(winner)) => return Ok(winner),
            Step::Tried(Err(error)) => {
                errors.push(error);
                continue;
            }
            Step::LookedUp(name, sockets) => {
                errors.extend(sockets.is_empty().then(|| LinkError::UnknownHost(name.clone())));
                (Some(name), sockets)
            }
            Step::Searched(sockets) => {
                *last_search = Some(Instant::now());
                (None, sockets)
            }
        };
        // A board's IPv4 address changes less often than those that it makes up for IPv6.
        sockets.sort_by_key(SocketAddr::is_ipv6);
        sockets.truncate(MAX_SOCKETS_OF_ONE);
        for (place, socket) in (0..).zip(sockets.into_iter().filter(|socket| tried.insert(*socket))) {
            let address = name.clone().unwrap_or_else(|| socket.to_string());
            steps.spawn(async move {
                pause(STAGGER * place).await;
                Step::Tried(connect(address, socket, key).await)
            });
        }
    }
    Err(most_useful_error(errors, ticket))
}

/// Even a sleep of no length waits for the timer's next millisecond.
async fn pause(length: Duration) {
    if !length.is_zero() {
        sleep(length).await;
    }
}

async fn look_up(address: &str) -> Vec<SocketAddr> {
    let Some((host, port)) = crate::ticket::split_address(address) else { return Vec::new() };
    // Host and port are passed separately, since only the resolver knows a zone by its name, as in fe80::1%eth0.
    tokio::net::lookup_host((host, port)).await.into_iter().flatten().collect()
}

#[cfg(feature = "search")]
async fn search(key: Fingerprint) -> Vec<SocketAddr> {
    tokio::task::spawn_blocking(move || crate::search::addresses_of(key)).await.unwrap_or_default()
}

#[cfg(not(feature = "search"))]
async fn search(_: Fingerprint) -> Vec<SocketAddr> {
    Vec::new()
}

async fn connect(address: String, socket: SocketAddr, key: Fingerprint) -> Result<Connected, LinkError> {
    let any = if socket.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let endpoint = Endpoint::client(SocketAddr::new(any, 0)).map_err(broken)?;
    let pin = Arc::new(PinnedKey::new(key));
    let config = tls::client_config(Arc::clone(&pin)).map_err(broken)?;
    match endpoint.connect_with(config, socket, "tegralens").map_err(broken)?.await {
        Ok(connection) => Ok(Connected { endpoint, connection, address }),
        Err(_) if pin.met_another_key() => Err(LinkError::AnotherKey(address)),
        Err(error) => Err(LinkError::of(error, address)),
    }
}

/// Chooses the error to report when all addresses failed.
///
/// Every Jetson has the same address on USB, and DHCP reuses addresses, so another key at one address is final only if
/// the board can be nowhere else.
fn most_useful_error(errors: Vec<LinkError>, ticket: &Ticket) -> LinkError {
    let is_conclusive = !ticket.announces && errors.iter().all(LinkError::is_final);
    let most_useful = errors.into_iter().min_by_key(|error| match error {
        LinkError::Busy => 0,
        error if error.is_final() => 1,
        LinkError::Unreachable(_) => 2,
        _ => 3,
    });
    match most_useful {
        Some(error) if error.is_final() && !is_conclusive => LinkError::Inconclusive(Box::new(error)),
        Some(LinkError::Unreachable(_)) | None => LinkError::Unreachable(ticket.addresses.join(", ")),
        Some(error) => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::Identity;

    #[test]
    fn a_stranger_is_final_only_if_the_board_can_be_nowhere_else() {
        let mut ticket = Ticket::new("a:1".into(), &Identity::generate().unwrap());
        ticket.addresses.push("b:1".into());
        let (stranger, silence) = (LinkError::AnotherKey("a:1".into()), LinkError::Unreachable("b:1".into()));
        let unsure = LinkError::Inconclusive(Box::new(stranger.clone()));

        assert_eq!(most_useful_error(vec![stranger.clone(), stranger.clone()], &ticket), stranger);
        assert_eq!(most_useful_error(vec![silence.clone(), stranger.clone()], &ticket), unsure);
        assert_eq!(most_useful_error(vec![stranger.clone(), LinkError::Busy], &ticket), LinkError::Busy);
        let errors = vec![LinkError::UnknownHost("a:1".into()), silence];
        assert_eq!(most_useful_error(errors, &ticket), LinkError::Unreachable("a:1, b:1".into()));
        ticket.announces = true;
        assert_eq!(most_useful_error(vec![stranger], &ticket), unsure);
        assert!(!unsure.is_final());
    }
}
