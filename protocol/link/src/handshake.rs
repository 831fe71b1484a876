//! What is said once TLS has proved the agent's key.
//!
//! 1. The viewer opens a two-way stream, sends [`Hello`] and ends its side.
//! 2. The agent checks the secret. Until then it has sent nothing but TLS.
//! 3. The agent answers with [`Welcome`] and a `Board` frame, and ends its side.
//! 4. The agent opens a one-way stream for each log.
//! 5. The viewer may make [`requests`](crate::requests), two at a time.

use bincode::{Decode, Encode};
use tegralens_protocol::{Kind, Payload, Position};

use crate::identity::Secret;

/// The protocol's major version, agreed within TLS.
pub(crate) const ALPN: &[u8] = b"tegralens/1";

/// Where in the agent's history a viewer wants to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Start {
    /// Start with all that the agent still has.
    Oldest,
    /// Start with the segments that are open now.
    Now,
    /// Resume where an earlier connection broke off, or with the oldest wire frame if the agent has restarted since.
    Resume {
        /// The run that the positions belong to.
        run_id: u64,
        /// The last wire frame received of each log.
        positions: [Position; 2],
    },
    /// Send no logs, because the viewer only makes requests.
    Never,
}

#[derive(Encode, Decode)]
pub(crate) struct Hello {
    pub(crate) secret: Secret,
    pub(crate) start: Start,
}

#[derive(Encode, Decode)]
pub(crate) struct Welcome {
    pub(crate) run_id: u64,
    /// Each log's stream starts just after these.
    pub(crate) positions: [Position; 2],
    /// Whether the agent can be found by mDNS.
    pub(crate) announces: bool,
}

impl Payload for Hello {
    const KIND: Kind = Kind::HELLO;
}

impl Payload for Welcome {
    const KIND: Kind = Kind::WELCOME;
}

/// Why a connection was closed: its QUIC application error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Close {
    /// The peer is going away.
    Leaving = 0,
    /// The secret is wrong, or has been rotated.
    WrongSecret = 1,
    /// A wire frame could not be read.
    Malformed = 2,
    /// The agent has as many viewers as it takes.
    Busy = 3,
}

impl Close {
    pub(crate) fn code(self) -> quinn::VarInt {
        quinn::VarInt::from_u32(self as u32)
    }
}
