//! The ledger's GPU band, held to a simulated nvmap.

use tegralens_protocol::metric::{Band, MEMORY_TOTAL};
use tegralens_tests::{Rig, SimulatedNvmap};

use super::virtual_time::VirtualRun;
use crate::ORIN;

const ORIN_NANO: &str = "orin-nano-r39";

/// The table is read in each tenth tick, and reaches the ledger in the next.
const TICKS_PER_TABLE: usize = 11;

/// Shows the driver's state to the agent for `ticks`, and returns the band in MiB after each.
fn bands(nvmap: &SimulatedNvmap<'_>, run: &mut VirtualRun<'_>, ticks: u32) -> Vec<i64> {
    nvmap.write();
    let band = |_| {
        run.tick(1);
        let gpu_bytes = run.value(Band::Gpu.metric_name())?;
        let sum: f64 = Band::ALL.iter().filter_map(|band| run.value(band.metric_name())).sum();
        assert_eq!(Some(sum), run.value(MEMORY_TOTAL));
        Some(gpu_bytes as i64 >> 20)
    };
    (0..ticks).filter_map(band).collect()
}

fn allocate(nvmap: &mut SimulatedNvmap<'_>, size_mib: i64) {
    nvmap.request(size_mib);
    nvmap.advance(size_mib);
}

#[test]
fn a_request_that_fails_is_in_the_band_only_with_the_pages_that_it_took() {
    for ticks_in_flight in [3, 15, 45] {
        let rig = Rig::new(ORIN_NANO);
        let (mut nvmap, mut run) = (SimulatedNvmap::new(&rig), VirtualRun::new(&rig));
        allocate(&mut nvmap, 3000);
        assert_eq!(bands(&nvmap, &mut run, 25).pop(), Some(3000));

        nvmap.request(5000);
        assert!(bands(&nvmap, &mut run, ticks_in_flight).iter().all(|&mib| mib == 3000));
        nvmap.advance(1500);
        assert!(bands(&nvmap, &mut run, ticks_in_flight).iter().all(|mib| [3000, 4500].contains(mib)));
        nvmap.advance(1500);
        assert_eq!((nvmap.in_flight_mib(), bands(&nvmap, &mut run, 25)), (None, vec![3000; 25]));
    }
}

#[test]
fn between_tables_it_follows_each_allocation_and_free_also_once_the_counter_is_below_zero() {
    let rig = Rig::new(ORIN_NANO);
    let (mut nvmap, mut run) = (SimulatedNvmap::new(&rig), VirtualRun::new(&rig));
    nvmap.register_host_memory(900);
    nvmap.free(0);
    assert_eq!(bands(&nvmap, &mut run, 25).pop(), Some(0));
    for size_mib in (1..30).map(|step| 50 * step) {
        allocate(&mut nvmap, size_mib);
        assert_eq!(bands(&nvmap, &mut run, 2), [size_mib; 2]);
        nvmap.free(0);
        assert_eq!(bands(&nvmap, &mut run, 1), [0]);
    }
}

/// At any moment the band lies between what the driver held at its last table and what it holds now. It can be off by host
/// memory, which no other figure shows: higher by what was freed since that table, and lower by the counter's drift since
/// the last table without a request. After a second of quiet it is exact.
#[test]
fn whatever_the_driver_does_the_band_stays_with_what_it_holds() {
    for (seed, board) in (0..9).zip([ORIN_NANO, ORIN, "agx-xavier-r35"].into_iter().cycle()) {
        let (rig, mut random) = (Rig::new(board), fastrand::Rng::with_seed(seed));
        let (mut nvmap, mut run) = (SimulatedNvmap::new(&rig), VirtualRun::new(&rig));
        bands(&nvmap, &mut run, 25);
        let ram_mib = run.value(MEMORY_TOTAL).unwrap() as i64 >> 20;
        let (mut history, mut failures) = (Vec::new(), 0);
        for _ in 0..4 {
            // Host memory is in the table and not in the counter, so it lowers the offset as soon as it is registered.
            let mut drift_mib = 0;
            for _ in 0..80 {
                let mut freed_host_mib = 0;
                let (size_mib, handles) = (random.i64(1..ram_mib / 16), nvmap.handle_count());
                match random.u8(..10) {
                    0..=2 if nvmap.in_flight_mib().is_none() => {
                        nvmap.request(size_mib * [1, 1, 2, 40][random.usize(..4)])
                    }
                    3 if handles > 0 => freed_host_mib = nvmap.free(random.usize(..handles)).unwrap_or(0),
                    4 if seed % 2 == 0 && random.bool() => {
                        nvmap.register_host_memory(size_mib / 8);
                        drift_mib += size_mib / 8;
                    }
                    5 if random.u8(..8) == 0 => nvmap.change_carveouts(size_mib / 16),
                    _ => {
                        let was_in_flight = nvmap.in_flight_mib().is_some();
                        nvmap.advance(2 * size_mib);
                        failures += usize::from(
                            was_in_flight && nvmap.in_flight_mib().is_none() && nvmap.handle_count() == handles,
                        );
                    }
                }
                let (finished_mib, band_mib) = (nvmap.finished_mib(), bands(&nvmap, &mut run, 1)[0]);
                history.push((finished_mib, freed_host_mib));
                let recent = &history[history.len().saturating_sub(TICKS_PER_TABLE)..];
                let tables_mib = || recent.iter().map(|(table_mib, _)| *table_mib);
                let least_mib = tables_mib().min().unwrap() - drift_mib;
                let most_mib = tables_mib().fold(finished_mib + nvmap.in_flight_mib().unwrap_or(0), i64::max)
                    + recent.iter().map(|(_, freed_host_mib)| freed_host_mib).sum::<i64>();
                assert!(
                    (least_mib..=most_mib.min(ram_mib)).contains(&band_mib),
                    "seed {seed}: {band_mib} after {recent:?}"
                );
            }
            nvmap.advance(i64::MAX);
            assert_eq!(bands(&nvmap, &mut run, 22)[TICKS_PER_TABLE..], [nvmap.finished_mib(); 11], "seed {seed}");
            history.push((nvmap.finished_mib(), 0));
        }
        assert!(failures > 0, "seed {seed} has no failed request");
    }
}
