//! The report's layers or requests as a table. The columns are the keys of its JSON.
//!
//! These are sums over the span, so the source is read into a store that keeps only that span.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use serde_json::Value;

use super::csv_writer::CsvWriter;
use super::sink::ExportSink;
use crate::analysis::{Analysis, Evidence};
use crate::clock::WallClock;
use crate::import::decoded::DecodedFrame;
use crate::output::report::model_rows::ModelRows;
use crate::store::Store;

pub(super) const LAYERS: &str = "pid depth name path count gpu_ns own_ns share_percent per_frame_ns p50_ns p99_ns reformat_ns copy_ns estimated kernels";
pub(super) const REQUESTS: &str = "pid from_s to_s tokens steps first_token_ns prefill_gpu_ns decode_ns decode_gpu_ns tokens_per_s \
                                   steps_per_s interval_p50_ns interval_p99_ns step_gpu_ns step_gap_ns energy_j_per_token \
                                   energy_j_per_step at";

/// A spreadsheet's cell holds 32,767 letters, and PyTorch's names reach a KiB each.
const MAX_CELL_BYTES: usize = 8192;

pub(super) struct ReportCsv<W: Write> {
    csv_writer: CsvWriter<W>,
    headings: &'static str,
    store: Store,
    clock: WallClock,
}

impl<W: Write> ReportCsv<W> {
    /// `headings` are [`LAYERS`] or [`REQUESTS`].
    pub(super) fn new(
        headings: &'static str,
        whole: &Store,
        range_ns: &RangeInclusive<i64>,
        output: W,
    ) -> io::Result<Self> {
        Ok(Self {
            csv_writer: CsvWriter::new(output, headings.split(' '))?,
            headings,
            store: whole.empty_for(range_ns),
            clock: whole.clock().clone(),
        })
    }
}

impl<W: Write> ExportSink for ReportCsv<W> {
    fn take_whole(&mut self, decoded: DecodedFrame) -> Option<DecodedFrame> {
        self.store.ingest_decoded(decoded);
        None
    }

    fn finish(&mut self) -> io::Result<u64> {
        *self.store.clock_mut() = self.clock.clone();
        let ModelRows { layers, requests, .. } = ModelRows::of(&self.store, &Analysis::of(Evidence::of(&self.store)));
        let rows = if self.headings == LAYERS { serde_json::to_value(layers) } else { serde_json::to_value(requests) }?;
        for row in rows.as_array().into_iter().flatten() {
            for heading in self.headings.split(' ') {
                match &row[heading] {
                    Value::String(text) => self.csv_writer.text(text),
                    Value::Array(names) => {
                        let names = Vec::from_iter(names.iter().filter_map(Value::as_str)).join(" | ");
                        self.csv_writer.text(tegralens_common::text::cut(&names, MAX_CELL_BYTES))
                    }
                    value => self.csv_writer.number(Some(value).filter(|value| !value.is_null())),
                }?;
            }
            self.csv_writer.end_row()?;
        }
        self.csv_writer.finish()
    }
}
