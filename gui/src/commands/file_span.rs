//! The part of a file that `--from` and `--to` choose.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tegralens_client::input_file::InputFile;
use tegralens_model::clock::{TimeOfDay, nanoseconds, overlap};
use tegralens_model::store::{FrameOptions, Store};

pub(super) const WHOLE_NS: RangeInclusive<i64> = i64::MIN..=i64::MAX;
pub(super) const FROM_AFTER_TO: &str = "--from must not be later than --to";

/// A moment as the command line gives it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Moment {
    /// A length of time, from the start of a file or back from the present.
    Length(Duration),
    TimeOfDay(TimeOfDay),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileSpan {
    pub(super) from: Option<Moment>,
    pub(super) to: Option<Moment>,
}

fn nothing_between(whole: &Store) -> String {
    let range = whole.span_ns().map(|span_ns| format!(". It runs from {}", whole.time_labels().range(&span_ns)));
    format!("the file has nothing between --from and --to{}", range.unwrap_or_default())
}

impl FileSpan {
    /// Returns the span on the axis of a store that has all of the file.
    pub(super) fn range_in(self, whole: &Store, file: &InputFile) -> anyhow::Result<RangeInclusive<i64>> {
        let (whole_ns, zero_ns) =
            whole.span_ns().zip(whole.zero_ns()).context("it holds no data. Record for some seconds")?;
        let place = |moment: Moment| match moment {
            Moment::Length(length) => Ok(zero_ns.saturating_add(nanoseconds(length))),
            Moment::TimeOfDay(time) => whole.time_labels().find(&time, &file.path.display().to_string()),
        };
        let from_ns = self.from.map(place).transpose()?.unwrap_or(i64::MIN);
        let to_ns = match (self.from, self.to) {
            // The same minute on both sides means that minute.
            (Some(Moment::TimeOfDay(from)), Some(Moment::TimeOfDay(to))) if from == to => from_ns + to.length_ns(),
            (Some(Moment::TimeOfDay(from)), Some(Moment::TimeOfDay(to))) => place(Moment::TimeOfDay(to.after(&from)))?,
            (_, to) => to.map(place).transpose()?.unwrap_or(i64::MAX),
        };
        ensure!(from_ns <= to_ns, "{FROM_AFTER_TO}. The file runs from {}", whole.time_labels().range(&whole_ns));
        ensure!(overlap(&(from_ns..=to_ns), &whole_ns), nothing_between(whole));
        Ok(from_ns..=to_ns)
    }

    /// Reads the span into a store for a report. A time of day is found in a first pass over the file.
    pub(super) fn read(self, file: &InputFile, frames: FrameOptions) -> anyhow::Result<Store> {
        let whole = || file.fill(Store::for_totals(WHOLE_NS).with_frame_options(frames.clone()));
        let since_start = |moment: Option<Moment>, open_ns: i64| match moment {
            Some(Moment::TimeOfDay(_)) => None,
            Some(Moment::Length(length)) => Some(nanoseconds(length)),
            None => Some(open_ns),
        };
        let empty = match since_start(self.from, i64::MIN).zip(since_start(self.to, i64::MAX)) {
            Some((i64::MIN, i64::MAX)) => return whole(),
            Some((from_ns, to_ns)) => Store::for_totals(from_ns..=to_ns).with_frame_options(frames.clone()),
            None => {
                let whole = whole()?;
                ensure!(
                    file.is_repeatable(),
                    "a pipe cannot be read twice, as a time of day needs. Save it to a file first"
                );
                whole.empty_for(&self.range_in(&whole, file)?)
            }
        };
        match file.fill(empty)? {
            store if store.span_ns().is_some() => Ok(store),
            _ if file.is_repeatable() => bail!(nothing_between(&whole()?)),
            empty => bail!(nothing_between(&empty)),
        }
    }
}
