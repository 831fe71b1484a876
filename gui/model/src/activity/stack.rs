//! What a context's stack limit reserves, and how much of that its kernels need.

use tegralens_protocol::text::size_or_dash;
use tegralens_protocol::{Device, Launch};

/// What the driver adds to the local memory of each thread on Hopper. A GPU that adds less shows it with its smallest
/// kernel; on one that adds more, each kernel seems to need the difference.
const DRIVERS_SHARE_BYTES: u64 = 576;

/// Advice is a multiple of this, and so leaves some room.
const ADVICE_STEP_BYTES: u64 = 128;

fn resident_threads(device: &Device) -> u64 {
    u64::from(device.multiprocessors) * u64::from(device.max_threads)
}

/// CUPTI leaves the figure for one thread at 0, so it is worked out from the one for all.
pub(super) fn local_bytes(device: &Device, least_total_bytes: u64, launch: &Launch) -> Option<u64> {
    let per_thread = |total_bytes: u64| total_bytes.checked_div(resident_threads(device));
    let drivers_bytes = per_thread(least_total_bytes)?.min(DRIVERS_SHARE_BYTES);
    let own_bytes = per_thread(launch.local_total_bytes)?.saturating_sub(drivers_bytes).max(launch.local_bytes.into());
    Some(own_bytes).filter(|&bytes| bytes > 0 || launch.local_total_bytes > 0)
}

#[derive(Debug)]
pub(super) struct ContextUse {
    pub(super) device: u32,
    read_limit_bytes: Option<u64>,
    /// The launch with the most local memory, and its totals.
    deepest: Option<(Launch, usize)>,
    /// The same since the limit was last lowered. It has raised the limit if it needed more.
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

    pub(super) fn stack(&self, id: u32, device: Option<&Device>, local: impl Fn(&Launch) -> Option<u64>) -> Stack {
        let raised_bytes = self.deepest_since.as_ref().and_then(&local).unwrap_or(0);
        let limit_bytes = self.read_limit_bytes.map(|bytes| bytes.max(raised_bytes));
        let most_local_bytes = self.deepest.and_then(|(launch, _)| local(&launch));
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
            deepest_totals: self.deepest.filter(|_| most_local_bytes > Some(0)).map(|(_, totals)| totals),
        }
    }
}

/// One context's stack. What is unknown is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Stack {
    /// CUPTI's number.
    pub context: u32,
    /// Its GPU.
    pub device: u32,
    /// For each thread.
    pub limit_bytes: Option<u64>,
    /// The limit for each thread that the GPU can hold, whatever is launched.
    pub reserved_bytes: Option<u64>,
    /// Of one thread of any kernel that was traced.
    pub most_local_bytes: Option<u64>,
    /// A lower limit that would do for them all, if there is one.
    pub advised_limit_bytes: Option<u64>,
    /// What that would free.
    pub savable_bytes: Option<u64>,
    /// The kernel that needs the most, as an index into [`Activity::totals`](crate::Activity::totals).
    #[serde(skip)]
    pub deepest_totals: Option<usize>,
}

impl Stack {
    /// All of it in words. `deepest` is the name of the kernel that needs the most.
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

    /// The totals are what CUPTI 13.0 gave on an H200 for kernels with frames of 0, 64 and 4,096 bytes.
    #[test]
    fn an_h200s_figures_give_each_frame_and_what_a_lower_limit_frees() {
        let device = Device { multiprocessors: 132, max_threads: 2048, ..Device::default() };
        let launch = |local_total_bytes| Launch { local_total_bytes, ..Launch::default() };
        let figures = |context: &ContextUse| {
            let stack = context.stack(1, Some(&device), |launch| local_bytes(&device, 155_713_536, launch));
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
        context.note_launch(&launch(173_015_040), 0);
        assert_eq!(figures(&context), [Some(1024), Some(64), Some(128), Some(231)]);
        context.note_launch(&launch(1_263_009_792), 0);
        assert_eq!(figures(&context), [Some(4096), Some(4096), None, None]);
        context.set_limit(128);
        assert_eq!(figures(&context), [Some(128), Some(4096), None, None]);
    }
}
