//! Where data is missing, so that the window can draw that as such.

use std::ops::RangeInclusive;

use tegralens_protocol::Log;

/// Past it, neighbours are joined in pairs.
const MAX_HOLES: usize = 4096;

/// Readings have stopped if none came for this long, and for ten times their last pause.
const MIN_SILENCE_NS: i64 = 3_000_000_000;

/// A span of time in which some or all of one log is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hole {
    /// From the last frame before it to the first after it.
    pub range_ns: RangeInclusive<i64>,
    /// How many readings or operations. 0 where there were none to lose, as while the agent did not run.
    pub lost: u64,
}

#[derive(Debug, Default)]
struct LogHoles {
    /// In order, and apart.
    holes: Vec<Hole>,
    last_data_ns: Option<i64>,
    last_pause_ns: Option<i64>,
}

#[derive(Debug, Default)]
pub(crate) struct Holes([LogHoles; 2]);

impl Holes {
    /// `lost` went missing between the last data of `log` and `time_ns`.
    pub(crate) fn add(&mut self, log: Log, time_ns: i64, lost: u64) {
        let LogHoles { holes, last_data_ns, .. } = &mut self.0[log as usize];
        let hole = Hole { range_ns: last_data_ns.map_or(time_ns, |last_ns| last_ns.min(time_ns))..=time_ns, lost };
        let join = |earlier: &Hole, later: &Hole| Hole {
            range_ns: *earlier.range_ns.start()..=*later.range_ns.end().max(earlier.range_ns.end()),
            lost: earlier.lost.saturating_add(later.lost),
        };
        match holes.last_mut().filter(|last| hole.range_ns.start() <= last.range_ns.end()) {
            Some(last) => *last = join(last, &hole),
            None => holes.push(hole),
        }
        if holes.len() == MAX_HOLES {
            *holes = holes.chunks_exact(2).map(|pair| join(&pair[0], &pair[1])).collect();
        }
    }

    /// Whether readings that come at `time_ns` end a silence, as when the agent was suspended.
    pub(crate) fn ends_silence(&self, time_ns: i64) -> bool {
        let LogHoles { last_data_ns, last_pause_ns, .. } = self.0[Log::Readings as usize];
        last_data_ns
            .zip(last_pause_ns)
            .is_some_and(|(last_ns, pause_ns)| time_ns - last_ns > MIN_SILENCE_NS.max(pause_ns.saturating_mul(10)))
    }

    pub(crate) fn note_data(&mut self, log: Log, time_ns: i64) {
        let log = &mut self.0[log as usize];
        let pause_ns = log.last_data_ns.replace(time_ns).map(|last_ns| time_ns - last_ns);
        // Slow sensors' frames follow others closely, so the longest recent pause is what counts.
        log.last_pause_ns =
            pause_ns.map(|pause_ns| pause_ns.max(log.last_pause_ns.map_or(0, |last_ns| last_ns / 4 * 3)));
    }

    pub(crate) fn last_data_ns(&self, log: Log) -> Option<i64> {
        self.0[log as usize].last_data_ns
    }

    pub(crate) fn within(&self, log: Log, range_ns: &RangeInclusive<i64>) -> &[Hole] {
        let holes = &self.0[log as usize].holes;
        let later = &holes[holes.partition_point(|hole| hole.range_ns.end() < range_ns.start())..];
        &later[..later.partition_point(|hole| hole.range_ns.start() <= range_ns.end())]
    }
}
