//! A time of day as a user types it, and where it lies in a source.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::labels::TimeLabels;
use super::{SECOND_NS, WallClock};

const HOW_TO_WRITE: &str = "write a time of day like 03:12, 03:12:30 or \"2026-12-28 03:12\"";

/// A message names this many of the moments that a time could mean.
const OCCURRENCES_NAMED: usize = 3;

/// A time of day, with its date and its offset from UTC if those were typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeOfDay {
    date: Option<Date>,
    time: Time,
    offset: Option<Offset>,
    /// How long the time lasts: `03:12` is a whole minute.
    length_ns: i64,
}

/// Why a time of day names no one moment of a source. The text names the source's range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// The source does not have that time, or has no times of day.
    #[error("{0}")]
    Never(String),
    /// The source has that time more than once.
    #[error("{0}")]
    Twice(String),
}

impl FromStr for TimeOfDay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (date, time) = match text.split_once([' ', 'T', 't']).filter(|(date, _)| date.contains('-')) {
            Some((date, time)) => (Some(date), time.trim_start()),
            None => (None, text),
        };
        let (hours, rest) = time.split_once(':').ok_or(HOW_TO_WRITE)?;
        // The parser wants a date, and two digits for the hour.
        let whole = format!("{}T{hours:0>2}:{rest}", date.unwrap_or("2000-01-01"));
        let pieces = Pieces::parse(&whole).ok().filter(|it| !hours.is_empty() && it.time_zone_annotation().is_none());
        let pieces = pieces.ok_or(HOW_TO_WRITE)?;
        let length_ns = match rest.split(['+', '-', 'Z', 'z']).next().map_or(0, str::len) {
            ..=2 => 60 * SECOND_NS,
            3..=5 => SECOND_NS,
            _ => 1_000_000,
        };
        let (time, offset) = (pieces.time().ok_or(HOW_TO_WRITE)?, pieces.to_numeric_offset());
        Ok(Self { date: date.map(|_| pieces.date()), time, offset, length_ns })
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.date.iter().try_for_each(|date| write!(out, "{date} "))?;
        write!(out, "{}", self.time.strftime(if self.length_ns > SECOND_NS { "%H:%M" } else { "%H:%M:%S%.f" }))?;
        self.offset.iter().try_for_each(|offset| write!(out, "{offset}"))
    }
}

impl TimeOfDay {
    /// For how long it lasts: a minute, unless it has seconds.
    pub fn length_ns(&self) -> i64 {
        self.length_ns
    }

    /// Gives a time without a date that of `earlier`, or the next if it then comes before that.
    #[must_use]
    pub fn after(self, earlier: &Self) -> Self {
        let date =
            earlier.date.and_then(|date| if self.time < earlier.time { date.tomorrow().ok() } else { Some(date) });
        Self { date: self.date.or(date), ..self }
    }

    /// Gives a time without a date the one on which it last came, when a wall clock reads `now_ns`.
    #[must_use]
    pub fn latest(self, clock: &WallClock, now_ns: i64) -> Self {
        let Some(now) = local_date_time(&self.zone(clock), now_ns) else { return self };
        let date = if self.time <= now.time() { Some(now.date()) } else { now.date().yesterday().ok() };
        Self { date: self.date.or(date), ..self }
    }

    fn zone(&self, clock: &WallClock) -> TimeZone {
        self.offset.filter(|_| !clock.is_zoneless).map_or_else(|| clock.zone(), TimeZone::fixed)
    }

    /// Returns each wall clock's time that it means on a date. When daylight saving ends there are two, and when it
    /// begins there may be none.
    fn instants_ns(&self, zone: &TimeZone, date: Date) -> Vec<i64> {
        let typed = date.to_datetime(self.time);
        let ambiguous = zone.to_ambiguous_timestamp(typed);
        let instants = [ambiguous.earlier(), ambiguous.later()].into_iter().flatten();
        let real = instants.filter(|instant| zone.to_datetime(*instant) == typed);
        let mut instants_ns: Vec<_> = real.filter_map(|instant| instant.as_nanosecond().try_into().ok()).collect();
        instants_ns.dedup();
        instants_ns
    }

    /// Returns the nanoseconds since 1970 that a time with a date means. One that daylight saving skips is an hour later.
    pub fn wall_ns(&self, clock: &WallClock) -> Option<i64> {
        let instant = self.zone(clock).to_timestamp(self.date?.to_datetime(self.time)).ok()?;
        instant.as_nanosecond().try_into().ok()
    }
}

fn local_date_time(zone: &TimeZone, wall_ns: i64) -> Option<DateTime> {
    Some(zone.to_datetime(Timestamp::from_nanosecond(wall_ns.into()).ok()?))
}

impl TimeLabels<'_> {
    /// Returns each moment of the source at which that time begins, in order.
    fn occurrences(&self, typed: &TimeOfDay) -> Vec<i64> {
        let (zone, mut found_ns) = (typed.zone(self.clock), Vec::<i64>::new());
        for (part_ns, stretch) in self.clock.stretches_in(&(self.zero_ns..=self.end_ns)) {
            let Some(offset_ns) = stretch.offset_ns else { continue };
            let [from_ns, to_ns] = [*part_ns.start(), *part_ns.end()].map(|it| it.saturating_add(offset_ns));
            let [first, last] =
                [from_ns, to_ns].map(|it| typed.date.or(local_date_time(&zone, it).map(DateTime::date)));
            let dates =
                first.into_iter().flat_map(|first| first.series(1.day())).take_while(|date| Some(*date) <= last);
            let instants_ns = dates.flat_map(|date| typed.instants_ns(&zone, date));
            let within = instants_ns.filter(|&it| it <= to_ns && it.saturating_add(typed.length_ns) > from_ns);
            found_ns.extend(within.map(|instant_ns| instant_ns.max(from_ns).saturating_sub(offset_ns)));
        }
        // A small step of the clock within the typed minute does not make two of it.
        found_ns.dedup_by(|later_ns, kept_ns| later_ns.abs_diff(*kept_ns) < typed.length_ns.max(SECOND_NS) as u64);
        found_ns
    }

    /// Returns the one moment at which a time of day begins in the source. `noun` is what a message calls the source.
    pub fn find(&self, typed: &TimeOfDay, noun: &str) -> Result<i64, TimeError> {
        let (labels, span_ns) = (self.counting_seconds(false), self.zero_ns..=self.end_ns);
        let range = labels.range(&span_ns);
        match &self.occurrences(typed)[..] {
            [only_ns] => Ok(*only_ns),
            [] if self.clock.stretches_in(&span_ns).all(|(_, stretch)| stretch.offset_ns.is_none()) => {
                Err(TimeError::Never(format!(
                    "{noun} does not know the time of day. It runs from {range}: give a time since its start, such as 10s"
                )))
            }
            [] => Err(TimeError::Never(format!("{typed} is not in {noun}, which runs from {range}"))),
            all_ns => {
                let ways = all_ns.iter().take(OCCURRENCES_NAMED).map(|&time_ns| {
                    let since_start = format!("{}s", (time_ns - self.zero_ns) / SECOND_NS);
                    // Where the clock was set back, not even the date and the offset tell the two apart.
                    let iso = self.clock.iso(time_ns).map(|iso| iso.replace(".000", ""));
                    iso.filter(|iso| iso.parse().is_ok_and(|it| self.occurrences(&it).len() == 1))
                        .unwrap_or(since_start)
                });
                let times = if all_ns.len() == 2 { "twice".to_owned() } else { format!("{} times", all_ns.len()) };
                let ways = Vec::from_iter(ways).join(" or ");
                Err(TimeError::Twice(format!(
                    "{typed} occurs {times} in {noun}, which runs from {range}. Write which you mean, such as {ways}"
                )))
            }
        }
    }

    /// Returns the first moment of the source at which the wall clock read `wall_ns` or later.
    pub fn first_from(&self, wall_ns: i64) -> Option<i64> {
        self.clock.stretches_in(&(self.zero_ns..=self.end_ns)).find_map(|(part_ns, stretch)| {
            let time_ns = wall_ns.saturating_sub(stretch.offset_ns?);
            (time_ns <= *part_ns.end()).then_some(time_ns.max(*part_ns.start()))
        })
    }
}
