//! Compares excerpts of real recordings with a store that was told to keep only that span.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Decoder, Frame, Message, NameId, Work};

use crate::store::Store;

fn frames_of(name: &str) -> Vec<Frame> {
    let file = std::fs::File::open(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name));
    let mut reader = Reader::new(file.unwrap()).unwrap();
    std::iter::from_fn(|| reader.next_frame().unwrap()).collect()
}

fn filled(mut store: Store, frames: &[Frame]) -> Store {
    frames.iter().for_each(|frame| store.ingest(frame));
    store
}

fn cut(whole: &Store, frames: &[Frame], range_ns: &RangeInclusive<i64>) -> Vec<Frame> {
    let mut builder = crate::edit::ExcerptBuilder::new(whole, range_ns.clone(), false);
    let taken: Vec<_> = frames.iter().flat_map(|frame| builder.take(frame).unwrap()).collect();
    [taken, builder.finish(&[]).unwrap()].concat()
}

fn totals(store: &Store) -> BTreeMap<(String, &str), [u64; 3]> {
    let rows = store.activity().totals().iter().filter(|it| it.durations.count > 0).map(|it| {
        let program = store.activity().programs()[it.program].label();
        ((program, it.label.full.as_str()), [it.durations.count, it.durations.total_ns, it.bytes])
    });
    rows.collect()
}

/// Returns the readings after the span's start. At the start itself, an excerpt has the values that held.
fn readings(store: &Store, range_ns: &RangeInclusive<i64>) -> Vec<(String, i64, f64)> {
    let mut all = Vec::new();
    for series in store.all_series().chain(store.activity().counters().all()) {
        series.for_each_reading(&(range_ns.start() + 1..=*range_ns.end()), |time_ns, value| {
            all.push((series.name.clone(), time_ns, value))
        });
    }
    all
}

/// Each time in the wire frames lies in the span, and each name in a dictionary is used.
fn assert_holds_nothing_else(frames: &[Frame], range_ns: &RangeInclusive<i64>) {
    let (mut decoder, mut defined, mut used) = (Decoder::default(), BTreeSet::new(), BTreeSet::new());
    for frame in frames {
        let mut times_ns = vec![frame.time_ns()];
        match decoder.decode(frame).unwrap().message {
            Message::Readings(batch) => times_ns.extend(batch.readings.iter().map(|reading| reading.time_ns)),
            Message::CudaMemory(memory) => times_ns.extend(memory.levels.iter().map(|level| level.time_ns)),
            Message::Counters(counters) => times_ns.push(counters.start_ns),
            Message::Activity(batch) => {
                defined.extend(batch.names.iter().cloned());
                for span in batch.spans {
                    times_ns.push(span.end_ns);
                    let names = match batch.operations[span.operation].work {
                        Work::Kernel { name, .. } | Work::Range { name, .. } => [Some(name), None],
                        Work::Call { name, range, .. } => [Some(name), range],
                        _ => [None; 2],
                    };
                    used.extend(names.into_iter().flatten().map(|NameId(id)| batch.names[id as usize].clone()));
                }
            }
            Message::OutsideSegment => panic!("a frame cannot be read, and so hides what it holds"),
            _ => {}
        }
        assert!(times_ns.into_iter().all(|time_ns| range_ns.contains(&(time_ns as i64))), "{:?}", frame.kind());
    }
    assert_eq!(defined, used);
}

#[test]
fn an_excerpt_has_all_of_its_span_and_nothing_else() {
    let mut random = fastrand::Rng::with_seed(20);
    for name in ["stall", "counters", "leak", "graphs", "opencl", "profiled", "jax"] {
        let frames = frames_of(&format!("tests/data/fixtures/{name}.mcap"));
        let whole = filled(Store::default(), &frames);
        let (whole_ns, zero_ns) = (whole.span_ns().unwrap(), whole.zero_ns().unwrap());
        for _ in 0..6 {
            let from_ns = random.i64(whole_ns.clone());
            let range_ns = from_ns..=from_ns + (random.i64(0..=whole_ns.end() - from_ns) >> random.u32(..4));
            let excerpt = cut(&whole, &frames, &range_ns);
            assert_holds_nothing_else(&excerpt, &range_ns);
            let clipped = filled(Store::for_totals(range_ns.start() - zero_ns..=range_ns.end() - zero_ns), &frames);
            let part = filled(Store::default(), &excerpt);
            assert_eq!(totals(&part), totals(&clipped), "{name} {range_ns:?}");
            assert!(readings(&part, &range_ns) == readings(&whole, &range_ns), "{name} {range_ns:?}");
            assert_eq!(
                (part.losses(), part.is_complete()),
                (clipped.losses(), clipped.is_complete()),
                "{name} {range_ns:?}"
            );
            assert_eq!(
                part.value_at("memory.used", from_ns),
                whole.value_at("memory.used", from_ns),
                "{name} {range_ns:?}"
            );
        }
    }
}

#[test]
fn a_span_is_incomplete_if_a_hole_touches_it_on_either_side_or_covers_it() {
    const SECOND_NS: i64 = 1_000_000_000;

    let mut frames = frames_of("tests/data/fixtures/resnet50.mcap");
    let zero_ns = filled(Store::default(), &frames).zero_ns().unwrap();
    frames.retain(|frame| !(6 * SECOND_NS..9 * SECOND_NS).contains(&(frame.time_ns() as i64 - zero_ns)));
    let whole = filled(Store::default(), &frames);
    for (from_s, to_s, is_complete) in
        [(1, 5, true), (5, 7, false), (7, 8, false), (8, 12, false), (5, 16, false), (16, 19, true)]
    {
        let clip_ns = from_s * SECOND_NS..=to_s * SECOND_NS;
        let excerpt = cut(&whole, &frames, &(zero_ns + clip_ns.start()..=zero_ns + clip_ns.end()));
        let stores = [filled(Store::default(), &excerpt), filled(Store::for_totals(clip_ns), &frames)];
        assert_eq!(stores.map(|store| store.is_complete()), [is_complete; 2], "from {from_s} to {to_s}");
    }
}
