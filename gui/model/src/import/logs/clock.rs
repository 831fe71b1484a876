//! Turns a log's timestamps into a time that only goes forward.

use jiff::civil::Date;

use super::timestamp::{DAY_NS, Day, SECOND_NS, Timestamp};
use crate::clock::FIRST_UNDATED_DAY_NS;

/// The timestamps of two processes that write to one file are no further out of order than this.
const MAX_DISORDER_NS: i64 = 2 * SECOND_NS;

/// A longer pause means that the clock was set, as when a board that booted in 1970 finds a time server.
const MAX_PAUSE_NS: i64 = 366 * DAY_NS;

/// A wire frame's time can be up to 36 years.
const MAX_TIME_NS: i64 = 30 * MAX_PAUSE_NS;

/// After a pause of this length, times without a date may as well be of a later day.
const DOUBTFUL_PAUSE_NS: i64 = 600 * SECOND_NS;

/// A timestamp whose missing day or year has been filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    /// The time since 1970 in the log's zone if it has a whole date. Otherwise only differences have a meaning.
    pub(super) time_ns: i64,
    /// What a wall clock read, unless the time counts from the board's boot.
    pub(super) wall_ns: Option<i64>,
    /// Whether that counts in UTC. Otherwise it is as the log has it.
    pub(super) has_zone: bool,
    pub(super) has_fraction: bool,
}

impl Moment {
    /// Whether a sample at `next` belongs to the same whole second as one at this moment.
    pub(super) fn shares_second_with(self, next: Self) -> bool {
        !self.has_fraction && !next.has_fraction && (0..=MAX_DISORDER_NS).contains(&(self.time_ns - next.time_ns))
    }

    pub(super) fn is_second_before(self, next: Self) -> bool {
        !self.has_fraction && !next.has_fraction && next.time_ns - self.time_ns == SECOND_NS
    }
}

/// Fills in what a timestamp lacks from the one before it.
#[derive(Default)]
pub(super) struct Calendar {
    /// The last timestamp, and the number that its day got.
    last: Option<(Timestamp, i64)>,
    /// What makes up for changes of the zone's offset, so that daylight saving is no pause.
    zone_shift_ns: i64,
    /// How many long pauses lie between times without a date.
    pub(super) doubtful_pauses: u64,
}

impl Calendar {
    pub(super) fn complete(&mut self, stamp: Timestamp) -> Moment {
        let days = match (stamp.day, self.last) {
            (Day::Dated(days), _) => days,
            (Day::OfBoot, _) | (_, None) => 0,
            (
                Day::InSomeYear(month, day),
                Some((Timestamp { day: Day::InSomeYear(last_month, last_day), .. }, days)),
            ) => days + days_between((last_month, last_day), (month, day)),
            (_, Some((last, days))) => {
                let step_ns = stamp.since_midnight_ns - last.since_midnight_ns;
                let has_passed_midnight = step_ns < -DAY_NS / 2;
                let pause_ns = step_ns + i64::from(has_passed_midnight) * DAY_NS;
                self.doubtful_pauses += u64::from(pause_ns >= DOUBTFUL_PAUSE_NS);
                days + i64::from(has_passed_midnight)
            }
        };
        // Dates without a year could add up without end.
        let days = days.clamp(-100_000, 100_000);
        let has_date = matches!(stamp.day, Day::Dated(_));
        let zone_ns = |stamp: Timestamp| stamp.zone_s.filter(|_| has_date).map(|zone_s| i64::from(zone_s) * SECOND_NS);
        if let Some((last_ns, zone_ns)) = self.last.and_then(|(last, _)| zone_ns(last)).zip(zone_ns(stamp)) {
            self.zone_shift_ns = (self.zone_shift_ns + last_ns - zone_ns).clamp(-DAY_NS, DAY_NS);
        }
        self.last = Some((stamp, days));
        let written_ns = (days * DAY_NS).saturating_add(stamp.since_midnight_ns).clamp(i64::MIN / 4, i64::MAX / 4 * 3);
        let wall_ns = match stamp.day {
            Day::Dated(_) => Some(written_ns - zone_ns(stamp).unwrap_or(0)),
            Day::OfBoot => None,
            // A time without a date goes on from the last date. Where there was none, it must not seem to have one.
            Day::InSomeYear(..) | Day::Unknown if (0..60 * 365).contains(&days) => {
                Some(FIRST_UNDATED_DAY_NS + written_ns)
            }
            Day::InSomeYear(..) | Day::Unknown => Some(written_ns).filter(|_| days > 0),
        };
        Moment {
            time_ns: written_ns + self.zone_shift_ns,
            wall_ns,
            has_zone: zone_ns(stamp).is_some(),
            has_fraction: stamp.has_fraction,
        }
    }
}

/// Returns the days from one month and day to another. A step back by half a year is a step into the next year.
fn days_between(from: (i8, i8), to: (i8, i8)) -> i64 {
    // Only February 29 itself shows that the year has one.
    let year = if [from, to].contains(&(2, 29)) { 2000 } else { 2001 };
    let day_of_year = |(month, day)| Date::new(year, month, day).map_or(0, |date| i64::from(date.day_of_year()));
    let days = day_of_year(to) - day_of_year(from);
    if days < -182 { days + 365 } else { days }
}

/// Where the samples that share a timestamp lie in their second.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    /// The time from the start of the second to the first sample.
    pub(super) lead_ns: i64,
    step_ns: i64,
    count: i64,
}

impl Spread {
    /// Spreads `count` samples. `neighbours` are the counts of the seconds just before and after, if they have samples.
    /// A run starts and stops within a second, so its first and last second keep the pace of their neighbour.
    pub(super) fn of(count: usize, neighbours: [Option<usize>; 2]) -> Self {
        let per_second = match neighbours {
            [Some(neighbour), None] | [None, Some(neighbour)] => count.max(neighbour),
            _ => count,
        };
        let (count, step_ns) = (count as i64, SECOND_NS / per_second.max(1) as i64);
        let lead_ns = if neighbours[0].is_none() { (per_second as i64 - count) * step_ns } else { 0 };
        Self { lead_ns, step_ns, count }
    }
}

pub(super) struct Clock {
    interval_ns: i64,
    /// The time of the last sample.
    last_ns: Option<i64>,
    /// What turns a moment into a time.
    offset_ns: Option<i64>,
    /// How often the stamps went back or leapt ahead.
    pub(super) steps: u64,
}

impl Clock {
    /// Makes a clock. `interval_ns` lies between samples that have no timestamp.
    pub(super) fn new(interval_ns: i64) -> Self {
        Self { interval_ns, last_ns: None, offset_ns: None, steps: 0 }
    }

    /// Returns the times of the samples that share a timestamp.
    pub(super) fn place(&mut self, moment: Option<Moment>, spread: Spread) -> impl Iterator<Item = i64> + use<> {
        let Spread { lead_ns, step_ns, count } = spread;
        let next_ns =
            self.last_ns.map_or(0, |last_ns| last_ns + if moment.is_some() { SECOND_NS } else { self.interval_ns });
        let first_ns = moment.map_or(next_ns, |it| self.follow(it.time_ns + lead_ns, next_ns)).min(MAX_TIME_NS);
        self.last_ns = Some(first_ns + (count - 1) * step_ns);
        (0..count).map(move |index| first_ns + index * step_ns)
    }

    fn follow(&mut self, moment_ns: i64, next_ns: i64) -> i64 {
        let (offset_ns, last_ns) = (self.offset_ns.get_or_insert(next_ns - moment_ns), self.last_ns.unwrap_or(-1));
        let pause_ns = moment_ns.saturating_add(*offset_ns).saturating_sub(last_ns);
        if !(-MAX_DISORDER_NS..=MAX_PAUSE_NS).contains(&pause_ns) {
            (*offset_ns, self.steps) = (next_ns - moment_ns, self.steps + 1);
            return next_ns;
        }
        last_ns + pause_ns.max(1)
    }
}

/// Evens out times that were made from whole seconds, and keeps the first and the last.
///
/// tegrastats has a steady pace, but seconds that have 9 samples and then 10 make it look uneven. Means are over time,
/// so that would weigh some samples more than others. A pause or a change of pace is more than rounding, and stays.
pub(super) fn even_out(times_ns: &mut [i64]) {
    // Fewer samples do not show a pace.
    let [first_ns, _, _, _, _, .., last_ns] = *times_ns else { return };
    let pace_ns = (last_ns - first_ns) as f64 / (times_ns.len() - 1) as f64;
    let even_ns = |index: usize| first_ns + (index as f64 * pace_ns).round() as i64;
    let inner = 1..times_ns.len() - 1;
    let errors_ns = inner.clone().map(|index| ((times_ns[index] - even_ns(index)).abs(), index));
    match errors_ns.max() {
        Some((error_ns, index)) if error_ns >= SECOND_NS.min((1.5 * pace_ns) as i64) => {
            even_out(&mut times_ns[..=index]);
            even_out(&mut times_ns[index..]);
        }
        _ => inner.for_each(|index| times_ns[index] = even_ns(index)),
    }
}
