//! A store that is filled on all cores is the same as one that is filled on one.

use serde_json::{Value, to_value};
use tegralens_model::import::OwningDecoder;
use tegralens_model::output::Report;
use tegralens_model::store::{Filler, Store};
use tegralens_protocol::Log;
use tegralens_tests::{MadeUpBoard, frames_of};

use super::fixture;

fn content(store: &Store) -> (Value, String) {
    let span_ns = store.span_ns().unwrap();
    let cells =
        store.activity().lanes().iter().map(|lane| lane.cells(&span_ns, (span_ns.end() - span_ns.start()) / 200));
    (to_value(Report::of(store, false)).unwrap(), format!("{:?}", Vec::from_iter(cells)))
}

#[test]
fn other_threads_change_nothing_and_an_analysis_in_between_misses_no_frame() {
    let mut board = MadeUpBoard::new(100_000);
    let mut made_up = vec![MadeUpBoard::greeting()];
    for tick in 0..25 {
        made_up.extend(board.tick().into_iter().chain((tick == 13).then(|| board.restart_a_program())));
    }
    for frames in [made_up, frames_of(&fixture("loops/robot")), frames_of(&fixture("layers/graphed"))] {
        // A small budget makes the threads hand over more often.
        let [mut alone, mut together] = [(); 2].map(|()| Store::with_budget(32 << 20));
        let (mut filler, mut decoder) = (Filler::default(), OwningDecoder::default());
        for (index, frame) in frames.iter().enumerate() {
            alone.ingest(frame);
            if filler.take(&mut together, decoder.decode(frame.clone())) {
                filler.exchange(&mut together);
            }
            if index == frames.len() * 2 / 3 {
                assert_eq!(content(&together).0, content(&alone).0);
            }
        }
        filler.finish(&mut together);
        assert!(content(&together) == content(&alone) && alone.detail_from_ns(Log::Activity).is_none());
    }
}
