//! Limits the handshakes that are under way. Many clients without the secret must neither keep a viewer out nor fill
//! the agent's memory.

use std::collections::VecDeque;
use std::net::IpAddr;

use tokio::sync::oneshot;

/// Each handshake holds some tens of KiB, for at most the idle timeout.
const MAX_HANDSHAKES: usize = 32;

/// This includes viewers, and closed connections, which linger for three round trips.
const MAX_CONNECTIONS: usize = 160;

/// The last connections are reserved for addresses that made few of the recent attempts.
const RESERVED_CONNECTIONS: usize = 32;
const FEW_ATTEMPTS: usize = 4;
const ATTEMPTS_REMEMBERED: usize = 128;

#[derive(Default)]
pub(crate) struct ConnectionLimiter {
    /// The handshakes under way, the oldest first. Dropping a sender cancels its handshake.
    handshakes: VecDeque<(IpAddr, oneshot::Sender<()>)>,
    recent: VecDeque<IpAddr>,
}

impl ConnectionLimiter {
    pub(crate) fn is_under_load(&mut self, connections: usize) -> bool {
        self.handshakes.retain(|(_, place)| !place.is_closed());
        self.handshakes.len() >= MAX_HANDSHAKES / 2 || connections >= MAX_CONNECTIONS / 2
    }

    /// Admits a handshake, and returns the channel that cancels it. To make room, the oldest handshake of the address
    /// that has the most is cancelled.
    pub(crate) fn admit(&mut self, address: IpAddr, connections: usize) -> Option<oneshot::Receiver<()>> {
        let is_frequent = self.recent.iter().filter(|known| **known == address).count() >= FEW_ATTEMPTS;
        let limit = if is_frequent { MAX_CONNECTIONS - RESERVED_CONNECTIONS } else { MAX_CONNECTIONS };
        if connections >= limit {
            return None;
        }
        self.recent.push_back(address);
        self.recent.drain(..self.recent.len().saturating_sub(ATTEMPTS_REMEMBERED));
        if self.handshakes.len() >= MAX_HANDSHAKES {
            let places =
                |index: &usize| self.handshakes.iter().filter(|(it, _)| *it == self.handshakes[*index].0).count();
            let oldest_of_most = (0..self.handshakes.len()).rev().max_by_key(places)?;
            self.handshakes.remove(oldest_of_most);
        }
        let (place, evicted) = oneshot::channel();
        self.handshakes.push_back((address, place));
        Some(evicted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_address_evicts_only_its_own_and_leaves_places_for_others() {
        let (mut limiter, [flood, viewer]) =
            (ConnectionLimiter::default(), [[10, 0, 0, 1], [10, 0, 0, 2]].map(IpAddr::from));
        let mut good = limiter.admit(viewer, 0).unwrap();
        let mut strangers: Vec<_> = (1..1000).map_while(|connections| limiter.admit(flood, connections)).collect();
        let is_waiting =
            |place: &mut oneshot::Receiver<()>| place.try_recv() == Err(oneshot::error::TryRecvError::Empty);

        assert_eq!(strangers.len(), MAX_CONNECTIONS - RESERVED_CONNECTIONS - 1);
        assert_eq!(strangers.iter_mut().position(is_waiting), Some(strangers.len() - (MAX_HANDSHAKES - 1)));
        assert!(is_waiting(&mut good));
        assert!(
            limiter.admit(viewer, MAX_CONNECTIONS - 1).is_some() && limiter.admit(viewer, MAX_CONNECTIONS).is_none()
        );
    }
}
