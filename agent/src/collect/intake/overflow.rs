//! Serves a probe that connects while the agent has as many as it takes.
//!
//! Its operations are counted as lost, which takes neither a thread nor a decoder. When there is room again, the
//! connection is ended, and the probe's next one is served in full.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tegralens_protocol::{DecodeError, ENVELOPE_BYTES, Frame, Kind};
use tokio::sync::Semaphore;

use super::connection::ProbeConnection;
use crate::host::clock::monotonic_ns;

/// How often the count is passed on.
const REPORT_PERIOD: Duration = Duration::from_secs(1);

/// These connections are read on the thread that serves the viewers, so each is held to 3 MB a second.
const READ_BYTES: usize = 32 << 10;
const READ_PAUSE: Duration = Duration::from_millis(10);

/// The socket is polled, since the runtime would need a second file descriptor to wait for it.
const IDLE_PAUSE: Duration = Duration::from_millis(200);

/// A status with all of its texts and lists full takes less.
const MAX_STATUS_BYTES: usize = 16 << 10;

pub(super) async fn count(mut probe: ProbeConnection, stream: Arc<UnixStream>, free_slots: Arc<Semaphore>) {
    let (mut counter, mut last_report) = (OperationCounter::default(), Instant::now());
    loop {
        match counter.read(&stream, &mut probe) {
            Ok(1..) => tokio::time::sleep(READ_PAUSE).await,
            Err(error) if error.kind() == ErrorKind::WouldBlock => tokio::time::sleep(IDLE_PAUSE).await,
            Ok(0) | Err(_) => break,
        }
        if last_report.elapsed() >= REPORT_PERIOD {
            last_report = Instant::now();
            probe.announce_with_loss(false, monotonic_ns(), std::mem::take(&mut counter.operations));
            // What was sent before can still be read, and the probe counts the rest itself.
            if free_slots.available_permits() > 0 || probe.is_unidentified() {
                drop(stream.shutdown(std::net::Shutdown::Read));
            }
        }
    }
    probe.announce_with_loss(true, monotonic_ns(), counter.operations);
}

/// Steps over each wire frame but a status. A probe writes into each envelope how many operations the wire frame stands
/// for.
#[derive(Default)]
struct OperationCounter {
    /// The bytes received of the present envelope, or of a whole status.
    kept: Vec<u8>,
    /// How many bytes of the present payload have been skipped.
    skipped_bytes: usize,
    /// The operations of the wire frames that have come whole. The probe itself counts one that it could not finish.
    operations: u64,
}

impl OperationCounter {
    fn read(&mut self, mut stream: &UnixStream, probe: &mut ProbeConnection) -> std::io::Result<usize> {
        let mut buffer = [0; READ_BYTES];
        let read_bytes = stream.read(&mut buffer)?;
        self.push(&buffer[..read_bytes], |status| probe.take_overflow_status(status)).map_err(std::io::Error::other)?;
        Ok(read_bytes)
    }

    fn push(
        &mut self,
        mut bytes: &[u8],
        mut take_status: impl FnMut(&Frame) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let mut take = |wanted_bytes: usize| bytes.split_off(..wanted_bytes.min(bytes.len())).unwrap_or_default();
        loop {
            self.kept.extend(take(ENVELOPE_BYTES.saturating_sub(self.kept.len())));
            let Some(envelope) = self.kept.first_chunk() else { return Ok(()) };
            let (envelope, payload_bytes) = Frame::from_envelope(envelope)?;
            let is_status = envelope.kind() == Kind::PROBE_STATUS && payload_bytes <= MAX_STATUS_BYTES;
            let missing_bytes = ENVELOPE_BYTES + payload_bytes - self.kept.len() - self.skipped_bytes;
            let part = take(missing_bytes);
            if is_status {
                self.kept.extend(part);
            } else {
                self.skipped_bytes += part.len();
            }
            if part.len() < missing_bytes {
                return Ok(());
            }
            if is_status {
                take_status(&Frame::from_bytes(&self.kept)?)?;
            }
            // Any local program can claim any number, and the log's tally must not run full.
            let claimed = envelope.position().map_or(0, |position| position.tally.min(u32::MAX.into()));
            (self.operations, self.skipped_bytes) = (self.operations.saturating_add(claimed), 0);
            self.kept.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::{Log, Payload, Position, ProbeStatus, Remark};

    use super::*;

    #[test]
    fn whole_frames_are_counted_and_statuses_kept_wherever_the_bytes_are_split() {
        let status = ProbeStatus { program: "late".into(), ..ProbeStatus::default() }.to_frame(1).unwrap();
        let other = Remark { text: "x".repeat(100), is_loss: false }.to_frame(1).unwrap();
        let counted = |tally| other.clone().stamped(Log::Activity, 0, Position { sequence: 1, tally });
        let frames = [status.clone(), counted(30), other.clone(), status.clone(), counted(12), counted(1000)];
        let mut bytes = frames.iter().flat_map(Frame::as_bytes).copied().collect::<Vec<_>>();
        bytes.pop();
        for length in 1..=bytes.len() {
            let (mut counter, mut statuses) = (OperationCounter::default(), Vec::new());
            for part in bytes.chunks(length) {
                let keep = |frame: &Frame| {
                    statuses.push(frame.clone());
                    Ok(())
                };
                counter.push(part, keep).unwrap();
            }
            assert_eq!((counter.operations, statuses), (42, vec![status.clone(); 2]));
        }
    }
}
