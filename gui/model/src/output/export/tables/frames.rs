//! A row for each frame, loop after loop. The loops are those of the whole source, so a span has the report's numbers.

use std::io;
use std::ops::RangeInclusive;

use super::Writer;
use super::writer::{Cell, Column, Kind};
use crate::analysis::frame_figures::frames_within;
use crate::analysis::{Analysis, Evidence};
use crate::output::export::sink::ExportSink;
use crate::store::Store;

pub(super) fn columns() -> Vec<Column> {
    Column::list(&[
        ("start_s", Kind::Seconds),
        ("pid", Kind::Integer),
        ("program", Kind::Text),
        ("loop frame duration_ns interval_ns gpu_ns dropped", Kind::Integer),
        ("late startup", Kind::Flag),
        ("energy_j", Kind::Float),
        ("at", Kind::TimeOfDay),
    ])
}

pub(super) struct FramesTable<'a> {
    writer: Writer<'a>,
    /// It is analysed at the end, since the window waits while an export starts.
    whole: Option<Evidence>,
    range_ns: RangeInclusive<i64>,
}

impl<'a> FramesTable<'a> {
    pub(super) fn new(store: &Store, range_ns: &RangeInclusive<i64>, writer: Writer<'a>) -> Self {
        Self { writer, whole: Some(Evidence::of(store)), range_ns: range_ns.clone() }
    }
}

impl ExportSink for FramesTable<'_> {
    fn finish(&mut self) -> io::Result<u64> {
        let Some(Analysis { evidence, .. }) = self.whole.take().map(Analysis::of) else { return Ok(0) };
        for of in &evidence.loops {
            let program = evidence.program_of(of);
            for frame in frames_within(&evidence, of, &self.range_ns) {
                let cells = [
                    Cell::Integer(frame.start_ns),
                    Cell::integer(program.pid),
                    Cell::text(&program.name),
                    Cell::integer(Some(of.number)),
                    Cell::integer(Some(frame.number)),
                    Cell::Integer(frame.time_ns),
                    Cell::integer(frame.interval_ns),
                    Cell::Integer(frame.gpu_ns),
                    Cell::integer(frame.dropped),
                    Cell::Flag(frame.is_late),
                    Cell::Flag(frame.is_startup),
                    Cell::float(frame.joules),
                    Cell::Integer(frame.start_ns),
                ];
                self.writer.row(&cells, None)?;
            }
        }
        self.writer.finish()
    }
}
