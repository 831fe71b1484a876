//! Any file as a recording and as a black box's, and as damage in front of a sound recording's chunks.
#![no_main]

use std::sync::LazyLock;

use tegralens_fuzz::{frames_of_file, use_frames};
use tegralens_model::edit::{BlackBoxMerger, ListedFile};
use tegralens_protocol::Frame;

const GOLDEN: &[u8] = include_bytes!("../../../data/golden/1/recording.mcap");
const HEADER_BYTES: usize = 51;

static GOLDEN_FRAMES: LazyLock<Vec<Frame>> = LazyLock::new(|| frames_of_file(GOLDEN));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    use_frames(&frames_of_file(bytes));
    let files = vec![ListedFile { box_ms: 0, run_id: 0, bytes: 0 }];
    // A wire frame that has grown past its limit when it is encoded anew is an error, and no crash.
    drop(BlackBoxMerger::new(files, Some(100), 900, 1000, false).add_file(0, bytes, &mut |_| Ok(())));
    let (header, chunks) = GOLDEN.split_at(HEADER_BYTES);
    assert!(frames_of_file(&[header, bytes, chunks].concat()).ends_with(&GOLDEN_FRAMES));
});
