//! What a recorder writes and when it ends. It has no clock, link or file of its own.
//!
//! A recording covers the span from the agent's greeting to the moment at which it is stopped. Data of that span may
//! still be on its way then. So the recorder asks how far the agent's logs have come, and waits until it has all of
//! that. What has not come when it gives up is counted, or marked as missing.

use std::time::Duration;

use foldhash::HashSet;
use tegralens_protocol::{Board, EncodeError, Frame, Kind, Log, Missed, MissingSpan, Payload, Position, Source};

use super::trim::{self, LEAD_OUT_NS, Trimmer, USUAL_DELAY_NS};
use crate::store::holes;

const ASKING_PERIOD: Duration = Duration::from_millis(100);

/// An answer from later than this after the end covers too much time outside the span to count losses by.
const MAX_DELAY_OF_COUNT_NS: i64 = 500_000_000;

/// This is twice the number of probes that can be connected to an agent.
const MAX_PROGRAMS: usize = 1024;

const NOT_SENT_IN_TIME: &str = "they were still on their way when the recorder ended";
const BOARD_WAS_SILENT: &str = "the board could not be reached when the recorder ended";

/// What the caller is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecorderStep {
    /// Go on passing wire frames in.
    Record,
    /// Go on passing wire frames in, though the span is over. This many readings and operations are still on their way.
    Wait(u64),
    /// Ask the agent how far its logs have come.
    AskForHeads,
    /// Call [`RecorderState::finish`].
    Finish,
}

/// The recorder's state machine. Each `elapsed` argument is the time since the greeting came, on the laptop's clock.
#[derive(Debug)]
pub struct RecorderState {
    trimmer: Trimmer,
    duration: Option<Duration>,
    board: Board,
    /// The span's start and end, on the clock of the board's current boot.
    from_ns: i64,
    end_ns: Option<i64>,
    /// The board's time minus `elapsed`, by the wire frame that came quickest. It is unknown while an earlier boot is
    /// fetched.
    clock_offset_ns: Option<i64>,
    /// The time of the last readings within the span.
    sampled_ns: i64,
    is_connected: bool,
    /// When the span was over, and when the agent was last asked.
    stopped: Option<Duration>,
    asked: Option<Duration>,
    run: RunState,
}

/// The state that holds within one run of the agent.
#[derive(Debug, Default)]
struct RunState {
    /// For each log, the position and the time of the last wire frame that has come.
    reached: [Position; 2],
    reached_ns: [Option<i64>; 2],
    /// The sources that are connected.
    programs: HashSet<u32>,
    /// The agent's last answer: its time, and each log's newest wire frame.
    heads: Option<(i64, [Position; 2])>,
    cannot_tell_heads: bool,
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().min(1 << 61) as i64
}

impl RecorderState {
    /// How long the recorder waits for what is on its way. A link of 1 Mbit/s passes all that the agent holds in this
    /// time.
    pub const PATIENCE: Duration = Duration::from_secs(30);

    /// Starts a recording, and returns its first wire frames too. `greeting` is the `Board` wire frame that opens the
    /// connection.
    pub fn start(greeting: &Frame, duration: Option<Duration>) -> Result<(Self, Vec<Frame>), EncodeError> {
        let from_ns = greeting.time_ns() as i64;
        let mut state = Self {
            trimmer: Trimmer::new(false),
            duration,
            board: Board::from_frame(greeting).unwrap_or_default(),
            from_ns,
            end_ns: duration.map(|duration| from_ns + nanoseconds(duration)),
            clock_offset_ns: Some(from_ns),
            sampled_ns: from_ns,
            is_connected: true,
            stopped: None,
            asked: None,
            run: RunState::default(),
        };
        state.trim(greeting)?;
        let frames = state.trimmer.begin()?;
        Ok((state, frames))
    }

    /// Takes the next wire frame from the agent, and returns the wire frames to write.
    pub fn take(&mut self, frame: &Frame, elapsed: Duration) -> Result<Vec<Frame>, EncodeError> {
        if let Ok(board) = Board::from_frame(frame) {
            if board.run_id != self.board.run_id {
                self.run = RunState::default();
                if board.boot_id != self.board.boot_id {
                    (self.from_ns, self.end_ns, self.clock_offset_ns, self.sampled_ns) = (0, None, None, 0);
                }
            }
            self.board = board;
        }
        if let Some(position) = frame.position() {
            self.run.reached[frame.log() as usize] = position;
            self.run.reached_ns[frame.log() as usize] = Some(frame.time_ns() as i64);
        }
        if frame.kind() == Kind::READINGS && self.end_ns.is_none_or(|end_ns| frame.time_ns() as i64 <= end_ns) {
            self.sampled_ns = self.sampled_ns.max(frame.time_ns() as i64);
        }
        match Source::from_frame(frame) {
            Ok(source) if source.ended => _ = self.run.programs.remove(&frame.source()),
            Ok(_) if self.run.programs.len() < MAX_PROGRAMS => _ = self.run.programs.insert(frame.source()),
            _ => {}
        }
        if [Kind::READINGS, Kind::BOARD].contains(&frame.kind()) && self.clock_offset_ns.is_some() {
            self.note_board_time(frame.time_ns(), elapsed);
        }
        self.trim(frame)
    }

    fn trim(&mut self, frame: &Frame) -> Result<Vec<Frame>, EncodeError> {
        self.trimmer.take(frame, self.from_ns..=self.end_ns.unwrap_or(i64::MAX))
    }

    /// Notes a time that is known to be of the current run, such as that of a preview.
    pub fn note_board_time(&mut self, time_ns: u64, elapsed: Duration) {
        self.clock_offset_ns = self.clock_offset_ns.max(Some(time_ns as i64 - nanoseconds(elapsed)));
        self.end_ns = self.end_ns.or_else(|| self.board_now_ns(self.stopped?));
    }

    /// Notes that the link has broken, or is back.
    pub fn set_connected(&mut self, is_connected: bool) {
        self.is_connected = is_connected;
    }

    /// Takes the agent's answer: its logs had reached `newest` at `time_ns`, and the link has passed on all up to
    /// `received`.
    pub fn take_heads(&mut self, time_ns: u64, newest: [Position; 2], received: [Position; 2], elapsed: Duration) {
        self.note_board_time(time_ns, elapsed);
        let time_ns = time_ns as i64;
        if self.run.heads.is_none() && self.end_ns >= Some(time_ns - MAX_DELAY_OF_COUNT_NS) {
            self.trimmer.set_positions_at_end(newest);
        }
        self.run.reached = received;
        if !self.has_last_heads() {
            self.run.heads = Some((time_ns, newest));
        }
    }

    /// Notes that the agent is too old to know the question. The wire frames' own times then tell when the span is
    /// complete.
    pub fn note_unanswered(&mut self) {
        self.run.cannot_tell_heads = true;
    }

    /// Ends the span now, unless it is over.
    pub fn stop(&mut self, elapsed: Duration) {
        if self.stopped.is_none() {
            self.stopped = Some(elapsed);
            self.end_ns = self.end_ns.into_iter().chain(self.board_now_ns(elapsed)).min();
        }
    }

    /// Notes that the agent has closed the connection for good. A span without a set length ends with its last
    /// readings.
    pub fn note_refusal(&mut self, elapsed: Duration) {
        if self.duration.is_none() && self.stopped.is_none() {
            let now_ns = self.board_now_ns(elapsed);
            let is_recent = |reached_ns: &i64| now_ns.is_some_and(|now_ns| now_ns - reached_ns < LEAD_OUT_NS);
            let reached_ns = self.run.reached_ns[Log::Readings as usize].unwrap_or(0).max(self.from_ns);
            self.end_ns = Some(reached_ns).filter(is_recent).or(now_ns);
        }
        self.is_connected = false;
    }

    fn board_now_ns(&self, elapsed: Duration) -> Option<i64> {
        Some(self.clock_offset_ns? + nanoseconds(elapsed))
    }

    /// Returns what to do next. The caller polls many times a second.
    pub fn poll(&mut self, elapsed: Duration) -> RecorderStep {
        // A laptop's clock stands still while it sleeps, and the board's goes on.
        let has_passed_end = self.end_ns.is_some() && self.board_now_ns(elapsed) >= self.end_ns;
        if has_passed_end || self.duration.is_some_and(|duration| elapsed >= duration) {
            self.stop(elapsed);
        }
        let Some(stopped) = self.stopped else { return RecorderStep::Record };
        if !self.is_connected
            || elapsed >= stopped + Self::PATIENCE
            || Log::ALL.into_iter().all(|log| self.has_all(log))
        {
            return RecorderStep::Finish;
        }
        let has_answer = self.has_last_heads() || self.run.cannot_tell_heads;
        if !has_answer && self.asked.is_none_or(|asked| elapsed >= asked + ASKING_PERIOD) {
            self.asked = Some(elapsed);
            return RecorderStep::AskForHeads;
        }
        let newest = self.run.heads.map(|(_, newest)| newest).unwrap_or_default();
        let lacking =
            newest.iter().zip(self.run.reached).map(|(newest, reached)| newest.tally.saturating_sub(reached.tally));
        RecorderStep::Wait(lacking.fold(0, u64::saturating_add))
    }

    /// Whether the agent's answer is late enough to include all of the span.
    fn has_last_heads(&self) -> bool {
        let Some(((time_ns, newest), end_ns)) = self.run.heads.zip(self.end_ns) else { return false };
        let is_behind = newest[Log::Activity as usize].sequence > self.run.reached[Log::Activity as usize].sequence;
        time_ns >= end_ns + if is_behind || !self.run.programs.is_empty() { LEAD_OUT_NS } else { 0 }
    }

    fn has_all(&self, log: Log) -> bool {
        let is_past = |log: Log, delay_ns: i64| {
            self.end_ns.is_some_and(|end_ns| self.run.reached_ns[log as usize] > Some(end_ns + delay_ns))
        };
        let has_head = |(_, newest): (i64, [Position; 2])| {
            self.run.reached[log as usize].sequence >= newest[log as usize].sequence
        };
        let is_idle = self.run.cannot_tell_heads && self.run.programs.is_empty();
        let has_newest_frame = self.has_last_heads() && self.run.heads.is_some_and(has_head);
        let has_passed_end = match log {
            Log::Readings => is_past(log, 0),
            Log::Activity => is_past(log, LEAD_OUT_NS) || is_idle,
        };
        has_newest_frame || has_passed_end
    }

    /// Returns the last wire frames, which mark all that has not come.
    pub fn finish(mut self) -> Result<Vec<Frame>, EncodeError> {
        let (reason, run_id) = (if self.is_connected { NOT_SENT_IN_TIME } else { BOARD_WAS_SILENT }, self.board.run_id);
        let mut frames = Vec::new();
        let incomplete_logs: Vec<_> = Log::ALL.into_iter().filter(|&log| !self.has_all(log)).collect();
        for log in incomplete_logs {
            let newest = self.run.heads.map(|(time_ns, newest)| (time_ns, newest[log as usize]));
            let behind = newest.filter(|(_, newest)| newest.sequence > self.run.reached[log as usize].sequence);
            // An idle log has come as far as the readings have, though its last wire frame may be old.
            let is_idle = log == Log::Readings || self.run.programs.is_empty() && behind.is_none();
            let reached_ns =
                self.run.reached_ns[if is_idle { Log::Readings } else { log } as usize].unwrap_or(0).max(self.from_ns);
            let mark = match self.end_ns {
                Some(end_ns) if reached_ns >= end_ns + if is_idle { 0 } else { USUAL_DELAY_NS } => continue,
                Some(end_ns) => trim::missing_span(run_id, reached_ns.min(end_ns)..=end_ns, &[log], reason)?,
                None => {
                    let span = MissingSpan { run_id, length_ns: None, logs: [true; 2], reason: reason.into() };
                    span.to_frame(reached_ns as u64)?
                }
            };
            frames.extend(self.trim(&mark)?);
            if let Some((time_ns, newest)) = behind {
                let reached = self.run.reached[log as usize];
                let missed = Missed {
                    frames: newest.sequence - reached.sequence,
                    items: newest.tally.saturating_sub(reached.tally),
                };
                frames.extend(self.trim(&missed.to_frame(time_ns as u64)?.stamped(log, 0, newest))?);
            }
        }
        // The agent may have been down at the end, and back by the time that a sleeping laptop asked.
        if let Some(end_ns) = self.end_ns.filter(|end_ns| end_ns - self.sampled_ns > holes::MIN_SILENCE_NS) {
            frames.extend(self.trim(&trim::missing_span(
                run_id,
                self.sampled_ns..=end_ns,
                &[Log::Readings],
                holes::NOT_SAMPLED,
            )?)?);
        }
        frames.extend(self.trimmer.finish()?);
        Ok(frames)
    }
}
