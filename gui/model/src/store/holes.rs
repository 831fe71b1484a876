//! Tracks where data is missing, so that the window can hatch those spans and a report can list them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_protocol::Log;

/// When a log has this many holes, neighbours are joined in pairs.
const MAX_HOLES: usize = 4096;

/// Readings have stopped if none came for this long, and for ten times their last pause.
pub(crate) const MIN_SILENCE_NS: i64 = 3_000_000_000;

/// A connected probe sends something every 2.5 s, and readings come at least each second.
pub(crate) const MAX_QUIET_NS: i64 = 4_000_000_000;

/// After a restart of the agent, a silence of this length and of twice the last pause is a hole, since its cause is
/// known.
const MIN_DOWNTIME_NS: i64 = 1_000_000_000;

// These are the reasons that a reader finds by itself. Each is the second half of a sentence.
pub(crate) const CROSSES_EDGE: &str = "a loss reaches across the edge of this span";
pub(crate) const UNREADABLE: &str = "frames could not be decoded";
pub(crate) const FRAMES_LOST: &str = "frames were lost that may have held events or levels of memory";
pub(crate) const NOT_SAMPLED: &str = "the board was not being sampled";
pub(crate) const AGENT_WAS_DOWN: &str = "the agent was not running";
pub(crate) const AGENT_STOPPED: &str = "the agent stopped while a program was traced";
pub(crate) const NOT_YET_RECEIVED: &str = "they had not come from the board when this was saved";

/// A span of time in which some or all of one log is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hole {
    /// The span from the last wire frame before the hole to the first one after it.
    pub range_ns: RangeInclusive<i64>,
    /// How many readings or operations are known to be lost in it.
    pub lost: u64,
    /// Why more is missing than can be counted, safe to print. If this is `None` and `lost` is 0, the board was off.
    pub uncounted: Option<Arc<str>>,
}

impl Hole {
    pub(crate) fn counted(range_ns: RangeInclusive<i64>, lost: u64) -> Self {
        Self { range_ns, lost, uncounted: None }
    }

    /// Whether anything is missing that the board had.
    pub fn is_loss(&self) -> bool {
        self.lost > 0 || self.uncounted.is_some()
    }

    /// Returns a hole that covers both.
    #[must_use]
    pub fn joined(&self, other: &Self) -> Self {
        Self {
            range_ns: *self.range_ns.start().min(other.range_ns.start())
                ..=*self.range_ns.end().max(other.range_ns.end()),
            lost: self.lost.saturating_add(other.lost),
            uncounted: self.uncounted.clone().or_else(|| other.uncounted.clone()),
        }
    }
}

#[derive(Debug, Default)]
struct LogHoles {
    /// The holes are in order, and do not touch.
    holes: Vec<Hole>,
    last_data_ns: Option<i64>,
    last_pause_ns: Option<i64>,
    last_frame_ns: Option<i64>,
    /// The end of the last loss that was counted.
    last_loss_ns: Option<i64>,
}

#[derive(Debug, Default)]
pub(crate) struct Holes([LogHoles; 2]);

impl Holes {
    /// Adds a hole, and joins it with those that it touches.
    pub(crate) fn add(&mut self, log: Log, hole: Hole) {
        let touched = self.indexes_within(log, &hole.range_ns);
        let holes = &mut self.0[log as usize].holes;
        let joined = holes[touched.clone()].iter().rfold(hole, |joined, earlier| earlier.joined(&joined));
        holes.splice(touched, [joined]);
        if holes.len() == MAX_HOLES {
            *holes = holes.chunks_exact(2).map(|pair| pair[0].joined(&pair[1])).collect();
        }
    }

    /// Returns the span from the last data of `log` to `time_ns`.
    pub(crate) fn since_last_data(&self, log: Log, time_ns: i64) -> RangeInclusive<i64> {
        self.last_data_ns(log).map_or(time_ns, |last_ns| last_ns.min(time_ns))..=time_ns
    }

    /// Returns the silence that readings at `time_ns` end, as after a suspension. Time that a loss explains is left
    /// out.
    pub(crate) fn silence_before(&self, time_ns: i64, has_restarted: bool) -> Option<RangeInclusive<i64>> {
        let LogHoles { last_data_ns, last_pause_ns, last_loss_ns, .. } = self.0[Log::Readings as usize];
        let from_ns = last_data_ns.max(last_loss_ns)?;
        let longest_pause_ns = match has_restarted {
            true => MIN_DOWNTIME_NS.max(last_pause_ns.unwrap_or(0).saturating_mul(2)),
            false => MIN_SILENCE_NS.max(last_pause_ns?.saturating_mul(10)),
        };
        (time_ns - from_ns > longest_pause_ns).then_some(from_ns..=time_ns)
    }

    pub(crate) fn note_data(&mut self, log: Log, time_ns: i64) {
        let log = &mut self.0[log as usize];
        let pause_ns = log.last_data_ns.replace(time_ns).map(|last_ns| time_ns - last_ns);
        // A slow sensor's wire frame follows the others closely, so the longest recent pause is the one that counts.
        let faded_pause_ns = log.last_pause_ns.map_or(0, |last_ns| last_ns / 4 * 3);
        log.last_pause_ns = pause_ns.map(|pause_ns| pause_ns.max(faded_pause_ns));
    }

    /// Notes a wire frame's time, and returns the time of the wire frame before it.
    pub(crate) fn note_frame(&mut self, log: Log, time_ns: i64, follows_loss: bool) -> Option<i64> {
        let log = &mut self.0[log as usize];
        log.last_loss_ns = log.last_loss_ns.max(follows_loss.then_some(time_ns));
        log.last_frame_ns.replace(time_ns)
    }

    pub(crate) fn last_data_ns(&self, log: Log) -> Option<i64> {
        self.0[log as usize].last_data_ns
    }

    pub(crate) fn last_frame_ns(&self, log: Log) -> Option<i64> {
        self.0[log as usize].last_frame_ns
    }

    fn indexes_within(&self, log: Log, range_ns: &RangeInclusive<i64>) -> std::ops::Range<usize> {
        let holes = &self.0[log as usize].holes;
        let first = holes.partition_point(|hole| hole.range_ns.end() < range_ns.start());
        first..first + holes[first..].partition_point(|hole| hole.range_ns.start() <= range_ns.end())
    }

    pub(crate) fn within(&self, log: Log, range_ns: &RangeInclusive<i64>) -> &[Hole] {
        &self.0[log as usize].holes[self.indexes_within(log, range_ns)]
    }

    /// Returns each hole in which more is missing than was counted, with its log and the reason.
    pub(crate) fn uncounted(&self) -> impl Iterator<Item = (Log, &RangeInclusive<i64>, &str)> {
        let of_log = |log: Log| self.0[log as usize].holes.iter().map(move |hole| (log, hole));
        Log::ALL
            .into_iter()
            .flat_map(of_log)
            .filter_map(|(log, hole)| Some((log, &hole.range_ns, &**hole.uncounted.as_ref()?)))
    }

    /// Returns for how long either log has an uncounted hole.
    pub(crate) fn uncounted_ns(&self) -> u64 {
        let mut ranges_ns: Vec<_> = self.uncounted().map(|(_, range_ns, _)| range_ns).collect();
        ranges_ns.sort_by_key(|range_ns| range_ns.start());
        let (mut total_ns, mut until_ns) = (0, i64::MIN);
        for range_ns in ranges_ns {
            total_ns += range_ns.end().saturating_sub(until_ns.max(*range_ns.start())).max(0) as u64;
            until_ns = until_ns.max(*range_ns.end());
        }
        total_ns
    }
}
