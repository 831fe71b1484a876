//! What the agent knows of its sampler: the sums since the last reading, or why there are none.

use tegralens_protocol::{Counters, Gap, GapCause, Metric, metric};

use super::failed;

/// Loading CUPTI takes seconds on a board.
const PATIENCE_NS: u64 = 15_000_000_000;
const SILENCE_NS: u64 = 3_000_000_000;

const WHERE_TO_LOOK: &str = "Under systemd, `journalctl -u tegralens-counters` says more";

#[derive(Default)]
pub(crate) struct CounterState {
    /// Until when the sampler's silence is no fault, or `None` if no counters are wanted.
    patience_ns: Option<u64>,
    is_connected: bool,
    has_samples: bool,
    problem: Option<Gap>,
    /// Each counter with the sum and the number of its raw values.
    sums: Vec<(Metric, i128, u64)>,
    period_ns: u64,
}

impl CounterState {
    pub(crate) fn expect_sampler(&mut self, now_ns: u64) {
        self.patience_ns = Some(now_ns + PATIENCE_NS);
    }

    /// Accepts a sampler if one is wanted and none is connected. Returns whether it did.
    pub(crate) fn connect(&mut self, now_ns: u64) -> bool {
        let is_welcome = self.patience_ns.is_some() && !self.is_connected;
        if is_welcome {
            (self.is_connected, self.has_samples, self.patience_ns) = (true, false, Some(now_ns + PATIENCE_NS));
        }
        is_welcome
    }

    /// Notes that the sampler has gone. `has_said_why` is whether its last wire frame had a problem.
    pub(crate) fn disconnect(&mut self, has_said_why: bool) {
        self.is_connected = false;
        if !has_said_why {
            self.problem = Some(failed(format!(
                "the sampler has crashed or was stopped. It is started again after a crash. {WHERE_TO_LOOK}"
            )));
        }
    }

    pub(crate) fn take(&mut self, counters: &Counters, now_ns: u64) {
        if counters.problem.is_some() {
            self.problem.clone_from(&counters.problem);
        }
        if counters.samples() == 0 {
            return;
        }
        (self.problem, self.has_samples, self.patience_ns) = (None, true, Some(now_ns + SILENCE_NS));
        self.period_ns = counters.period_ns();
        if !self.sums.iter().map(|(metric, ..)| metric).eq(counters.columns.iter().map(|column| &column.metric)) {
            self.sums = counters.columns.iter().map(|column| (column.metric.clone(), 0, 0)).collect();
        }
        for ((_, sum, count), column) in self.sums.iter_mut().zip(&counters.columns) {
            column.raws.iter().flatten().for_each(|&raw| (*sum, *count) = (*sum + i128::from(raw), *count + 1));
        }
    }

    fn gap(&self, now_ns: u64) -> Option<Gap> {
        match (&self.problem, Some(now_ns) > self.patience_ns) {
            (Some(problem), _) => Some(problem.clone()),
            (None, true) if self.is_connected => Some(failed(
                "the sampler gives no samples. The GPU may be asleep, or another tool may have taken the counters",
            )),
            (None, true) => Some(failed(format!("no sampler has come. {WHERE_TO_LOOK}"))),
            (None, false) => (!self.has_samples).then(|| Gap::new(GapCause::Asleep, "the sampler is starting")),
        }
    }

    /// The rate, and each counter's mean since the last call. A value of `None` leaves the last reading standing.
    pub(crate) fn readings(&mut self, now_ns: u64) -> Vec<(Metric, Option<Result<i64, Gap>>)> {
        if self.patience_ns.is_none() {
            return Vec::new();
        }
        let gap = self.gap(now_ns);
        let rate_hz = (1e9 / self.period_ns.max(1) as f64).round() as i64;
        let means = self.sums.iter_mut().map(|(metric, sum, count)| {
            (metric.clone(), std::mem::take(sum).checked_div(std::mem::take(count).into()).map(|mean| mean as i64))
        });
        let all = [(Metric::new(metric::COUNTERS_RATE, metric::HERTZ), Some(rate_hz))].into_iter().chain(means);
        all.map(|(metric, raw)| (metric, gap.clone().map(Err).or(raw.map(Ok)))).collect()
    }
}
