//! Sends wire frames to the agent or to `run`. It never waits: a listener that is absent or slow costs records, which
//! are counted.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use tegralens_common::probe_socket;
use tegralens_protocol::{FrameSplitter, Payload, ProbeStatus, SetCpuSampling, SetTracing, Tracing};

use super::outbox::{OutboxOwner, QueuedFrame, Route};
use crate::base::clock::monotonic_ns;
use crate::base::guard::lock;

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// Each route's socket, for a forked child to close. Relaxed ordering is enough: the child has one thread, and sees
/// memory as it was at the fork.
static OPEN_SOCKETS: [AtomicI32; 2] = [const { AtomicI32::new(-1) }; 2];

pub(crate) fn take_open_sockets() -> impl Iterator<Item = RawFd> {
    OPEN_SOCKETS.iter().map(|socket| socket.swap(-1, Ordering::Relaxed)).filter(|&socket| socket >= 0)
}

/// The last of each kind of request that has come.
#[derive(Default)]
pub(crate) struct Requests {
    pub(crate) tracing: Option<Tracing>,
    pub(crate) samples_cpu: Option<bool>,
}

pub(crate) struct FrameSender<O: 'static> {
    route: Route,
    /// It is locked only to move a wire frame, and never while a socket is used.
    outbox_owner: &'static std::sync::Mutex<O>,
    /// The sockets to try. They are worked out once, since the program may change its environment at any time, which is
    /// not safe beside a reader.
    sockets: Vec<PathBuf>,
    connection: Option<Connection>,
    next_attempt: Instant,
    /// Whether the last attempt found a listener with too many connections waiting.
    is_listener_busy: bool,
}

struct Connection {
    socket: OwnedFd,
    /// The wire frame that is being sent, and how many of its bytes are.
    in_flight: Option<(QueuedFrame, usize)>,
    requests: FrameSplitter,
}

impl<O: OutboxOwner> FrameSender<O> {
    pub(crate) fn new(route: Route, outbox_owner: &'static std::sync::Mutex<O>) -> Self {
        let sockets = match route {
            Route::Agent => probe_socket::candidates(rustix::process::geteuid().as_raw())
                .into_iter()
                .map(|directory| directory.join(probe_socket::FILE_NAME))
                .collect(),
            Route::Run => Vec::from_iter(std::env::var_os(probe_socket::RUN_SOCKET_VARIABLE).map(PathBuf::from)),
        };
        Self { route, outbox_owner, sockets, connection: None, next_attempt: Instant::now(), is_listener_busy: false }
    }

    /// Connects if there is no connection and an attempt is due. Returns whether that made a new connection.
    pub(crate) fn connect(&mut self, status: &ProbeStatus) -> bool {
        if self.connection.is_some() || Instant::now() < self.next_attempt {
            return false;
        }
        self.next_attempt = Instant::now() + RECONNECT_PAUSE;
        let uid = rustix::process::geteuid().as_raw();
        let trusted =
            self.sockets.iter().filter(|path| path.parent().is_some_and(|place| probe_socket::is_trusted(place, uid)));
        let answer = trusted.map(|path| connect(path)).find(|answer| answer.as_ref().err().is_none_or(is_transient));
        self.is_listener_busy = matches!(answer, Some(Err(_)));
        let Some(Ok(socket)) = answer else { return false };
        let Ok(frame) = status.to_frame(monotonic_ns()) else { return false };

        OPEN_SOCKETS[self.route as usize].store(socket.as_raw_fd(), Ordering::Relaxed);
        let in_flight = Some((QueuedFrame { frame, operations: 0 }, 0));
        self.connection = Some(Connection { socket, in_flight, requests: FrameSplitter::default() });
        let mut owner = lock(self.outbox_owner);
        owner.outbox().open(self.route);
        owner.seal();
        true
    }

    /// Sends what the socket takes now. Returns whether more is waiting for a listener that is connected.
    pub(crate) fn deliver(&mut self) -> bool {
        let next_frame = || lock(self.outbox_owner).outbox().pop(self.route);
        match self.connection.as_mut().map(|connection| connection.send(next_frame)) {
            None | Some(Ok(())) => false,
            Some(Err(error)) if is_transient(&error) => true,
            Some(Err(_)) => {
                self.disconnect();
                false
            }
        }
    }

    /// Connects at once if needed and delivers, for a program that is ending and so cannot wait for the next attempt.
    pub(crate) fn deliver_last(&mut self, status: &ProbeStatus) -> bool {
        let was_connected = self.connection.is_some();
        self.next_attempt = Instant::now();
        self.connect(status);
        self.deliver() || self.connection.is_none() && (was_connected || self.is_listener_busy)
    }

    /// Gives up what a stalled listener has not taken, and sends its count on a new connection, which Linux keeps until
    /// the listener goes on. Returns whether that was possible.
    pub(crate) fn leave_count(&mut self, status: &ProbeStatus) -> bool {
        self.disconnect();
        !self.deliver_last(status)
    }

    /// What was asked for since the last call. This also notices that the listener has gone.
    pub(crate) fn take_requests(&mut self) -> Requests {
        match self.connection.as_mut().map(Connection::receive) {
            Some(Ok(requests)) => return requests,
            Some(Err(error)) if !is_transient(&error) => self.disconnect(),
            _ => {}
        }
        Requests::default()
    }

    fn disconnect(&mut self) {
        OPEN_SOCKETS[self.route as usize].store(-1, Ordering::Relaxed);
        let in_flight = self.connection.take().and_then(|connection| connection.in_flight);
        lock(self.outbox_owner).outbox().close(self.route, in_flight.map_or(0, |(queued, _)| queued.operations));
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Connection {
    fn send(&mut self, mut next_frame: impl FnMut() -> Option<QueuedFrame>) -> io::Result<()> {
        loop {
            if self.in_flight.is_none() {
                self.in_flight = next_frame().map(|queued| (queued, 0));
            }
            let Some((queued, sent_bytes)) = &mut self.in_flight else { return Ok(()) };
            let bytes = queued.frame.as_bytes();
            *sent_bytes += rustix::net::send(&self.socket, &bytes[*sent_bytes..], SendFlags::NOSIGNAL)?;
            if *sent_bytes == bytes.len() {
                self.in_flight = None;
            }
        }
    }

    fn receive(&mut self) -> io::Result<Requests> {
        let mut buffer = [0; 1024];
        match rustix::net::recv(&self.socket, &mut buffer, RecvFlags::empty())? {
            (0, _) => return Err(ErrorKind::UnexpectedEof.into()),
            (read_bytes, _) => self.requests.push(&buffer[..read_bytes]),
        }
        let mut last = Requests::default();
        while let Some(frame) = self.requests.pop().map_err(io::Error::other)? {
            // Any other kind comes from a later agent, and is ignored.
            last.tracing = SetTracing::from_frame(&frame).ok().map(|request| request.tracing).or(last.tracing);
            last.samples_cpu = SetCpuSampling::from_frame(&frame).ok().map(|it| it.is_on).or(last.samples_cpu);
        }
        Ok(last)
    }
}

/// Connects without blocking. The standard library's `connect` would block on an agent that has stopped accepting.
fn connect(path: &Path) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}
