//! The two bounded logs of wire frames, and cursors on them. A writer never waits for a cursor.

pub(crate) mod digester;
pub(crate) mod observer;
pub(crate) mod runs;

use std::collections::VecDeque;
use std::hash::BuildHasher;

use tegralens_link::Start;
use tegralens_protocol::{Frame, LEAD_IN_NS, Log, Missed, Payload, Position};
use tokio::sync::watch;

use self::observer::{Activity, ActivityObserver};
use self::runs::Runs;
use crate::host::lock::lock;

use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

/// The logs hold over ten minutes of an AGX Orin at 10 Hz, and some 12 s of ResNet-50. With both full, the agent stays
/// under 12 MiB.
const CAPACITY_BYTES: [usize; 2] = [1280 << 10, 2048 << 10];

/// Each log holds at most this many. The entries of the smallest wire frames would otherwise outweigh their bytes.
const MAX_FRAMES: usize = 8192;

/// Where a wire frame lies, and what a search needs of it.
struct Entry {
    /// Where it ends among all bytes that the ring has ever held.
    end_offset: u64,
    time_ns: u64,
    tally: u64,
}

/// The wire frames lie in one buffer: as separate allocations, made by several threads, they would take far more than
/// their size.
#[derive(Default)]
struct Ring {
    bytes: VecDeque<u8>,
    entries: VecDeque<Entry>,
    evicted_bytes: u64,
    /// The position just before the oldest wire frame.
    tail: Position,
}

impl Ring {
    /// The position just before the wire frame at `index`.
    fn position_before(&self, index: usize) -> Position {
        let previous = index.checked_sub(1).and_then(|previous| self.entries.get(previous));
        Position {
            sequence: self.tail.sequence + index as u64,
            tally: previous.map_or(self.tail.tally, |entry| entry.tally),
        }
    }

    fn head(&self) -> Position {
        self.position_before(self.entries.len())
    }

    fn frame(&self, index: usize) -> Option<Frame> {
        let offset = |entry: &Entry| (entry.end_offset - self.evicted_bytes) as usize;
        let end = offset(self.entries.get(index)?);
        let start = index.checked_sub(1).map_or(0, |previous| offset(&self.entries[previous]));
        Frame::from_bytes(&self.bytes.range(start..end).copied().collect::<Vec<_>>()).ok()
    }

    /// The index of the first wire frame from `time_ns` on.
    fn index_since(&self, time_ns: u64) -> usize {
        self.entries.iter().position(|entry| entry.time_ns >= time_ns).unwrap_or(self.entries.len())
    }

    /// The index just before the newest wire frame that starts a segment. The wire frame there says whose segment that
    /// is.
    fn index_of_newest_segment(&self) -> usize {
        let starts_segment = |index: &usize| self.frame(*index).is_some_and(|frame| frame.starts_segment());
        (0..self.entries.len()).rfind(starts_segment).unwrap_or(0).saturating_sub(1)
    }

    fn push(&mut self, frame: &Frame, tally: u64, capacity_bytes: usize) {
        let bytes = frame.as_bytes();
        while (self.bytes.len() + bytes.len() > capacity_bytes || self.entries.len() >= MAX_FRAMES)
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes.drain(..(oldest.end_offset - self.evicted_bytes) as usize);
            (self.evicted_bytes, self.tail) =
                (oldest.end_offset, Position { sequence: self.tail.sequence + 1, tally: oldest.tally });
        }
        // All room is reserved at once, since growing would copy. Pages become resident only as they are filled.
        self.bytes.reserve_exact(capacity_bytes.max(bytes.len()).saturating_sub(self.bytes.len()));
        self.entries.reserve_exact(MAX_FRAMES - self.entries.len());
        self.bytes.extend(bytes);
        let end_offset = self.evicted_bytes + self.bytes.len() as u64;
        self.entries.push_back(Entry { end_offset, time_ns: frame.time_ns(), tally });
    }
}

pub(crate) struct History {
    pub(crate) run_id: u64,
    pub(crate) runs: Runs,
    rings: [watch::Sender<Ring>; 2],
    /// This stays locked while a wire frame is appended and observed, so that observers see the log's order.
    observers: Mutex<Vec<Weak<Mutex<dyn ActivityObserver>>>>,
}

impl History {
    pub(crate) fn of_new_run() -> Self {
        Self::new(std::hash::RandomState::new().hash_one(crate::host::clock::monotonic_ns()))
    }

    fn new(run_id: u64) -> Self {
        Self { run_id, runs: Runs::default(), rings: Default::default(), observers: Mutex::default() }
    }

    /// Makes the history note in `directory` how far it has come. If that fails, a restart's losses are marked and not
    /// counted.
    pub(crate) fn noted_in(self, directory: &Path) -> Self {
        Self { runs: Runs::open(directory, self.run_id).unwrap_or_default(), ..self }
    }

    /// The position of each log's newest wire frame.
    pub(crate) fn heads(&self) -> [Position; 2] {
        self.rings.each_ref().map(|ring| ring.borrow().head())
    }

    /// Appends a wire frame that stands for `values` readings to the readings log.
    pub(crate) fn append_readings(&self, frame: Frame, values: u64) {
        self.append(Log::Readings, 0, frame, values);
    }

    /// Appends a wire frame to the activity log, and shows the observers what it was decoded to.
    ///
    /// `lost` is how many operations it reports as lost.
    pub(crate) fn append_activity(&self, source: u32, frame: Frame, activity: &Activity<'_>, lost: u64) {
        let observers = lock(&self.observers);
        let stamped = self.append(Log::Activity, source, frame, activity.operations().saturating_add(lost));
        for observer in observers.iter().filter_map(Weak::upgrade) {
            lock(&observer).observe(&stamped, activity, lost);
        }
    }

    /// Shows `observer` all activity from now on, until the returned value is dropped.
    pub(crate) fn observe<O: ActivityObserver + 'static>(&self, observer: O) -> Arc<Mutex<O>> {
        let observer = Arc::new(Mutex::new(observer));
        let handle = Arc::downgrade(&observer);
        lock(&self.observers).push(handle);
        observer
    }

    /// Numbers a wire frame that stands for `items` readings or GPU operations, and evicts what no longer fits.
    fn append(&self, log: Log, source: u32, mut frame: Frame, items: u64) -> Frame {
        self.rings[log as usize].send_modify(|ring| {
            let head = ring.head();
            let position = Position { sequence: head.sequence + 1, tally: head.tally.saturating_add(items) };
            self.runs.note_frame(log, position, frame.time_ns());
            frame = frame.clone().stamped(log, source, position);
            ring.push(&frame, position.tally, CAPACITY_BYTES[log as usize]);
        });
        frame
    }

    pub(crate) fn cursor(&self, log: Log, start: Start, now_ns: u64) -> Cursor {
        self.cursor_at(log, |ring| match start {
            Start::Oldest => ring.tail,
            Start::Now => ring.position_before(ring.index_since(now_ns.saturating_sub(LEAD_IN_NS))),
            Start::Never => ring.head(),
            Start::Resume { run_id, positions } => Some(positions[log as usize])
                .filter(|position| run_id == self.run_id && position.sequence <= ring.head().sequence)
                .unwrap_or_default(),
        })
    }

    /// A cursor at `since_ns`, or later if more than `max_bytes` would follow.
    pub(crate) fn cursor_within(&self, log: Log, since_ns: u64, max_bytes: u64) -> Cursor {
        self.cursor_at(log, |ring| {
            let end_offset = ring.evicted_bytes + ring.bytes.len() as u64;
            let too_early = ring.entries.partition_point(|entry| end_offset - entry.end_offset > max_bytes);
            ring.position_before(ring.index_since(since_ns).max(too_early))
        })
    }

    fn cursor_at(&self, log: Log, place: impl FnOnce(&Ring) -> Position) -> Cursor {
        let receiver = self.rings[log as usize].subscribe();
        let position = place(&receiver.borrow());
        Cursor { log, position, receiver, skips_after: None }
    }
}

/// Takes the next wire frame for a viewer, and gives `None` once that has left.
pub(crate) type FrameSink<'a> = &'a mut dyn FnMut(Frame) -> Option<()>;

/// The `Missed` wire frame that stands in for the wire frames after `from`, up to `to`.
pub(crate) fn missed(log: Log, from: Position, to: Position, time_ns: u64) -> Option<Frame> {
    let missed = Missed { frames: to.sequence - from.sequence, items: to.tally.saturating_sub(from.tally) };
    Some(missed.to_frame(time_ns).ok()?.stamped(log, 0, to))
}

/// How often a reader that polls should do so. The activity log holds about a second of the fastest storm.
pub(crate) const READ_PERIOD: std::time::Duration = std::time::Duration::from_millis(500);

/// One reader's place in one log.
pub(crate) struct Cursor {
    log: Log,
    pub(crate) position: Position,
    receiver: watch::Receiver<Ring>,
    /// The sequence number at which the cursor began, if it skips ahead after falling behind.
    skips_after: Option<u64>,
}

impl Cursor {
    /// Makes a cursor that has begun to read, and then falls off the log's end, go on with the newest segment.
    ///
    /// At the oldest wire frame it would fall off again before a segment starts, and so fill a thin link with wire
    /// frames that cannot be decoded.
    pub(crate) fn skipping_ahead(self) -> Self {
        Self { skips_after: Some(self.position.sequence), ..self }
    }

    pub(crate) fn has_fallen_off(&self) -> bool {
        self.position.sequence < self.receiver.borrow().tail.sequence
    }

    /// The next wire frame if there is one, or a `Missed` wire frame if the cursor has fallen off the end.
    pub(crate) fn try_next(&mut self) -> Option<Frame> {
        let ring = self.receiver.borrow_and_update();
        let frame = match self.position.sequence.checked_sub(ring.tail.sequence) {
            Some(index) => ring.frame(index as usize)?,
            None => {
                let skips = self.skips_after.is_some_and(|sequence| sequence < self.position.sequence);
                let index = if skips { ring.index_of_newest_segment() } else { 0 };
                missed(self.log, self.position, ring.position_before(index), ring.entries.get(index)?.time_ns)?
            }
        };
        self.position = frame.position()?;
        Some(frame)
    }

    /// Takes the wire frames that are there now. The iterator ends even if more come faster than they are taken.
    pub(crate) fn take_waiting(&mut self) -> impl Iterator<Item = Frame> {
        let head = self.receiver.borrow().head();
        std::iter::from_fn(move || (self.position.sequence < head.sequence).then(|| self.try_next())?)
    }

    /// Waits for the next wire frame, until the history is dropped.
    pub(crate) async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.try_next() {
                return Some(frame);
            }
            self.receiver.changed().await.ok()?;
        }
    }
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::{Board, Kind};

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn append(history: &History, log: Log, seconds: std::ops::Range<u64>) {
        for second in seconds {
            history.append(log, 0, Board::default().to_frame(second * SECOND).unwrap(), 3);
        }
    }

    fn drain(cursor: &mut Cursor) -> Vec<Frame> {
        cursor.take_waiting().collect()
    }

    #[test]
    fn slow_viewer_is_told_exactly_what_it_missed_and_no_reading_is_evicted_by_kernels() {
        let history = History::new(1);
        let [mut readings, mut activity] = Log::ALL.map(|log| history.cursor(log, Start::Oldest, 0));
        append(&history, Log::Readings, 0..10);
        append(&history, Log::Activity, 0..100_000);

        let frames = drain(&mut activity);
        let missed = Missed::from_frame(&frames[0]).unwrap();
        let kept = frames.len() as u64 - 1;
        assert_eq!(missed, Missed { frames: 100_000 - kept, items: 3 * (100_000 - kept) });
        assert!(frames.iter().map(|frame| frame.as_bytes().len()).sum::<usize>() <= CAPACITY_BYTES[1]);
        assert_eq!(drain(&mut readings).iter().map(Frame::kind).collect::<Vec<_>>(), [Kind::BOARD; 10]);
    }

    #[test]
    fn a_leaping_cursor_starts_with_the_oldest_and_after_falling_off_goes_on_with_the_newest_segment() {
        let history = History::new(1);
        let mut cursor = history.cursor(Log::Activity, Start::Oldest, 0).skipping_ahead();
        for expected_frames in [1 + MAX_FRAMES, 1 + 12] {
            append(&history, Log::Activity, 0..10_000);
            let segment = tegralens_protocol::ProcessesEncoder::default().encode(0, &Default::default()).unwrap();
            history.append(Log::Activity, 0, segment, 3);
            append(&history, Log::Activity, 0..10);
            let frames = drain(&mut cursor);
            let missed = Missed::from_frame(&frames[0]).unwrap();
            assert_eq!((frames.len(), missed.items), (expected_frames, 3 * (10_012 - expected_frames as u64)));
        }
    }

    #[test]
    fn each_start_finds_its_first_frame() {
        let history = History::new(1);
        append(&history, Log::Readings, 0..100);
        let first_second = |start| drain(&mut history.cursor(Log::Readings, start, 100 * SECOND))[0].time_ns() / SECOND;
        let resume = |run_id, sequence| Start::Resume { run_id, positions: [Position { sequence, tally: 0 }; 2] };

        assert_eq!(first_second(Start::Oldest), 0);
        assert_eq!(first_second(Start::Now), 93);
        assert_eq!(first_second(resume(1, 40)), 40);
        assert_eq!(first_second(resume(2, 40)), 0, "another run");
        assert_eq!(first_second(resume(1, u64::MAX)), 0, "a position that never was");
    }
}
