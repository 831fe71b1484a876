//! Joins the files of a black box into one recording of a span, and marks what the black box lacks of that.

use std::io;
use std::ops::RangeInclusive;

use tegralens_common::black_box_outline::Outline;
use tegralens_common::text::length;
use tegralens_protocol::recording::{Damage, Reader};
use tegralens_protocol::{Board, Frame, Kind, LEAD_IN_NS, MissingSpan, Payload, Remark};

use super::trim::{LEAD_OUT_NS, Trimmer};

const MILLISECOND_NS: i64 = 1_000_000;

/// A black box that is writing has readings up to a second before the present.
const MAX_AGE_OF_END_MS: u64 = 3000;

const FILE_IS_MISSING: &str = "a file of the black box is missing or damaged";
const END_IS_MISSING: &str =
    "the agent's last seconds never reached the black box, as after a kill or a power cut, or their file is gone";
const NOT_WRITTEN: &str = "the black box has not written them";

/// One file, as the black box has listed it.
#[derive(Clone, Copy, Debug)]
pub struct ListedFile {
    /// When it begins, on the black box's clock.
    pub box_ms: u64,
    /// The run of the agent that wrote it.
    pub run_id: u64,
    /// Its length.
    pub bytes: u64,
}

/// Merges the files of a black box. The caller passes in each file that it wants, in order.
#[derive(Debug)]
pub struct BlackBoxMerger {
    /// The files, the oldest first.
    files: Vec<ListedFile>,
    /// The span and the present moment, on the black box's clock.
    span_ms: RangeInclusive<u64>,
    now_ms: u64,
    is_paused: bool,
    /// How much of the span that was asked for lies before the oldest file.
    rotated_ms: u64,
    trimmer: Trimmer,
    run: Option<RunState>,
    damaged_bytes: u64,
    missing_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
struct RunState {
    id: u64,
    /// For each log, the last sequence number that was taken. Each file repeats the end of the one before.
    reached: [u64; 2],
    /// Where the span begins on this run's clock.
    from_ns: i64,
}

impl BlackBoxMerger {
    /// Plans the span from `since_ms`, or from the oldest file, to `until_ms`. `now_ms` is when the files were listed.
    pub fn new(files: Vec<ListedFile>, since_ms: Option<u64>, until_ms: u64, now_ms: u64, is_paused: bool) -> Self {
        let oldest_ms = files.first().map_or(0, |oldest| oldest.box_ms);
        Self {
            files,
            span_ms: since_ms.unwrap_or(0).max(oldest_ms)..=until_ms,
            now_ms,
            is_paused,
            rotated_ms: since_ms.map_or(0, |since_ms| oldest_ms.saturating_sub(since_ms)),
            trimmer: Trimmer::new(false),
            run: None,
            damaged_bytes: 0,
            missing_bytes: 0,
        }
    }

    /// Returns the indexes of the files to fetch. A neighbour may hold the start of a segment, or kernels that were
    /// sent late.
    pub fn wanted(&self) -> std::ops::Range<usize> {
        let from_ms = self.span_ms.start().saturating_sub(LEAD_IN_NS / MILLISECOND_NS as u64);
        let to_ms = self.span_ms.end().saturating_add((LEAD_OUT_NS / MILLISECOND_NS) as u64);
        self.files.iter().rposition(|file| file.box_ms <= from_ms).unwrap_or(0)
            ..self.files.partition_point(|file| file.box_ms <= to_ms)
    }

    /// Takes the file with this index. `bytes` are as much of it as could be fetched.
    pub fn add_file(
        &mut self,
        index: usize,
        bytes: &[u8],
        write: &mut impl FnMut(&Frame) -> io::Result<()>,
    ) -> io::Result<()> {
        let file = self.files[index];
        let lacking_bytes = file.bytes.saturating_sub(bytes.len() as u64);
        // Damage in a neighbouring file is not counted. It shows as a hole if it reaches into the span.
        let is_in_span = self.overlaps(file.box_ms, self.files.get(index + 1).map_or(u64::MAX, |next| next.box_ms));
        self.missing_bytes = self.missing_bytes.saturating_add(if is_in_span { lacking_bytes } else { 0 });
        let mut reader = Reader::new(bytes).ok();
        // A file's first wire frame is a `Board` with the time at which the file begins. After damage, the next `Board`
        // is used.
        let mut frames = std::iter::from_fn(|| reader.as_mut()?.next_frame().ok()?);
        let Some((board, first)) = frames.find_map(|frame| Some((Board::from_frame(&frame).ok()?, frame))) else {
            self.damaged_bytes += if is_in_span { bytes.len().max(1) as u64 } else { 0 };
            return Ok(());
        };
        let on_board_ns = |box_ms: u64| {
            let since_ms = i64::try_from(box_ms).unwrap_or(i64::MAX).saturating_sub_unsigned(file.box_ms);
            (first.time_ns() as i64).saturating_add(since_ms.saturating_mul(MILLISECOND_NS))
        };
        let mut run = self.run.filter(|run| run.id == board.run_id).unwrap_or(RunState {
            id: board.run_id,
            reached: [0; 2],
            from_ns: 0,
        });
        if !self.trimmer.has_begun() {
            run.from_ns = on_board_ns(*self.span_ms.start());
        }
        let range_ns = run.from_ns..=on_board_ns(*self.span_ms.end());

        let mut outline = Outline::default();
        for frame in std::iter::once(first.clone()).chain(frames) {
            outline.note(&frame);
            let reached = &mut run.reached[frame.log() as usize];
            let is_new = frame.position().is_none_or(|position| position.sequence > *reached);
            *reached = frame.position().map_or(*reached, |position| position.sequence.max(*reached));
            if is_new && (frame.position().is_some() || [Kind::BOARD, Kind::MISSING_SPAN].contains(&frame.kind())) {
                self.trim(&frame, range_ns.clone(), write)?;
            }
        }
        let damage = reader.map(|reader| reader.damage()).unwrap_or_default();
        self.damaged_bytes += if is_in_span { damage.skipped_bytes } else { 0 };
        self.run = Some(run);
        let Some(span) = self.missing_after(index, &outline, damage) else { return Ok(()) };
        self.trim(&span.to_frame(outline.end_ns).map_err(io::Error::other)?, range_ns, write)
    }

    fn trim(
        &mut self,
        frame: &Frame,
        range_ns: RangeInclusive<i64>,
        write: &mut impl FnMut(&Frame) -> io::Result<()>,
    ) -> io::Result<()> {
        self.trimmer.take(frame, range_ns).map_err(io::Error::other)?.iter().try_for_each(write)
    }

    fn overlaps(&self, from_ms: u64, to_ms: u64) -> bool {
        from_ms <= *self.span_ms.end() && to_ms > *self.span_ms.start()
    }

    /// Returns what is missing between the end of a file and the next file, or the present.
    fn missing_after(&self, index: usize, outline: &Outline, damage: Damage) -> Option<MissingSpan> {
        let (file, next) = (self.files[index], self.files.get(index + 1));
        let (end_ms, next_ms) = (outline.end_ms(file.box_ms), next.map_or(self.now_ms, |next| next.box_ms));
        let ends_run = outline.ends_run(damage);
        let reason = match next {
            Some(_) if outline.leaves_gap(file.box_ms, next_ms) => FILE_IS_MISSING,
            Some(next) if next.run_id != file.run_id && !ends_run => END_IS_MISSING,
            None if self.is_paused || next_ms.saturating_sub(end_ms) > MAX_AGE_OF_END_MS => NOT_WRITTEN,
            _ => return None,
        };
        // The black box's clock stands still between two runs, so only the next run's readings show where this ends.
        let ends_in_other_run =
            next.is_some_and(|next| next.run_id != file.run_id && next.box_ms < *self.span_ms.end());
        let length_ns =
            (!ends_in_other_run).then(|| next_ms.saturating_sub(end_ms).saturating_mul(MILLISECOND_NS as u64));
        let span = MissingSpan { run_id: file.run_id, length_ns, logs: [true; 2], reason: reason.into() };
        self.overlaps(end_ms, next_ms).then_some(span)
    }

    /// Returns the last wire frames, with a remark for each kind of loss.
    pub fn finish(mut self, has_broken_off: bool) -> io::Result<Vec<Frame>> {
        let Self { damaged_bytes, missing_bytes, rotated_ms, .. } = self;
        let rotated = length((rotated_ms as i64).saturating_mul(MILLISECOND_NS));
        let losses = [
            (rotated_ms > 0, format!("The first {rotated} of the span that was asked for have left the black box.")),
            (has_broken_off, "The transfer from the black box broke off, so the end is missing.".to_owned()),
            (
                !has_broken_off && missing_bytes > 0,
                format!("{missing_bytes} bytes left the black box before they were fetched."),
            ),
            (
                !has_broken_off && damaged_bytes > 0,
                format!("{damaged_bytes} bytes of the black box are damaged, as by a power cut or a full disk."),
            ),
        ];
        let mut frames = self.trimmer.finish().map_err(io::Error::other)?;
        for (_, text) in losses.into_iter().filter(|(holds, _)| *holds) {
            frames.push(Remark { text, is_loss: true }.to_frame(0).map_err(io::Error::other)?);
        }
        Ok(frames)
    }
}
