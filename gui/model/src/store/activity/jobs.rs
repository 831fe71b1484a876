//! The work that a [`Filler`](crate::store::Filler) does on other threads.

use std::sync::Arc;

use super::routed::RoutedBatch;
use super::{Activity, Bar, Lane, Place};
use crate::index::LodIndex;
use crate::store::loops::LoopDetector;

/// Some work on a copy of one part of the store.
pub(crate) struct Job(Task);

enum Task {
    FindFrames {
        program: usize,
        detector: Box<LoopDetector>,
        steps: usize,
    },
    IndexLanes {
        /// The indexes of one program's lanes, each at its place among all lanes.
        indexes: Vec<Option<LodIndex<Bar>>>,
        batches: Vec<Arc<RoutedBatch>>,
    },
}

impl Job {
    pub(crate) fn run(&mut self) {
        match &mut self.0 {
            Task::FindFrames { detector, .. } => detector.catch_up(),
            Task::IndexLanes { indexes, batches } => {
                for batch in batches.drain(..) {
                    batch.for_each_in_lane(|lane, bar| indexes[lane].iter_mut().for_each(|index| index.push(bar)));
                }
            }
        }
    }
}

impl Activity {
    /// From now on, the search for frames and the bars of lanes wait for [`take_jobs`](Self::take_jobs).
    pub(crate) fn defer_work(&mut self) {
        self.waiting_batches.get_or_insert_default();
    }

    /// Adds a batch to its program's lanes, now or with the next jobs.
    pub(super) fn add_to_lanes(&mut self, program: usize, batch: Arc<RoutedBatch>) {
        match &mut self.waiting_batches {
            _ if !self.keeps_bars => {}
            Some(waiting) => waiting.entry(program).or_default().push(batch),
            None => batch.for_each_in_lane(|lane, bar| self.lanes.entries[lane].bars.push(bar)),
        }
    }

    /// Returns all work that waits. Its results must be back before the next call.
    pub(crate) fn take_jobs(&mut self) -> Vec<Job> {
        let detectors = self.programs.entries.iter().map(|program| &program.loop_detector).enumerate();
        let find_frames = detectors.filter(|(_, detector)| detector.queued_steps() > 0).map(|(program, detector)| {
            Task::FindFrames { program, steps: detector.queued_steps(), detector: Box::new(detector.clone()) }
        });
        let index_lanes = self.waiting_batches.iter_mut().flat_map(std::mem::take).map(|(program, batches)| {
            // The runs of layers are in no batch, and the store goes on adding them itself.
            let is_fed = |lane: &Lane| lane.program == program && !matches!(lane.place, Place::Layers { .. });
            let indexes = self.lanes.entries.iter().map(|lane| is_fed(lane).then(|| lane.bars.clone())).collect();
            Task::IndexLanes { indexes, batches }
        });
        find_frames.chain(index_lanes).map(Job).collect()
    }

    pub(crate) fn finish_jobs(&mut self, jobs: Vec<Job>) {
        for Job(task) in jobs {
            match task {
                Task::FindFrames { program, detector, steps } => {
                    self.programs.entries[program].loop_detector.replace_by(*detector, steps);
                }
                Task::IndexLanes { indexes, .. } => {
                    let filled =
                        self.lanes.entries.iter_mut().zip(indexes).filter_map(|(lane, index)| Some((lane, index?)));
                    filled.for_each(|(lane, index)| lane.bars = index);
                }
            }
        }
    }

    /// Does all further work at once again. No job may wait or run.
    pub(crate) fn stop_deferring(&mut self) {
        self.waiting_batches = None;
        self.programs.entries.iter_mut().for_each(|program| program.loop_detector.catch_up());
    }
}
