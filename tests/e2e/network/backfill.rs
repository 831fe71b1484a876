//! Bad links, through a relay, and bad neighbours.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tegralens_agent::serve::agent::RunningAgent;
use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_agent::serve::simulation::SimulatedAgent;
use tegralens_link::{Identity, LinkError, Ticket};
use tegralens_protocol::{Kind, Log, Payload, ProbeStatus};
use tegralens_tests::{Rig, Seen, Watcher, asset, frames_of};

use super::relay::{LinkQuality, Relay};
use crate::{GPU_LOAD_FILE, ORIN};

const OUTAGE: Duration = Duration::from_secs(60);

fn reading_numbers(seen: &Seen) -> Vec<u64> {
    let of_readings = seen.frames.iter().filter(|(frame, _)| frame.log() == Log::Readings);
    of_readings.filter_map(|(frame, _)| Some(frame.position()?.sequence)).collect()
}

/// Each wire frame came once and in order, and the store has counted each value once.
#[track_caller]
fn assert_has_every_reading(seen: &Seen) {
    let numbers = reading_numbers(seen);
    assert!(numbers.iter().copied().eq(1..=numbers.len() as u64));
    let last = seen.frames.iter().rev().find_map(|(it, _)| it.position().filter(|_| it.log() == Log::Readings));
    assert_eq!(seen.store.all_series().map(|series| series.count()).sum::<u64>(), last.unwrap().tally);
    assert_eq!((seen.store.losses().readings, seen.store.holes(Log::Readings, &(0..=i64::MAX))), (0, &[][..]));
}

fn wait_for_load(rig: &Rig, watcher: &Watcher, permille: u32) {
    rig.set(GPU_LOAD_FILE, &format!("{permille}\n"));
    watcher.wait_until(|seen| seen.value("gpu.load") == Some(f64::from(permille) / 10.0));
}

/// Sends ResNet-50's kernels over and over, about a MB a second, while `meanwhile` runs.
///
/// It stays within the agent's history of what the viewer `paced_by` has had. An unoptimised viewer needs most of a
/// core for this flood, and would fall behind on a slow machine whatever the agent did.
fn flood(rig: &Rig, paced_by: Option<&Watcher>, meanwhile: impl FnOnce()) {
    const FRAMES_AHEAD: usize = 64;

    let (recorded, is_over) = (frames_of(&asset("data/fixtures/resnet50.mcap")), AtomicBool::new(false));
    let mut probe = UnixStream::connect(rig.path("state/run/probe.sock")).unwrap();
    probe.write_all(ProbeStatus::default().to_frame(1).unwrap().as_bytes()).unwrap();
    let received = |seen: &Seen| seen.frames.iter().filter(|(frame, _)| frame.kind() == Kind::ACTIVITY).count();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let kernels = recorded.iter().filter(|frame| frame.kind() == Kind::ACTIVITY).cycle();
            for (sent, frame) in kernels.take_while(|_| !is_over.load(Ordering::SeqCst)).enumerate() {
                paced_by.iter().for_each(|viewer| viewer.wait_until(|seen| sent < received(seen) + FRAMES_AHEAD));
                probe.write_all(frame.as_bytes()).unwrap();
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        is_over.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
}

/// An agent on virtual time, with a real viewer that reaches it over QUIC through a relay.
struct Outage {
    rig: Rig,
    agent: SimulatedAgent,
    period: Duration,
    now: Duration,
    ticket: String,
    relay: Relay,
    watcher: Watcher,
    _server: RunningAgent,
}

impl Outage {
    /// Lets the viewer see a GPU load of 50%, and then cuts its link for a minute. The load ends at 99.9%.
    fn of_a_minute(period: Duration) -> Self {
        let (rig, now) = (Rig::new(ORIN), Duration::from_secs(1));
        let options = BlackBoxOptions { size_bytes: 4_000_000, keeps_all_kernels: false };
        let agent = SimulatedAgent::new(&rig.path("root"), rig.path("state"), options, period, now.as_nanos() as u64);
        let (ticket, _server) = agent.serve().unwrap();
        let ticket = ticket.reveal();
        let relay = Relay::to(&ticket);
        let watcher = Watcher::new(&relay.ticket);
        let mut outage = Self { rig, agent, period, now, ticket, relay, watcher, _server };

        outage.run(500, Duration::from_secs(1));
        outage.watcher.wait_until(|seen| seen.value("gpu.load") == Some(50.0));
        outage.relay.set_cut(true);
        outage.watcher.wait_until(|seen| !seen.errors.is_empty());
        outage.run(500, OUTAGE);
        outage.run(999, Duration::from_secs(1));
        outage
    }

    fn run(&mut self, load_permille: u32, length: Duration) {
        self.rig.set(GPU_LOAD_FILE, &format!("{load_permille}\n"));
        let until = self.now + length;
        while self.now < until {
            self.now += self.period;
            self.agent.sample(self.now.as_nanos() as u64);
            self.agent.write(self.now.as_nanos() as u64);
        }
    }
}

fn highest_load(seen: &Seen) -> f64 {
    seen.store.series("gpu.load").unwrap().min_mean_max().unwrap()[2]
}

#[test]
fn after_an_outage_the_newest_readings_come_before_the_gap_is_filled() {
    let Outage { relay, watcher, .. } = &Outage::of_a_minute(Duration::from_millis(100));
    relay.set_rate(6000);
    watcher.wait_until(|seen| seen.value("gpu.load") == Some(99.9));
    {
        let seen = watcher.seen();
        let (lag_ns, now_ns) = (seen.store.backfill_ns().unwrap(), *seen.store.span_ns().unwrap().end());
        assert!(highest_load(&seen) == 50.0 && lag_ns > 20_000_000_000);
        assert_eq!(seen.store.value_at("gpu.load", now_ns - lag_ns + 5_000_000_000), None, "still on its way");
    }
    relay.set_cut(false);
    watcher.wait_until(|seen| highest_load(seen) == 99.9 && seen.store.backfill_ns().is_none());
    assert_has_every_reading(&watcher.seen());
}

#[test]
fn after_an_outage_what_the_history_no_longer_has_comes_from_the_black_box() {
    let Outage { relay, watcher, ticket, .. } = &Outage::of_a_minute(Duration::from_millis(5));
    let newcomer = Watcher::new(ticket);
    newcomer.wait_until(|seen| !reading_numbers(seen).is_empty());
    let reached = reading_numbers(&watcher.seen()).len() as u64;
    assert!(reading_numbers(&newcomer.seen())[0] > reached + 1, "the history still has all of the outage");

    relay.set_cut(false);
    watcher.wait_until(|seen| highest_load(seen) == 99.9);
    assert_has_every_reading(&watcher.seen());
}

#[test]
fn a_fifth_of_all_packets_lost_and_the_rest_reordered_loses_no_reading() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let relay = Relay::to(&ticket);
    relay.set(LinkQuality { loss: 0.2, jitter: Duration::from_millis(150), bytes_per_second: None });
    let watcher = Watcher::new(&relay.ticket);
    watcher.wait_until(|seen| reading_numbers(seen).len() > 150);
    wait_for_load(&rig, &watcher, 999);
    assert_has_every_reading(&watcher.seen());
}

#[test]
fn on_a_thin_link_readings_stay_live_and_the_loss_of_kernels_is_counted() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let relay = Relay::to(&ticket);
    relay.set_rate(60_000);
    let watcher = Watcher::new(&relay.ticket);
    flood(&rig, None, || {
        watcher.wait_until(|seen| seen.store.losses().kernels > 0);
        // The stream of kernels has half a MiB waiting.
        let (operations, before_bytes) = (watcher.seen().operations(), relay.passed_bytes());
        wait_for_load(&rig, &watcher, 999);
        assert!(relay.passed_bytes() - before_bytes < 256 << 10);
        watcher.wait_until(|seen| seen.operations() > operations);
    });
    let seen = watcher.seen();
    assert_has_every_reading(&seen);
    assert!(seen.store.loss_notices()[0].contains("kernels or other traced operations were lost"));
}

#[test]
fn a_stalled_viewer_and_many_without_the_secret_disturb_no_other() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let (good, stalled) = (Watcher::new(&ticket), Watcher::new(&ticket));
    [&good, &stalled].into_iter().for_each(|watcher| wait_for_load(&rig, watcher, 100));
    let stall = stalled.seen();
    let guess = Ticket { secret: Identity::generate().unwrap().secret(), ..ticket.parse().unwrap() }.reveal();
    flood(&rig, Some(&good), || {
        let strangers: Vec<_> = (0..100).map(|_| Watcher::new(&guess)).collect();
        wait_for_load(&rig, &good, 200);
        wait_for_load(&rig, &Watcher::new(&ticket), 300);
        strangers.iter().for_each(|it| {
            it.wait_until(|seen| seen.errors.contains(&LinkError::WrongSecret) && seen.frames.is_empty())
        });
        good.wait_until(|seen| seen.operations() > 500_000);
    });
    let seen = good.seen();
    assert_has_every_reading(&seen);
    assert_eq!((seen.connections, seen.store.losses()), (1, Default::default()));
    drop(seen);
    drop(stall);
    wait_for_load(&rig, &stalled, 400);
    assert_has_every_reading(&stalled.seen());
}
