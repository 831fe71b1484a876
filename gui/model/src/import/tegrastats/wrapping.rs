//! Joins the lines of a sample that a terminal has wrapped within a word, or a forum between two words.
//!
//! Nothing marks such a line, and a number that was cut still parses. So the next line is tried as the sample's
//! continuation, with and without a space, and the join that reads best is taken.

use std::cmp::Reverse;

use super::fields::{self, Tally};
use crate::import::logs::columns::Columns;

/// No sample is this long, even on Thor.
const MAX_SAMPLE_BYTES: usize = 2048;

/// The longest rest of a clock that was cut.
const MAX_CLOCK_DIGITS: usize = 4;

/// A line with none of these holds no field of tegrastats's, even if it has the shape of one, as `FPS 30` does.
const SIGNS_OF_FIELDS: [&str; 19] = [
    "@", "%", "mW", "MB", "kB", "VDD", "VIN", "POM_", "SYS5V", "NC ", "_FREQ", "APE ", "NVENC", "NVDEC", "NVJPG",
    "NVDLA", "MSENC", "VIC ", "limit ",
];

/// What a line is to the sample on the line before it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Sequel {
    /// It continues the sample, after this separator.
    Continuation(&'static str),
    /// It may hold the rest of the sample's last number, but does not read as a continuation.
    Doubtful,
    Unrelated,
}

/// Removes what a quotation or a block of code puts before each line.
pub(super) fn without_margin(line: &str) -> &str {
    line.trim_start_matches([' ', '\t', '>'])
}

fn has_sign_of_fields(line: &str) -> bool {
    SIGNS_OF_FIELDS.iter().any(|sign| line.contains(sign))
}

/// Parses a text on trial, so that a wrong join leaves no metric behind.
fn survey(text: &str) -> Tally {
    fields::parse(text, &mut Columns::default()).1
}

/// Whether a line without the start of a sample holds temperatures or rails, and so is the rest of one.
pub(super) fn is_stray_part(line: &str) -> bool {
    line.len() <= MAX_SAMPLE_BYTES && has_sign_of_fields(line) && survey(line).zones_and_rails >= 2
}

fn last_word(text: &str) -> &str {
    text.rsplit(' ').next().unwrap_or(text)
}

/// Removes a sample's last field if more digits would give it another value, and returns whether it did. A rail ends in
/// its mean, which is not used.
pub(super) fn drop_open_number(sample: &mut String) -> bool {
    let word = last_word(sample);
    let is_open = word.ends_with(|last: char| last.is_ascii_digit()) && !word.contains('/');
    if is_open {
        let words = if word.starts_with(|first: char| first.is_ascii_alphabetic()) { 1 } else { 2 };
        let field_at = sample.rmatch_indices(' ').nth(words - 1).map_or(0, |(at, _)| at);
        sample.truncate(field_at);
    }
    is_open
}

/// Whether a sample plainly stops within a field, or before its list of cores has ended.
fn is_unfinished(sample: &str) -> bool {
    let word = last_word(sample);
    let is_whole_value = word.starts_with(|first: char| first.is_ascii_digit())
        && !word.ends_with(['/', '@', ',', '['])
        || word.contains('@') && word.ends_with('C')
        || word == "off";
    !is_whole_value || !sample.contains(']')
}

/// Judges the line `next`, which is without its margin.
pub(super) fn judge(sample: &str, next: &str) -> Sequel {
    if sample.len() + next.len() > MAX_SAMPLE_BYTES {
        return Sequel::Unrelated;
    }
    let starts_with_digit = next.starts_with(|first: char| first.is_ascii_digit());
    if starts_with_digit || is_unfinished(sample) || has_sign_of_fields(next) {
        let alone = survey(sample);
        let joins = [" ", ""].map(|separator| [sample, next].join(separator)).map(|text| (survey(&text), text));
        let rank = |(tally, _): &(Tally, String)| (tally.unread_words, Reverse(tally.fields));
        let is_within_word = rank(&joins[1]) < rank(&joins[0]);
        let (joined, text) = &joins[usize::from(is_within_word)];
        // The join must add to the sample and spoil nothing. Its own end may be cut in turn.
        let is_within_cores = last_word(text).starts_with('[') && !text.contains(']');
        let adds = joined.fields > alone.fields || joined.unread_words < alone.unread_words || is_within_cores;
        if adds && joined.repeats == alone.repeats && joined.unread_before_end() <= alone.unread_before_end() {
            return Sequel::Continuation(if is_within_word { "" } else { " " });
        }
    }
    let first_word = next.split(' ').next().unwrap_or(next);
    let may_end_clock = first_word.len() <= MAX_CLOCK_DIGITS && first_word.bytes().all(|byte| byte.is_ascii_digit());
    if may_end_clock || is_stray_part(next) { Sequel::Doubtful } else { Sequel::Unrelated }
}
