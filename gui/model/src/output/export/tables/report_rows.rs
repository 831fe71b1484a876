//! The report's layers or requests as a table. The columns are the keys of its JSON.
//!
//! These are sums over the span, so the source is read into a store that keeps only that span.

use std::io;
use std::ops::RangeInclusive;

use serde_json::Value;
use tegralens_common::text::cut;

use super::Writer;
use super::writer::{Cell, Column, Kind};
use crate::analysis::{Analysis, Evidence};
use crate::clock::WallClock;
use crate::import::decoded::DecodedFrame;
use crate::output::export::format::Table;
use crate::output::export::sink::ExportSink;
use crate::output::report::model_rows::ModelRows;
use crate::store::Store;

const LAYERS: &[(&str, Kind)] = &[
    ("pid depth", Kind::Integer),
    ("name path", Kind::Text),
    ("count gpu_ns own_ns", Kind::Integer),
    ("share_percent", Kind::Float),
    ("per_frame_ns p50_ns p99_ns reformat_ns copy_ns", Kind::Integer),
    ("estimated", Kind::Flag),
    ("kernels", Kind::Text),
];

const REQUESTS: &[(&str, Kind)] = &[
    ("pid", Kind::Integer),
    ("from_s to_s", Kind::Float),
    ("tokens steps first_token_ns prefill_gpu_ns decode_ns decode_gpu_ns", Kind::Integer),
    ("tokens_per_s steps_per_s", Kind::Float),
    ("interval_p50_ns interval_p99_ns step_gpu_ns step_gap_ns", Kind::Integer),
    ("energy_j_per_token energy_j_per_step", Kind::Float),
    ("at", Kind::TimeOfDay),
];

/// A spreadsheet's cell holds 32,767 letters, and PyTorch's names reach a KiB each.
const MAX_LIST_BYTES: usize = 8192;

pub(super) struct ReportTable<'a> {
    writer: Writer<'a>,
    table: Table,
    columns: Vec<Column>,
    store: Store,
    clock: WallClock,
}

impl<'a> ReportTable<'a> {
    /// `table` is that of the layers or of the requests.
    pub(super) fn new(
        table: Table,
        whole: &Store,
        range_ns: &RangeInclusive<i64>,
        open: impl FnOnce(&[Column]) -> io::Result<Writer<'a>>,
    ) -> io::Result<Self> {
        let columns = Column::list(if table == Table::Layers { LAYERS } else { REQUESTS });
        Ok(Self {
            writer: open(&columns)?,
            table,
            columns,
            store: whole.empty_for(range_ns),
            clock: whole.clock().clone(),
        })
    }
}

impl ExportSink for ReportTable<'_> {
    fn take_whole(&mut self, decoded: DecodedFrame) -> Option<DecodedFrame> {
        self.store.ingest_decoded(decoded);
        None
    }

    fn finish(&mut self) -> io::Result<u64> {
        *self.store.clock_mut() = self.clock.clone();
        let ModelRows { layers, requests, .. } = ModelRows::of(&self.store, &Analysis::of(Evidence::of(&self.store)));
        let rows =
            if self.table == Table::Layers { serde_json::to_value(layers) } else { serde_json::to_value(requests) }?;
        let zero_ns = self.store.zero_ns().unwrap_or(0);
        for row in rows.as_array().into_iter().flatten() {
            let kernels =
                Vec::from_iter(row["kernels"].as_array().into_iter().flatten().filter_map(Value::as_str)).join(" | ");
            let cell = |column: &Column| match (&row[&column.name], column.kind) {
                (Value::Array(_), _) => Cell::text(cut(&kernels, MAX_LIST_BYTES)),
                (_, Kind::TimeOfDay) => {
                    Cell::integer(row["from_s"].as_f64().map(|it| zero_ns + (it * 1e9).round() as i64))
                }
                (Value::String(text), _) => Cell::text(text),
                (Value::Bool(flag), _) => Cell::Flag(*flag),
                (value, Kind::Float) => Cell::float(value.as_f64()),
                (value, _) => Cell::integer(value.as_i64()),
            };
            self.writer.row(&Vec::from_iter(self.columns.iter().map(cell)), None)?;
        }
        self.writer.finish()
    }
}
