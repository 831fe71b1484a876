//! Parses the time before a sample: tegrastats's own, or one that a script or a logger put there.

use jiff::civil::Date;

pub(super) const SECOND_NS: i64 = 1_000_000_000;
pub(super) const DAY_NS: i64 = 86_400 * SECOND_NS;

/// The length of `MM-DD-YYYY HH:MM:SS` and a space.
const OWN_BYTES: usize = 20;

/// A logger's prefix is short, and a longer one would be searched for each of many samples.
const MAX_PREFIX_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Timestamp {
    /// The time since 1970 in the board's zone or, without a date, since midnight.
    pub(super) time_ns: i64,
    pub(super) has_date: bool,
    pub(super) has_fraction: bool,
}

/// Returns the most exact timestamp in `prefix`.
pub(super) fn find(prefix: &[u8]) -> Option<Timestamp> {
    let (before, own) = split_own(prefix);
    let before = &before[before.len().saturating_sub(MAX_PREFIX_BYTES)..];
    let starts =
        (0..before.len()).filter(|&at| before[at].is_ascii_digit() && (at == 0 || !before[at - 1].is_ascii_digit()));
    let added =
        starts.map(|at| &before[at..]).find_map(|text| epoch(text).or_else(|| iso(text)).or_else(|| time_of_day(text)));
    added.filter(|added| added.has_fraction && added.has_date).or(own).or(added)
}

/// Takes tegrastats's own timestamp off the end of `prefix`. The month comes first in any locale.
pub(super) fn split_own(prefix: &[u8]) -> (&[u8], Option<Timestamp>) {
    let parse = |(before, own): (_, &[u8; OWN_BYTES])| {
        let days = days(digits(&own[6..10])?, digits(&own[..2])?, digits(&own[3..5])?)?;
        (own[2] == b'-' && own[5] == b'-').then_some((before, on_day(days, &own[11..])))
    };
    prefix.split_last_chunk().and_then(parse).filter(|(_, stamp)| stamp.is_some()).unwrap_or((prefix, None))
}

fn digits(text: &[u8]) -> Option<i64> {
    text.iter().try_fold(0, |number, byte| byte.is_ascii_digit().then(|| 10 * number + i64::from(byte - b'0')))
}

fn leading_digits(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|byte| byte.is_ascii_digit()).count()]
}

/// Returns the days since 1970. West of Greenwich, a board boots on the last day of 1969.
fn days(year: i64, month: i64, day: i64) -> Option<i64> {
    if !(1969..2200).contains(&year) {
        return None;
    }
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;
    Some(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24)
}

fn with_fraction(seconds: i64, rest: &[u8], has_date: bool) -> Option<Timestamp> {
    let decimals = rest.strip_prefix(b".").or(rest.strip_prefix(b",")).map_or(&[][..], leading_digits);
    let decimals = &decimals[..decimals.len().min(9)];
    let fraction_ns = digits(decimals)? * 10_i64.pow(9 - decimals.len() as u32);
    Some(Timestamp { time_ns: seconds * SECOND_NS + fraction_ns, has_date, has_fraction: !decimals.is_empty() })
}

fn time_of_day(text: &[u8]) -> Option<Timestamp> {
    let (time @ [_, _, b':', _, _, b':', _, _], rest) = text.split_first_chunk::<8>()? else { return None };
    let [hours, minutes, seconds] = [digits(&time[..2])?, digits(&time[3..5])?, digits(&time[6..])?];
    with_fraction(3600 * hours + 60 * minutes + seconds, rest, false)
        .filter(|_| hours < 24 && minutes < 60 && seconds <= 60)
}

fn on_day(days: i64, time: &[u8]) -> Option<Timestamp> {
    time_of_day(time).map(|stamp| Timestamp { time_ns: days * DAY_NS + stamp.time_ns, has_date: true, ..stamp })
}

fn iso(text: &[u8]) -> Option<Timestamp> {
    let (date @ [.., b'-', _, _, b'-', _, _, _], time) = text.split_first_chunk::<11>()? else { return None };
    on_day(days(digits(&date[..4])?, digits(&date[5..7])?, digits(&date[8..10])?)?, time)
}

/// Parses a Unix time in seconds, milliseconds, microseconds or nanoseconds, from 2001 to 2096.
fn epoch(text: &[u8]) -> Option<Timestamp> {
    let number = Some(leading_digits(text))
        .filter(|it| [10, 13, 16, 19].contains(&it.len()) && (b'1'..=b'3').contains(&it[0]))?;
    match number.len() {
        10 => with_fraction(digits(number)?, &text[10..], true),
        length => Some(Timestamp {
            time_ns: digits(number)? * 10_i64.pow(19 - length as u32),
            has_date: true,
            has_fraction: true,
        }),
    }
}
