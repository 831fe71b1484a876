//! Counts what is missing from a store, and words the notices that tell the user.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tegralens_common::text::{cut, length, printable};
use tegralens_protocol::recording::Damage;
use tegralens_protocol::{Log, Remark};

use super::activity::Program;

const MAX_PROGRAMS_NAMED: usize = 3;
const MAX_REMARKS: usize = 16;
const MAX_REMARK_BYTES: usize = 1024;

/// All that should be in a store and is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Losses {
    /// Kernels, copies and memsets, and calls and ranges too.
    pub kernels: u64,
    /// Values of metrics.
    pub readings: u64,
    /// Samples of the hardware counters.
    pub counter_samples: u64,
    /// Wire frames of kinds that only a later release knows.
    pub unknown_frames: u64,
    /// Wire frames that could not be decoded.
    pub malformed_frames: u64,
    /// Bytes of a recording that were stepped over.
    pub damaged_bytes: u64,
    /// Lines of the kernel's log that were overwritten before they were read.
    pub kernel_log_lines: u64,
    /// For how long data is missing whose amount nobody knows.
    pub uncounted_ns: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Caveats {
    pub(crate) damage: Damage,
    pub(crate) remarks: Vec<Remark>,
}

impl Caveats {
    /// Adds a remark, and returns whether there was room for it.
    pub(crate) fn add_remark(&mut self, Remark { text, is_loss }: &Remark) -> bool {
        let remark = Remark { text: printable(cut(text, MAX_REMARK_BYTES)), is_loss: *is_loss };
        if !self.remarks.contains(&remark) && self.remarks.len() < MAX_REMARKS {
            self.remarks.push(remark.clone());
        }
        self.remarks.contains(&remark)
    }

    /// Returns the texts of the remarks that report a loss, or those of the others.
    pub(crate) fn texts(&self, is_loss: bool) -> impl Iterator<Item = String> {
        self.remarks.iter().filter(move |remark| remark.is_loss == is_loss).map(|remark| remark.text.clone())
    }

    pub(crate) fn loss_notices(&self, losses: Losses, forgotten_events: u64) -> Vec<String> {
        let Losses { kernels, readings, counter_samples, unknown_frames, malformed_frames, damaged_bytes, .. } = losses;
        let counted = [
            (kernels, "kernels or other traced operations were lost, so the totals are too low."),
            (readings, "readings were lost."),
            (counter_samples, "samples of the hardware counters were lost."),
            (unknown_frames, "frames come from a later release and were skipped. Upgrade tegralens to see them."),
            (malformed_frames, "frames could not be decoded."),
            (damaged_bytes, "bytes of the file are damaged and were skipped."),
            (losses.kernel_log_lines, "lines of the kernel's log were overwritten unread, so events may be missing."),
            (forgotten_events, "old events were dropped for lack of room, starts and exits first."),
        ];
        let Damage { unfinished, altered, .. } = self.damage;
        let of_file = [
            (unfinished, "The recording has no end: it was cut, or is still being written."),
            (altered && damaged_bytes == 0, "The file is damaged, though not within its data."),
        ];
        let occurred = counted.iter().filter(|(count, _)| *count > 0);
        let counted = occurred.map(|(count, what)| format!("{count} {what}"));
        let of_file = of_file.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned());
        counted.chain(of_file).chain(self.texts(true)).collect()
    }
}

/// Returns one sentence for each reason why a span of a log is missing.
pub(crate) fn span_notices<'a>(spans: impl Iterator<Item = (Log, &'a RangeInclusive<i64>, &'a str)>) -> Vec<String> {
    let mut lengths_by_reason = BTreeMap::<_, [Option<i64>; 2]>::new();
    for (log, range_ns, reason) in spans {
        let lengths_by_log = lengths_by_reason.entry(reason).or_default();
        *lengths_by_log[log as usize].get_or_insert(0) += range_ns.end() - range_ns.start();
    }
    let notice = |(reason, lengths_ns): (&str, [Option<i64>; 2])| {
        let what = match lengths_ns {
            [Some(_), Some(_)] => "Readings and any kernels",
            [Some(_), None] => "Readings",
            _ => "Kernels",
        };
        match lengths_ns.into_iter().flatten().max() {
            Some(length_ns @ 1..) => format!("{what} are missing for {}: {reason}.", length(length_ns)),
            _ => format!("{what} may be missing: {reason}."),
        }
    };
    lengths_by_reason.into_iter().take(MAX_REMARKS).map(notice).collect()
}

/// Returns the notices for programs that could not be traced for a time. Each program comes with that time.
pub(crate) fn interruption_notices<'a>(mut programs: impl Iterator<Item = (&'a Program, u64)>) -> Vec<String> {
    let notice = |(program, untraced_ns): (&Program, u64)| {
        format!("{} was not traced for {}, so its totals may be too low.", program.label(), length(untraced_ns as i64))
    };
    let mut notices: Vec<_> = programs.by_ref().take(MAX_PROGRAMS_NAMED).map(notice).collect();
    if let others @ 1.. = programs.count() {
        notices.push(format!("The same holds for {others} more."));
    }
    notices
}
