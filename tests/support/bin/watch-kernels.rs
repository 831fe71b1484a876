//! A viewer for the GPU scripts. For each line of input it prints, as JSON, what has reached its store since the last.
//!
//! Usage: `watch-kernels TICKET`, on the agent's machine, so that both have one clock.

use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};

use tegralens_link::{Event, Start, Subscription};
use tegralens_model::store::Store;
use tegralens_protocol::{Decoder, Log, Message};
use tegralens_tests::monotonic_ns;

#[derive(Default)]
struct Tally {
    /// From each operation's end until the store had it.
    delays_us: Vec<u32>,
    wire_bytes: usize,
    last_end_ns: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let ticket = std::env::args().nth(1).ok_or("name a ticket")?.parse()?;
    let tally = Arc::new(Mutex::new(Tally::default()));
    let (shared, mut store, mut decoder) = (Arc::clone(&tally), Store::default(), Decoder::default());
    let _subscription = Subscription::start(ticket, Start::Now, move |event| {
        let Event::Frame(frame) = event else { return };
        store.ingest(&frame);
        let (stored_ns, mut tally) = (monotonic_ns(), shared.lock().unwrap_or_else(PoisonError::into_inner));
        tally.wire_bytes += if frame.log() == Log::Activity { frame.as_bytes().len() } else { 0 };
        if let Ok(Message::Activity(batch)) = decoder.decode(&frame).map(|decoded| decoded.message) {
            tally
                .delays_us
                .extend(batch.spans.iter().map(|span| (stored_ns.saturating_sub(span.end_ns) / 1000) as u32));
            tally.last_end_ns = batch.spans.iter().map(|span| span.end_ns).fold(tally.last_end_ns, u64::max);
        }
    })?;
    for _ in std::io::stdin().lines() {
        let taken = std::mem::take(&mut *tally.lock().unwrap_or_else(PoisonError::into_inner));
        let Tally { mut delays_us, wire_bytes, last_end_ns } = taken;
        delays_us.sort_unstable();
        let delay_ms = |percent| delays_us.get(delays_us.len() * percent / 100).map(|&us| f64::from(us) / 1e3);
        let figures = serde_json::json!({
            "operations": delays_us.len(),
            "p50_ms": delay_ms(50),
            "p99_ms": delay_ms(99),
            "wire_bytes": wire_bytes,
            "last_end_s": last_end_ns as f64 / 1e9,
        });
        println!("{figures}");
    }
    Ok(())
}
