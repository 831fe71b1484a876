//! Finds the samples in a log, each with its timestamp.

use std::collections::VecDeque;
use std::io::{self, BufRead};

use memchr::memmem::Finder;

use super::fields;
use super::skipped::Skipped;
use super::wrapping::{self, Sequel};
use crate::import::importer::is_broken_gzip;
use crate::import::logs::Sample;
use crate::import::logs::columns::Columns;
use crate::import::logs::lines::{Ending, Lines};
use crate::import::logs::timestamp::{self, Timestamp};

/// Reading stops after this many bytes without a sample, counted after unpacking. They take under a second to pass.
pub(super) const MAX_BYTES_WITHOUT_SAMPLE: u64 = 256 << 20;

/// A sample that reaches the end of its line. It is parsed once the next line has shown whether it goes on.
#[derive(Default)]
struct OpenSample {
    /// The text is empty if no sample is open.
    text: String,
    stamp: Option<Timestamp>,
    /// The length of its last line.
    line_bytes: usize,
}

pub(super) struct Samples<R> {
    lines: Lines<R>,
    finder: Finder<'static>,
    open: OpenSample,
    /// The samples that have not been taken yet.
    found: VecDeque<Sample>,
    has_found_any: bool,
    /// The length of the last line that was wrapped within a word.
    terminal_width: Option<usize>,
    /// The time on the last line, if that had nothing else.
    stamp_above: Option<Timestamp>,
    /// Whether such a line belongs to the sample above it, as in a loop that calls `date` last.
    do_stamps_follow: bool,
    pub(super) columns: Columns,
    pub(super) skipped: Skipped,
}

impl<R: BufRead> Samples<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            lines: Lines::new(input),
            finder: Finder::new("RAM "),
            open: OpenSample::default(),
            found: VecDeque::new(),
            has_found_any: false,
            terminal_width: None,
            stamp_above: None,
            do_stamps_follow: false,
            columns: Columns::default(),
            skipped: Skipped::default(),
        }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Sample>> {
        let started_at = self.lines.read_bytes;
        while self.found.is_empty() && self.skipped.stop.is_none() {
            match self.lines.advance() {
                Ok(None) => break,
                Ok(Some(_)) if self.lines.read_bytes - started_at > MAX_BYTES_WITHOUT_SAMPLE => {
                    self.skipped.stop = Some(format!("{} MiB of it have no sample", MAX_BYTES_WITHOUT_SAMPLE >> 20));
                }
                Ok(Some(Ending::TooLong)) => self.skipped.long_lines += 1,
                Ok(Some(ending)) => {
                    self.lines.make_ascii();
                    let bytes = std::mem::take(&mut self.lines.line);
                    self.take_line(str::from_utf8(&bytes).unwrap_or_default(), ending);
                    self.lines.line = bytes;
                }
                Err(error) if is_broken_gzip(&error) => {
                    self.skipped.stop = Some("its gzip stream is cut or damaged".to_owned());
                }
                Err(error) => return Err(error),
            }
        }
        if self.found.is_empty() {
            self.close(false);
        }
        Ok(self.found.pop_front())
    }

    /// Returns where the next sample in a line starts, at or after `from`.
    fn next_start(&self, line: &str, from: usize) -> Option<usize> {
        let mut places = self.finder.find_iter(&line.as_bytes()[from..]).map(|offset| from + offset);
        places.find(|&at| !line[..at].ends_with('I') && fields::starts_sample(&line[at..]))
    }

    fn take_line(&mut self, line: &str, ending: Ending) {
        match self.next_start(line, 0) {
            Some(at) => {
                self.close(false);
                self.take_samples(line, at, ending);
            }
            // What follows a hole belongs to another sample.
            None if line.is_empty() && ending == Ending::Cut => self.close(false),
            None if wrapping::without_margin(line).is_empty() => {}
            None => self.take_other_line(line, ending),
        }
    }

    /// Takes a line that starts no sample. It may give a time, or go on with the open sample.
    fn take_other_line(&mut self, line: &str, ending: Ending) {
        let (text, is_open) = (wrapping::without_margin(line), !self.open.text.is_empty());
        self.stamp_above = timestamp::on_own_line(text);
        if self.stamp_above.is_some() {
            self.do_stamps_follow |= is_open && self.open.stamp.is_none() && !self.has_found_any;
            self.open.stamp = self.open.stamp.or(self.stamp_above.take_if(|_| self.do_stamps_follow));
            return self.close(false);
        }
        match if is_open { wrapping::judge(&self.open.text, text) } else { Sequel::Unrelated } {
            Sequel::Continuation(_) if ending == Ending::Cut => {
                self.open.text.clear();
                self.note_cut(true);
            }
            Sequel::Continuation(separator) => {
                let wrapped_bytes = std::mem::replace(&mut self.open.line_bytes, line.len());
                self.terminal_width = separator.is_empty().then_some(wrapped_bytes).or(self.terminal_width);
                self.open.text.extend([separator, text.trim_end()]);
            }
            sequel => {
                self.close(sequel == Sequel::Doubtful);
                self.skipped.stray_lines += u64::from(wrapping::is_stray_part(text));
            }
        }
    }

    /// Takes the samples of a line, of which the first starts at `first_at`. A line may hold several: in JSON, or where
    /// one was cut and the next run was appended.
    fn take_samples(&mut self, line: &str, first_at: usize, ending: Ending) {
        let (mut start, mut prefix_at, mut do_stamps_trail) = (Some(first_at), 0, false);
        while let Some(at) = start {
            start = self.next_start(line, at + 1);
            let rest = start.map_or(&line[at..], |next| timestamp::split_own(&line[at..next]).0);
            let quote_at = memchr::memchr3(b'"', b'\'', b'\\', rest.as_bytes());
            let (text, suffix) = rest.split_at(quote_at.unwrap_or(rest.len()));

            let prefix = &line[prefix_at..at];
            let stamp = if do_stamps_trail { timestamp::split_own(prefix).1 } else { timestamp::in_prefix(prefix) };
            // The text between two samples may belong to either, so the line's first sample decides.
            do_stamps_trail |= stamp.is_none() && at == first_at;
            let stamp = stamp.or_else(|| timestamp::in_suffix(suffix).filter(|_| do_stamps_trail));
            let stamp = stamp.or(self.stamp_above.take());
            prefix_at = at + text.len();

            if quote_at.is_some() || start.is_some() && text.ends_with(' ') {
                self.parse(text, stamp);
            } else if start.is_none() && ending == Ending::Whole {
                self.open.text.push_str(text.trim_end());
                (self.open.stamp, self.open.line_bytes) = (stamp, line.len());
            } else {
                self.note_cut(start.is_none());
            }
        }
    }

    /// Parses the open sample, if there is one. `is_doubtful` is whether its last number may go on elsewhere.
    fn close(&mut self, is_doubtful: bool) {
        if self.open.text.is_empty() {
            return;
        }
        let mut text = std::mem::take(&mut self.open.text);
        let fills_terminal = self.terminal_width == Some(self.open.line_bytes);
        if (is_doubtful || fills_terminal) && wrapping::drop_open_number(&mut text) {
            self.skipped.doubtful_numbers += 1;
        }
        self.parse(&text, self.open.stamp);
        text.clear();
        self.open.text = text;
    }

    fn parse(&mut self, text: &str, mut stamp: Option<Timestamp>) {
        let (row, tally) = fields::parse(text, &mut self.columns);
        if let Some(unread) = tally.first_unread_at.map(|at| &text[at..]) {
            // A script may have put the time after the sample.
            match timestamp::in_suffix(unread).filter(|_| stamp.is_none()) {
                Some(added) => stamp = Some(added),
                None => self
                    .skipped
                    .note_unread(unread.split_ascii_whitespace().next().unwrap_or(unread), tally.unread_words),
            }
        }
        self.has_found_any = true;
        match row {
            Some(row) => {
                self.skipped.is_last_cut = false;
                self.found.push_back(Sample { stamp, row });
            }
            None => self.note_cut(false),
        }
    }

    fn note_cut(&mut self, lacks_line_end: bool) {
        self.skipped.is_last_cut = lacks_line_end;
        self.skipped.cut_samples += 1;
    }
}
