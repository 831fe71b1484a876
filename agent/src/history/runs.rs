//! How far each recent run of the agent has come, in a file beside the sockets.
//!
//! A run that is killed can say nothing more. With this file the next one can tell a viewer exactly how much it lacks,
//! and knows which lines of the kernel's log are news. The file is never synced, so it holds only within one boot.
//!
//! It is a row of little-endian `u64`s: for each run its id, a hash of the boot id, the number of the next line of the
//! kernel's log, and then for each log the sequence number, tally and time of its last wire frame. The present run is
//! the last.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::OFlags;
use tegralens_protocol::{Log, Position};

const FILE_NAME: &str = "runs";

/// A viewer that has been away for more restarts has the span marked, without a count.
const MAX_RUNS: usize = 32;

const BOOT_FIELD: usize = 1;
const KERNEL_LOG_FIELD: usize = 2;
const FIRST_LOG_FIELD: usize = 3;
const FIELDS: usize = 9;
const RUN_BYTES: usize = 8 * FIELDS;

/// Where an earlier run ended.
#[derive(Clone, Copy)]
pub(crate) struct RunEnd([u64; FIELDS]);

impl RunEnd {
    pub(crate) fn run_id(&self) -> u64 {
        self.0[0]
    }

    /// The next line of the kernel's log that the run would have read, or `None` if it never read that log.
    pub(crate) fn next_kernel_line(&self) -> Option<u64> {
        Some(self.0[KERNEL_LOG_FIELD]).filter(|&line| line > 0)
    }

    /// The position and the time of the log's last wire frame.
    pub(crate) fn last_frame(&self, log: Log) -> (Position, u64) {
        let fields = &self.0[FIRST_LOG_FIELD + 3 * log as usize..];
        (Position { sequence: fields[0], tally: fields[1] }, fields[2])
    }
}

/// The file of runs. The default has no file, knows of no earlier run and notes nothing.
#[derive(Default)]
pub(crate) struct Runs {
    file: Option<File>,
    earlier: Vec<RunEnd>,
}

impl Runs {
    /// Adds the run that begins now. `directory` must be this agent's alone.
    pub(crate) fn open(directory: &Path, run_id: u64) -> io::Result<Self> {
        let flags = OFlags::CREATE | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let (file, mut bytes) =
            (File::from(rustix::fs::open(directory.join(FILE_NAME), flags, 0o600.into())?), Vec::new());
        (&file).take((MAX_RUNS * RUN_BYTES) as u64).read_to_end(&mut bytes)?;
        let (all, _) = bytes.as_chunks::<RUN_BYTES>();
        let kept = &all[usize::from(all.len() == MAX_RUNS)..];
        file.write_all_at(&[kept.as_flattened(), &run_id.to_le_bytes(), &[0; RUN_BYTES - 8]].concat(), 0)?;
        let parse =
            |run: &[u8; RUN_BYTES]| RunEnd(std::array::from_fn(|field| u64::from_le_bytes(run.as_chunks().0[field])));
        Ok(Self { file: Some(file), earlier: kept.iter().map(parse).collect() })
    }

    /// The earlier runs of one boot, the oldest first.
    pub(crate) fn earlier_in(&self, boot_id: &str) -> impl DoubleEndedIterator<Item = &RunEnd> {
        let boot = hash(boot_id);
        self.earlier.iter().filter(move |run| run.0[BOOT_FIELD] == boot)
    }

    pub(crate) fn note_boot(&self, boot_id: &str) {
        self.write(BOOT_FIELD, [hash(boot_id)]);
    }

    /// Notes that all lines of the kernel's log before this one have been looked at.
    pub(crate) fn note_next_kernel_line(&self, line: u64) {
        self.write(KERNEL_LOG_FIELD, [line]);
    }

    pub(crate) fn note_frame(&self, log: Log, position: Position, time_ns: u64) {
        self.write(FIRST_LOG_FIELD + 3 * log as usize, [position.sequence, position.tally, time_ns]);
    }

    fn write<const N: usize>(&self, first_field: usize, values: [u64; N]) {
        let offset = (self.earlier.len() * RUN_BYTES + 8 * first_field) as u64;
        // These bytes exist already, so not even a full disk is in the way.
        if let Some(file) = &self.file {
            drop(file.write_all_at(values.map(u64::to_le_bytes).as_flattened(), offset));
        }
    }
}

/// A hash that never changes. The standard library's may differ after an upgrade, which is when this one is needed.
fn hash(text: &str) -> u64 {
    text.bytes().fold(0, |hash, byte| hash.wrapping_mul(131).wrapping_add(byte.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_runs_of_this_boot_are_known() {
        let directory = tempfile::tempdir().unwrap();
        for run_id in 1..=100 {
            let runs = Runs::open(directory.path(), run_id).unwrap();
            runs.note_boot(if run_id <= 90 { "first" } else { "second" });
            runs.note_frame(Log::Activity, Position { sequence: run_id, tally: 7 }, 8);
        }
        let runs = Runs::open(directory.path(), 101).unwrap();
        assert!(runs.earlier_in("first").map(RunEnd::run_id).eq(70..=90));
        let last = runs.earlier_in("second").next_back().unwrap();
        assert_eq!(
            (last.last_frame(Log::Activity), last.next_kernel_line()),
            ((Position { sequence: 100, tally: 7 }, 8), None)
        );
    }
}
