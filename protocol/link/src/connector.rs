//! Connects to the agent that a ticket names and authenticates. The caller decides when to try again.

use std::time::{Duration, Instant};

use quinn::{Connection, Endpoint, RecvStream};
use tegralens_protocol::{DecodeError, Frame, FrameSplitter, Payload};

use crate::address_race::{self, Connected};
use crate::error::{LinkError, broken};
use crate::handshake::{Close, Hello, Start, Welcome};
use crate::ticket::Ticket;

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A welcome and a board wire frame take a few hundred bytes.
const MAX_GREETING_BYTES: usize = 64 << 10;

pub(crate) struct Connector {
    /// The ticket, with what the last connection added to it.
    pub(crate) ticket: Ticket,
    /// The address of the last connection.
    address: String,
    endpoint: Option<Endpoint>,
    last_search: Option<Instant>,
}

impl Connector {
    pub(crate) fn new(ticket: Ticket) -> Self {
        Self { ticket, address: String::new(), endpoint: None, last_search: None }
    }

    /// Connects, sends the secret, and returns the connection with the agent's welcome and its `Board` wire frame.
    pub(crate) async fn connect(&mut self, start: Start) -> Result<(Connection, Welcome, Frame), LinkError> {
        let Connected { endpoint, connection, address } =
            address_race::run(&self.ticket, &mut self.last_search).await?;
        (self.endpoint, self.address) = (Some(endpoint), address);
        let greeting = async {
            let mut answer = ask(&connection, &Hello { secret: self.ticket.secret, start }).await?;
            let mut greeting = FrameSplitter::default();
            greeting.push(&answer.read_to_end(MAX_GREETING_BYTES).await.map_err(broken)?);
            let (welcome, board) =
                greeting.pop()?.zip(greeting.pop()?).ok_or(DecodeError::Malformed("the welcome is cut"))?;
            Ok((Welcome::from_frame(&welcome)?, board))
        };
        let (welcome, board) = greeting.await.map_err(|error| self.close_after(&connection, error))?;
        self.ticket.announces = welcome.announces;
        self.ticket.learn(self.address.clone());
        Ok((connection, welcome, board))
    }

    /// Closes a connection on which `error` happened. If the agent closed it first, the agent's reason is the better
    /// error.
    pub(crate) fn close_after(&self, connection: &Connection, error: LinkError) -> LinkError {
        match connection.close_reason() {
            Some(reason) if !matches!(error, LinkError::Malformed(_)) => LinkError::of(reason, self.address.clone()),
            _ => {
                connection.close(Close::Malformed.code(), b"");
                error
            }
        }
    }

    /// Closes the connection, so that the agent can accept another viewer without waiting for a timeout.
    pub(crate) async fn disconnect(&mut self) {
        if let Some(endpoint) = self.endpoint.take() {
            endpoint.close(Close::Leaving.code(), b"");
            drop(tokio::time::timeout(Duration::from_millis(100), endpoint.wait_idle()).await);
        }
    }
}

pub(crate) async fn ask(connection: &Connection, request: &impl Payload) -> Result<RecvStream, LinkError> {
    let (mut question, answer) = connection.open_bi().await.map_err(broken)?;
    question.write_all(request.to_frame(0).map_err(broken)?.as_bytes()).await.map_err(broken)?;
    question.finish().map_err(broken)?;
    Ok(answer)
}
