//! Any file as a log.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tegralens_fuzz::import(bytes));
