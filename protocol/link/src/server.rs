//! The agent's end of the link. Nothing can be sent to a [`UnverifiedClient`]: only the right secret turns it into a
//! [`Viewer`].

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tegralens_protocol::{Frame, Log, Payload, Position};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::connection_limiter::ConnectionLimiter;
use crate::handshake::{Close, Hello, Start, Welcome};
use crate::identity::{Identity, Secret};
use crate::requests::Request;
use crate::runtime::LazyTimerRuntime;
use crate::tls;

/// A hello or a request takes under 100 bytes.
const MAX_HELLO_BYTES: usize = 1024;

/// The longest request is a watcher's figures.
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// Readings are sent before kernels, whose priority is 0.
const READINGS_PRIORITY: i32 = 1;

/// A backlog of readings must hold up neither the welcome nor a preview.
const ANSWER_PRIORITY: i32 = 2;

/// A bound UDP port. It needs a tokio runtime.
pub struct Listener {
    endpoint: quinn::Endpoint,
    limiter: Mutex<ConnectionLimiter>,
}

impl Listener {
    /// Binds `address`. `[::]` takes IPv4 too, whatever the system's default.
    pub fn bind(address: SocketAddr, identity: &Identity) -> io::Result<Self> {
        let socket = socket2::Socket::new(socket2::Domain::for_address(address), socket2::Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        let server = tls::server_config(identity)?;
        let endpoint =
            quinn::Endpoint::new(Default::default(), Some(server), socket.into(), Arc::new(LazyTimerRuntime))?;
        Ok(Self { endpoint, limiter: Mutex::default() })
    }

    /// The address with the port that was really given.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// Waits for the next client. Returns `None` once the listener is closed.
    pub async fn accept(&self) -> Option<UnverifiedClient> {
        loop {
            let incoming = self.endpoint.accept().await?;
            let connections = self.endpoint.open_connections();
            let mut limiter = self.limiter.lock().unwrap_or_else(PoisonError::into_inner);
            if limiter.is_under_load(connections) && !incoming.remote_address_validated() {
                // A client with a forged address cannot answer a retry, so it never takes one of the last connections.
                drop(incoming.retry());
            } else if let Some(evicted) = limiter.admit(incoming.remote_address().ip(), connections) {
                return Some(UnverifiedClient { incoming, evicted });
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

/// A client that has not yet sent the secret.
pub struct UnverifiedClient {
    incoming: quinn::Incoming,
    evicted: oneshot::Receiver<()>,
}

impl UnverifiedClient {
    /// Completes the handshake. Anything but a timely hello with `secret` ends this one connection.
    pub async fn authenticate(self, secret: Secret) -> Option<Viewer> {
        let handshake = async {
            let connection = self.incoming.await.ok()?;
            let (answer, mut question) = connection.accept_bi().await.ok()?;
            let bytes = question.read_to_end(MAX_HELLO_BYTES).await.unwrap_or_default();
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
        tokio::select! {
            biased;
            ended = timeout(tls::IDLE_TIMEOUT, handshake) => ended.ok()?,
            _ = self.evicted => None,
        }
    }
}

/// A viewer that knows the secret.
pub struct Viewer {
    connection: quinn::Connection,
    answer: Option<quinn::SendStream>,
    /// Where in the history the viewer wants to start.
    pub start: Start,
}

impl Viewer {
    /// Says where the streams start and whether the agent `announces` itself, and opens one for each of [`Log::ALL`].
    pub async fn welcome(
        &mut self,
        run_id: u64,
        positions: [Position; 2],
        announces: bool,
        board: &Frame,
    ) -> io::Result<[FrameSender; 2]> {
        let welcome = Welcome { run_id, positions, announces }.to_frame(board.time_ns()).map_err(io::Error::other)?;
        // The stream is dropped after the welcome, since a viewer may have only two two-way streams at a time.
        let mut answer = self.answer.take().ok_or(io::ErrorKind::AlreadyExists)?;
        answer.set_priority(ANSWER_PRIORITY)?;
        answer.write_all(&[welcome.as_bytes(), board.as_bytes()].concat()).await?;
        answer.finish()?;
        let streams = [self.connection.open_uni().await?, self.connection.open_uni().await?];
        streams[Log::Readings as usize].set_priority(READINGS_PRIORITY)?;
        Ok(streams.map(FrameSender))
    }

    /// Waits for the viewer's next request, and returns it with the stream for the answer. Returns `None` once the
    /// connection has ended.
    pub async fn next_request(&self) -> Option<(Request, FrameSender)> {
        loop {
            let (answer, mut question) = self.connection.accept_bi().await.ok()?;
            let bytes = question.read_to_end(MAX_REQUEST_BYTES).await.unwrap_or_default();
            // A request that does not parse comes from a later release, and is ignored.
            if let Some(request) = Request::parse(&bytes) {
                // A stream that the viewer has stopped already fails at the first write.
                drop(answer.set_priority(ANSWER_PRIORITY));
                return Some((request, FrameSender(answer)));
            }
        }
    }

    /// Ends the connection.
    pub fn close(&self, reason: Close) {
        self.connection.close(reason.code(), b"");
    }
}

/// The stream of one log, or of one answer. Dropping it ends the stream after what was sent.
pub struct FrameSender(pub(crate) quinn::SendStream);

impl FrameSender {
    /// Sends a wire frame, and waits if the viewer is behind.
    pub async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        self.send_bytes(frame.as_bytes()).await
    }

    /// Says how far each log has come, as the answer to a request or as its end.
    pub async fn send_heads(
        &mut self,
        run_id: u64,
        positions: [Position; 2],
        announces: bool,
        now_ns: u64,
    ) -> io::Result<()> {
        self.send(&Welcome { run_id, positions, announces }.to_frame(now_ns).map_err(io::Error::other)?).await
    }

    /// Sends a piece of a file, and waits if the viewer is behind.
    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        Ok(self.0.write_all(bytes).await?)
    }
}
