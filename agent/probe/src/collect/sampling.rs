//! The mode `sampled`: when its bursts are, and how many executions each record of one stands for.

use std::hash::BuildHasher;

/// Switching takes CUPTI 0.1 ms, so bursts can be short. More of them give a better mix of kernels.
const BURST_NS: u64 = 25_000_000;

/// A burst and its pause are this many bursts long, on average.
const PERIODS: u32 = 20;

/// How long after a burst its records are waited for. By then the GPU has usually run what the burst launched.
const SETTLE_NS: u64 = 40_000_000;

/// A burst that catches one stray launch should not be blamed for a whole storm before it.
const MAX_WEIGHT: f64 = 10.0 * PERIODS as f64;

pub(crate) struct Bursts {
    pub(crate) is_on: bool,
    switched_ns: u64,
    pub(crate) next_switch_ns: u64,
}

impl Bursts {
    /// Starts with a burst, because CUPTI counts launches only once it has traced.
    pub(crate) fn start(now_ns: u64) -> Self {
        Self { is_on: true, switched_ns: now_ns, next_switch_ns: now_ns + BURST_NS }
    }

    pub(crate) fn advance(&mut self, now_ns: u64) {
        if now_ns < self.next_switch_ns {
            return;
        }
        // The pauses are random, or the bursts could always meet the same part of the program's loop.
        let mean_pause_ns = (now_ns - self.switched_ns).min(2 * BURST_NS) * u64::from(PERIODS - 1);
        let pause_ns = mean_pause_ns * 3 / 4 + std::hash::RandomState::new().hash_one(now_ns) % (mean_pause_ns / 2 + 1);
        let length_ns = if self.is_on { pause_ns } else { BURST_NS };
        *self = Self { is_on: !self.is_on, switched_ns: now_ns, next_switch_ns: now_ns + length_ns };
    }

    /// Whether a burst's records are still coming. They share a weight, and so a wire frame.
    pub(crate) fn is_gathering(&self, now_ns: u64) -> bool {
        self.is_on || now_ns < self.switched_ns + SETTLE_NS
    }
}

/// Works out the weight of each burst.
///
/// It weighs by launches, not by time: a program launches up to half as fast during a burst, so time would undercount.
/// CUPTI numbers the launches between the bursts too, and the gap in its numbers says how many there were.
pub(crate) struct SampleWeights {
    /// Whether this release is known to number the launches between bursts.
    trusts_numbers: bool,
    last_number: Option<u32>,
    /// The first correlation number in the wire frame, and how far the others lie below and above it.
    seen: Option<(u32, i32, i32)>,
    /// Launches that rounding has left out, or counted too many.
    remainder: f64,
}

impl SampleWeights {
    pub(crate) fn new(trusts_numbers: bool, is_early: bool) -> Self {
        Self { trusts_numbers, last_number: is_early.then_some(0), seen: None, remainder: 0.0 }
    }

    pub(crate) fn note(&mut self, correlation: u32) {
        let (first, below, above) = self.seen.get_or_insert((correlation, 0, 0));
        let offset = correlation.wrapping_sub(*first) as i32;
        (*below, *above) = (offset.min(*below), offset.max(*above));
    }

    /// The weight of the records since the last call, if there were any.
    pub(crate) fn take_weight(&mut self) -> Option<u32> {
        let (first, below, above) = self.seen.take()?;
        if !self.trusts_numbers {
            return Some(PERIODS);
        }
        let (seen, highest) = (f64::from(above) - f64::from(below) + 1.0, first.wrapping_add_signed(above));
        let launched = self.last_number.map_or(seen, |last| f64::from(highest.wrapping_sub(last) as i32));
        if launched > 0.0 {
            self.last_number = Some(highest);
        }
        let exact = ((launched + self.remainder) / seen).clamp(1.0, MAX_WEIGHT);
        self.remainder = (exact - exact.round()) * seen;
        Some(exact.round() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_halves_its_pace_in_bursts_is_still_counted_right_across_a_wrap() {
        let mut bursts = Bursts::start(0);
        let mut sample_weights = SampleWeights::new(true, false);
        let (mut now_ns, mut on_ns, mut launches, mut in_frame, mut estimate) = (0, 0, 0_u32, 0, 0);
        while now_ns < 60_000_000_000 {
            bursts.advance(now_ns);
            launches += 1;
            if bursts.is_on {
                sample_weights.note(launches.wrapping_sub(300_000));
                (in_frame, on_ns, now_ns) = (in_frame + 1, on_ns + 200_000, now_ns + 100_000);
            } else if !bursts.is_gathering(now_ns) {
                estimate += std::mem::take(&mut in_frame) * sample_weights.take_weight().unwrap_or(0);
            }
            now_ns += 100_000;
        }
        assert!(estimate.abs_diff(launches) < launches / 50, "{estimate} of {launches}");
        assert!((18..=22).contains(&(now_ns / on_ns)));
    }
}
