//! Takes frames to the agent. It never waits for it: an agent that is absent or slow costs records, which are counted.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use tegralens_protocol::{Payload, ProbeStatus, probe_socket};

use crate::outbox::{Outbox, Parcel};
use crate::{lock, monotonic_ns};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Courier {
    status: ProbeStatus,
    connection: Option<Connection>,
    next_attempt: Instant,
}

struct Connection {
    socket: OwnedFd,
    /// With the number of its bytes that are sent.
    in_flight: Option<(Parcel, usize)>,
}

impl Courier {
    pub(crate) fn new(status: ProbeStatus) -> Self {
        Self { status, connection: None, next_attempt: Instant::now() }
    }

    /// Sends what the socket takes now. Says whether more waits for an agent that is there.
    pub(crate) fn deliver(&mut self, outbox: &Mutex<Outbox>) -> bool {
        if self.connection.is_none() && Instant::now() >= self.next_attempt {
            self.next_attempt = Instant::now() + RECONNECT_PAUSE;
            self.connection = Connection::open(&self.status);
        }
        match self.connection.as_mut().map(|connection| connection.send(outbox)) {
            Some(Ok(())) => false,
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => true,
            _ => {
                let in_flight = self.connection.take().and_then(|connection| connection.in_flight);
                lock(outbox).abandon(in_flight.map_or(0, |(parcel, _)| parcel.operations));
                false
            }
        }
    }
}

impl Connection {
    fn open(status: &ProbeStatus) -> Option<Self> {
        let directories = probe_socket::directories(rustix::process::geteuid().as_raw());
        let socket = directories.iter().find_map(|directory| connect(&directory.join(probe_socket::FILE_NAME)).ok())?;
        let frame = status.to_frame(monotonic_ns()).ok()?;
        Some(Self { socket, in_flight: Some((Parcel { frame, operations: 0 }, 0)) })
    }

    fn send(&mut self, outbox: &Mutex<Outbox>) -> io::Result<()> {
        // Sending nothing fails once the agent has gone, so an idle or inert probe also finds the next one.
        rustix::net::send(&self.socket, &[], SendFlags::NOSIGNAL)?;
        loop {
            if self.in_flight.is_none() {
                self.in_flight = lock(outbox).pop().map(|parcel| (parcel, 0));
            }
            let Some((parcel, sent_bytes)) = &mut self.in_flight else { return Ok(()) };
            let bytes = parcel.frame.as_bytes();
            *sent_bytes += rustix::net::send(&self.socket, &bytes[*sent_bytes..], SendFlags::NOSIGNAL)?;
            if *sent_bytes == bytes.len() {
                self.in_flight = None;
            }
        }
    }
}

/// std's `connect` would block on an agent that has stopped accepting.
fn connect(path: &Path) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}
