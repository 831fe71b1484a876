//! What a context's stack limit reserves, and how much of that its kernels need.

use std::collections::{BTreeMap, BTreeSet};

use tegralens_common::text::size_or_dash;
use tegralens_protocol::{Device, Launch};

/// What the driver adds to the local memory of each thread on Hopper. A GPU that adds less shows it with its smallest
/// kernel.
const DRIVERS_SHARE_BYTES: u64 = 576;

/// This many of a program's kernels are enough to tell whether its totals have a floor.
const MAX_COMPARED_KERNELS: usize = 1024;

/// Advice is a multiple of this, and so leaves some room.
const ADVICE_STEP_BYTES: u64 = 128;

fn resident_threads(device: &Device) -> u64 {
    u64::from(device.multiprocessors) * u64::from(device.max_threads)
}

/// The local memory, for all threads together, of one program's kernels on one GPU.
///
/// CUPTI leaves the figure for one thread at 0, so it is worked out from the total. But once certain modules are
/// loaded, the driver raises the total of every kernel alike: by 352 B a thread in PyTorch, and by 240 B in llama.cpp.
/// Above such a floor the totals do not tell what a kernel needs.
#[derive(Debug, Default)]
pub(super) struct LocalTotals {
    /// Each total with a kernel that had it. Only launches without a figure for one thread are entered.
    kernels: BTreeSet<(u64, usize)>,
    /// How many kernels had each total.
    counts: BTreeMap<u64, usize>,
    least_bytes: Option<u64>,
}

impl LocalTotals {
    pub(super) fn note_launch(&mut self, launch: &Launch, totals: usize) {
        let total_bytes = launch.local_total_bytes;
        self.least_bytes = Some(total_bytes.min(self.least_bytes.unwrap_or(u64::MAX)));
        let is_compared = launch.local_bytes == 0 && self.kernels.len() < MAX_COMPARED_KERNELS;
        if is_compared && self.kernels.insert((total_bytes, totals)) {
            *self.counts.entry(total_bytes).or_default() += 1;
        }
    }

    /// Returns what a total comes to for each thread, less the driver's share. Any floor is part of the result.
    fn thread_bytes(&self, device: &Device, total_bytes: u64) -> Option<u64> {
        let per_thread = |total_bytes: u64| total_bytes.checked_div(resident_threads(device));
        Some(per_thread(total_bytes)?.saturating_sub(per_thread(self.least_bytes?)?.min(DRIVERS_SHARE_BYTES)))
    }

    /// What the driver provides for each thread of `launch`.
    fn provided_bytes(&self, device: &Device, launch: &Launch) -> Option<u64> {
        let bytes = self.thread_bytes(device, launch.local_total_bytes)?.max(launch.local_bytes.into());
        Some(bytes).filter(|&bytes| bytes > 0 || launch.local_total_bytes > 0)
    }

    /// What each thread of `launch` needs, if that was measured.
    pub(super) fn local_bytes(&self, device: &Device, launch: &Launch) -> Option<u64> {
        // Most kernels use none, so without a floor the commonest total is the driver's share alone.
        let commonest = self.counts.iter().rev().max_by_key(|(_, count)| **count);
        let has_floor = commonest.is_some_and(|(&total_bytes, _)| self.thread_bytes(device, total_bytes) > Some(0));
        self.provided_bytes(device, launch).filter(|&bytes| bytes == 0 || launch.local_bytes > 0 || !has_floor)
    }
}

#[derive(Debug)]
pub(super) struct ContextUse {
    pub(super) device: u32,
    read_limit_bytes: Option<u64>,
    /// The launch with the most local memory, and its totals.
    deepest: Option<(Launch, usize)>,
    /// The launch with the most local memory since the limit was last lowered. If it needed more, it has raised the
    /// limit.
    deepest_since: Option<Launch>,
}

impl ContextUse {
    pub(super) fn on(device: u32) -> Self {
        Self { device, read_limit_bytes: None, deepest: None, deepest_since: None }
    }

    pub(super) fn set_limit(&mut self, limit_bytes: u64) {
        if self.read_limit_bytes.replace(limit_bytes) > Some(limit_bytes) {
            self.deepest_since = None;
        }
    }

    pub(super) fn note_launch(&mut self, launch: &Launch, totals: usize) {
        let depth = |launch: &Launch| (launch.local_total_bytes, launch.local_bytes);
        if self.deepest.is_none_or(|(deepest, _)| depth(launch) > depth(&deepest)) {
            self.deepest = Some((*launch, totals));
        }
        self.deepest_since = self.deepest_since.into_iter().chain([*launch]).max_by_key(depth);
    }

    pub(super) fn stack(&self, id: u32, device: Option<&Device>, totals: Option<&LocalTotals>) -> Stack {
        let raised_bytes = self.deepest_since.and_then(|launch| totals?.provided_bytes(device?, &launch));
        let limit_bytes = self.read_limit_bytes.map(|bytes| bytes.max(raised_bytes.unwrap_or(0)));
        let most_local_bytes = self.deepest.and_then(|(launch, _)| totals?.local_bytes(device?, &launch));
        let reserved = |bytes: u64| Some(bytes.saturating_mul(resident_threads(device?)));
        let enough_bytes = most_local_bytes.and_then(|bytes| bytes.max(1).checked_next_multiple_of(ADVICE_STEP_BYTES));
        let advised_limit_bytes = enough_bytes.filter(|&bytes| Some(bytes) < limit_bytes);
        Stack {
            context: id,
            device: self.device,
            limit_bytes,
            reserved_bytes: limit_bytes.and_then(reserved),
            most_local_bytes,
            advised_limit_bytes,
            savable_bytes: limit_bytes.zip(advised_limit_bytes).and_then(|(limit, advised)| reserved(limit - advised)),
            has_kernels: self.deepest.is_some(),
            deepest_totals: self.deepest.filter(|_| most_local_bytes > Some(0)).map(|(_, totals)| totals),
        }
    }
}

/// One context's stack. What is unknown is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Stack {
    /// CUPTI's id of the context.
    pub context: u32,
    /// Its GPU.
    pub device: u32,
    /// The stack limit for each thread.
    pub limit_bytes: Option<u64>,
    /// The limit times the threads that the GPU can hold. The driver reserves this, whatever is launched.
    pub reserved_bytes: Option<u64>,
    /// The most local memory that one thread of a traced kernel needed.
    pub most_local_bytes: Option<u64>,
    /// A lower limit that would do for all traced kernels, if there is one.
    pub advised_limit_bytes: Option<u64>,
    /// The memory that the lower limit would free.
    pub savable_bytes: Option<u64>,
    /// Whether any kernel was traced in it.
    #[serde(skip)]
    pub has_kernels: bool,
    /// The kernel that needs the most, as an index into [`Activity::totals`](super::Activity::totals).
    #[serde(skip)]
    pub deepest_totals: Option<usize>,
}

impl Stack {
    /// Explains the stack in whole sentences. `deepest` is the name of the kernel that needs the most.
    pub fn explain(&self, deepest: Option<&str>) -> String {
        let limit = match (self.limit_bytes, self.reserved_bytes) {
            (Some(limit), Some(_)) => {
                format!("a stack limit of {limit} B a thread reserves {}.", size_or_dash(self.reserved_bytes))
            }
            (Some(limit), None) => format!("the stack limit is {limit} B a thread."),
            (None, _) => "the stack limit was not seen.".to_owned(),
        };
        let need = match (self.most_local_bytes, deepest) {
            (Some(most), Some(name)) => format!("The most local memory of a traced kernel is {most} B, in {name}."),
            (Some(_), None) => "No traced kernel uses local memory.".to_owned(),
            (None, _) if self.has_kernels => {
                "How much of it is needed is not known: CUPTI's figures do not tell these kernels' own use from what \
                 the driver adds."
                    .to_owned()
            }
            (None, _) => "The mode `kernels` tells how much of it is needed.".to_owned(),
        };
        let advice = self.advised_limit_bytes.filter(|_| self.savable_bytes.is_some()).map(|advised| {
            format!(
                " cudaDeviceSetLimit(cudaLimitStackSize, {advised}) would free {}. The risk: a kernel that needs more makes \
                 the driver raise the limit again, which stalls that launch and fails if the memory has gone; and a kernel \
                 that recurses or calls through pointers can overflow its stack and fault.",
                size_or_dash(self.savable_bytes)
            )
        });
        format!("Context {}: {limit} {need}{}", self.context, advice.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn h200() -> Device {
        Device { multiprocessors: 132, max_threads: 2048, ..Device::default() }
    }

    /// The totals in these tests are what CUPTI 13.0 gave on an H200.
    fn launch(local_total_bytes: u64) -> Launch {
        Launch { local_total_bytes, ..Launch::default() }
    }

    const NO_FRAME: u64 = 155_713_536;
    const FRAME_OF_64: u64 = 173_015_040;
    const FRAME_OF_4096: u64 = 1_263_009_792;
    const PYTORCHS_FLOOR: u64 = 250_871_808;

    fn of_kernels(totals_bytes: &[u64]) -> LocalTotals {
        let mut totals = LocalTotals::default();
        totals_bytes.iter().enumerate().for_each(|(kernel, &bytes)| totals.note_launch(&launch(bytes), kernel));
        totals
    }

    #[test]
    fn an_h200s_figures_give_each_frame_and_what_a_lower_limit_frees() {
        let (device, totals) = (h200(), of_kernels(&[NO_FRAME, FRAME_OF_64, FRAME_OF_4096]));
        let figures = |context: &ContextUse| {
            let stack = context.stack(1, Some(&device), Some(&totals));
            [
                stack.limit_bytes,
                stack.most_local_bytes,
                stack.advised_limit_bytes,
                stack.savable_bytes.map(|bytes| bytes >> 20),
            ]
        };
        let mut context = ContextUse::on(0);
        context.set_limit(1024);
        assert_eq!(figures(&context), [Some(1024), None, None, None]);
        context.note_launch(&launch(FRAME_OF_64), 0);
        assert_eq!(figures(&context), [Some(1024), Some(64), Some(128), Some(231)]);
        context.note_launch(&launch(FRAME_OF_4096), 0);
        assert_eq!(figures(&context), [Some(4096), Some(4096), None, None]);
        context.set_limit(128);
        assert_eq!(figures(&context), [Some(128), Some(4096), None, None]);
    }

    #[test]
    fn a_total_that_most_kernels_share_is_no_measurement_also_if_it_began_late() {
        let local = |totals_bytes: &[u64]| -> Vec<_> {
            let totals = of_kernels(totals_bytes);
            totals_bytes.iter().map(|&bytes| totals.local_bytes(&h200(), &launch(bytes))).collect()
        };
        assert_eq!(local(&[PYTORCHS_FLOOR]), [None]);
        assert_eq!(local(&[NO_FRAME, PYTORCHS_FLOOR, PYTORCHS_FLOOR, FRAME_OF_4096]), [Some(0), None, None, None]);
        assert_eq!(local(&[NO_FRAME, NO_FRAME, PYTORCHS_FLOOR]), [Some(0), Some(0), Some(352)]);
    }
}
