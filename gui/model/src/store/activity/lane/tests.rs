//! Compares each query of a lane's index with a plain scan of the same bars.

use std::ops::RangeInclusive;

use crate::index::keep_within;
use crate::store::activity::*;

const NAMES: u32 = 9;

/// Makes a lane with bursts and pauses of every length. Some bars overlap or arrive out of order, and one name is rare.
fn random_lane(random: &mut fastrand::Rng, count: u32) -> (Lane, Vec<Bar>) {
    let mut end_ns = -1000;
    let mut bars: Vec<_> = (0..count)
        .map(|correlation| {
            let pause_ns = if random.u32(..300) == 0 { 1 << random.u32(8..26) } else { random.i64(-20..50) };
            let longest_ns = if random.u32(..500) == 0 { 1 << 23 } else { 500 };
            let duration_ns = random.i64(0..longest_ns);
            let totals = if random.u32(..20_000) == 0 { NAMES - 1 } else { random.u32(..NAMES - 1) };
            let (start_ns, weight) = (end_ns + pause_ns, if totals == 0 { random.u32(..4) } else { 0 });
            end_ns = start_ns + duration_ns;
            Bar { start_ns, end_ns, totals, detail: random.u32(..300), correlation, weight }
        })
        .collect();
    bars.chunks_mut(700).for_each(|near| random.shuffle(near));
    bars.swap(5, count as usize - 2000);
    let mut lane = Lane::new(0, Place::Calls { thread: 1 });
    bars.iter().for_each(|&bar| lane.bars.push(bar));
    bars.sort();
    (lane, bars)
}

fn random_range(random: &mut fastrand::Rng, bars: &[Bar]) -> (RangeInclusive<i64>, i64) {
    let (middle_ns, cell_ns) = (bars[random.usize(..bars.len())].start_ns, random.i64(1..4) << random.u32(0..30));
    (middle_ns - 40 * cell_ns..=middle_ns + 40 * cell_ns, cell_ns)
}

#[test]
fn a_fold_shows_what_a_scan_finds_at_any_zoom() {
    let mut random = fastrand::Rng::with_seed(2);
    let (lane, bars) = random_lane(&mut random, 80_000);
    for round in 0..120 {
        let (range_ns, cell_ns) = random_range(&mut random, &bars);
        let wanted = (round % 3 == 0).then(|| random.u32(..NAMES));
        let is_wanted = |totals| wanted.is_none_or(|wanted| wanted == totals);
        let folded = if wanted.is_some() {
            lane.wanted_cells(&range_ns, cell_ns, &is_wanted)
        } else {
            lane.cells(&range_ns, cell_ns)
        };
        let count = folded.cells.len() as i64;
        let all = bars.iter().filter(|bar| is_wanted(bar.totals));
        let (wide, narrow): (Vec<Bar>, Vec<Bar>) = all.partition(|bar| bar.duration_ns() > cell_ns as u64);
        let is_visible = |bar: &&Bar| bar.end_ns >= folded.start_ns && bar.start_ns < folded.start_ns + count * cell_ns;
        assert_eq!(folded.bars, wide.iter().filter(is_visible).copied().collect::<Vec<_>>());

        // A narrow bar may be counted one cell from its place, so any run of cells lies between two scans.
        let cell_of = |bar: &Bar| (bar.start_ns - folded.start_ns).div_euclid(cell_ns);
        let narrow: Vec<_> = narrow.into_iter().filter(|bar| (-2..count + 2).contains(&cell_of(bar))).collect();
        for _ in 0..6 {
            let first = random.i64(0..count);
            let last = random.i64(first..count.min(first + 9));
            let scan = |margin: i64| {
                let within = narrow.iter().filter(|bar| (first - margin..=last + margin).contains(&cell_of(bar)));
                within.fold([0.0; 3], |[count, busy_ns, longest_ns], bar| {
                    let duration_ns = bar.duration_ns() as f64;
                    [count + 1.0, busy_ns + duration_ns, duration_ns.max(longest_ns)]
                })
            };
            let drawn =
                folded.cells[first as usize..=last as usize].iter().fold([0.0; 3], |[count, busy_ns, most], it| {
                    [
                        count + it.count,
                        busy_ns + it.busy_ns,
                        it.longest.map_or(0.0, |bar| bar.duration_ns() as f64).max(most),
                    ]
                });
            for ((least, drawn), most) in scan(-1).into_iter().zip(drawn).zip(scan(1)) {
                assert!(least - 0.01 <= drawn && drawn <= most + 0.01, "round {round}: {least} {drawn} {most}");
            }
        }
    }
}

#[test]
fn statistics_and_steps_are_those_of_a_scan() {
    let mut random = fastrand::Rng::with_seed(4);
    let (lane, bars) = random_lane(&mut random, 110_000);
    let snapshot = Snapshot {
        lanes: vec![lane.clone()],
        launched: LodIndex::default(),
        periods: Default::default(),
        merged: Vec::new(),
    };
    for _ in 0..40 {
        let ((range_ns, _), totals) = (random_range(&mut random, &bars), random.u32(..NAMES));
        let named = || bars.iter().filter(|bar| bar.totals == totals);
        let within = || named().filter(|bar| range_ns.contains(&bar.end_ns));
        let statistics = snapshot.statistics(&range_ns, Some(totals as usize));
        let scanned = within().map(Bar::duration_ns).min().map(|min_ns| {
            let total_ns = within().map(|bar| bar.times() * bar.duration_ns()).sum();
            [within().map(Bar::times).sum(), total_ns, min_ns, within().map(Bar::duration_ns).max().unwrap()]
        });
        let tally = statistics.tally(totals as usize);
        assert_eq!(tally.map(|it| [it.count, it.total_ns, it.min_ns, it.longest.duration_ns()]), scanned);
        assert_eq!(statistics.durations.map(|(_, it)| [it.count, it.total_ns, it.min_ns, it.max_ns]), scanned);

        let from = &bars[random.usize(..bars.len())];
        assert_eq!(lane.step(from, false, &|other| other == totals).as_ref(), named().find(|bar| *bar > from));
        assert_eq!(lane.step(from, true, &|other| other == totals).as_ref(), named().rfind(|bar| *bar < from));
    }
}

#[test]
fn past_the_budget_the_oldest_detail_goes_and_the_summaries_stay() {
    let (mut lane, bars) = random_lane(&mut fastrand::Rng::with_seed(6), 300_000);
    let all_ns = bars[0].start_ns..=bars.iter().map(|bar| bar.end_ns).max().unwrap();
    let statistics = |lane: &Lane, range_ns| {
        Snapshot {
            lanes: vec![lane.clone()],
            launched: LodIndex::default(),
            periods: Default::default(),
            merged: Vec::new(),
        }
        .statistics(&range_ns, None)
    };
    let before = statistics(&lane, all_ns.clone());
    assert!(lane.bars.bytes() < 20 * bars.len());

    for budget_bytes in [1_000_000, 200_000] {
        keep_within(&mut [&mut lane.bars], budget_bytes);
        assert!(lane.bars.bytes() <= budget_bytes);
        let after = statistics(&lane, all_ns.clone());
        assert!(after.uncounted == 0 && (0..NAMES as usize).all(|totals| after.tally(totals) == before.tally(totals)));
        let folded = lane.cells(&all_ns, all_ns.end() / 1000);
        let count = folded.cells.iter().map(|cell| cell.count).sum::<f64>() + folded.bars.len() as f64;
        assert!((count - bars.len() as f64).abs() < 0.01 && folded.cells[1].is_summary);
        assert_eq!(lane.step(&bars[bars.len() - 2], false, &|_| true).as_ref(), bars.last());
        assert!(statistics(&lane, bars[9000].start_ns..=bars[9100].start_ns).uncounted >= 100);
    }
}

#[test]
fn a_heap_of_overlapping_bars_is_folded() {
    let mut lane = Lane::new(0, Place::Calls { thread: 1 });
    (0..100_000).for_each(|start_ns| lane.bars.push(Bar { start_ns, end_ns: start_ns + 50_000, ..Bar::default() }));
    let folded = lane.cells(&(0..=149_999), 1500);
    assert_eq!(folded.bars.len(), 400);
    assert_eq!(folded.cells.iter().map(|cell| cell.count).sum::<f64>(), 99_600.0);
}
