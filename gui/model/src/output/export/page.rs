//! A span as a page to send.
//!
//! Its tables are of the span alone. Its findings are also those of the whole source that reach into the span, since a
//! short span does not show a leak, nor what a usual frame is.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use super::sink::ExportSink;
use crate::analysis::{Analysis, Evidence, Finding};
use crate::clock::WallClock;
use crate::import::decoded::DecodedFrame;
use crate::output::document::FindingBlock;
use crate::output::report::Report;
use crate::store::Store;

pub(super) struct Page<W: Write> {
    output: W,
    range_ns: RangeInclusive<i64>,
    part: Store,
    clock: WallClock,
    /// The whole source. It is analysed at the end, since the window waits while an export starts.
    whole: Option<Evidence>,
    /// The finding that the page is about, which comes first.
    subject: Option<Finding>,
}

impl<W: Write> Page<W> {
    pub(super) fn new(store: &Store, range_ns: &RangeInclusive<i64>, subject: Option<Finding>, output: W) -> Self {
        let (part, clock, whole) = (store.empty_for(range_ns), store.clock().clone(), Some(Evidence::of(store)));
        Self { output, range_ns: range_ns.clone(), part, clock, whole, subject }
    }
}

fn is_about_the_same(one: &Finding, other: &Finding) -> bool {
    (one.kind.name, &one.process, one.loop_number) == (other.kind.name, &other.process, other.loop_number)
        && one.touches(&other.span_ns)
}

impl<W: Write> ExportSink for Page<W> {
    fn take_whole(&mut self, decoded: DecodedFrame) -> Option<DecodedFrame> {
        self.part.ingest_decoded(decoded);
        None
    }

    fn finish(&mut self) -> io::Result<u64> {
        let Some(whole) = self.whole.take().map(Analysis::of) else { return Ok(0) };

        // A live board's finding has grown since it was opened.
        let is_subject = |finding: &Finding| {
            self.subject.as_ref().is_some_and(|it| {
                let has_same_cause = it.cpu.is_some() && it.cause == finding.cause;
                is_about_the_same(it, finding) && (has_same_cause || it.span_ns.start() == finding.span_ns.start())
            })
        };
        let findings = whole.findings.iter().filter(|it| it.touches(&self.range_ns) && !is_subject(it));
        let blocks: Vec<_> = findings.chain(&self.subject).map(|finding| FindingBlock::new(&whole, finding)).collect();
        // A source with too many findings or events to look at has others in a shorter span.
        let has_left_out = whole.omitted_findings + whole.evidence.left_out > 0;
        // A watcher on the board has no memory for two analyses at once.
        drop(whole);

        *self.part.clock_mut() = self.clock.clone();
        let mut report = Report::of(&self.part, false);
        let is_new =
            |block: &FindingBlock| blocks.iter().all(|known| !is_about_the_same(&known.finding, &block.finding));
        report.finding_blocks.retain(|block| has_left_out && is_new(block));
        report.finding_blocks.splice(..0, blocks);
        report.finding_blocks.sort_by_key(|block| (!is_subject(&block.finding), block.finding.kind.severity));

        self.output.write_all(report.page().to_html().as_bytes())?;
        self.output.flush().map(|()| report.finding_blocks.len() as u64)
    }
}
