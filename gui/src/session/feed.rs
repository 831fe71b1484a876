//! The two threads that fill a session's store from a file, at once or at the file's own pace.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::Builder;
use std::time::{Duration, Instant};

use tegralens_model::{Input, Unpacker};

use super::{Session, State};

/// Decoded, a frame takes up to half a MiB.
const QUEUED_FRAMES: usize = 24;

/// They end with the file, or when the session is closed.
pub(super) fn start(mut reader: Input, session: &Session) -> io::Result<()> {
    let (sender, decoded) = mpsc::sync_channel(QUEUED_FRAMES);
    let decoder = Builder::new().name("decoder".into()).spawn(move || {
        let mut unpacker = Unpacker::default();
        while let Some(frame) = reader.next_frame()?
            && sender.send(unpacker.unpack(frame)).is_ok()
        {}
        io::Result::Ok(reader.damage())
    })?;

    let is_paced = session.lock().state == State::Replaying;
    let (shared, progress, wake) =
        (Arc::downgrade(&session.shared), Arc::clone(&session.loading), session.wake.clone());
    let (started, mut first_ns) = (Instant::now(), None);
    let feed = move || {
        for unpacked in decoded {
            if is_paced {
                let time_ns = unpacked.frame().time_ns();
                let due = Duration::from_nanos(time_ns.saturating_sub(*first_ns.get_or_insert(time_ns)));
                std::thread::sleep(due.saturating_sub(started.elapsed()));
            }
            let Some(shared) = shared.upgrade() else { return };
            let mut shared = shared.lock();
            shared.keep(unpacked.frame());
            shared.store.ingest_unpacked(unpacked);
            let delay = shared.repaint_delay;
            drop(shared);
            wake(delay);
        }
        let outcome =
            decoder.join().unwrap_or_else(|_| Err(io::Error::other("the decoder crashed; please report this")));
        let Some(shared) = shared.upgrade() else { return };
        let mut shared = shared.lock();
        shared.state = match outcome.map(|damage| shared.store.note_damage(damage)) {
            Ok(()) => State::Loaded,
            Err(_) if progress.is_cancelled() => State::Cancelled,
            Err(error) => State::Failed(format!("cannot read the rest of the file: {error}")),
        };
        drop(shared);
        wake(Duration::ZERO);
    };
    Builder::new().name("store".into()).spawn(feed).map(drop)
}
