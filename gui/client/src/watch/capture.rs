//! Makes an incident's recording and its page, in memory, from the wire frames around its moment.

use std::ops::RangeInclusive;

use tegralens_common::recording_writer::{Chunking, RecordingWriter};
use tegralens_common::text::cut;
use tegralens_model::analysis::Finding;
use tegralens_model::edit::{Backlog, ExcerptBuilder};
use tegralens_model::import::OwningDecoder;
use tegralens_model::output::{Export, Format};
use tegralens_model::store::{Hole, Store};
use tegralens_protocol::{Log, Payload, Remark};

use super::causes::AFTER_NS;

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
    // One is made after the other, which halves the memory that this takes.
    let page = page(store, backlog, finding, range_ns)?;
    let mut builder = ExcerptBuilder::new(store, range_ns.clone(), true);
    let mut output = RecordingWriter::new(Vec::new(), Chunking::ByDataTime)?;
    for frame in backlog.frames() {
        builder.take(&frame)?.iter().try_for_each(|frame| output.write(frame))?;
    }
    anyhow::ensure!(builder.has_data(), "its data had left memory");
    let evicted = backlog.logs_cut_after(range_ns.start() - store.boot_ns());
    let has_hole = Log::ALL.into_iter().any(|log| store.holes(log, range_ns).iter().any(Hole::is_loss));
    let is_whole = !has_hole && !store.awaits_kernels() && !evicted.iter().any(|&log| builder.starts_late(log));
    // A few seconds do not show a leak, so the recording says what it was kept for.
    let text = format!("A watcher kept this for its finding: {}", cut(&finding.summary, MAX_REMARK_BYTES));
    let remark = Remark { text, is_loss: false }.to_frame(0)?;
    builder.finish(&evicted)?.iter().chain([&remark]).try_for_each(|frame| output.write(frame))?;
    let lack = (!is_whole).then(|| "its recording has holes, which `report` names".to_owned());
    Ok((Capture { recording: output.finish()?, page }, lack))
}

fn page(
    store: &Store,
    backlog: &Backlog,
    finding: &Finding,
    range_ns: &RangeInclusive<i64>,
) -> std::io::Result<Vec<u8>> {
    let (mut page, mut decoder) = (Vec::new(), OwningDecoder::default());
    let mut export = Export::new(Format::Html, store, range_ns.clone(), Some(finding.clone()), &mut page)?;
    backlog.frames().try_for_each(|frame| export.take(decoder.decode(frame)))?;
    export.finish()?;
    Ok(page)
}
