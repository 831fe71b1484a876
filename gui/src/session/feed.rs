//! The thread that fills a session's store from a recording, at once or at the recording's own pace.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tegralens_protocol::recording::Reader;

use super::{Session, State};

/// It ends with the file, or when the session is closed.
pub(super) fn start(mut reader: Reader<impl Read + Send + 'static>, session: &Session) -> io::Result<()> {
    let is_paced = session.lock().state == State::Replaying;
    let (shared, progress, wake) =
        (Arc::downgrade(&session.shared), Arc::clone(&session.loading), session.wake.clone());
    let (started, mut first_ns) = (Instant::now(), None);
    let feed = move || {
        let state = loop {
            let frame = match reader.next_frame() {
                Ok(Some(frame)) => frame,
                Ok(None) => break State::Loaded,
                Err(_) if progress.is_cancelled() => break State::Cancelled,
                Err(error) => break State::Failed(format!("cannot read the rest of the file: {error}")),
            };
            if is_paced {
                let due =
                    Duration::from_nanos(frame.time_ns().saturating_sub(*first_ns.get_or_insert(frame.time_ns())));
                std::thread::sleep(due.saturating_sub(started.elapsed()));
            }
            let Some(shared) = shared.upgrade() else { return };
            let mut shared = shared.lock();
            shared.take(frame);
            let delay = shared.repaint_delay;
            drop(shared);
            wake(delay);
        };
        if let Some(shared) = shared.upgrade() {
            let mut shared = shared.lock();
            if state == State::Loaded {
                shared.store.note_damage(reader.damage());
            }
            shared.state = state;
        }
        wake(Duration::ZERO);
    };
    std::thread::Builder::new().name("reader".into()).spawn(feed).map(drop)
}
