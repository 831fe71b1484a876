//! Which callers get to try their secret. A crowd without it must neither keep a viewer out nor fill the memory.

use std::collections::VecDeque;
use std::net::IpAddr;

use tokio::sync::oneshot;

/// Each holds some tens of KiB for at most the idle timeout.
const MAX_CALLERS: usize = 32;

/// With viewers, and with those that are closed and linger for three round trips.
const MAX_CONNECTIONS: usize = 160;

/// The last places are for addresses that have not called so often among the last callers.
const RESERVED_CONNECTIONS: usize = 32;
const FEW_CALLS: usize = 4;
const CALLERS_REMEMBERED: usize = 128;

#[derive(Default)]
pub(crate) struct Door {
    /// The oldest first. Dropping the sender ends that handshake.
    callers: VecDeque<(IpAddr, oneshot::Sender<()>)>,
    recent: VecDeque<IpAddr>,
}

impl Door {
    pub(crate) fn is_crowded(&mut self, connections: usize) -> bool {
        self.callers.retain(|(_, place)| !place.is_closed());
        self.callers.len() >= MAX_CALLERS / 2 || connections >= MAX_CONNECTIONS / 2
    }

    /// Gives what ends the handshake when it must make room: the oldest one of the address that has the most goes.
    pub(crate) fn admit(&mut self, address: IpAddr, connections: usize) -> Option<oneshot::Receiver<()>> {
        let is_frequent = self.recent.iter().filter(|known| **known == address).count() >= FEW_CALLS;
        if connections + if is_frequent { RESERVED_CONNECTIONS } else { 0 } >= MAX_CONNECTIONS {
            return None;
        }
        self.recent.push_back(address);
        self.recent.drain(..self.recent.len().saturating_sub(CALLERS_REMEMBERED));
        if self.callers.len() >= MAX_CALLERS {
            let places = |index: &usize| self.callers.iter().filter(|(it, _)| *it == self.callers[*index].0).count();
            let oldest_of_most = (0..self.callers.len()).rev().max_by_key(places)?;
            self.callers.remove(oldest_of_most);
        }
        let (place, evicted) = oneshot::channel();
        self.callers.push_back((address, place));
        Some(evicted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_address_evicts_only_its_own_and_leaves_places_for_others() {
        let (mut door, [flood, viewer]) = (Door::default(), [[10, 0, 0, 1], [10, 0, 0, 2]].map(IpAddr::from));
        let mut good = door.admit(viewer, 0).unwrap();
        let mut strangers: Vec<_> = (1..1000).map_while(|connections| door.admit(flood, connections)).collect();
        let is_waiting =
            |place: &mut oneshot::Receiver<()>| place.try_recv() == Err(oneshot::error::TryRecvError::Empty);

        assert_eq!(strangers.len(), MAX_CONNECTIONS - RESERVED_CONNECTIONS - 1);
        assert_eq!(strangers.iter_mut().position(is_waiting), Some(strangers.len() - (MAX_CALLERS - 1)));
        assert!(is_waiting(&mut good));
        assert!(door.admit(viewer, MAX_CONNECTIONS - 1).is_some() && door.admit(viewer, MAX_CONNECTIONS).is_none());
    }
}
