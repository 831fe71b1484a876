//! Makes an incident's recording and its page, in memory, from the wire frames around its moment.

use std::ops::RangeInclusive;

use tegralens_common::text::cut;
use tegralens_model::analysis::Finding;
use tegralens_model::edit::{Backlog, ExcerptBuilder};
use tegralens_model::import::OwningDecoder;
use tegralens_model::output::{Export, Format};
use tegralens_model::store::Store;
use tegralens_protocol::{Log, Payload, Remark};

use super::causes::AFTER_NS;
use crate::counting_writer::CountingWriter;

const SECOND_NS: i64 = 1_000_000_000;

/// An incident has this much of the time before its moment.
const BEFORE_NS: i64 = 10 * SECOND_NS;

/// What has gone on for longer, as a leak has, is shown at its end.
const LONGEST_MOMENT_NS: i64 = 20 * SECOND_NS;

const MAX_REMARK_BYTES: usize = 900;

/// The content of an incident's files.
#[derive(Debug, Default)]
pub struct Capture {
    /// The recording.
    pub recording: Vec<u8>,
    /// The page.
    pub page: Vec<u8>,
}

/// Returns the moment of what happened in a span, and the span to keep around that.
pub(super) fn moment_and_span(happened_ns: &RangeInclusive<i64>, store: &Store) -> (i64, RangeInclusive<i64>) {
    let (start_ns, end_ns) = happened_ns.clone().into_inner();
    let moment_ns = if end_ns - start_ns <= LONGEST_MOMENT_NS { start_ns } else { end_ns };
    let (first_ns, now_ns) = store.span_ns().unwrap_or(0..=0).into_inner();
    (moment_ns, (moment_ns - BEFORE_NS).max(first_ns)..=(end_ns + AFTER_NS).min(now_ns))
}

/// Returns the files, and a sentence on what they lack.
pub(super) fn of(
    store: &Store,
    backlog: &Backlog,
    finding: &Finding,
    range_ns: &RangeInclusive<i64>,
) -> anyhow::Result<(Capture, Option<String>)> {
    let mut builder = ExcerptBuilder::new(store, range_ns.clone(), true);
    let (mut output, mut page) = (CountingWriter::in_memory()?, Vec::new());
    let mut export = Export::new(Format::Html, store, range_ns.clone(), Some(finding.clone()), &mut page)?;
    let mut decoder = OwningDecoder::default();
    for frame in backlog.frames() {
        output.write_all(builder.take(&frame))?;
        export.take(decoder.decode(frame))?;
    }
    anyhow::ensure!(builder.has_data(), "its data had left memory");
    export.finish()?;
    output.write_all(builder.finish(&Vec::from_iter(Log::ALL.into_iter().filter(|&log| backlog.has_evicted(log)))))?;
    // A few seconds do not show a leak, so the recording says what it was kept for.
    let text = format!("A watcher kept this for its finding: {}", cut(&finding.summary, MAX_REMARK_BYTES));
    output.write(&Remark { text, is_loss: false }.to_frame(0)?)?;
    let (recording, totals) = output.finish()?;
    Ok((Capture { recording, page }, totals.loss_notices().into_iter().next()))
}
