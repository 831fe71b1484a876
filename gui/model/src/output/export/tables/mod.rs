//! The tables of an export. Each is written as CSV or as Parquet.

mod csv_writer;
mod frames;
mod kernels;
mod metrics;
#[cfg(feature = "other-formats")]
mod parquet_dictionary;
#[cfg(feature = "other-formats")]
mod parquet_writer;
mod processes;
mod report_rows;
mod time_column;
mod writer;

use std::io::{self, Write};
use std::ops::RangeInclusive;

use super::format::{Format, Table};
use super::sink::ExportSink;
use crate::store::Store;
use writer::{Column, TableWriter};

type Writer<'a> = Box<dyn TableWriter + 'a>;

/// Starts a table of a span in `format`, which is one that has tables.
pub(super) fn start<'a>(
    format: Format,
    table: Table,
    store: &Store,
    range_ns: &RangeInclusive<i64>,
    output: impl Write + Send + 'a,
) -> io::Result<Box<dyn ExportSink + 'a>> {
    let open = |columns: &[Column]| -> io::Result<Writer<'a>> {
        Ok(match format {
            #[cfg(feature = "other-formats")]
            Format::Parquet(_) => Box::new(parquet_writer::ParquetWriter::new(output, columns, store)?),
            _ => Box::new(csv_writer::CsvWriter::new(output, columns, store)?),
        })
    };
    Ok(match table {
        Table::Metrics => Box::new(metrics::MetricsTable::new(store, open)?),
        Table::Kernels => Box::new(kernels::KernelsTable(open(&kernels::columns())?)),
        Table::Frames => Box::new(frames::FramesTable::new(store, range_ns, open(&frames::columns())?)),
        Table::Processes => Box::new(processes::ProcessesTable::new(open(&processes::columns())?)),
        Table::Layers | Table::Requests => Box::new(report_rows::ReportTable::new(table, store, range_ns, open)?),
    })
}
