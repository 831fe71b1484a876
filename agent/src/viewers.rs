//! Serves viewers. Each is two cursors on the history, so a slow one costs the others nothing.

use std::sync::{Arc, Mutex};

use tegralens_link::{Caller, Close, FrameSender, Identity, Listener, Viewer};
use tegralens_protocol::Log;
use tokio::sync::{Semaphore, watch};

use crate::history::{Cursor, History};
use crate::intake::Probes;
use crate::sampler::{self, Latest};
use crate::{lock, monotonic_ns};

/// One that has stalled holds up to 1 MiB of unsent frames.
const MAX_VIEWERS: usize = 16;

#[derive(Clone)]
pub(crate) struct Audience {
    history: Arc<History>,
    latest: Arc<Mutex<Latest>>,
    probes: Arc<Probes>,
    identity: watch::Receiver<Identity>,
    places: Arc<Semaphore>,
}

impl Audience {
    pub(crate) fn new(
        history: Arc<History>,
        latest: Arc<Mutex<Latest>>,
        probes: Arc<Probes>,
        identity: watch::Receiver<Identity>,
    ) -> Self {
        Self { history, latest, probes, identity, places: Arc::new(Semaphore::new(MAX_VIEWERS)) }
    }

    pub(crate) async fn serve(&self, listener: &Listener) {
        while let Some(caller) = listener.accept().await {
            tokio::spawn(self.clone().serve_one(caller));
        }
    }

    async fn serve_one(mut self, caller: Caller) {
        let secret = self.identity.borrow_and_update().secret();
        let Some(mut viewer) = caller.authenticate(secret).await else { return };
        let Ok(_place) = self.places.try_acquire() else { return viewer.close(Close::Busy) };
        let mut identity = self.identity.clone();
        let reason = tokio::select! {
            // First, so that a secret that was rotated during the handshake gets no frame.
            biased;
            Ok(()) = identity.changed() => Close::WrongSecret,
            _ = self.stream_to(&mut viewer) => Close::Leaving,
        };
        viewer.close(reason);
    }

    async fn stream_to(&self, viewer: &mut Viewer) -> Option<()> {
        let run_id = self.history.run_id;
        let board = sampler::board_frame(&lock(&self.latest), run_id).ok()?;
        let [readings, activity] = Log::ALL.map(|log| self.history.cursor(log, viewer.start, monotonic_ns()));
        let [to_readings, to_activity] =
            viewer.welcome(run_id, [readings.position, activity.position], &board).await.ok()?;
        tokio::select! {
            biased;
            ended = forward(readings, to_readings) => ended,
            ended = forward(activity, to_activity) => ended,
            () = self.obey(viewer) => None,
        }
    }

    async fn obey(&self, viewer: &Viewer) {
        while let Some(order) = viewer.next_order().await {
            self.probes.order(order);
        }
    }
}

async fn forward(mut cursor: Cursor, mut sender: FrameSender) -> Option<()> {
    loop {
        sender.send(&cursor.next().await?).await.ok()?;
    }
}
