//! Finds the samples in a log, and counts what it cannot use.

use std::collections::VecDeque;
use std::io::{self, BufRead, ErrorKind};

use memchr::memmem::Finder;
use tegralens_common::text::{cut, printable};

use super::columns::{Columns, MAX_COLUMNS, MAX_NAME_BYTES};
use super::fields::{self, Row};
use super::lines::{Ending, Lines, MAX_LINE_BYTES};
use super::timestamp::{self, Timestamp};

/// Reading stops after this many bytes without a sample, counted after unpacking. They take under a second to pass.
pub(super) const MAX_BYTES_WITHOUT_SAMPLE: u64 = 256 << 20;

pub(super) struct Sample {
    pub(super) stamp: Option<Timestamp>,
    pub(super) row: Row,
}

#[derive(Default)]
pub(super) struct Skipped {
    pub(super) cut_samples: u64,
    is_last_cut: bool,
    long_lines: u64,
    unread_words: u64,
    first_unread: String,
    /// Why the rest of the file was not read.
    stop: Option<String>,
}

impl Skipped {
    /// Returns the remarks, each with whether samples were lost.
    pub(super) fn remarks(&self) -> impl Iterator<Item = (String, bool)> + use<> {
        let Self { long_lines, unread_words, .. } = self;
        let cut_within = self.cut_samples - u64::from(self.is_last_cut);
        let losses = [
            self.is_last_cut
                .then(|| "The log's last line has no line end and may be cut, so it was dropped.".to_owned()),
            (cut_within > 0).then(|| format!("Samples that are cut or garbled were dropped: {cut_within}.")),
            (*long_lines > 0)
                .then(|| format!("Lines of over {} MiB were skipped: {long_lines}.", MAX_LINE_BYTES >> 20)),
            self.stop.as_ref().map(|reason| format!("The rest of the log was not read: {reason}.")),
        ];
        let unread = (*unread_words > 0).then(|| {
            let first = printable(&self.first_unread);
            let limits = format!("{MAX_COLUMNS} names of up to {MAX_NAME_BYTES} bytes");
            format!("Words in samples that are of no known form, or past {limits}, were skipped: {unread_words}, first “{first}”.")
        });
        losses.into_iter().flatten().map(|text| (text, true)).chain(unread.map(|text| (text, false)))
    }
}

pub(super) struct Samples<R> {
    lines: Lines<R>,
    finder: Finder<'static>,
    /// The samples of the last line that have not been taken yet.
    found: VecDeque<Sample>,
    pub(super) columns: Columns,
    pub(super) skipped: Skipped,
}

impl<R: BufRead> Samples<R> {
    pub(super) fn new(input: R) -> Self {
        let (found, columns, skipped) = Default::default();
        Self { lines: Lines::new(input), finder: Finder::new("RAM "), found, columns, skipped }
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
                Ok(Some(ending)) => self.search_line(ending),
                Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput) => {
                    self.skipped.stop = Some("its gzip stream is cut or damaged".to_owned());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.found.pop_front())
    }

    /// Finds the samples in a line. It may hold several: in JSON, or where one was cut and the next run was appended.
    fn search_line(&mut self, ending: Ending) {
        let Self { lines, finder, found, columns, skipped } = self;
        if !lines.line.is_ascii() {
            // No-break spaces come from web pages. Nothing else outside ASCII matters.
            lines.line.dedup_by(|next, kept| !next.is_ascii() && !kept.is_ascii());
            lines.line.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b' ');
        }
        let line = str::from_utf8(&lines.line).unwrap_or_default();
        let is_start = |&at: &usize| !line[..at].ends_with('I') && fields::starts_sample(&line[at..]);
        let mut starts = finder.find_iter(line.as_bytes()).filter(is_start).peekable();
        let mut prefix_at = 0;
        while let Some(at) = starts.next() {
            let stamp = timestamp::find(&line.as_bytes()[prefix_at..at]);
            let until = starts.peek().map(|&next| timestamp::split_own(&line.as_bytes()[at..next]).0.len());
            let rest = &line[at..until.map_or(line.len(), |until| at + until)];
            let quoted = memchr::memchr3(b'"', b'\'', b'\\', rest.as_bytes());
            let text = &rest[..quoted.unwrap_or(rest.len())];
            prefix_at = at + text.len();

            let is_whole =
                quoted.is_some() || if until.is_some() { text.ends_with(' ') } else { ending == Ending::Whole };
            let unread = |word: &str| {
                if skipped.unread_words == 0 {
                    skipped.first_unread = cut(word, 2 * MAX_NAME_BYTES).to_owned();
                }
                skipped.unread_words += 1;
            };
            let row = is_whole.then(|| fields::parse(text, columns, unread)).flatten();
            skipped.is_last_cut = !is_whole && until.is_none();
            skipped.cut_samples += u64::from(row.is_none());
            found.extend(row.map(|row| Sample { stamp, row }));
        }
    }
}
