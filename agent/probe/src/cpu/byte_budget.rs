//! Keeps the samples within 20 kB a second, by leaving out first what explains a slow frame least.

use tegralens_protocol::{CpuSamples, Frame, Language, ThreadSamples};

use super::states::coarsened;
use crate::base::clock::monotonic_ns;

/// A byte in each of these is 19 kB a second.
const NS_PER_BYTE: u64 = 52_500;

/// Unused bytes are saved up to this, for a second with unusual stacks.
const MAX_CREDIT_BYTES: u64 = 40_000;

const STEPS: usize = 6;

pub(super) struct ByteBudget {
    credit_bytes: u64,
}

impl Default for ByteBudget {
    fn default() -> Self {
        Self { credit_bytes: 2000 }
    }
}

pub(super) fn sample_count(thread: &ThreadSamples) -> u32 {
    thread.samples.iter().map(|samples| samples.len() as u32).sum()
}

impl ByteBudget {
    /// Encodes the samples, after thinning them as far as needed. `foremost` are the threads that matter most.
    pub(super) fn fit(&mut self, samples: &mut CpuSamples, foremost: &[u32]) -> Option<Frame> {
        self.credit_bytes =
            (self.credit_bytes + (samples.end_ns - samples.start_ns) / NS_PER_BYTE).min(MAX_CREDIT_BYTES);
        // The last batch may be short, and still names as many functions as a whole second does.
        let allowed_bytes = if samples.is_last { MAX_CREDIT_BYTES } else { self.credit_bytes };
        let mut frame = samples.to_frame(monotonic_ns()).ok();
        for step in 0..STEPS {
            if frame.as_ref().is_some_and(|frame| frame.as_bytes().len() as u64 <= allowed_bytes) {
                break;
            }
            for thread in &mut samples.threads {
                let before = sample_count(thread);
                thin(thread, step, foremost.contains(&thread.id));
                samples.gaps.lost_samples = samples.gaps.lost_samples.saturating_add(before - sample_count(thread));
            }
            samples.drop_unused_stacks();
            frame = samples.to_frame(monotonic_ns()).ok();
        }
        let bytes = frame.as_ref().map_or(0, |frame| frame.as_bytes().len() as u64);
        self.credit_bytes = self.credit_bytes.saturating_sub(bytes);
        frame
    }
}

fn thin(thread: &mut ThreadSamples, step: usize, is_foremost: bool) {
    let has_python = !thread.samples[Language::Python as usize].is_empty();
    match (step, is_foremost) {
        (0, false) => thread.states = coarsened(&thread.states, 100_000_000),
        (0, true) => thread.states = coarsened(&thread.states, 2_000_000),
        (1, false) => thread.samples[Language::Native as usize].clear(),
        (2, false) | (5, true) => thread.samples = Default::default(),
        (2, true) => thread.states = coarsened(&thread.states, 10_000_000),
        (3, true) if has_python => thread.samples[Language::Native as usize].clear(),
        (4, true) => thread.states = coarsened(&thread.states, 100_000_000),
        (5, false) => thread.states = coarsened(&thread.states, u64::MAX),
        _ => {}
    }
    if step == 4 {
        thread.rivals.retain(|rival| rival.end_ns - rival.start_ns >= 10_000_000);
    }
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::{Function, StackNode, StackSample, ThreadState, Timed};

    use super::*;

    #[test]
    fn thirty_busy_threads_stay_within_the_budget_and_the_launching_one_keeps_its_stacks() {
        let (mut random, mut budget, mut sent_bytes) = (fastrand::Rng::with_seed(1), ByteBudget::default(), 0);
        for second in 1..=10 {
            let start_ns = second * 1_000_000_000;
            let mut samples = CpuSamples { start_ns, end_ns: start_ns + 1_000_000_000, ..CpuSamples::default() };
            for id in 0..30 {
                let (mut thread, mut end_ns) = (ThreadSamples { id, ..ThreadSamples::default() }, start_ns);
                for index in 0..200 {
                    let (start_ns, stack) = (end_ns, samples.stacks.len() as u32);
                    end_ns += random.u64(1_000_000..9_000_000);
                    samples.functions.push(Function { name: format!("f{}", random.u32(..)), ..Function::default() });
                    samples.stacks.push(StackNode { caller: None, function: stack, line: 0 });
                    let state = [ThreadState::Running, ThreadState::Waiting][index % 2];
                    thread.states.push(Timed { start_ns, end_ns, value: state });
                    thread.samples[0].push(Timed { start_ns, end_ns, value: StackSample { stack, blocker: None } });
                }
                samples.threads.push(thread);
            }
            sent_bytes += budget.fit(&mut samples, &[0]).unwrap().as_bytes().len();
            assert_eq!((sample_count(&samples.threads[0]), samples.gaps.lost_samples), (200, 29 * 200));
        }
        assert!(sent_bytes <= 200_000, "{sent_bytes}");
    }
}
