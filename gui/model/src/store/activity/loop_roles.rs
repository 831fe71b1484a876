//! Classifies each operation for the loop detector.

use std::hash::BuildHasher;

use tegralens_common::kernel_names::{Class, Label};
use tegralens_common::range_names::PYTORCH;
use tegralens_common::text::without_numbers;
use tegralens_protocol::{Operation, RangeLabel, Work};

use super::{Activity, Bar};
use crate::store::loops::{self, Cues, Execution, Role};

/// When more programs run at once, the detector's window shrinks for each.
const FULL_WINDOWS: usize = 32;

/// Programs that share one window get at least this part of it each.
const MAX_SHARES: usize = 8;

/// What all executions of an operation have in common.
#[derive(Clone, Copy, Debug)]
pub(super) struct LoopRole {
    role: Role,
    variant: u32,
    place: u32,
    launcher: u32,
    layer: u32,
    cue: u32,
    graph: u8,
}

impl LoopRole {
    #[inline(always)]
    pub(super) fn execution(self, &Bar { start_ns, end_ns, totals, correlation, .. }: &Bar) -> Execution {
        let Self { role, variant, place, launcher, layer, cue, graph } = self;
        let launch = correlation as u16;
        Execution { start_ns, end_ns, totals, variant, place, launcher, layer, cue, launch, graph, role }
    }
}

impl Activity {
    /// Returns `None` for an operation that says nothing about the loop.
    pub(super) fn loop_role(
        &self,
        operation: &Operation,
        names: &[String],
        totals: usize,
        detail_index: u32,
        layer: Option<u32>,
        label: Option<&RangeLabel>,
    ) -> Option<LoopRole> {
        // These are CUPTI's copy kinds: to the device or an array, and from those.
        const UPLOADS: [u8; 2] = [1, 3];
        const DOWNLOADS: [u8; 2] = [2, 4];

        let (role, variant) = match operation.work {
            _ if self.skips_frames => return None,
            Work::Kernel { .. } | Work::Graph => (self.totals()[totals].kernel_role, detail_index),
            Work::Copy { direction, .. } if UPLOADS.contains(&direction) => (Role::Upload, detail_index),
            Work::Copy { direction, .. } if DOWNLOADS.contains(&direction) => (Role::Download, detail_index),
            Work::Copy { .. } | Work::Memset { .. } => (Role::OtherTransfer, detail_index),
            Work::Call { name, .. } => (waits(&names[name.0 as usize]).then_some(Role::Wait)?, 0),
            Work::Range { name, .. } => {
                let name = &names[name.0 as usize];
                let role = match &self.frame_options.range {
                    Some(chosen) => name.starts_with(chosen).then_some(Role::FrameRange)?,
                    None if is_called_frame(name) => Role::FrameRange,
                    None => (!is_library_call(name)).then_some(Role::Range)?,
                };
                (role, hash(&without_numbers(name)))
            }
        };
        let graph = if operation.graph == 0 { 0 } else { (operation.graph % u32::from(u8::MAX)) as u8 + 1 };
        let (place, layer) = match operation.work {
            Work::Range { thread, name, .. } => (thread, hash(&names[name.0 as usize]) >> 1),
            _ => (operation.queue.stream, layer.unwrap_or(Execution::NO_LAYER)),
        };
        let own = &self.totals()[totals];
        let within = |cues: Cues| label.map_or(cues, |label| cues.within(label)).0;
        let cue = match operation.work {
            Work::Kernel { .. } if role == Role::TrainingKernel => Cues::TRAINING.0,
            Work::Kernel { launch, .. } => within(own.kernel_cues.with_shape(&own.label, &launch)),
            Work::Graph => within(Cues::WHOLE_GRAPH),
            Work::Copy { bytes, .. } => bytes.try_into().unwrap_or(u32::MAX),
            _ => 0,
        };
        let launcher = label.map_or(0, |label| label.thread);
        Some(LoopRole { role, variant, place, launcher, layer, cue, graph })
    }

    pub(super) fn window_executions(&self) -> usize {
        if self.shares_one_window {
            let programs = self.programs().iter().filter(|it| it.is_running && it.loop_detector.newest_ns().is_some());
            return (loops::WINDOW_EXECUTIONS / programs.count().max(1)).max(loops::WINDOW_EXECUTIONS / MAX_SHARES);
        }
        loops::WINDOW_EXECUTIONS * FULL_WINDOWS / self.sources.len().max(FULL_WINDOWS)
    }
}

/// Tells from a kernel's name what it means for the loop.
pub(super) fn of_kernel(label: &Label) -> Role {
    // cuDNN's `dgrad` does not tell of a training, since inference uses it for transposed convolutions.
    const TRAINING_WORDS: [&str; 5] = ["backward", "Backward", "wgrad", "_bw_", "multi_tensor_apply"];

    if label.class() == Class::Tuning {
        Role::TuningKernel
    } else if TRAINING_WORDS.iter().any(|word| label.full.contains(word)) {
        Role::TrainingKernel
    } else {
        Role::Kernel
    }
}

fn hash(name: &str) -> u32 {
    foldhash::fast::FixedState::default().hash_one(name) as u32
}

fn waits(call: &str) -> bool {
    call.ends_with("Synchronize") || ["clFinish", "clWaitForEvents"].contains(&call)
}

/// Whether a range is one that a library puts around each of its own operations, with or without a domain before it.
fn is_library_call(name: &str) -> bool {
    ["cub::", "thrust::", "aten::", "NCCL:", PYTORCH].iter().any(|prefix| name.contains(prefix))
}

/// Whether a range's name says that it is a frame. `frame 7` and `camera:Frame` do; `framework` and `decode_frame` do
/// not. PyTorch's profiler marks each step that the program tells it of.
fn is_called_frame(name: &str) -> bool {
    let mut words = name.rsplit(':').next().unwrap_or(name).trim_start().split(|it: char| !it.is_alphabetic());
    words.next().is_some_and(|word| word.eq_ignore_ascii_case("frame") || word == "ProfilerStep")
}
