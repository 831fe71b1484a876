//! Counts what a log has that cannot be used, and says so.

use tegralens_common::text::{cut, printable};

use crate::import::logs::columns::{MAX_COLUMNS, MAX_NAME_BYTES};
use crate::import::logs::lines::MAX_LINE_BYTES;

#[derive(Default)]
pub(super) struct Skipped {
    pub(super) cut_samples: u64,
    pub(super) is_last_cut: bool,
    pub(super) long_lines: u64,
    pub(super) stray_lines: u64,
    pub(super) doubtful_numbers: u64,
    unread_words: u64,
    first_unread: String,
    /// Why the rest of the file was not read.
    pub(super) stop: Option<String>,
}

impl Skipped {
    /// Returns the remarks, each with whether samples were lost.
    pub(super) fn remarks(&self) -> impl Iterator<Item = (String, bool)> + use<> {
        let Self { long_lines, stray_lines, doubtful_numbers, unread_words, .. } = self;
        let cut_within = self.cut_samples - u64::from(self.is_last_cut);
        let losses = [
            self.is_last_cut
                .then(|| "The log's last line has no line end and may be cut, so it was dropped.".to_owned()),
            (cut_within > 0).then(|| format!("Samples that are cut or garbled were dropped: {cut_within}.")),
            (*stray_lines > 0).then(|| {
                format!("Lines with a part of a wrapped sample, which fit no line before them, were not read: {stray_lines}.")
            }),
            (*doubtful_numbers > 0).then(|| {
                format!("Numbers at the end of a line that may have been wrapped within them were dropped: {doubtful_numbers}.")
            }),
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

    pub(super) fn note_unread(&mut self, first_word: &str, count: u64) {
        if self.unread_words == 0 {
            self.first_unread = cut(first_word, 2 * MAX_NAME_BYTES).to_owned();
        }
        self.unread_words += count;
    }
}
