//! Takes in the probes' frames. Any local program can connect, so nothing that it sends is trusted or unlimited.

mod allowance;
mod overflow;
mod probe;
mod registry;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use registry::Probes;
pub use registry::TracedProgram;
use tegralens_protocol::print_message;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;

use self::allowance::Allowance;
pub(crate) use self::probe::Probe;
use crate::history::History;
use crate::{monotonic_ns, sockets};

/// Each traced program has one connection and one thread here.
const MAX_PROBES: usize = 128;

/// With those whose operations are only counted. A service may open 1,024 files. Further ones wait in the socket's
/// backlog, with what they have sent.
const MAX_CONNECTIONS: usize = 512;

/// Past a burst, at most 1,000 connections a second are taken.
const CONNECTION_COST_NS: u64 = 1_000_000;

pub(crate) async fn serve(listener: UnixListener, history: &Arc<History>, probes: &Arc<Probes>) {
    let [places, connections] = [MAX_PROBES, MAX_CONNECTIONS].map(|count| Arc::new(Semaphore::new(count)));
    let mut allowance = Allowance::default();
    for id in (1..=u32::MAX).cycle() {
        let Ok(connection) = Arc::clone(&connections).acquire_owned().await else { return };
        let stream = sockets::accept(&listener).await;
        // From the kernel, and so right also for a program in another pid namespace.
        let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or(0) as u32;
        let started = stream.into_std().and_then(|stream| {
            let Some(seat) = probes.seat(id, pid, stream) else { return Ok(()) };
            let stream = Arc::clone(&seat.stream);
            let probe = Probe::new(seat, Arc::downgrade(history));
            let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
                let count = overflow::count(probe, stream, Arc::clone(&places));
                tokio::spawn(async move { (count.await, drop(connection)) });
                return Ok(());
            };
            // Its own thread, so that decoding a flood of kernels never delays a reading.
            let follow = move || {
                probe.follow();
                drop((place, connection));
            };
            std::thread::Builder::new().name("intake".into()).spawn(follow).map(drop)
        });
        if let Err(error) = started {
            print_message!("tegralens-agent: cannot take the probe of process {pid}: {error}");
        }
        let pause = allowance.spend(CONNECTION_COST_NS, monotonic_ns());
        if pause > Duration::ZERO {
            tokio::time::sleep(pause).await;
        }
    }
}
