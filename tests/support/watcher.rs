//! A viewer as the window is one: a subscription that fills a store.

use std::sync::{Arc, Mutex, MutexGuard};

use tegralens_link::{Event, LinkError, Start, Subscription};
use tegralens_model::store::{Category, Store};
use tegralens_protocol::Frame;

/// All that a [`Watcher`] has received.
#[derive(Default)]
pub struct Seen {
    /// What the wire frames said.
    pub store: Store,
    /// Each with the time at which the store had taken it in.
    pub frames: Vec<(Frame, u64)>,
    /// How often it was let in.
    pub connections: usize,
    /// Why connections failed or ended.
    pub errors: Vec<LinkError>,
}

impl Seen {
    /// The newest value of a metric.
    pub fn value(&self, metric: &str) -> Option<f64> {
        self.store.series(metric)?.value_at(i64::MAX)
    }

    /// How many kernels, copies, memsets, calls and ranges it has.
    pub fn operations(&self) -> u64 {
        self.store
            .activity()
            .totals()
            .iter()
            .filter(|totals| totals.category != Category::Layer)
            .map(|totals| totals.durations.count)
            .sum()
    }
}

/// A connected viewer.
pub struct Watcher {
    seen: Arc<Mutex<Seen>>,
    _subscription: Subscription,
}

impl Watcher {
    /// Connects, and starts with the agent's oldest wire frames.
    pub fn new(ticket: &str) -> Self {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let shared = Arc::clone(&seen);
        let handle = move |event| {
            let mut seen = shared.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            match event {
                Event::Connected(..) => seen.connections += 1,
                Event::Disconnected(error) => seen.errors.push(error),
                Event::Heads(_) => {}
                Event::Preview(frame) => seen.store.preview(&frame),
                Event::Frame(frame) => {
                    seen.store.ingest(&frame);
                    seen.frames.push((frame, crate::monotonic_ns()));
                }
            }
        };
        Self { seen, _subscription: Subscription::start(ticket.parse().unwrap(), Start::Oldest, handle).unwrap() }
    }

    /// While this is held, the viewer stalls.
    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }

    /// Waits until `holds`.
    #[track_caller]
    pub fn wait_until(&self, holds: impl Fn(&Seen) -> bool) {
        crate::wait_until(|| holds(&self.seen()));
    }
}
