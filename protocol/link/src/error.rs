//! Why a viewer has no connection.

use quinn::ConnectionError;
use tegralens_protocol::DecodeError;

use crate::Close;

/// Why there is no connection. Each message names the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// Tried again.
    #[error(
        "cannot find the address of {0}. Check the host name in the ticket, or put the board's IP address in its place"
    )]
    UnknownHost(String),
    /// Tried again.
    #[error(
        "no answer from {0}. Check that the board is reachable, that the agent runs on it, \
         and that no firewall blocks that UDP port"
    )]
    Unreachable(String),
    /// Final. The secret was not sent.
    #[error(
        "the agent at {0} has another key than the ticket names: it is another board, or was set up anew. \
         If you expected that, get a new ticket with `tegralens-agent ticket` on the board"
    )]
    AnotherKey(String),
    /// Tried again: what would be final was met at one address, but the board may be at another.
    #[error(transparent)]
    Inconclusive(Box<LinkError>),
    /// Final.
    #[error(
        "the agent refused the ticket: it has been rotated. Get the current one with `tegralens-agent ticket` on the board"
    )]
    WrongSecret,
    /// Final.
    #[error(
        "what answers at {0} does not speak this version of tegralens. Check the port, and use one release at both ends"
    )]
    Incompatible(String),
    /// Tried again.
    #[error("the agent has as many viewers as it takes. Close another window or recorder")]
    Busy,
    /// Tried again.
    #[error("the agent was stopped. Start its service again, or `tegralens-agent serve`")]
    AgentStopped,
    /// Tried again.
    #[error("the agent sent what cannot be read ({0}). Use one release at both ends")]
    Malformed(#[from] DecodeError),
    /// Tried again.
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
                // The range in which QUIC carries TLS alerts.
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
    LinkError::Broken(tegralens_protocol::text::printable(&error.to_string()))
}
