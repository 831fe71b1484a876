//! One attempt after another to be let in by the agent that a ticket names.

use std::time::{Duration, Instant};

use quinn::{Connection, Endpoint, RecvStream};
use tegralens_protocol::{DecodeError, Frame, FrameSplitter, Payload};

use crate::error::broken;
use crate::handshake::{Hello, Welcome};
use crate::race::{self, Winner};
use crate::{Close, LinkError, Start, Ticket};

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A welcome and a board frame take a few hundred bytes.
const MAX_GREETING_BYTES: usize = 64 << 10;

pub(crate) struct Dialer {
    /// With what the last connection has taught.
    pub(crate) ticket: Ticket,
    /// Of the last connection.
    address: String,
    endpoint: Option<Endpoint>,
    last_search: Option<Instant>,
}

impl Dialer {
    pub(crate) fn new(ticket: Ticket) -> Self {
        Self { ticket, address: String::new(), endpoint: None, last_search: None }
    }

    /// Gives the agent's welcome and its `Board` frame.
    pub(crate) async fn dial(&mut self, start: Start) -> Result<(Connection, Welcome, Frame), LinkError> {
        let Winner { endpoint, connection, address } = race::run(&self.ticket, &mut self.last_search).await?;
        (self.endpoint, self.address) = (Some(endpoint), address);
        let greeting = async {
            let mut answer = ask(&connection, &Hello { secret: self.ticket.secret, start }).await?;
            let mut greeting = FrameSplitter::default();
            greeting.push(&answer.read_to_end(MAX_GREETING_BYTES).await.map_err(broken)?);
            let (welcome, board) =
                greeting.pop()?.zip(greeting.pop()?).ok_or(DecodeError::Malformed("the welcome is cut"))?;
            Ok((Welcome::from_frame(&welcome)?, board))
        };
        let (welcome, board) = greeting.await.map_err(|error| self.give_up(&connection, error))?;
        self.ticket.announces = welcome.announces;
        self.ticket.learn(self.address.clone());
        Ok((connection, welcome, board))
    }

    /// Ends a connection on which `error` happened, and gives the cause behind that.
    pub(crate) fn give_up(&self, connection: &Connection, error: LinkError) -> LinkError {
        match connection.close_reason() {
            Some(reason) if !matches!(error, LinkError::Malformed(_)) => LinkError::of(reason, self.address.clone()),
            _ => {
                connection.close(Close::Malformed.code(), b"");
                error
            }
        }
    }

    /// Frees the viewer's place at once.
    pub(crate) async fn say_goodbye(&mut self) {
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
