//! Which lanes each program has, in which order, and what they are called.

use std::collections::BTreeSet;

use tegralens_model::store::{Lane, Place, Program};
use tegralens_protocol::ThreadState;

use crate::window::scene::Scene;

/// So many threads that launch no work are shown, until the user asks for all.
const OTHER_THREADS: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum LaneRow<'a> {
    /// A lane of the store, with its index.
    Work(usize, &'a Lane),
    /// What a thread did on the CPU.
    Thread(u32),
}

/// One program's rows.
pub(super) struct ProgramRows<'a> {
    pub(super) program: usize,
    pub(super) rows: Vec<LaneRow<'a>>,
    /// How many of its threads have a row only when the user asks for all.
    pub(super) further_threads: usize,
}

/// Returns the programs that pass the filter. Running ones come first, since those that have ended only pile up.
pub(super) fn listed<'a>(scene: &Scene<'a>, with_all_threads: &BTreeSet<usize>) -> Vec<ProgramRows<'a>> {
    let (lanes, programs) = (sorted_lanes(scene), scene.store.activity().programs());
    let rows_of = |(index, program): (usize, &Program)| {
        let first = lanes.partition_point(|(_, lane)| lane.program < index);
        let own = lanes[first..].iter().take_while(|(_, lane)| lane.program == index);
        let mut rows: Vec<_> = own.map(|&(index, lane)| LaneRow::Work(index, lane)).collect();
        let further_threads = add_threads(&mut rows, program, with_all_threads.contains(&index));
        (!rows.is_empty()).then_some(ProgramRows { program: index, rows, further_threads })
    };
    let admitted = programs.iter().enumerate().filter(|(index, _)| scene.focus.filter.admits_program(*index));
    let mut listed: Vec<_> = admitted.filter_map(rows_of).collect();
    listed.sort_by_key(|rows| !programs[rows.program].is_running);
    listed
}

/// Puts each thread that launches work below its first stream, and the busiest others last. Returns how many more
/// there are.
fn add_threads(rows: &mut Vec<LaneRow<'_>>, program: &Program, shows_all: bool) -> usize {
    let (mut others, mut further) = (0, 0);
    for (id, thread) in program.cpu.threads_by_rank() {
        let is_its_stream = |row: &LaneRow<'_>| matches!(row, LaneRow::Work(_, Lane { place: Place::Stream(queue), .. }) if thread.streams.contains(&queue.stream));
        if let Some(stream) = rows.iter().position(is_its_stream) {
            let earlier = rows[stream + 1..].iter().take_while(|row| matches!(row, LaneRow::Thread(_))).count();
            rows.insert(stream + 1 + earlier, LaneRow::Thread(id));
            continue;
        }
        let is_busy = thread.times_ns[ThreadState::Running as usize] >= program.cpu.sampled_ns / 100;
        let is_shown = is_busy && others < OTHER_THREADS;
        (others, further) = (others + usize::from(is_shown), further + usize::from(!is_shown));
        rows.extend((is_shown || shows_all).then_some(LaneRow::Thread(id)));
    }
    further
}

/// Returns the lanes of the programs that pass the filter, with their indexes.
fn sorted_lanes<'a>(scene: &Scene<'a>) -> Vec<(usize, &'a Lane)> {
    let activity = scene.store.activity();
    let lanes = activity.lanes().iter().enumerate();
    let mut lanes: Vec<_> = lanes.filter(|(_, lane)| scene.focus.filter.admits_program(lane.program)).collect();
    let thread = |place| match place {
        Place::Stream(_) | Place::Layers { .. } => None,
        Place::Ranges { thread, .. } | Place::Calls { thread } => Some(thread),
    };
    // A stream's layers lie just above it, the outermost first.
    let on_gpu = |place| match place {
        Place::Stream(queue) => Some((queue, u8::MAX)),
        Place::Layers { queue, depth } => Some((queue, depth)),
        _ => None,
    };
    lanes.sort_by_key(|(_, lane)| (lane.program, thread(lane.place), on_gpu(lane.place), lane.place));
    lanes
}

pub(super) fn label(program: &Program, place: Place) -> String {
    match place {
        Place::Stream(queue) if queue.opencl_device().is_some() => format!("OpenCL queue {}", queue.stream),
        Place::Stream(queue) if queue.device > 0 => format!("GPU {}, stream {}", queue.device, queue.stream),
        Place::Stream(queue) => format!("Stream {}", queue.stream),
        Place::Layers { queue, depth: 0 } => format!("Layers, stream {}", queue.stream),
        Place::Layers { depth, .. } => format!("Layers, level {}", u32::from(depth) + 1),
        Place::Ranges { thread, depth: Some(0) } => format!("NVTX, {}", program.thread_label(thread)),
        Place::Ranges { depth: Some(depth), .. } => format!("NVTX, level {}", u32::from(depth) + 1),
        Place::Ranges { thread, depth: None } => format!("Marks, {}", program.thread_label(thread)),
        Place::Calls { thread } => format!("Calls, {}", program.thread_label(thread)),
    }
}
