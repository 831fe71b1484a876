//! Writes a span, an export or a black box to a new file, and notes into the recording that is open.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;
use tegralens_common::recording_writer::{Chunking, RecordingWriter};
use tegralens_link::{IncidentFile, Ticket};
use tegralens_model::analysis::Finding;
use tegralens_model::clock::TimeOfDay;
use tegralens_model::edit::ExcerptBuilder;
use tegralens_model::import::{DecodedFrame, OwningDecoder};
use tegralens_model::output::{Document, Export, Format};
use tegralens_model::store::{Hole, Store};
use tegralens_protocol::recording::Damage;
use tegralens_protocol::{Frame, Log, Note, Payload};

use super::shared::Shared;
use crate::atomic_file::{self, Existing};
use crate::counting_writer::CountingWriter;
use crate::destination::Destination;
use crate::incidents;
use crate::input_file::InputFile;
use crate::pull::{Pull, Pulled, Span};
use crate::recorder;
use tegralens_model::import::Progress;

/// This many wire frames are copied from the backlog at once, during which the window must wait.
const FRAMES_PER_LOCK: usize = 2048;

const GONE: &str = "the data of that span is no longer there. Select a later one";

/// What goes into a new file.
pub enum Content {
    /// A span, as an export or, without a format, as a recording.
    Span(Option<Format>, RangeInclusive<i64>),
    /// A page on a finding, with the tables of a span.
    Finding(Box<Finding>, RangeInclusive<i64>),
    /// A page that compares two runs.
    Comparison(Document),
    /// A span of a board's black box.
    BlackBox(Ticket, Span),
    /// The recording or the page of an incident on a board.
    Incident(Ticket, IncidentFile),
}

/// A file that the user has asked for.
pub struct SaveRequest {
    /// What goes into it.
    pub content: Content,
    /// Where it is written.
    pub path: PathBuf,
    /// What becomes of a file that has the name already.
    pub existing: Existing,
}

/// A file that has been written.
pub struct Saved {
    /// Where it is written.
    pub path: PathBuf,
    /// What it holds, in words.
    pub summary: String,
    /// Whether tegralens can open it.
    pub is_recording: bool,
    /// Whether nothing is missing from it.
    pub is_complete: bool,
    /// The time of day that it was fetched for.
    pub sought: Option<TimeOfDay>,
    /// Whether it was fetched in order to be opened.
    pub is_wanted_open: bool,
}

impl Saved {
    /// Describes a recording. `store` has the totals of what was written.
    pub(super) fn recording(path: PathBuf, store: &Store, remark: &str) -> Self {
        let (notices, mut summary) = (store.loss_notices(), recorder::summary(store));
        notices.iter().for_each(|notice| summary += &format!(". {}", notice.trim_end_matches('.')));
        Self {
            path,
            summary: summary + remark,
            is_recording: true,
            is_complete: notices.is_empty(),
            sought: None,
            is_wanted_open: false,
        }
    }

    fn export(path: PathBuf, summary: String, is_complete: bool) -> Self {
        Self { path, summary, is_recording: false, is_complete, sought: None, is_wanted_open: false }
    }
}

/// The changed notes, by their run and their time.
pub(super) type NoteEdits = BTreeMap<(u64, u64), Frame>;

pub(super) fn note_key(frame: &Frame) -> Option<(u64, u64)> {
    Note::from_frame(frame).ok().map(|note| (note.run_id, frame.time_ns()))
}

fn read_backlog(
    shared: &Mutex<Shared>,
    progress: &Progress,
    mut take: impl FnMut(&Frame) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut next, end) = (0, shared.lock().backlog.as_ref().map_or(0, |backlog| backlog.arrivals()));
    while next < end {
        ensure!(!progress.is_cancelled(), "it was cancelled");
        let frames =
            shared.lock().backlog.as_ref().map(|backlog| backlog.read(next, FRAMES_PER_LOCK)).unwrap_or_default();
        frames.iter().try_for_each(|(_, frame)| take(frame))?;
        next = frames.last().map_or(end, |(number, _)| number + 1);
        progress.set(next, end);
    }
    Ok(())
}

fn read_source(
    shared: &Mutex<Shared>,
    file: Option<&InputFile>,
    progress: &Arc<Progress>,
    take: impl FnMut(&Frame) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    match file {
        Some(file) => file.read(progress, take).map(drop),
        None => read_backlog(shared, progress, take),
    }
}

pub(super) fn write_file(
    shared: &Mutex<Shared>,
    source: Option<&InputFile>,
    SaveRequest { content, path, existing }: SaveRequest,
    progress: &Arc<Progress>,
) -> anyhow::Result<Saved> {
    let (format, range_ns, subject) = match content {
        Content::Span(format, range_ns) => (format, range_ns, None),
        Content::Finding(finding, range_ns) => (Some(Format::Html), range_ns, Some(*finding)),
        Content::Comparison(document) => {
            Destination::File(path.clone(), existing)
                .write(|mut file| Ok(file.write_all(document.to_html().as_bytes())?))?;
            return Ok(Saved::export(path, "a page".to_owned(), true));
        }
        Content::Incident(ticket, file) => {
            incidents::fetch(ticket, &file, path.clone(), existing, progress)?;
            let is_recording = file.name.ends_with(".mcap");
            let saved = Saved::export(path, if is_recording { "an incident" } else { "a page" }.to_owned(), true);
            return Ok(Saved { is_recording, is_wanted_open: is_recording, ..saved });
        }
        Content::BlackBox(ticket, span) => {
            let pull = Pull {
                ticket,
                span,
                zone: shared.lock().store.clock().viewer_zone().clone(),
                destination: Destination::File(path.clone(), existing),
            };
            let Pulled { store, problem, .. } = pull.run(progress, |_| {})?;
            let problem = problem.map(|problem| format!(". The black box has paused: {problem}")).unwrap_or_default();
            let sought = if let Span::Around(time) = span { Some(time) } else { None };
            return Ok(Saved { sought, is_wanted_open: sought.is_some(), ..Saved::recording(path, &store, &problem) });
        }
    };
    let mut builder = ExcerptBuilder::new(&shared.lock().store, range_ns.clone(), source.is_none());
    let evicted_logs = || {
        let shared = shared.lock();
        let from_ns = range_ns.start() - shared.store.boot_ns();
        shared.backlog.as_ref().map(|backlog| backlog.logs_cut_after(from_ns)).unwrap_or_default()
    };
    Destination::File(path.clone(), existing).write(|file| {
        let Some(format) = format else {
            let mut output = CountingWriter::copy_to(file)?;
            read_source(shared, source, progress, |frame| {
                Ok(builder.take(frame)?.iter().try_for_each(|it| output.write(it))?)
            })?;
            ensure!(builder.has_data(), GONE);
            builder.finish(&evicted_logs())?.iter().try_for_each(|frame| output.write(frame))?;
            let (_, store) = output.finish()?;
            return Ok(Saved::recording(path, &store, ""));
        };
        let mut export = Export::new(format, &shared.lock().store, range_ns.clone(), subject, file)?;
        let mut take = |decoded: DecodedFrame| {
            builder.note(decoded.frame());
            Ok(export.take(decoded)?)
        };
        if let Some(file) = source {
            file.load(progress, take)?;
        } else {
            let mut decoder = OwningDecoder::default();
            read_backlog(shared, progress, |frame| take(decoder.decode(frame.clone())))?;
        }
        ensure!(builder.has_data(), GONE);
        let has_hole =
            Log::ALL.into_iter().any(|log| shared.lock().store.holes(log, &range_ns).iter().any(Hole::is_loss));
        let lack = match evicted_logs().into_iter().any(|log| builder.starts_late(log)) {
            true => ", without its start, which had left memory",
            false if has_hole => ", without what is missing where the tracks are hatched",
            false => "",
        };
        Ok(Saved::export(path, export.finish()? + lack, lack.is_empty()))
    })
}

pub(super) fn write_notes(source: &InputFile, edits: &NoteEdits, progress: &Arc<Progress>) -> anyhow::Result<()> {
    let fill = |file: &File| {
        let mut output = RecordingWriter::new(BufWriter::new(file), Chunking::ByDataTime)?;
        let damage = source.read(progress, |frame| {
            if note_key(frame).is_none_or(|key| !edits.contains_key(&key)) {
                output.write(frame)?;
            }
            Ok(())
        })?;
        // A copy would hide the damage, or cut a recorder off from its file.
        ensure!(damage == Damage::default(), "it is damaged, or still being written");
        let mut kept = edits.values().filter(|frame| Note::from_frame(frame).is_ok_and(|note| !note.text.is_empty()));
        kept.try_for_each(|note| output.write(note))?;
        Ok(output.finish().map(drop)?)
    };
    atomic_file::write(&source.path, Existing::Replace, true, fill).map_err(|error| {
        anyhow!("the notes are not saved in {}: {error:#}. Save writes a copy that has them", source.path.display())
    })
}
