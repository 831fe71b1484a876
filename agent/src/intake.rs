//! Takes in the probes' frames. Any local program can connect, so each frame is decoded before it is passed on.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tegralens_protocol::{
    DecodeError, Decoder, Frame, FrameSplitter, Kind, Log, Message, Payload, Position, ProbeStatus, SEGMENT_NS, Source,
    text,
};
use tokio::net::UnixListener;
use tokio::sync::Semaphore;

use crate::history::History;
use crate::{monotonic_ns, sockets};

/// Each traced program has one connection and one thread here. Further ones wait in the socket's backlog.
const MAX_PROBES: usize = 64;

const MAX_STATUS_TEXT_BYTES: usize = 1024;

/// Often enough that a viewer that joins always finds each source within its lead-in.
const ANNOUNCE_PERIOD: Duration = Duration::from_nanos(SEGMENT_NS / 2);

pub(crate) async fn serve(listener: UnixListener, history: &Arc<History>) {
    let places = Arc::new(Semaphore::new(MAX_PROBES));
    for id in (1..=u32::MAX).cycle() {
        let Ok(place) = Arc::clone(&places).acquire_owned().await else { return };
        let stream = sockets::accept(&listener).await;
        // From the kernel, and so right also for a program in another pid namespace.
        let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or(0) as u32;
        let mut probe = Probe::new(id, pid, Arc::downgrade(history));
        // Its own thread, so that decoding a flood of kernels never delays a reading.
        let spawned = stream.into_std().and_then(|stream| {
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(ANNOUNCE_PERIOD))?;
            std::thread::Builder::new().name("intake".into()).spawn(move || {
                probe.follow(stream);
                drop(place);
            })
        });
        if let Err(error) = spawned {
            eprintln!("tegralens-agent: cannot take the probe of process {pid}: {error}");
        }
    }
}

struct Probe {
    id: u32,
    pid: u32,
    /// `None` until its first frame.
    status: Option<ProbeStatus>,
    decoder: Decoder,
    history: Weak<History>,
}

impl Probe {
    fn new(id: u32, pid: u32, history: Weak<History>) -> Self {
        Self { id, pid, status: None, decoder: Decoder::default(), history }
    }

    fn follow(&mut self, stream: UnixStream) {
        if let Err(error) = self.receive(stream) {
            eprintln!("tegralens-agent: dropped the probe of process {}: {error}", self.pid);
            if let Some(status) = &mut self.status {
                status.problem = Some(format!("the agent dropped its probe, because {error}. Restart the program"));
            }
        }
        self.announce(true);
    }

    fn receive(&mut self, mut stream: UnixStream) -> Result<(), DecodeError> {
        let mut splitter = FrameSplitter::default();
        let mut buffer = vec![0; 32 << 10];
        while self.history.strong_count() > 0 {
            match stream.read(&mut buffer) {
                Ok(read_bytes @ 1..) => splitter.push(&buffer[..read_bytes]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A client that has never spoken does not get to keep its place.
                Err(error) if error.kind() == ErrorKind::WouldBlock && self.status.is_some() => self.announce(false),
                _ => break,
            }
            while let Some(frame) = splitter.pop()? {
                self.take(frame)?;
            }
        }
        Ok(())
    }

    fn take(&mut self, frame: Frame) -> Result<(), DecodeError> {
        if self.status.is_none() || frame.kind() == Kind::PROBE_STATUS {
            let ProbeStatus { program, problem } = ProbeStatus::from_frame(&frame)?;
            let cut = |text: String| text::cut(&text, MAX_STATUS_TEXT_BYTES).to_owned();
            self.status = Some(ProbeStatus { program: cut(program), problem: problem.map(cut) });
            self.announce(false);
            return Ok(());
        }
        // Whatever it claims to be, a connection is one source.
        let frame = frame.stamped(Log::Activity, self.id, Position::default());
        let operations = match self.decoder.decode(&frame)?.message {
            Message::Activity(batch) => batch.spans.len() as u64 + batch.lost,
            // A later probe's. A later viewer may know it, and any other counts it.
            Message::Unknown => 0,
            _ => return Err(DecodeError::Malformed("a probe may not send it")),
        };
        if frame.starts_segment() {
            self.announce(false);
        }
        self.append(frame, operations);
        Ok(())
    }

    fn announce(&self, ended: bool) {
        let source = self.status.clone().map(|status| Source { pid: self.pid, status, ended });
        if let Some(Ok(frame)) = source.map(|source| source.to_frame(monotonic_ns())) {
            self.append(frame, 0);
        }
    }

    fn append(&self, frame: Frame, operations: u64) {
        if let Some(history) = self.history.upgrade() {
            history.append(Log::Activity, self.id, frame, operations);
        }
    }
}
