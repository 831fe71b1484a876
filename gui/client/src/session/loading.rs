//! Fills a session's store from a file.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tegralens_model::import::{Delivery, Input, Loader};
use tegralens_model::store::Filler;

use super::shared::{RepaintLock, Shared, State, Wake};
use tegralens_model::import::Progress;

/// Starts a thread that ends with the file, or when the session is closed.
pub(super) fn start(
    input: Input,
    delivery: Delivery,
    shared: &Arc<Mutex<Shared>>,
    repaint_lock: RepaintLock,
    progress: Arc<Progress>,
    wake: Wake,
) -> io::Result<()> {
    let mut loader = Loader::start(input, delivery)?;

    let shared = Arc::downgrade(shared);
    std::thread::Builder::new().name("store".into()).spawn(move || {
        // What comes slowly through a pipe must show at once, and so cannot wait for other threads.
        let mut filler = (delivery == Delivery::Batched).then(Filler::default);
        let outcome = fill(&mut loader, filler.as_mut(), &shared, &repaint_lock, &wake);
        filler.iter_mut().for_each(Filler::wait);
        let Some(shared) = shared.upgrade() else { return };
        let mut shared = shared.lock();
        filler.into_iter().for_each(|filler| filler.finish(&mut shared.store));
        shared.store.note_damage(loader.damage());
        shared.state = match outcome {
            Ok(()) => State::Loaded,
            Err(_) if progress.is_cancelled() => State::Cancelled,
            Err(error) if shared.store.span_ns().is_none() => State::Failed(format!("cannot read the file: {error}")),
            Err(error) => State::Failed(format!("cannot read the rest of the file: {error}")),
        };
        drop(shared);
        wake(Duration::ZERO);
    })?;
    Ok(())
}

fn fill(
    loader: &mut Loader,
    mut filler: Option<&mut Filler>,
    shared: &Weak<Mutex<Shared>>,
    repaint_lock: &RepaintLock,
    wake: &Wake,
) -> io::Result<()> {
    while let Some(decoded) = loader.next_frame()? {
        repaint_lock.wait();
        let Some(shared) = shared.upgrade() else { break };
        let mut shared = shared.lock();
        shared.keep(decoded.frame());
        match &mut filler {
            Some(filler) => {
                if filler.take(&mut shared.store, decoded) {
                    MutexGuard::unlocked(&mut shared, || filler.wait());
                    filler.exchange(&mut shared.store);
                }
            }
            None => shared.store.ingest_decoded(decoded),
        }
        let delay = shared.repaint_delay;
        drop(shared);
        wake(delay);
    }
    Ok(())
}
