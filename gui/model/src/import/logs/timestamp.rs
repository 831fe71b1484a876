//! Parses the time of a sample: tegrastats's own, or one that a script or a logger has added.
//!
//! Tools and locales order a date's parts in many ways. So the time of day is found first, and then the date is looked
//! for in the words around it.

use jiff::civil::Date;

pub(in crate::import) const SECOND_NS: i64 = 1_000_000_000;
pub(in crate::import) const DAY_NS: i64 = 86_400 * SECOND_NS;

/// The length of `MM-DD-YYYY HH:MM:SS` and a space.
const OWN_BYTES: usize = 20;

/// A time is looked for this far from its sample. That covers a record of `journalctl -o json`.
const MAX_PREFIX_BYTES: usize = 2048;

/// A line that only gives the time has at most a label, a weekday, a month, AM or PM, and a zone.
const MAX_WORDS_OF_DATE_LINE: usize = 5;
const MAX_DATE_LINE_BYTES: usize = 80;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// What a timestamp says of its day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::import) enum Day {
    /// The days since 1970.
    Dated(i64),
    /// A month and its day without a year, as syslog and journalctl print them.
    InSomeYear(i8, i8),
    /// It has no date, or one that could be read in two ways.
    Unknown,
    /// It counts from the board's boot, and so may exceed a day.
    OfBoot,
}

/// A time as the log prints it, in the log's zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::import) struct Timestamp {
    pub(in crate::import) day: Day,
    pub(in crate::import) since_midnight_ns: i64,
    pub(in crate::import) has_fraction: bool,
    /// How far that zone is ahead of UTC, if the timestamp says so.
    pub(in crate::import) zone_s: Option<i32>,
}

/// Returns the most exact timestamp in the text before a sample.
pub(in crate::import) fn in_prefix(prefix: &str) -> Option<Timestamp> {
    let (before, own) = split_own(prefix);
    if before.is_empty() {
        return own;
    }
    let added = find(&before[before.len().saturating_sub(MAX_PREFIX_BYTES)..]).or_else(|| since_boot(before));
    added.filter(|added| added.has_fraction && matches!(added.day, Day::Dated(_))).or(own).or(added)
}

/// Returns the timestamp in the text after a sample.
pub(in crate::import) fn in_suffix(suffix: &str) -> Option<Timestamp> {
    find(&suffix[..suffix.len().min(MAX_PREFIX_BYTES)])
}

/// Returns the time on a line that says nothing else, such as the output of `date`.
pub(in crate::import) fn on_own_line(line: &str) -> Option<Timestamp> {
    let words = || line.split_ascii_whitespace().filter(|word| word.starts_with(|it: char| it.is_ascii_alphabetic()));
    let stamp = Some(line).filter(|line| line.len() <= MAX_DATE_LINE_BYTES).and_then(find)?;
    // Beside words, a bare time may be a duration, and a long number may be a size.
    let has_year = line.split(|it: char| !it.is_ascii_digit()).any(is_year);
    let has_calendar_date = line.contains(':') && has_year || matches!(stamp.day, Day::InSomeYear(..));
    (words().count() <= if has_calendar_date { MAX_WORDS_OF_DATE_LINE } else { 0 }).then_some(stamp)
}

/// Takes tegrastats's own timestamp off the end of `prefix`. The month comes first in any locale.
pub(in crate::import) fn split_own(prefix: &str) -> (&str, Option<Timestamp>) {
    let parse = |(before, own): (_, &str)| {
        let has_dashes = own.as_bytes()[2] == b'-' && own.as_bytes()[5] == b'-';
        let day = dated(digits(&own[6..10])?, digits(&own[..2])?, digits(&own[3..5])?).filter(|_| has_dashes)?;
        Some((before, Some(Timestamp { day, ..time_of_day(&own[11..])?.0 })))
    };
    let split = prefix.len().checked_sub(OWN_BYTES).and_then(|at| prefix.split_at_checked(at));
    split.and_then(parse).unwrap_or((prefix, None))
}

/// Returns the first timestamp in `text`, which is ASCII.
fn find(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let mut starts =
        (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit() && (at == 0 || !bytes[at - 1].is_ascii_digit()));
    starts.find_map(|at| {
        let (before, rest) = text.split_at(at);
        let with_date = |(stamp, after)| with_date_around(stamp, before, after);
        let number = epoch(rest).filter(|_| may_name_time(before));
        number.or_else(|| as_in_file_name(rest)).or_else(|| time_of_day(rest).map(with_date))
    })
}

/// Whether a number that follows `before` may be a time. In JSON its key must say so, since a size or an uptime can
/// have as many digits.
fn may_name_time(before: &str) -> bool {
    let Some(until_key) = before.trim_end_matches([' ', '"']).strip_suffix(':').map(str::trim_end) else { return true };
    let Some(key) = until_key.strip_suffix('"').and_then(|text| text.rsplit('"').next()) else { return true };
    let key = key.to_ascii_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| key.contains(part));
    (has(&["time", "stamp", "date", "epoch"]) || ["t", "ts"].contains(&key.as_str())) && !has(&["monotonic", "uptime"])
}

fn digits(text: &str) -> Option<i64> {
    let fold = |number: i64, byte: u8| byte.is_ascii_digit().then(|| 10 * number + i64::from(byte - b'0'));
    text.bytes().try_fold(0, fold).filter(|_| !text.is_empty())
}

fn leading_digits(text: &str) -> &str {
    &text[..text.bytes().take_while(u8::is_ascii_digit).count()]
}

/// West of Greenwich, a board boots on the last day of 1969.
fn is_year(word: &str) -> bool {
    word.len() == 4 && digits(word).is_some_and(|year| (1969..2200).contains(&year))
}

fn dated(year: i64, month: i64, day: i64) -> Option<Day> {
    let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    let days = date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24;
    (1969..2200).contains(&year).then_some(Day::Dated(days))
}

/// Makes a timestamp of whole seconds and the decimals that `rest` may start with. Returns what follows them too.
fn with_fraction(day: Day, seconds: i64, rest: &str) -> (Timestamp, &str) {
    let decimals = rest.strip_prefix(['.', ',']).map_or("", leading_digits);
    let kept = &decimals[..decimals.len().min(9)];
    let fraction_ns = digits(kept).unwrap_or(0) * 10_i64.pow(9 - kept.len() as u32);
    let stamp = Timestamp {
        day,
        since_midnight_ns: seconds * SECOND_NS + fraction_ns,
        has_fraction: !kept.is_empty(),
        zone_s: None,
    };
    (stamp, if kept.is_empty() { rest } else { &rest[1 + decimals.len()..] })
}

fn seconds_of_day(hours: &str, minutes: &str, seconds: &str) -> Option<i64> {
    let [hours, minutes, seconds] = [digits(hours)?, digits(minutes)?, digits(seconds)?];
    (hours < 24 && minutes < 60 && seconds <= 60).then_some(3600 * hours + 60 * minutes + seconds)
}

/// Parses `HH:MM:SS` or `H:MM:SS`, and returns what follows it too.
fn time_of_day(text: &str) -> Option<(Timestamp, &str)> {
    let hours = Some(leading_digits(text)).filter(|hours| hours.len() <= 2)?;
    let (time, rest) = text[hours.len()..].split_at_checked(6)?;
    let [b':', _, _, b':', _, _] = time.as_bytes() else { return None };
    Some(with_fraction(Day::Unknown, seconds_of_day(hours, &time[1..3], &time[4..])?, rest))
}

/// Adds to a time of day what the words `before` and `after` it say of its date, and of AM or PM.
fn with_date_around(stamp: Timestamp, before: &str, after: &str) -> Timestamp {
    const NOON_NS: i64 = DAY_NS / 2;

    let mut following = after.split([' ', ']', '"', ',']).filter(|word| !word.is_empty()).peekable();
    let since_midnight_ns = match following.next_if(|word| ["AM", "PM", "am", "pm"].contains(word)) {
        Some("PM" | "pm") => stamp.since_midnight_ns % NOON_NS + NOON_NS,
        Some(_) => stamp.since_midnight_ns % NOON_NS,
        None => stamp.since_midnight_ns,
    };
    let zone =
        following.next_if(|zone| zone.starts_with(['+', '-']) || zone.bytes().all(|byte| byte.is_ascii_uppercase()));
    let late_year = following.next().filter(|word| is_year(word));
    Timestamp {
        day: date_before(before, late_year).unwrap_or(Day::Unknown),
        since_midnight_ns,
        zone_s: zone.and_then(utc_offset_s),
        ..stamp
    }
}

/// Parses `Z`, `UTC`, `+01:00` or `-0800`. Other zones' letters stand for several zones each.
fn utc_offset_s(zone: &str) -> Option<i32> {
    let Some(number) = zone.strip_prefix(['+', '-']) else { return ["Z", "UTC", "GMT"].contains(&zone).then_some(0) };
    let hours_and_minutes = digits(Some(&number.replace(':', "")).filter(|number| number.len() == 4)?)? as i32;
    let seconds =
        Some(3600 * (hours_and_minutes / 100) + 60 * (hours_and_minutes % 100)).filter(|&it| it <= 14 * 3600)?;
    Some(if zone.starts_with('-') { -seconds } else { seconds })
}

/// Reads the date that `before` ends in. `late_year` is a year that follows the time.
fn date_before(before: &str, late_year: Option<&str>) -> Option<Day> {
    let before = before.strip_suffix('T').unwrap_or(before);
    let mut words = before.rsplit(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let (last, middle, first) = (words.next()?, words.next()?, words.next().unwrap_or(""));
    let small = |word: &str| digits(Some(word).filter(|word| word.len() <= 2)?);
    // Only English names count. In French, Spanish and Italian, `mar` is a Tuesday.
    let month = |word: &str| Some(1 + MONTHS.iter().position(|it| word.len() >= 3 && it.starts_with(word))? as i64);
    let named = |one, other| month(one).zip(small(other)).or_else(|| month(other).zip(small(one)));

    let (year, (month, day)) = if is_year(first) && small(middle).is_some() {
        (Some(first), small(middle).zip(small(last))?)
    } else if is_year(last) {
        // With dots the day always comes first. With slashes or dashes, either may.
        let has_dots = before.trim_end().trim_end_matches(',').strip_suffix(last).is_some_and(|it| it.ends_with('.'));
        (Some(last), named(first, middle).or_else(|| small(middle).zip(small(first)).filter(|_| has_dots))?)
    } else {
        (late_year, named(middle, last)?)
    };
    match year {
        Some(year) => dated(digits(year)?, month, day),
        // 2000 has every day that a year can have.
        None => dated(2000, month, day).map(|_| Day::InSomeYear(month as i8, day as i8)),
    }
}

/// Parses `20230304_095800` or `2023-03-04_09-58-00`, which scripts also use to name their files.
fn as_in_file_name(text: &str) -> Option<Timestamp> {
    let (length, [month, day, hours, minutes, seconds]) = match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b'-', _, _, b'-', _, _, ..] => (19, [5, 8, 11, 14, 17]),
        [_, _, _, _, _, _, _, _, b'_' | b'-' | b'T', _, _, _, _, _, _, ..] => (15, [4, 6, 9, 11, 13]),
        _ => return None,
    };
    let two = |at: usize| &text[at..at + 2];
    let day = dated(digits(&text[..4])?, digits(two(month))?, digits(two(day))?)?;
    Some(with_fraction(day, seconds_of_day(two(hours), two(minutes), two(seconds))?, &text[length..]).0)
}

/// Parses a Unix time in seconds, milliseconds, microseconds or nanoseconds, from 2001 to 2096.
fn epoch(text: &str) -> Option<Timestamp> {
    let is_time = |number: &&str| [10, 13, 16, 19].contains(&number.len()) && number.starts_with(['1', '2', '3']);
    let (seconds, decimals) = Some(leading_digits(text)).filter(is_time)?.split_at(10);
    let seconds = digits(seconds)?;
    let (stamp, _) = with_fraction(Day::Dated(seconds / 86_400), seconds % 86_400, &text[10..]);
    let fraction_ns = digits(decimals).map(|fraction| fraction * 10_i64.pow(9 - decimals.len() as u32));
    Some(Timestamp {
        since_midnight_ns: stamp.since_midnight_ns + fraction_ns.unwrap_or(0),
        has_fraction: stamp.has_fraction || fraction_ns.is_some(),
        zone_s: Some(0),
        ..stamp
    })
}

/// Parses `[ 1234.567890]`, with which `journalctl -o short-monotonic` starts a line.
fn since_boot(prefix: &str) -> Option<Timestamp> {
    let text = prefix.strip_prefix('[')?.trim_start();
    let seconds = Some(leading_digits(text)).filter(|seconds| seconds.len() <= 9)?;
    let (stamp, rest) = with_fraction(Day::OfBoot, digits(seconds)?, &text[seconds.len()..]);
    (stamp.has_fraction && rest.starts_with(']')).then_some(stamp)
}
