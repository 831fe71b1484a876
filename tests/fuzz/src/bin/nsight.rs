//! Any bytes behind SQLite's magic, or any file as it is.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tegralens_fuzz::import_with_and_without(b"SQLite format 3\0", bytes));
