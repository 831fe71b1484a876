//! Any file as a log. Each wire frame that is made of it must decode.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let losses = tegralens_fuzz::use_frames(&tegralens_fuzz::frames_of_file(bytes)).losses();
    assert_eq!((losses.malformed_frames, losses.readings), (0, 0));
});
