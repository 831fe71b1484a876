//! The agent's end. A [`Caller`] has no way to be sent anything: only the right secret turns it into a [`Viewer`].

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tegralens_protocol::{Frame, Log, Payload, Position, SetTracing};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::handshake::{Hello, Welcome};
use crate::runtime::QuietRuntime;
use crate::{Close, Identity, Secret, Start, tls};

/// Each holds some tens of KiB for at most the idle timeout.
const MAX_CALLERS: usize = 32;

/// A hello or an order takes under 100 bytes.
const MAX_REQUEST_BYTES: usize = 1024;

/// A bound UDP port. It needs a tokio runtime.
pub struct Listener {
    endpoint: quinn::Endpoint,
    caller_places: Arc<Semaphore>,
}

impl Listener {
    /// Binds `address`.
    pub fn bind(address: SocketAddr, identity: &Identity) -> io::Result<Self> {
        let (server, socket) = (tls::server_config(identity)?, std::net::UdpSocket::bind(address)?);
        let endpoint = quinn::Endpoint::new(Default::default(), Some(server), socket, Arc::new(QuietRuntime))?;
        Ok(Self { endpoint, caller_places: Arc::new(Semaphore::new(MAX_CALLERS)) })
    }

    /// The address with the port that was really given.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// The next caller, until the listener is closed.
    pub async fn accept(&self) -> Option<Caller> {
        loop {
            let incoming = self.endpoint.accept().await?;
            let is_crowded = self.caller_places.available_permits() < MAX_CALLERS / 2;
            if is_crowded && !incoming.remote_address_validated() {
                // Forged sender addresses cannot answer this, so they never take the last places.
                drop(incoming.retry());
            } else if let Ok(place) = Arc::clone(&self.caller_places).try_acquire_owned() {
                return Some(Caller { incoming, _place: place });
            } else {
                incoming.refuse();
            }
        }
    }

    /// Tells every viewer that the agent is going, so that none has to wait for a timeout.
    pub async fn close(&self) {
        self.endpoint.close(Close::Leaving.code(), b"");
        drop(timeout(Duration::from_millis(300), self.endpoint.wait_idle()).await);
    }
}

/// Someone who has not yet shown the secret.
pub struct Caller {
    incoming: quinn::Incoming,
    _place: OwnedSemaphorePermit,
}

impl Caller {
    /// Completes the handshake. Anything but a timely hello with `secret` ends this one connection.
    pub async fn authenticate(self, secret: Secret) -> Option<Viewer> {
        let handshake = async {
            let connection = self.incoming.await.ok()?;
            let (answer, mut question) = connection.accept_bi().await.ok()?;
            let bytes = question.read_to_end(MAX_REQUEST_BYTES).await.unwrap_or_default();
            let refusal = match Frame::from_bytes(&bytes).and_then(|frame| Hello::from_frame(&frame)) {
                Ok(hello) if hello.secret == secret => {
                    return Some(Viewer { connection, answer: Some(answer), start: hello.start });
                }
                Ok(_) => Close::WrongSecret,
                Err(_) => Close::Malformed,
            };
            connection.close(refusal.code(), b"");
            None
        };
        timeout(tls::IDLE_TIMEOUT, handshake).await.ok()?
    }
}

/// A viewer that knows the secret.
pub struct Viewer {
    connection: quinn::Connection,
    answer: Option<quinn::SendStream>,
    /// Where it wants to start.
    pub start: Start,
}

impl Viewer {
    /// Says where the streams start, and opens one for each of [`Log::ALL`].
    pub async fn welcome(
        &mut self,
        run_id: u64,
        positions: [Position; 2],
        board: &Frame,
    ) -> io::Result<[FrameSender; 2]> {
        let welcome = Welcome { run_id, positions }.to_frame(board.time_ns()).map_err(io::Error::other)?;
        // Dropped when done, since a viewer may have only one two-way stream at a time.
        let mut answer = self.answer.take().ok_or(io::ErrorKind::AlreadyExists)?;
        answer.write_all(&[welcome.as_bytes(), board.as_bytes()].concat()).await?;
        answer.finish()?;
        let streams = [self.connection.open_uni().await?, self.connection.open_uni().await?];
        streams[Log::Readings as usize].set_priority(1)?;
        Ok(streams.map(FrameSender))
    }

    /// The next change of the tracing mode that it asks for, until the connection has ended.
    pub async fn next_order(&self) -> Option<SetTracing> {
        loop {
            let (_, mut request) = self.connection.accept_bi().await.ok()?;
            let bytes = request.read_to_end(MAX_REQUEST_BYTES).await.unwrap_or_default();
            // Anything else is from a later viewer.
            if let Ok(order) = Frame::from_bytes(&bytes).and_then(|frame| SetTracing::from_frame(&frame)) {
                return Some(order);
            }
        }
    }

    /// Ends the connection.
    pub fn close(&self, reason: Close) {
        self.connection.close(reason.code(), b"");
    }
}

/// The stream of one log.
pub struct FrameSender(pub(crate) quinn::SendStream);

impl FrameSender {
    /// Waits while the viewer is behind.
    pub async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        Ok(self.0.write_all(frame.as_bytes()).await?)
    }
}
