//! The viewer's end: connects, hands over frames, and after a break resumes where it was.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use quinn::{Connection, ConnectionError, Endpoint, RecvStream};
use tegralens_protocol::{DecodeError, Frame, FrameSplitter, Payload, SetTracing};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::handshake::{Hello, Welcome};
use crate::tls::{self, PinnedKey};
use crate::{Close, Start, Ticket};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A welcome and a board frame take a few hundred bytes.
const MAX_ANSWER_BYTES: usize = 64 << 10;

const MAX_WAITING_ORDERS: usize = 16;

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
        "no answer from {0}. Check that the board is reachable, that `tegralens-agent serve` runs on it, \
         and that no firewall blocks that UDP port"
    )]
    Unreachable(String),
    /// Final. The secret was not sent.
    #[error(
        "the agent at {0} has another key than the ticket names: it is another board, or was set up anew. \
         If you expected that, get a new ticket with `tegralens-agent ticket` on the board"
    )]
    AnotherKey(String),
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
    #[error("the agent was stopped. Start it again with `tegralens-agent serve`")]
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
}

/// What a [`Subscription`] reports.
#[derive(Debug)]
pub enum Event {
    /// The agent let the viewer in. The next event is its `Board` frame, with the board's present time.
    Connected,
    /// The next frame of one of the logs.
    Frame(Frame),
    /// An attempt failed or the connection ended. Another attempt follows unless the error is final.
    Disconnected(LinkError),
}

/// A connection that mends itself, on a thread of its own. Dropping it says goodbye and ends the thread.
pub struct Subscription {
    orders: mpsc::Sender<SetTracing>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Subscription {
    /// Starts connecting. While `handle` is busy, frames wait in the agent's history, not here.
    pub fn start(ticket: Ticket, start: Start, handle: impl FnMut(Event) + Send + 'static) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let (orders, mut waiting_orders) = mpsc::channel(MAX_WAITING_ORDERS);
        let mut follower = Follower { ticket, start, handle, endpoint: None, attempts: 0 };
        let thread = std::thread::Builder::new().name("link".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = follower.follow(&mut waiting_orders) => {}
                    _ = stopped => {}
                }
                if let Some(endpoint) = follower.endpoint {
                    endpoint.close(Close::Leaving.code(), b"");
                    drop(timeout(Duration::from_millis(100), endpoint.wait_idle()).await);
                }
            });
            // A name lookup cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
        })?;
        Ok(Self { orders, stop: Some(stop), thread: Some(thread) })
    }

    /// Asks for another tracing mode. Only the next `Source` frames tell whether it came about: a request that finds no
    /// connection is dropped, so that it cannot take effect hours later.
    pub fn set_tracing(&self, order: SetTracing) {
        let _ = self.orders.try_send(order);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        drop(self.stop.take());
        drop(self.thread.take().map(JoinHandle::join));
    }
}

struct Follower<H> {
    ticket: Ticket,
    /// Kept just after the last frame that was handed over.
    start: Start,
    handle: H,
    endpoint: Option<Endpoint>,
    attempts: usize,
}

impl<H: FnMut(Event)> Follower<H> {
    async fn follow(&mut self, orders: &mut mpsc::Receiver<SetTracing>) {
        loop {
            let error = match self.connect().await {
                Ok(connection) => self.receive_until_error(&connection, orders).await,
                Err(error) => error,
            };
            let is_final = error.is_final();
            (self.handle)(Event::Disconnected(error));
            if is_final {
                return;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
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
            Err(error) => Err(self.explain(error)),
        }
    }

    async fn receive_until_error(
        &mut self,
        connection: &Connection,
        orders: &mut mpsc::Receiver<SetTracing>,
    ) -> LinkError {
        while orders.try_recv().is_ok() {}
        let Err(error) = tokio::select! {
            // First, so that the hello takes the first stream.
            biased;
            ended = self.receive(connection) => ended,
            ended = send_orders(connection, orders) => ended,
        };
        match connection.close_reason() {
            Some(reason) if !matches!(error, LinkError::Malformed(_)) => self.explain(reason),
            _ => {
                connection.close(Close::Malformed.code(), b"");
                error
            }
        }
    }

    async fn receive(&mut self, connection: &Connection) -> Result<std::convert::Infallible, LinkError> {
        let mut answer = ask(connection, &Hello { secret: self.ticket.secret, start: self.start }).await?;
        let mut greeting = FrameSplitter::default();
        greeting.push(&answer.read_to_end(MAX_ANSWER_BYTES).await.map_err(broken)?);
        let (welcome, board) =
            greeting.pop()?.zip(greeting.pop()?).ok_or(DecodeError::Malformed("the welcome is cut"))?;
        let Welcome { run_id, positions } = Welcome::from_frame(&welcome)?;
        self.start = Start::Resume { run_id, positions };
        self.attempts -= 1;
        (self.handle)(Event::Connected);
        (self.handle)(Event::Frame(board));

        // QUIC shows a stream only once it has data, which the second may not have for hours.
        let mut readings = LogStream::default();
        let mut activity = LogStream::default();
        readings.stream = Some(connection.accept_uni().await.map_err(broken)?);
        loop {
            let splitter = tokio::select! {
                biased;
                filled = readings.fill(connection) => filled.map(|()| &mut readings.splitter)?,
                filled = activity.fill(connection) => filled.map(|()| &mut activity.splitter)?,
            };
            while let Some(frame) = splitter.pop()? {
                if let (Start::Resume { positions, .. }, Some(position)) = (&mut self.start, frame.position()) {
                    positions[frame.log() as usize] = position;
                }
                (self.handle)(Event::Frame(frame));
            }
            // Lets the connection acknowledge and take in readings while a backlog of kernels is worked off.
            tokio::task::yield_now().await;
        }
    }

    fn explain(&self, error: ConnectionError) -> LinkError {
        let address = self.ticket.address.clone();
        match error {
            ConnectionError::TimedOut => LinkError::Unreachable(address),
            ConnectionError::ApplicationClosed(close) => match close.error_code {
                code if code == Close::WrongSecret.code() => LinkError::WrongSecret,
                code if code == Close::Busy.code() => LinkError::Busy,
                code if code == Close::Malformed.code() => LinkError::Incompatible(address),
                _ => LinkError::AgentStopped,
            },
            ConnectionError::ConnectionClosed(close) => match u64::from(close.error_code) {
                // The range in which QUIC carries TLS alerts.
                0x100..0x200 => LinkError::Incompatible(address),
                _ if close.error_code == quinn::TransportErrorCode::CONNECTION_REFUSED => LinkError::Busy,
                _ => broken(close.error_code),
            },
            ConnectionError::VersionMismatch => LinkError::Incompatible(address),
            other => broken(other),
        }
    }
}

async fn ask(connection: &Connection, request: &impl Payload) -> Result<RecvStream, LinkError> {
    let (mut question, answer) = connection.open_bi().await.map_err(broken)?;
    question.write_all(request.to_frame(0).map_err(broken)?.as_bytes()).await.map_err(broken)?;
    question.finish().map_err(broken)?;
    Ok(answer)
}

async fn send_orders(
    connection: &Connection,
    orders: &mut mpsc::Receiver<SetTracing>,
) -> Result<std::convert::Infallible, LinkError> {
    while let Some(order) = orders.recv().await {
        ask(connection, &order).await?;
    }
    std::future::pending().await
}

#[derive(Default)]
struct LogStream {
    stream: Option<RecvStream>,
    splitter: FrameSplitter,
}

impl LogStream {
    /// Moves the next bytes into the splitter. Nothing is lost if it is cancelled.
    async fn fill(&mut self, connection: &Connection) -> Result<(), LinkError> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self.stream.insert(connection.accept_uni().await.map_err(broken)?),
        };
        let mut buffer = [0; 32 << 10];
        let read_bytes = stream.read(&mut buffer).await.map_err(broken)?.ok_or(LinkError::AgentStopped)?;
        self.splitter.push(&buffer[..read_bytes]);
        Ok(())
    }
}

fn broken(error: impl std::fmt::Display) -> LinkError {
    LinkError::Broken(tegralens_protocol::text::printable(&error.to_string()))
}

#[cfg(test)]
#[path = "viewer_tests.rs"]
mod tests;
