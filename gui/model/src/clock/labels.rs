//! Writes moments for people: as the time of day, or as the time since the start where that is unknown or unwanted.

use std::ops::RangeInclusive;

use jiff::Zoned;
use jiff::civil::Date;

use super::{DAY_NS, SECOND_NS, WallClock, has_date};

const MINUTE_NS: i64 = 60 * SECOND_NS;

/// The labels of one source's moments.
#[derive(Clone, Copy, Debug)]
pub struct TimeLabels<'a> {
    pub(super) clock: &'a WallClock,
    /// The moment from which seconds count, and the last one with data.
    pub(super) zero_ns: i64,
    pub(super) end_ns: i64,
    counts_seconds: bool,
}

/// The round times of a ruler.
#[derive(Debug, Default)]
pub struct Ticks {
    /// What the labels count from. They do so deep in a zoom, where they would be long and all alike.
    pub base: Option<String>,
    /// Each tick's moment and label.
    pub all: Vec<(i64, String)>,
}

impl<'a> TimeLabels<'a> {
    /// Makes the labels for a source that covers `span_ns`, whose start is zero.
    pub fn new(clock: &'a WallClock, span_ns: RangeInclusive<i64>) -> Self {
        Self { clock, zero_ns: *span_ns.start(), end_ns: *span_ns.end(), counts_seconds: false }
    }

    /// Chooses the time since the start over the time of day.
    #[must_use]
    pub fn counting_seconds(self, counts_seconds: bool) -> Self {
        Self { counts_seconds, ..self }
    }

    fn local(&self, time_ns: i64) -> Option<Zoned> {
        self.clock.local(time_ns).filter(|_| !self.counts_seconds)
    }

    /// Whether a moment is written as a time of day.
    pub fn is_time_of_day(&self, time_ns: i64) -> bool {
        !self.counts_seconds && self.clock.wall_ns(time_ns).is_some()
    }

    /// Writes a moment as precisely as `step_ns`, such as `03:12:07.250`.
    pub fn short(&self, time_ns: i64, step_ns: i64) -> String {
        match self.local(time_ns) {
            Some(local) => time_of_day(&local, step_ns.min(SECOND_NS)),
            None => since_start(time_ns.saturating_sub(self.zero_ns), step_ns),
        }
    }

    /// The same, with the date and the zone where the source has that time of day more than once.
    pub fn moment(&self, time_ns: i64, step_ns: i64) -> String {
        let Some(local) = self.local(time_ns) else { return self.short(time_ns, step_ns) };
        let ends = [self.zero_ns, self.end_ns].map(|end_ns| self.local(end_ns));
        let is_day_away = |end: &Zoned| end.datetime().duration_since(local.datetime()).abs().as_hours() >= 12;
        let needs_date = self.end_ns - self.zero_ns >= DAY_NS / 2 || ends.iter().flatten().any(is_day_away);
        let needs_zone = ends.iter().flatten().any(|end| end.offset() != local.offset());
        let date = if needs_date { date(&local) + " " } else { String::new() };
        let zone = if needs_zone { local.strftime(" %Z").to_string() } else { String::new() };
        format!("{date}{}{zone}", time_of_day(&local, step_ns.min(SECOND_NS)))
    }

    /// Returns a moment's date and its zone, such as `2026-12-28` and `CET`.
    pub fn date_and_zone(&self, time_ns: i64) -> Option<(String, String)> {
        let local = self.local(time_ns)?;
        let abbreviation = local.strftime("%Z").to_string();
        let zone = match abbreviation {
            _ if self.clock.is_zoneless => "log's time".to_owned(),
            // Many zones have only their offset for a short name.
            offset if offset.starts_with(['+', '-']) => format!("UTC{offset}"),
            letters => letters,
        };
        Some((date(&local), zone))
    }

    /// Writes a span with its dates and its zone, such as `2026-12-27 23:50:00 to 2026-12-28 06:00:00 CET`.
    pub fn range(&self, span_ns: &RangeInclusive<i64>) -> String {
        let [first, last] = [*span_ns.start(), *span_ns.end()].map(|time_ns| {
            let (date, zone) = self.date_and_zone(time_ns).unzip();
            let is_dated = self.local(time_ns).is_some_and(|local| has_date(&local) || local.day_of_year() > 1);
            (date.filter(|_| is_dated), self.short(time_ns, SECOND_NS), zone)
        });
        let zone = match (&last.2, self.clock.zone_id()) {
            (Some(_), _) if self.clock.is_zoneless => Some("in the log's own time".to_owned()),
            (Some(zone), Some(id)) if id.contains('/') && !id.starts_with("Etc/") => Some(format!("{zone} ({id})")),
            (zone, _) => zone.clone(),
        };
        let first_zone = first.2.clone().filter(|_| first.2 != last.2);
        let last_date = last.0.filter(|date| first.0.as_ref() != Some(date));
        let words = [first.0, Some(first.1), first_zone, Some("to".to_owned()), last_date, Some(last.1), zone];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }

    /// Returns what turns a moment into the count that ticks are round in: the local time, or that since the start.
    fn tick_offset_ns(&self, time_ns: i64) -> i128 {
        match self.local(time_ns) {
            Some(local) => {
                let zone_ns = i128::from(local.offset().seconds()) * i128::from(SECOND_NS);
                local.timestamp().as_nanosecond() + zone_ns - i128::from(time_ns)
            }
            None => -i128::from(self.zero_ns),
        }
    }

    /// Returns the round times in `range_ns` that are `least_step_ns` or more apart.
    pub fn ticks(&self, range_ns: &RangeInclusive<i64>, least_step_ns: i64) -> Ticks {
        let decimal = (0..10).flat_map(|power| [1, 2, 5].map(|factor| factor * 10_i64.pow(power)));
        let of_clock = [10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200].map(|it| it * SECOND_NS);
        let mut steps_ns = decimal.chain(of_clock).chain((0..16).map(|doublings| DAY_NS << doublings));
        let step_ns = steps_ns.find(|&step_ns| step_ns >= least_step_ns).unwrap_or(least_step_ns);
        let past = |time_ns: i64, unit_ns: i64| {
            (i128::from(time_ns) + self.tick_offset_ns(time_ns)).rem_euclid(unit_ns.into()) as i64
        };

        let units = [(1, "ns", 1000), (1000, "µs", 1_000_000), (1_000_000, "ms", 10_000_000)];
        let unit = units.into_iter().find(|&(.., below_ns)| step_ns < below_ns);
        let base =
            unit.map(|(unit_ns, name, _)| (range_ns.start() - past(*range_ns.start(), 1000 * unit_ns), unit_ns, name));
        let label = |time_ns: i64| match (base, self.local(time_ns)) {
            (Some((base_ns, unit_ns, name)), _) => format!("+{} {name}", (time_ns - base_ns) / unit_ns),
            (None, Some(local)) if step_ns >= MINUTE_NS && past(time_ns, DAY_NS) == 0 => date(&local),
            (None, Some(local)) => time_of_day(&local, step_ns),
            (None, None) => self.short(time_ns, step_ns),
        };

        let (mut all, mut time_ns) = (Vec::new(), *range_ns.start());
        while time_ns <= *range_ns.end() {
            // After a step of the clock or a change of the zone's offset, the next round time lies elsewhere.
            match past(time_ns, step_ns) {
                0 => {
                    all.push((time_ns, label(time_ns)));
                    time_ns = time_ns.saturating_add(step_ns - step_ns / 4);
                }
                past_ns => time_ns = time_ns.saturating_add((step_ns - past_ns).min(step_ns / 8 + 1)),
            }
        }
        Ticks { base: base.map(|(base_ns, unit_ns, _)| self.short(base_ns, 1000 * unit_ns)), all }
    }
}

fn date(local: &Zoned) -> String {
    match has_date(local) {
        true => local.date().to_string(),
        false => format!("day {}", 1 + local.date().duration_since(Date::constant(1900, 1, 1)).as_hours() / 24),
    }
}

/// Returns the point and the decimals that tell steps of `step_ns` apart.
fn fraction(nanoseconds: i64, step_ns: i64) -> String {
    let decimals = 9_usize.saturating_sub(step_ns.max(1).ilog10() as usize);
    format!(".{nanoseconds:09}")[..if decimals == 0 { 0 } else { decimals + 1 }].to_owned()
}

fn time_of_day(local: &Zoned, step_ns: i64) -> String {
    let (hour, minute, second) = (local.hour(), local.minute(), local.second());
    match step_ns {
        MINUTE_NS.. => format!("{hour:02}:{minute:02}"),
        _ => format!("{hour:02}:{minute:02}:{second:02}{}", fraction(local.subsec_nanosecond().into(), step_ns)),
    }
}

/// Writes a time since the start, such as `2 min 24.400 s`. Parts below `step_ns` are left out.
fn since_start(since_ns: i64, step_ns: i64) -> String {
    let (sign, since_ns) = (if since_ns < 0 { "-" } else { "" }, since_ns.saturating_abs());
    let (seconds, fraction) = (since_ns / SECOND_NS, fraction(since_ns % SECOND_NS, step_ns));
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{sign}{seconds}{fraction} s"),
        (0, minutes, 0) if step_ns >= MINUTE_NS => format!("{sign}{minutes} min"),
        (0, minutes, seconds) => format!("{sign}{minutes} min {seconds}{fraction} s"),
        (hours, minutes, 0) if step_ns >= MINUTE_NS => format!("{sign}{hours} h {minutes} min"),
        (hours, minutes, seconds) => format!("{sign}{hours} h {minutes} min {seconds}{fraction} s"),
    }
}
