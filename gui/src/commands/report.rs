//! `tegralens report`, and how it and the gates read a file.

use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::ensure;
use tegralens_client::input_file::InputFile;
use tegralens_common::text::printable_json;
use tegralens_model::output::Report;
use tegralens_model::store::{FrameOptions, Store};

pub(super) const WHOLE_NS: RangeInclusive<i64> = i64::MIN..=i64::MAX;

pub(super) const NOTHING_BETWEEN: &str =
    "the recording has nothing between --from and --to. Without them, the report gives its length";

/// Which part of a file a report or a comparison takes, and how it finds frames.
pub(crate) struct ReadOptions {
    pub(crate) clip_ns: RangeInclusive<i64>,
    pub(crate) frames: FrameOptions,
}

impl ReadOptions {
    pub(super) fn of(&self, file: &InputFile) -> anyhow::Result<Store> {
        let store = file.fill(Store::for_totals(self.clip_ns.clone()).with_frame_options(self.frames.clone()))?;
        ensure!(store.span_ns().is_some() || self.clip_ns == WHOLE_NS, NOTHING_BETWEEN);
        Ok(store)
    }
}

pub(super) fn print(subject: &(impl serde::Serialize + std::fmt::Display), json: bool) -> anyhow::Result<()> {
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
