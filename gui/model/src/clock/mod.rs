//! The time of day at each moment of a store's axis, how it is written, and how a typed one is found.
//!
//! The axis follows the board's monotonic clock. The time of day is that of the board's wall clock, as in the board's
//! own logs, so it jumps where that clock was set. Only a clock that was never set is replaced by a better one.

mod labels;
mod spans;
#[cfg(test)]
mod tests;
mod typed;

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use tegralens_common::text::length;
use tegralens_protocol::Board;

pub use self::labels::{Ticks, TimeLabels};
pub use self::spans::{SECOND_NS, length_ns, nanoseconds, overlap};
pub use self::typed::{TimeError, TimeOfDay};

pub(crate) const DAY_NS: i64 = 86_400 * SECOND_NS;

/// A board without a battery boots into 1970 or 2000. No clock that reads before 2010 has been set.
const SET_FROM_NS: i64 = 14_610 * DAY_NS;

/// A log without dates is given days from 1900 on, which no real date can be.
pub(crate) const FIRST_UNDATED_DAY_NS: i64 = -25_567 * DAY_NS;
const DATED_FROM_YEAR: i16 = 1969;

// These are the names of the [`Board`] of a log.
pub(crate) const TEGRASTATS_LOG: &str = "tegrastats log";
pub(crate) const JTOP_LOG: &str = "jtop log";

/// Two readings of one clock differ by less than this, since an agent reads its two clocks moments apart.
const JITTER_NS: u64 = 250_000_000;

/// A smaller step is followed, but is not worth a remark.
const NOTABLE_STEP_NS: u64 = 2 * SECOND_NS as u64;

/// A board's clock is called wrong if it is this far from the viewer's.
const WRONG_BY_NS: u64 = 10 * SECOND_NS as u64;

/// With more steps and boots than this, the oldest times of day are forgotten.
const MAX_READINGS: usize = 1024;

/// Whether a board stands for a log whose times have no zone.
pub(crate) fn has_no_zone(board: &Board) -> bool {
    [TEGRASTATS_LOG, JTOP_LOG].contains(&board.name.as_str()) && board.boot_id.is_empty()
}

/// Whether a board's wall clock has been set, rightly or wrongly.
pub fn is_set(wall_clock_ns: i64) -> bool {
    wall_clock_ns >= SET_FROM_NS
}

/// Whether a board's wall clock is so far from the viewer's that a recording should hold both.
pub fn differs(board_wall_ns: i64, viewer_wall_ns: i64) -> bool {
    board_wall_ns != 0 && board_wall_ns.abs_diff(viewer_wall_ns) > WRONG_BY_NS
}

/// From `from_ns` on, the wall clock is ahead of the axis by `offset_ns`.
#[derive(Clone, Copy, Debug)]
struct Reading {
    from_ns: i64,
    offset_ns: i64,
    is_set: bool,
}

#[derive(Clone, Debug)]
struct Boot {
    from_ns: i64,
    /// The first reading, and one for each step, in order of time.
    readings: Vec<Reading>,
    /// What the viewer's clock read during this boot, where it differed from the board's.
    viewer: Option<Reading>,
}

/// A part of the axis in which the time of day runs evenly.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    from_ns: i64,
    /// What turns a time on the axis into one since 1970, if that is known.
    offset_ns: Option<i64>,
    /// Whether the board's own clock was not set.
    is_unset: bool,
    /// By how much the board's clock jumped here, within one boot.
    step_ns: i64,
}

/// The time of day on a store's axis, in the viewer's zone.
#[derive(Clone, Debug)]
pub struct WallClock {
    boots: Vec<Boot>,
    /// What the boots come to, in order. The first begins before all time.
    stretches: Vec<Stretch>,
    zone: TimeZone,
    /// Whether the times are a log's own, which have no zone and stay as they are written.
    is_zoneless: bool,
}

impl Default for WallClock {
    fn default() -> Self {
        let boots = vec![Boot { from_ns: i64::MIN, readings: Vec::new(), viewer: None }];
        let mut clock = Self { boots, stretches: Vec::new(), zone: TimeZone::system(), is_zoneless: false };
        clock.join_boots();
        clock
    }
}

impl WallClock {
    /// Shows times in this zone, in place of the system's.
    pub fn set_zone(&mut self, zone: TimeZone) {
        self.zone = zone;
    }

    /// The zone in which times are shown, unless they are a log's own.
    pub fn viewer_zone(&self) -> &TimeZone {
        &self.zone
    }

    /// Notes that the board has booted. No later reading says anything of an earlier boot.
    pub fn begin_boot(&mut self, from_ns: i64) {
        let from_ns = self.boots.last().map_or(from_ns, |last| last.from_ns.max(from_ns));
        self.boots.push(Boot { from_ns, readings: Vec::new(), viewer: None });
        self.join_boots();
    }

    /// Notes the wall clock of a `Board` wire frame of the newest boot. Those may come in any order.
    pub fn note_board(&mut self, time_ns: i64, board: &Board) {
        let Some(Boot { readings, .. }) = self.boots.last_mut().filter(|_| board.wall_clock_ns != 0) else { return };
        self.is_zoneless = has_no_zone(board);
        let (offset_ns, is_set) = (board.wall_clock_ns.saturating_sub(time_ns), is_set(board.wall_clock_ns));
        let reading = Reading { from_ns: time_ns, offset_ns, is_set: is_set || self.is_zoneless };
        let agrees = |other: &Reading| other.offset_ns.abs_diff(offset_ns) <= JITTER_NS;
        let place = readings.partition_point(|known| known.from_ns <= time_ns);
        if readings[..place].last().is_some_and(agrees) {
            return;
        }
        match readings.get_mut(place).filter(|next| agrees(next)) {
            Some(next) => next.from_ns = time_ns,
            None => readings.insert(place, reading),
        }
        self.join_boots();
    }

    /// Notes what the viewer's clock read at a moment.
    pub fn note_viewer(&mut self, time_ns: i64, wall_clock_ns: i64) {
        if let Some(boot) = self.boots.iter_mut().rfind(|boot| boot.from_ns <= time_ns) {
            let offset_ns = wall_clock_ns.saturating_sub(time_ns);
            boot.viewer = Some(Reading { from_ns: time_ns, offset_ns, is_set: true }).filter(|_| is_set(wall_clock_ns));
        }
        self.join_boots();
    }

    /// Works the stretches out anew.
    fn join_boots(&mut self) {
        while self.boots.iter().map(|boot| boot.readings.len().max(1)).sum::<usize>() > MAX_READINGS {
            match &mut self.boots[0] {
                Boot { from_ns, readings, .. } if readings.len() > 1 => {
                    readings.remove(0);
                    *from_ns = readings[0].from_ns;
                }
                _ => drop(self.boots.remove(0)),
            }
        }
        let unknown = |from_ns| Stretch { from_ns, offset_ns: None, is_unset: false, step_ns: 0 };
        self.stretches = vec![unknown(i64::MIN)];
        for Boot { from_ns, readings, viewer } in &self.boots {
            self.stretches.extend(readings.is_empty().then(|| unknown(*from_ns)));
            // The monotonic clock is right all through a boot, so one good reading dates all of it.
            let good = readings.iter().rfind(|reading| reading.is_set).or(viewer.as_ref());
            for (index, reading) in readings.iter().enumerate() {
                let before = readings[..index].last();
                let step = before.filter(|before| before.is_set && reading.is_set);
                self.stretches.push(Stretch {
                    from_ns: if before.is_some() { reading.from_ns.max(*from_ns) } else { *from_ns },
                    offset_ns: if reading.is_set { Some(reading.offset_ns) } else { good.map(|it| it.offset_ns) },
                    is_unset: !reading.is_set,
                    step_ns: step.map_or(0, |before| reading.offset_ns.saturating_sub(before.offset_ns)),
                });
            }
        }
    }

    fn stretch_at(&self, time_ns: i64) -> &Stretch {
        &self.stretches[self.stretches.partition_point(|stretch| stretch.from_ns <= time_ns).max(1) - 1]
    }

    /// Returns the stretches that have a part in a span, each with that part.
    fn stretches_in(&self, span_ns: &RangeInclusive<i64>) -> impl Iterator<Item = (RangeInclusive<i64>, &Stretch)> {
        let (from_ns, to_ns) = (*span_ns.start(), *span_ns.end());
        let ends_ns = self.stretches.iter().skip(1).map(|next| next.from_ns).chain([i64::MAX]);
        let parts = self.stretches.iter().zip(ends_ns).filter(|(stretch, end_ns)| stretch.from_ns < *end_ns);
        let parts =
            parts.map(move |(stretch, end_ns)| (stretch.from_ns.max(from_ns)..=(end_ns - 1).min(to_ns), stretch));
        parts.filter(|(part_ns, _)| !part_ns.is_empty())
    }

    fn zone(&self) -> TimeZone {
        if self.is_zoneless { TimeZone::UTC } else { self.zone.clone() }
    }

    /// The nanoseconds since 1970 at a moment. For a log without a zone, they count as if that were UTC.
    pub fn wall_ns(&self, time_ns: i64) -> Option<i64> {
        time_ns.checked_add(self.stretch_at(time_ns).offset_ns?)
    }

    /// Whether the times are a log's own, which have no zone.
    pub fn is_zoneless(&self) -> bool {
        self.is_zoneless
    }

    /// The Unix time of a moment in nanoseconds, if its date is known. A log's own times are taken to be in the viewer's
    /// zone.
    pub fn unix_ns(&self, time_ns: i64) -> Option<u64> {
        let wall_ns = self.wall_ns(time_ns).filter(|&wall_ns| wall_ns >= 0)?;
        if !self.is_zoneless {
            return Some(wall_ns as u64);
        }
        // An hour comes twice where daylight saving ends. The second time, the log's clock has been set back.
        let first = self.stretches.iter().find(|stretch| stretch.offset_ns.is_some())?;
        let written = self.local(time_ns)?.datetime();
        let is_repeated = self.stretch_at(time_ns).offset_ns < first.offset_ns;
        let ambiguous = self.zone.to_ambiguous_timestamp(written);
        if is_repeated { ambiguous.later() } else { ambiguous.compatible() }.ok()?.as_nanosecond().try_into().ok()
    }

    /// Whether each moment of a span has a Unix time.
    pub fn is_dated_throughout(&self, span_ns: &RangeInclusive<i64>) -> bool {
        self.stretches_in(span_ns).all(|(part_ns, _)| self.unix_ns(*part_ns.start()).is_some())
    }

    /// Returns a moment of each part of a span that another clock has dated, with the wall clock there.
    pub(crate) fn borrowed_dates(&self, span_ns: &RangeInclusive<i64>) -> impl Iterator<Item = (i64, i64)> {
        let unset = self.stretches_in(span_ns).filter(|(_, stretch)| stretch.is_unset);
        unset.filter_map(|(part_ns, _)| Some((*part_ns.end(), self.wall_ns(*part_ns.end())?)))
    }

    fn local(&self, time_ns: i64) -> Option<Zoned> {
        Some(Timestamp::from_nanosecond(self.wall_ns(time_ns)?.into()).ok()?.to_zoned(self.zone()))
    }

    /// Returns a moment as RFC 3339 has it, to the millisecond. A log's own time has no offset, and one without a date
    /// is unknown.
    pub fn iso(&self, time_ns: i64) -> Option<String> {
        let local = self.local(time_ns).filter(has_date)?;
        let format = if self.is_zoneless { "%Y-%m-%dT%H:%M:%S%.3f" } else { "%Y-%m-%dT%H:%M:%S%.3f%:z" };
        Some(local.strftime(format).to_string())
    }

    /// The name of the zone in the database of zones, if it has one and the times are in it.
    pub fn zone_id(&self) -> Option<&str> {
        self.zone.iana_name().filter(|_| !self.is_zoneless)
    }

    /// Returns sentences on where the times of day in a span do not simply follow a clock that is right.
    pub(crate) fn remarks(&self, labels: &TimeLabels<'_>, span_ns: &RangeInclusive<i64>) -> Vec<String> {
        let any_unset = |is_known: bool| {
            self.stretches_in(span_ns).any(|(_, stretch)| stretch.is_unset && stretch.offset_ns.is_some() == is_known)
        };
        let dated = "The board's clock was not set, so its times of day are worked out from the laptop's clock or from when it was set.";
        let undated = "The board's clock was not set, so its times count from the start.";
        let unset = [(true, dated), (false, undated)].into_iter().filter(|(is_known, _)| any_unset(*is_known));
        let mut remarks: Vec<_> = unset.map(|(_, text)| text.to_owned()).collect();

        // A log's importer tells of its steps itself.
        let is_step = |it: &&Stretch| it.step_ns.unsigned_abs() >= NOTABLE_STEP_NS && span_ns.contains(&it.from_ns);
        let mut steps = self.stretches.iter().filter(|_| !self.is_zoneless).filter(is_step);
        if let Some(Stretch { from_ns, step_ns, .. }) = steps.next() {
            let (way, by) = (if *step_ns > 0 { "forward" } else { "back" }, length(step_ns.saturating_abs()));
            let others = Some(steps.count()).filter(|&count| count > 0);
            let others = others.map(|count| format!(", and was set {count} more times")).unwrap_or_default();
            let to = labels.moment(*from_ns, SECOND_NS);
            remarks.push(format!(
                "The board's clock was set {way} by {by}, to about {to}{others}. Each time of day is as it read then."
            ));
        }
        remarks.extend(self.boots.iter().rev().find_map(|boot| {
            let viewer = boot.viewer?;
            let own = boot.readings.iter().rfind(|it| it.from_ns <= viewer.from_ns).filter(|it| it.is_set)?;
            let ahead_ns = own.offset_ns.saturating_sub(viewer.offset_ns);
            let (way, by) = (if ahead_ns > 0 { "ahead of" } else { "behind" }, length(ahead_ns.saturating_abs()));
            (ahead_ns.unsigned_abs() > WRONG_BY_NS)
                .then(|| format!("The board's clock was {by} {way} the laptop's. Times of day are by the board's."))
        }));
        remarks
    }
}

fn has_date(local: &Zoned) -> bool {
    local.year() >= DATED_FROM_YEAR
}
