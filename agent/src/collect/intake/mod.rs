//! Takes in the probes' wire frames. Any local program can connect, so nothing that it sends is trusted or unlimited.

mod connection;
mod overflow;
mod rate_limiter;
mod registry;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::Semaphore;

use crate::history::History;
use crate::host::clock::monotonic_ns;
use crate::host::sockets;
use rate_limiter::RateLimiter;
use registry::MAX_PROBES;

pub(crate) use registry::ProbeRegistry;
pub use registry::TracedProgram;

pub(crate) use connection::ProbeConnection;

/// This includes the connections whose operations are only counted. A service may open 1,024 files. Further ones wait
/// in the socket's backlog, with what they have sent.
const MAX_CONNECTIONS: usize = 512;

/// Past a burst, at most 1,000 connections a second are taken.
const CONNECTION_COST_NS: u64 = 1_000_000;

pub(crate) async fn serve(listener: UnixListener, history: &Arc<History>, probes: &Arc<ProbeRegistry>) {
    let [free_slots, connections] = [MAX_PROBES, MAX_CONNECTIONS].map(|count| Arc::new(Semaphore::new(count)));
    let mut rate_limiter = RateLimiter::default();
    for id in (1..=u32::MAX).cycle() {
        let Ok(connection) = Arc::clone(&connections).acquire_owned().await else { return };
        let stream = sockets::accept(&listener).await;
        // The pid comes from Linux, and so is right also for a program in another pid namespace.
        let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or(0) as u32;
        let started = stream.into_std().and_then(|stream| {
            let Some(registration) = probes.register(id, pid, stream) else { return Ok(()) };
            let stream = Arc::clone(&registration.stream);
            let probe = ProbeConnection::new(registration, Arc::downgrade(history));
            let Ok(slot) = Arc::clone(&free_slots).try_acquire_owned() else {
                let count = overflow::count(probe, stream, Arc::clone(&free_slots));
                tokio::spawn(async move { (count.await, drop(connection)) });
                return Ok(());
            };
            // Each probe gets its own thread, so that decoding a flood of kernels never delays a reading.
            let follow = move || {
                probe.follow();
                drop((slot, connection));
            };
            std::thread::Builder::new().name("intake".into()).spawn(follow).map(drop)
        });
        if let Err(error) = started {
            log::warn!("cannot take the probe of process {pid}: {error}");
        }
        let pause = rate_limiter.spend(CONNECTION_COST_NS, monotonic_ns());
        if pause > Duration::ZERO {
            tokio::time::sleep(pause).await;
        }
    }
}
