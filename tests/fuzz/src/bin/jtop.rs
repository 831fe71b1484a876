//! Any text below jtop's first headings, or any file as it is.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tegralens_fuzz::import_with_and_without(b"time,CPU1,", bytes));
