//! Lets a live source look for frames without holding the store.
//!
//! Working through one window of executions takes up to 10 ms, which a repaint cannot wait for.

use super::Store;
use super::loops::LoopDetector;
use crate::import::decoded::DecodedFrame;

/// A copy of a program's loop detector, which has a full window to work through.
#[must_use]
pub struct LoopWork {
    program: usize,
    detector: LoopDetector,
}

impl LoopWork {
    /// Works through the window.
    pub fn run(&mut self) {
        self.detector.work_through_window();
    }
}

impl Store {
    /// Does what [`Store::ingest_decoded`] does, but for the search for frames. If that is due, the caller runs it and
    /// calls [`Store::finish_loop_work`] before the next wire frame.
    pub fn ingest_without_loop_work(&mut self, unpacked: DecodedFrame) -> Option<LoopWork> {
        let program = unpacked.open(|frame, decoded| self.take(frame, decoded))?;
        Some(LoopWork { program, detector: self.activity.loop_detector_mut(program).clone() })
    }

    /// Takes the frames that were found.
    pub fn finish_loop_work(&mut self, work: LoopWork) {
        *self.activity.loop_detector_mut(work.program) = work.detector;
    }
}
