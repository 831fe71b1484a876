//! The work that a [`Filler`](crate::store::Filler) does on other threads.

use super::{Activity, Bar};
use crate::index::LodIndex;
use crate::store::loops::LoopDetector;

/// Some work on a copy of one part of the store.
pub(crate) struct Job(Task);

enum Task {
    FindFrames { program: usize, detector: Box<LoopDetector>, steps: usize },
    IndexLane { lane: usize, index: LodIndex<Bar>, bars: Vec<Bar> },
}

impl Job {
    pub(crate) fn run(&mut self) {
        match &mut self.0 {
            Task::FindFrames { detector, .. } => detector.catch_up(),
            Task::IndexLane { index, bars, .. } => index.extend(&mut std::mem::take(bars)),
        }
    }
}

impl Activity {
    /// From now on, the search for frames and the bars of lanes wait for [`take_jobs`](Self::take_jobs).
    pub(crate) fn defer_work(&mut self) {
        self.waiting_bars.get_or_insert_default();
    }

    #[inline(always)]
    pub(super) fn add_bar(&mut self, lane: usize, bar: Bar) {
        match &mut self.waiting_bars {
            Some(waiting) => {
                if waiting.len() <= lane {
                    waiting.resize(lane + 1, Vec::new());
                }
                waiting[lane].push(bar);
            }
            None => self.lanes.entries[lane].bars.push(bar),
        }
    }

    /// Returns all work that waits. Its results must be back before the next call.
    pub(crate) fn take_jobs(&mut self) -> Vec<Job> {
        let detectors = self.programs.entries.iter().map(|program| &program.loop_detector).enumerate();
        let find_frames = detectors.filter(|(_, detector)| detector.queued_steps() > 0).map(|(program, detector)| {
            Task::FindFrames { program, steps: detector.queued_steps(), detector: Box::new(detector.clone()) }
        });
        let waiting = self.waiting_bars.iter_mut().flatten().enumerate().filter(|(_, bars)| !bars.is_empty());
        let index_lanes = waiting.map(|(lane, bars)| {
            let bars = std::mem::replace(bars, Vec::with_capacity(bars.len() + bars.len() / 8));
            Task::IndexLane { lane, index: self.lanes.entries[lane].bars.clone(), bars }
        });
        find_frames.chain(index_lanes).map(Job).collect()
    }

    pub(crate) fn finish_jobs(&mut self, jobs: Vec<Job>) {
        for Job(task) in jobs {
            match task {
                Task::FindFrames { program, detector, steps } => {
                    self.programs.entries[program].loop_detector.replace_by(*detector, steps);
                }
                Task::IndexLane { lane, index, .. } => self.lanes.entries[lane].bars = index,
            }
        }
    }

    /// Does all further work at once again. No job may wait or run.
    pub(crate) fn stop_deferring(&mut self) {
        self.waiting_bars = None;
        self.programs.entries.iter_mut().for_each(|program| program.loop_detector.catch_up());
    }
}
