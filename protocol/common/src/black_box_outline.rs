//! Works out where one file of a black box lies among the others, from the file's wire frames.

use tegralens_protocol::{Frame, Kind, Log, MissingSpan, Payload};

/// Files are named in whole milliseconds, so one follows another within a few of them.
const ROUNDING_MS: u64 = 5;

/// The times that a file of the black box covers. Pass it all of the file's wire frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outline {
    begin_ns: Option<u64>,
    /// The newest time in its readings log.
    pub end_ns: u64,
    /// Whether its run went on after it. Such a file ends with a remark that says so.
    pub is_continued: bool,
    /// The first and the last time at which it has, or once had, data of traced programs.
    pub activity_ns: Option<[u64; 2]>,
}

impl Outline {
    /// Takes the next wire frame.
    pub fn note(&mut self, frame: &Frame) {
        let time_ns = frame.time_ns();
        self.end_ns = self.end_ns.max(*self.begin_ns.get_or_insert(time_ns));
        if frame.log() == Log::Activity {
            self.note_activity(time_ns, time_ns);
        } else if frame.position().is_some() {
            self.end_ns = self.end_ns.max(time_ns);
        } else if let Ok(span) = MissingSpan::from_frame(frame) {
            self.note_activity(time_ns, time_ns.saturating_add(span.length_ns.unwrap_or(0)));
        }
        self.is_continued |= frame.kind() == Kind::REMARK;
    }

    fn note_activity(&mut self, from_ns: u64, to_ns: u64) {
        let [first_ns, last_ns] = self.activity_ns.unwrap_or([from_ns, to_ns]);
        self.activity_ns = Some([first_ns.min(from_ns), last_ns.max(to_ns)]);
    }

    /// Where the file ends on the black box's clock, if it begins at `box_ms`.
    pub fn end_ms(&self, box_ms: u64) -> u64 {
        box_ms.saturating_add((self.end_ns - self.begin_ns.unwrap_or(0)) / 1_000_000)
    }

    /// Whether the agent closed this file when it stopped, given the damage that reading it has found.
    pub fn ends_run(&self, damage: tegralens_protocol::recording::Damage) -> bool {
        !self.is_continued && damage == Default::default()
    }

    /// Whether a file is missing between this one and the one that begins at `next_ms`.
    pub fn leaves_gap(&self, box_ms: u64, next_ms: u64) -> bool {
        next_ms.saturating_sub(self.end_ms(box_ms)) > ROUNDING_MS
    }
}
