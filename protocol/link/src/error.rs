//! Why a viewer has no connection.

use quinn::ConnectionError;
use tegralens_protocol::DecodeError;

use crate::handshake::Close;

/// Why there is no connection. Each message names the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The host name did not resolve. The viewer tries again.
    #[error(
        "cannot find the address of {0}. Check the host name in the ticket, or put the board's IP address in its place"
    )]
    UnknownHost(String),
    /// Nothing answered. The viewer tries again.
    #[error(
        "no answer from {0}. Check that the board is reachable, that the agent runs on it, \
         and that no firewall blocks that UDP port"
    )]
    Unreachable(String),
    /// The agent proved another key. The secret was not sent, and the viewer gives up.
    #[error(
        "the agent at {0} has another key than the ticket names: it is another board, or was set up anew. \
         If you expected that, get a new ticket with `tegralens-agent ticket` on the board"
    )]
    AnotherKey(String),
    /// A final error came from one address, but the board may be at another. The viewer tries again.
    #[error(transparent)]
    Inconclusive(Box<LinkError>),
    /// The secret is no longer valid. The viewer gives up.
    #[error(
        "the agent refused the ticket: it has been rotated. Get the current one with `tegralens-agent ticket` on the board"
    )]
    WrongSecret,
    /// The peer speaks another protocol. The viewer gives up.
    #[error(
        "what answers at {0} does not speak this version of tegralens. Check the port, and use one release at both ends"
    )]
    Incompatible(String),
    /// The agent has no room for another viewer. The viewer tries again.
    #[error("the agent has as many viewers as it takes. Close another window or recorder")]
    Busy,
    /// The agent closed the connection. The viewer tries again.
    #[error("the agent was stopped. Start its service again, or `tegralens-agent serve`")]
    AgentStopped,
    /// A wire frame could not be decoded. The viewer tries again.
    #[error("the agent sent what cannot be read ({0}). Use one release at both ends")]
    Malformed(#[from] DecodeError),
    /// The transport failed. The viewer tries again.
    #[error("the connection failed: {0}. Check the network")]
    Broken(String),
}

impl LinkError {
    /// Whether trying again with the same ticket is pointless.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::AnotherKey(_) | Self::WrongSecret | Self::Incompatible(_))
    }

    pub(crate) fn of(error: ConnectionError, address: String) -> Self {
        match error {
            ConnectionError::TimedOut => Self::Unreachable(address),
            ConnectionError::ApplicationClosed(close) => match close.error_code {
                code if code == Close::WrongSecret.code() => Self::WrongSecret,
                code if code == Close::Busy.code() => Self::Busy,
                code if code == Close::Malformed.code() => Self::Incompatible(address),
                _ => Self::AgentStopped,
            },
            ConnectionError::ConnectionClosed(close) => match u64::from(close.error_code) {
                // QUIC carries TLS alerts in this range of codes.
                0x100..0x200 => Self::Incompatible(address),
                _ if close.error_code == quinn::TransportErrorCode::CONNECTION_REFUSED => Self::Busy,
                _ => broken(close.error_code),
            },
            ConnectionError::VersionMismatch => Self::Incompatible(address),
            other => broken(other),
        }
    }
}

pub(crate) fn broken(error: impl std::fmt::Display) -> LinkError {
    LinkError::Broken(tegralens_common::text::printable(&error.to_string()))
}
