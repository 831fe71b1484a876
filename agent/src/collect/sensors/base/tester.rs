//! Runs one sensor in a test.

use std::sync::Arc;

use super::sample::{Sample, SensorReader, Tick};
use super::shared::Shared;
use super::timing::SECOND_NS;
use crate::host::files::Files;

/// Reads a sensor on a temporary tree.
pub(crate) struct SensorTester {
    pub(crate) files: Files,
    pub(crate) read: SensorReader,
    now_ns: u64,
    _directory: tempfile::TempDir,
}

impl SensorTester {
    pub(crate) fn new(build: fn(Files, Arc<Shared>) -> SensorReader, contents: &[(&str, &str)]) -> Self {
        let (directory, files) = crate::host::files::tree(contents);
        Self { read: build(files.clone(), Arc::default()), files, now_ns: 0, _directory: directory }
    }

    pub(crate) fn set(&self, path: &str, content: &str) {
        std::fs::create_dir_all(self.files.on_disk(path).parent().unwrap()).unwrap();
        std::fs::write(self.files.on_disk(path), content).unwrap();
    }

    pub(crate) fn sample_after(&mut self, pause_ns: u64) -> Sample {
        self.now_ns += pause_ns;
        (self.read)(Tick { now_ns: self.now_ns, is_urgent: false })
    }

    /// Each reading as `name=value` or `name=Cause`, a second after the last.
    pub(crate) fn readings(&mut self) -> Vec<String> {
        let shown = self.sample_after(SECOND_NS).readings.into_iter().filter_map(|(metric, outcome)| {
            Some(match outcome? {
                Ok(raw) => format!("{}={}", metric.name, metric.value_from_raw(raw)),
                Err(gap) => format!("{}={:?}", metric.name, gap.cause),
            })
        });
        shown.collect()
    }
}
