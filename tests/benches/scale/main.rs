//! The figures of `docs/performance.md` on large files, findings, a simulated week, and what the black box writes.
//!
//! `cargo bench --workspace --bench scale [-- PART…]`, where a part is `files`, `traces`, `findings`, `week`,
//! `watched-week`, `black-box` or `strangers`.
#![allow(clippy::unwrap_used)]

mod black_box;
mod files;
mod findings;
mod strangers;
mod traces;
mod watched_week;
mod week;

use std::process::Command;

const PARTS: [(&str, fn()); 7] = [
    ("files", files::measure),
    ("traces", traces::measure),
    ("findings", findings::measure),
    ("week", week::measure),
    ("watched-week", watched_week::measure),
    ("black-box", black_box::measure),
    ("strangers", strangers::measure),
];

/// Each part gets a process of its own, so that none inherits another's memory.
fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let is_child = std::env::args().any(|word| word == "--child");
    for (name, measure) in PARTS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        if is_child {
            return measure();
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        // A week's syncs would take an hour on a disk.
        child.args([name, "--bench", "--child"]).envs((name == "week").then_some(("TMPDIR", "/dev/shm")));
        assert!(child.status().unwrap().success());
        println!();
    }
}
