//! `tegralens report` and `tegralens compare`.

use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::{bail, ensure};
use tegralens_client::input_file::InputFile;
use tegralens_common::text::printable_json;
use tegralens_model::analysis::{Analysis, Comparison, Evidence};
use tegralens_model::output::Report;
use tegralens_model::store::Store;

pub(super) const WHOLE_NS: RangeInclusive<i64> = i64::MIN..=i64::MAX;

pub(super) const NOTHING_BETWEEN: &str =
    "the recording has nothing between --from and --to. Without them, the report gives its length";

/// Which part of a file a report or a comparison takes, and how it finds frames.
pub(crate) struct ReadOptions {
    pub(crate) clip_ns: RangeInclusive<i64>,
    pub(crate) frame_range: Option<String>,
}

impl ReadOptions {
    fn of(&self, file: &InputFile) -> anyhow::Result<Store> {
        let store = file.fill(Store::for_totals(self.clip_ns.clone()).with_frame_range(self.frame_range.clone()))?;
        ensure!(store.span_ns().is_some() || self.clip_ns == WHOLE_NS, NOTHING_BETWEEN);
        Ok(store)
    }
}

fn print(subject: &(impl serde::Serialize + std::fmt::Display), json: bool) -> anyhow::Result<()> {
    let text = if json {
        format!("{}\n", printable_json(&serde_json::to_string_pretty(subject)?))
    } else {
        subject.to_string()
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

pub(crate) fn report(file: &InputFile, options: &ReadOptions, json: bool, hides_tuning: bool) -> anyhow::Result<()> {
    print(&Report::of(&options.of(file)?, hides_tuning), json)
}

/// Prints a comparison, and returns whether it found a regression.
pub(crate) fn compare(
    files: &[InputFile; 2],
    options: &ReadOptions,
    fail_over_percent: Option<f64>,
    json: bool,
) -> anyhow::Result<bool> {
    let analyse = |file: &InputFile| {
        let store = options.of(file)?;
        ensure!(store.span_ns().is_some(), "{} holds no data. Record for some seconds", file.path.display());
        Ok(Analysis::of(Evidence::of(&store)))
    };
    let comparison = Comparison::of(&analyse(&files[0])?, &analyse(&files[1])?, fail_over_percent);
    // A reader that has left, such as `head`, must not hide the verdict.
    let printed = print(&comparison, json);
    if !comparison.regressions.is_empty() {
        return Ok(true);
    }
    match comparison.why_inconclusive.filter(|_| fail_over_percent.is_some()) {
        Some(reason) => bail!("the gate cannot judge: {reason}"),
        None => printed.map(|()| false),
    }
}
