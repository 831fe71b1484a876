//! Parses the fields of one sample. Names collide, so each field is known by the shape of its value.

use std::iter::Peekable;
use std::str::SplitAsciiWhitespace;

use tegralens_common::rails;
use tegralens_protocol::metric;

use crate::import::logs::columns::{Column, Columns, Row, Value};

/// A longer number is a time that has run into a cut line.
const MAX_MEGAHERTZ: i64 = 99_999;

/// Whether `text`, which starts with `RAM `, goes on as a sample does.
pub(super) fn starts_sample(text: &str) -> bool {
    text.get(4..).and_then(|rest| sizes(rest.split(' ').next()?)).is_some()
}

/// How much of a text was understood.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) fields: u32,
    pub(super) zones_and_rails: u32,
    /// How many zones and rails came twice, which one sample has only of the rail `NC`.
    pub(super) repeats: u32,
    pub(super) unread_words: u64,
    /// Where the first word that was not understood starts.
    pub(super) first_unread_at: Option<usize>,
    unread_since_last_field: u64,
}

impl Tally {
    /// Counts the unread words, but for a name and a part of its value at the very end.
    pub(super) fn unread_before_end(&self) -> u64 {
        self.unread_words - self.unread_since_last_field.min(2)
    }
}

/// Parses a sample. It has no row if it lacks the list of CPU cores.
pub(super) fn parse(text: &str, columns: &mut Columns) -> (Option<Row>, Tally) {
    let (row, words) = (vec![Value::Absent; columns.metrics.len()], text.split_ascii_whitespace().peekable());
    let mut parser = Parser { words, columns, row, has_cpu: false, has_colon: false, tally: Tally::default() };
    while let Some(word) = parser.words.next() {
        let is_read = parser.zone(word).or_else(|| parser.named(word)).is_some();
        let tally = &mut parser.tally;
        if is_read {
            (tally.fields, tally.unread_since_last_field) = (tally.fields + 1, 0);
        } else if word != "^C" {
            tally.first_unread_at.get_or_insert(word.as_ptr().addr() - text.as_ptr().addr());
            tally.unread_words += 1;
            tally.unread_since_last_field += 1;
            parser.has_colon |= word.contains(':');
        }
    }
    parser.add_up_rails();
    (parser.has_cpu.then_some(parser.row), parser.tally)
}

/// The whole number that `text` starts with, and the rest.
fn number(text: &str) -> Option<(i64, &str)> {
    let (mut value, mut length) = (0, 0);
    for digit in text.bytes().take_while(u8::is_ascii_digit).take(13) {
        (value, length) = (10 * value + i64::from(digit - b'0'), length + 1);
    }
    (1..=12).contains(&length).then(|| (value, &text[length..]))
}

fn signed(text: &str) -> Option<(i64, &str)> {
    text.strip_prefix('-').map_or_else(|| number(text), |rest| number(rest).map(|(value, rest)| (-value, rest)))
}

fn thousandths(text: &str) -> Option<(i64, &str)> {
    let (whole, rest) = signed(text)?;
    let Some(decimals) = rest.strip_prefix('.') else { return Some((1000 * whole, rest)) };
    let (fraction, rest) = number(decimals)?;
    let fraction = 1000 * fraction / 10_i64.pow((decimals.len() - rest.len()) as u32);
    Some((1000 * whole + if text.starts_with('-') { -fraction } else { fraction }, rest))
}

fn percent(text: &str) -> Option<(i64, &str)> {
    thousandths(text).and_then(|(value, rest)| Some((value, rest.strip_prefix('%')?)))
}

fn kibibytes_in(unit: &str) -> Option<i64> {
    [("MB", 1024), ("kB", 1)].into_iter().find(|(name, _)| unit.starts_with(name)).map(|(_, kibibytes)| kibibytes)
}

/// Parses sizes such as `936/3964MB`.
fn sizes(text: &str) -> Option<[i64; 2]> {
    let (used, rest) = number(text)?;
    let (total, unit) = number(rest.strip_prefix('/')?)?;
    kibibytes_in(unit).map(|kibibytes| [used * kibibytes, total * kibibytes])
}

/// Parses `off`, `716`, `7%`, `@314`, `25%@115` or `0%@[305,305]`. Of several clusters' clocks, the highest counts.
fn load_and_clock(text: &str) -> Option<[Value; 2]> {
    let text = without_suffix(text, "^C");
    if text == "off" {
        return Some([Value::Absent, Value::Off]);
    }
    let (load, rest) = percent(text).map_or((Value::Absent, text), |(load, rest)| (Value::Raw(load), rest));
    let mut rest = rest.trim_start_matches(['@', '[']);
    let mut clock = Value::Absent;
    while let Some((megahertz, after)) = number(rest).filter(|(megahertz, _)| *megahertz <= MAX_MEGAHERTZ) {
        clock = clock.max(if megahertz == 0 { Value::Off } else { Value::Raw(megahertz) });
        rest = after.trim_start_matches([',', ']']);
    }
    (rest.is_empty() && [load, clock] != [Value::Absent; 2]).then_some([load, clock])
}

/// Removes a suffix. This is several times quicker than `trim_end_matches`, which sets up a search.
fn without_suffix<'a>(text: &'a str, suffix: &str) -> &'a str {
    text.strip_suffix(suffix).unwrap_or(text)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn is_upper_case_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_uppercase())
        && text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-'))
}

struct Parser<'a> {
    words: Peekable<SplitAsciiWhitespace<'a>>,
    columns: &'a mut Columns,
    row: Row,
    has_cpu: bool,
    /// Whether a word had a colon. No field has one, so it belongs to a time or to other output.
    has_colon: bool,
    tally: Tally,
}

impl Parser<'_> {
    /// Sets a value. Of two fields with one name, the larger counts.
    #[inline(always)]
    fn set(&mut self, column: Column<'_>, value: Value) -> Option<()> {
        if value != Value::Absent {
            let index = self.columns.find_or_add(column)?;
            if index >= self.row.len() {
                self.row.resize(index + 1, Value::Absent);
            }
            let is_single = matches!(column, Column::Zone(name) | Column::Rail(name) if name != "NC");
            self.tally.repeats += u32::from(is_single && self.row[index] != Value::Absent);
            self.row[index] = self.row[index].max(value);
        }
        Some(())
    }

    fn get(&self, column: Column<'_>) -> Option<i64> {
        if let Value::Raw(raw) = self.row.get(self.columns.find(column)?)? { Some(*raw) } else { None }
    }

    fn set_both(&mut self, columns: [Column<'_>; 2], values: [Value; 2]) -> Option<()> {
        self.set(columns[0], values[0]).and(self.set(columns[1], values[1]))
    }

    /// Parses a zone such as `cpu@41.75C`, which may have its maximum after a slash.
    fn zone(&mut self, word: &str) -> Option<()> {
        let at = word.bytes().position(|byte| byte == b'@')?;
        let name = Some(&word[..at]).filter(|name| is_name(name))?;
        let (millidegrees, rest) = thousandths(&word[at + 1..])?;
        // A letter would belong to the next field, whose space has been lost.
        rest.strip_prefix('C').filter(|rest| !rest.starts_with(|next: char| next.is_ascii_alphabetic()))?;
        self.tally.zones_and_rails += 1;
        self.set(Column::Zone(name), Value::of_zone(name, millidegrees))
    }

    /// Parses a field with a name and a value. The next word is taken only if it is this name's value.
    fn named(&mut self, name: &str) -> Option<()> {
        let value = *self.words.peek()?;
        match name {
            "RAM" => self
                .set_both([metric::MEMORY_USED, metric::MEMORY_TOTAL].map(Column::Size), sizes(value)?.map(Value::Raw)),
            "SWAP" => {
                self.set_both([metric::SWAP_USED, metric::SWAP_TOTAL].map(Column::Size), sizes(value)?.map(Value::Raw))
            }
            "IRAM" => {
                let sizes = sizes(value)?.map(Value::Raw);
                // Its own `lfb` starts within this word.
                self.words.next_if(|_| value.ends_with("(lfb"));
                self.set_both(["iram.used", "iram.total"].map(Column::Size), sizes)
            }
            "(lfb" => {
                let (count, rest) = number(value)?;
                let (size, unit) = number(rest.strip_prefix('x')?)?;
                let columns = [
                    Column::Count(metric::MEMORY_LARGEST_FREE_BLOCK_COUNT),
                    Column::Size(metric::MEMORY_LARGEST_FREE_BLOCK),
                ];
                self.set_both(columns, [count, size * kibibytes_in(unit)?].map(Value::Raw))
            }
            "(cached" => {
                let (size, unit) = number(value)?;
                self.set(Column::Size("swap.cached"), Value::Raw(size * kibibytes_in(unit)?))
            }
            "CPU" | "cpu" if value.starts_with('[') => self.cores(&value[1..]),
            // These are the first halves of `MTS fg` and `EDP limit`.
            "MTS" | "EDP" => return Some(()),
            "fg" => self.set(Column::Load("mts.foreground"), Value::Raw(percent(value)?.0)),
            "bg" => self.set(Column::Load("mts.background"), Value::Raw(percent(value)?.0)),
            "limit" => self.set(Column::Clock("edp.cpu_clock_limit"), load_and_clock(value)?[1]),
            // Names with a small letter are another program's words.
            _ if is_upper_case_name(name) => {
                self.rail(name, value).or_else(|| self.clocked(name, load_and_clock(value)?))
            }
            _ => None,
        }?;
        self.words.next().map(drop)
    }

    /// Parses a rail such as `920/920` or `5542mW/5542mW`, which may have a third value. Only the first is the current
    /// one.
    fn rail(&mut self, name: &str, value: &str) -> Option<()> {
        let (milliwatts, rest) = signed(value)?;
        let (_, unit) = signed(rest.strip_prefix("mW").unwrap_or(rest).strip_prefix('/')?)?;
        if kibibytes_in(unit).is_some() {
            return None;
        }
        self.tally.zones_and_rails += 1;
        self.set(Column::Rail(name), Value::Raw(milliwatts))
    }

    fn clocked(&mut self, name: &str, [load, clock]: [Value; 2]) -> Option<()> {
        match without_suffix(without_suffix(name, "_FREQ"), "_LOAD") {
            "EMC" => self.set_both([Column::Load(metric::EMC_LOAD), Column::Clock(metric::EMC_CLOCK)], [load, clock]),
            "GR3D" => self.set_both([Column::Load(metric::GPU_LOAD), Column::Clock(metric::GPU_CLOCK)], [load, clock]),
            // This is a second cluster of the same GPU.
            "GR3D2" => self.set(Column::Clock(metric::GPU_CLOCK), clock),
            // Engines come first. Later, a name and a number are a rail that was cut, or a zone and a year.
            _ if self.tally.zones_and_rails > 0 || self.has_colon => None,
            engine => {
                // Thor alone numbers its first codecs. They share one clock, which is what the agent reads.
                if ["NVENC0", "NVDEC0"].contains(&engine) {
                    self.set(Column::EngineClock("video"), clock)?;
                }
                let is_load_off = clock == Value::Off && self.columns.find(Column::EngineLoad(engine)).is_some();
                let load = if is_load_off { load.max(Value::Off) } else { load };
                self.set_both([Column::EngineLoad(engine), Column::EngineClock(engine)], [load, clock])
            }
        }
    }

    /// Parses the cores: `48%@2034,off]`, or `17%,13%]@408` with one clock for all.
    fn cores(&mut self, list: &str) -> Option<()> {
        let (list, rest) = list.split_once(']')?;
        let shared_clock = load_and_clock(rest).map_or(Value::Absent, |[_, clock]| clock);
        let (mut online, mut sum) = (0, 0);
        // A set of separators is quicker on short entries than a single one, which starts a search for each.
        for (core, entry) in list.split([',']).enumerate() {
            let core = u8::try_from(core).ok()?;
            let values = match number(entry) {
                Some((load, rest)) => {
                    (online, sum) = (online + 1, sum + load);
                    let clock = rest.strip_prefix('%')?.strip_prefix('@').and_then(number);
                    [Value::Raw(load), clock.map_or(shared_clock, |(megahertz, _)| Value::Raw(megahertz))]
                }
                None => (entry == "off").then_some([Value::Off; 2])?,
            };
            self.set_both([Column::CoreLoad(core), Column::CoreClock(core)], values)?;
        }
        self.has_cpu = true;
        let load = if online > 0 { Value::Raw((sum * 1000 + online / 2) / online) } else { Value::Off };
        self.set_both([Column::Load(metric::CPU_LOAD), Column::Count(metric::CPU_ONLINE)], [load, Value::Raw(online)])
    }

    fn add_up_rails(&mut self) -> Option<()> {
        let parts = rails::parts_of_total(|name| self.get(Column::Rail(name)).is_some())?;
        let milliwatts: Option<i64> = parts.iter().map(|name| self.get(Column::Rail(name))).sum();
        self.set(Column::Rail("total"), Value::Raw(milliwatts?))
    }
}
