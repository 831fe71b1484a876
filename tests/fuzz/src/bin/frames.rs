//! What an agent may send.
#![no_main]

use tegralens_protocol::FrameSplitter;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut splitter = FrameSplitter::default();
    splitter.push(bytes);
    while let Ok(Some(_)) = splitter.pop() {}
    tegralens_fuzz::use_frames(&tegralens_fuzz::mended_frames(bytes));
});
