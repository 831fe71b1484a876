//! One attempt after another to be let in by the agent that a ticket names.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, Endpoint, RecvStream};
use tegralens_protocol::{DecodeError, Frame, FrameSplitter, Payload};

use crate::error::broken;
use crate::handshake::{Hello, Welcome};
use crate::tls::{self, PinnedKey};
use crate::{Close, LinkError, Start, Ticket};

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A welcome and a board frame take a few hundred bytes.
const MAX_GREETING_BYTES: usize = 64 << 10;

pub(crate) struct Dialer {
    ticket: Ticket,
    endpoint: Option<Endpoint>,
    attempts: usize,
}

impl Dialer {
    pub(crate) fn new(ticket: Ticket) -> Self {
        Self { ticket, endpoint: None, attempts: 0 }
    }

    /// Gives the agent's welcome and its `Board` frame.
    pub(crate) async fn dial(&mut self, start: Start) -> Result<(Connection, Welcome, Frame), LinkError> {
        let connection = self.connect().await?;
        let greeting = async {
            let mut answer = ask(&connection, &Hello { secret: self.ticket.secret, start }).await?;
            let mut greeting = FrameSplitter::default();
            greeting.push(&answer.read_to_end(MAX_GREETING_BYTES).await.map_err(broken)?);
            let (welcome, board) =
                greeting.pop()?.zip(greeting.pop()?).ok_or(DecodeError::Malformed("the welcome is cut"))?;
            Ok((Welcome::from_frame(&welcome)?, board))
        };
        let (welcome, board) = greeting.await.map_err(|error| self.give_up(&connection, error))?;
        self.attempts -= 1;
        Ok((connection, welcome, board))
    }

    async fn connect(&mut self) -> Result<Connection, LinkError> {
        let name = &self.ticket.address;
        let mut addresses: Vec<_> = tokio::net::lookup_host(name).await.into_iter().flatten().collect();
        // IPv4 first, which is what agents listen on by default; later attempts go round the others.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let address = *addresses
            .get(self.attempts % addresses.len().max(1))
            .ok_or_else(|| LinkError::UnknownHost(name.clone()))?;
        self.attempts += 1;

        let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let endpoint = self.endpoint.insert(Endpoint::client(SocketAddr::new(any, 0)).map_err(broken)?);
        let pin = Arc::new(PinnedKey::new(self.ticket.fingerprint));
        let config = tls::client_config(Arc::clone(&pin)).map_err(broken)?;
        match endpoint.connect_with(config, address, "tegralens").map_err(broken)?.await {
            Ok(connection) => Ok(connection),
            Err(_) if pin.met_another_key() => Err(LinkError::AnotherKey(name.clone())),
            Err(error) => Err(LinkError::of(error, name.clone())),
        }
    }

    /// Ends a connection on which `error` happened, and gives the cause behind that.
    pub(crate) fn give_up(&self, connection: &Connection, error: LinkError) -> LinkError {
        match connection.close_reason() {
            Some(reason) if !matches!(error, LinkError::Malformed(_)) => {
                LinkError::of(reason, self.ticket.address.clone())
            }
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
