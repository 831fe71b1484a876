//! The agent's end. A [`Caller`] has no way to be sent anything: only the right secret turns it into a [`Viewer`].

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tegralens_protocol::{Frame, Log, Payload, Position};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::door::Door;
use crate::handshake::{Hello, Welcome};
use crate::runtime::QuietRuntime;
use crate::{Close, Identity, Request, Secret, Start, tls};

/// A hello or a request takes under 100 bytes.
const MAX_REQUEST_BYTES: usize = 1024;

/// Above that of kernels, which is 0.
const READINGS_PRIORITY: i32 = 1;

/// A backlog of readings must hold up neither the welcome nor a preview.
const ANSWER_PRIORITY: i32 = 2;

/// A bound UDP port. It needs a tokio runtime.
pub struct Listener {
    endpoint: quinn::Endpoint,
    door: Mutex<Door>,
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
        let endpoint = quinn::Endpoint::new(Default::default(), Some(server), socket.into(), Arc::new(QuietRuntime))?;
        Ok(Self { endpoint, door: Mutex::default() })
    }

    /// The address with the port that was really given.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// The next caller, until the listener is closed.
    pub async fn accept(&self) -> Option<Caller> {
        loop {
            let incoming = self.endpoint.accept().await?;
            let connections = self.endpoint.open_connections();
            let mut door = self.door.lock().unwrap_or_else(PoisonError::into_inner);
            if door.is_crowded(connections) && !incoming.remote_address_validated() {
                // Forged sender addresses cannot answer this, so they never take the last places.
                drop(incoming.retry());
            } else if let Some(evicted) = door.admit(incoming.remote_address().ip(), connections) {
                return Some(Caller { incoming, evicted });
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
    evicted: oneshot::Receiver<()>,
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
    /// Where it wants to start.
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
        // Dropped when done, since a viewer may have only two two-way streams at a time.
        let mut answer = self.answer.take().ok_or(io::ErrorKind::AlreadyExists)?;
        answer.set_priority(ANSWER_PRIORITY)?;
        answer.write_all(&[welcome.as_bytes(), board.as_bytes()].concat()).await?;
        answer.finish()?;
        let streams = [self.connection.open_uni().await?, self.connection.open_uni().await?];
        streams[Log::Readings as usize].set_priority(READINGS_PRIORITY)?;
        Ok(streams.map(FrameSender))
    }

    /// Its next request and the stream for the answer, until the connection has ended.
    pub async fn next_request(&self) -> Option<(Request, FrameSender)> {
        loop {
            let (answer, mut question) = self.connection.accept_bi().await.ok()?;
            let bytes = question.read_to_end(MAX_REQUEST_BYTES).await.unwrap_or_default();
            // Anything else is from a later viewer.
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
    /// Waits while the viewer is behind.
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

    /// As [`send`](Self::send), for a piece of a file.
    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        Ok(self.0.write_all(bytes).await?)
    }
}
