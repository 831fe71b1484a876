//! Fills a session's store from a file, at once or at the pace at which it was recorded.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tegralens_model::import::{Delivery, Input, Loader};

use super::shared::{Shared, State, Wake};
use crate::progress::Progress;

/// Starts a thread that ends with the file, or when the session is closed.
pub(super) fn start(input: Input, shared: &Arc<Mutex<Shared>>, progress: Arc<Progress>, wake: Wake) -> io::Result<()> {
    let mut loader = Loader::start(input, Delivery::EachFrame)?;
    let is_paced = shared.lock().state == State::Replaying;
    let shared = Arc::downgrade(shared);
    std::thread::Builder::new().name("store".into()).spawn(move || {
        let outcome = fill(&mut loader, &shared, is_paced, &wake);
        let Some(shared) = shared.upgrade() else { return };
        let mut shared = shared.lock();
        shared.store.note_damage(loader.damage());
        shared.state = match outcome {
            Ok(()) => State::Loaded,
            Err(_) if progress.is_cancelled() => State::Cancelled,
            Err(error) => State::Failed(format!("cannot read the rest of the file: {error}")),
        };
        drop(shared);
        wake(Duration::ZERO);
    })?;
    Ok(())
}

fn fill(loader: &mut Loader, shared: &Weak<Mutex<Shared>>, is_paced: bool, wake: &Wake) -> io::Result<()> {
    let (started, mut first_ns) = (Instant::now(), None);
    while let Some(decoded) = loader.next_frame()? {
        if is_paced {
            let time_ns = decoded.frame().time_ns();
            let due = Duration::from_nanos(time_ns.saturating_sub(*first_ns.get_or_insert(time_ns)));
            std::thread::sleep(due.saturating_sub(started.elapsed()));
        }
        let Some(shared) = shared.upgrade() else { break };
        let mut shared = shared.lock();
        shared.keep(decoded.frame());
        shared.store.ingest_decoded(decoded);
        let delay = shared.repaint_delay;
        drop(shared);
        wake(delay);
    }
    Ok(())
}
