//! Joins the frames that the store has cut into loops, finds each loop's beat, and judges its frames.
//!
//! All of this looks at the whole run, which the store cannot while kernels arrive.

mod beat;
mod delays;
mod excuses;
mod free_running;
mod joining;
mod missed_beats;
mod notes;
mod patterns;
mod statistics;

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use tegralens_common::text::{cut, printable, without_numbers};

use self::beat::Beat;
use self::joining::JoinedParts;
use super::evidence::{Evidence, TracedProgram};
use super::units::SECOND_NS;
use crate::store::loops::{FrameRecord, FrameSource, LoopPart, Origin, median, sampled};

pub(crate) use self::delays::{Delay, DelayKind};
pub(crate) use self::patterns::{describe_pattern, evenly_spaced};
pub use self::statistics::FrameStatistics;

/// A median of this many frames is as good as that of all.
const SAMPLED_FRAMES: usize = 4096;

/// The figures of a loop's median frame.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usual {
    pub(crate) time_ns: i64,
    pub(crate) interval_ns: i64,
    pub(crate) busy_ns: i64,
}

impl Usual {
    pub(crate) fn of(frames: &[FrameRecord]) -> Self {
        Self {
            time_ns: median(sample(frames).map(FrameRecord::time_ns)).unwrap_or(0),
            interval_ns: median(sample_pairs(frames).map(interval_ns)).unwrap_or(0),
            busy_ns: median(sample(frames).map(|frame| frame.busy_ns as i64)).unwrap_or(0),
        }
    }
}

/// Returns some frames from all over a loop.
fn sample(frames: &[FrameRecord]) -> impl ExactSizeIterator<Item = &FrameRecord> {
    sampled(frames.len(), SAMPLED_FRAMES).map(|index| &frames[index])
}

/// Returns some pairs of frames that follow each other.
fn sample_pairs(frames: &[FrameRecord]) -> impl ExactSizeIterator<Item = &[FrameRecord]> {
    sampled(frames.len().saturating_sub(1), SAMPLED_FRAMES).map(|index| &frames[index..index + 2])
}

/// The time from one frame's start to that of the next.
fn interval_ns(pair: &[FrameRecord]) -> i64 {
    pair[1].start_ns - pair[0].start_ns
}

/// The time from one frame's end to the start of the next. It is negative where they overlap.
fn wait_ns(pair: &[FrameRecord]) -> i64 {
    pair[1].start_ns - pair[0].end_ns
}

/// Returns the median of some values, and the median of their distances from it.
fn median_and_spread(values: &[i64]) -> Option<(i64, i64)> {
    let middle = median(values.iter().copied())?;
    Some((middle, median(values.iter().map(|value| (value - middle).abs()))?))
}

/// Work that repeats, on one stream or several.
#[derive(Debug)]
pub struct Loop {
    /// An index into [`Activity::programs`](crate::store::Activity::programs).
    pub program: usize,
    /// Its number within its program. The busiest is 0.
    pub number: usize,
    /// What to call it: the program, and its number if the program has several. It is safe to print.
    pub label: String,
    /// The streams that it runs on.
    pub streams: Vec<u32>,
    /// Where the frames come from: `nvtx`, `graph` or `sequence`.
    pub source: &'static str,
    /// The name of the NVTX range, with `#` for a number that changes.
    pub range: Option<String>,
    /// Sentences on its start-up and on what it does by design, safe to print.
    pub notes: Vec<String>,
    /// There is at least one, and they are in order of start.
    pub(crate) frames: Vec<FrameRecord>,
    /// How many of the first frames are its start-up. At least one frame is not.
    pub(crate) startup: usize,
    pub(crate) usual: Usual,
    /// Whether it waits for requests, so that no pause is a fault.
    pub(crate) serves_requests: bool,
    /// The frames that were late, in order.
    pub(crate) delays: Vec<Delay>,
    /// The indexes of its parts among the program's.
    parts: Vec<usize>,
    /// How many of its oldest frames have left memory.
    forgotten: u64,
    /// Its beat and each change of that, or nothing if it runs free.
    beats: Vec<Beat>,
    /// The index of the longest frame in each block, which plots use.
    longest_in_blocks: Vec<usize>,
}

/// Finds the loops of all programs, each program's busiest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Loop> {
    evidence.programs.iter().flat_map(|program| of_program(evidence, program)).collect()
}

fn of_program(evidence: &Evidence, program: &TracedProgram) -> Vec<Loop> {
    let joined = joining::join(program.loop_detector.parts());
    let mut loops: Vec<_> = joined.into_iter().map(|joined| Loop::new(evidence, program, joined)).collect();
    let judged: Vec<_> = loops.iter().map(|it| delays::find(evidence, program, it, &loops)).collect();
    for (it, delays) in loops.iter_mut().zip(judged) {
        it.delays = delays;
        it.notes = notes::of(it);
    }
    let is_incidental: Vec<_> = loops.iter().map(|it| it.is_incidental(program, &loops)).collect();
    let mut loops: Vec<_> = loops.into_iter().zip(is_incidental).filter(|(_, is)| !is).map(|(it, _)| it).collect();
    loops.sort_by_cached_key(|it| (Reverse(it.busy_ns() as i64), it.frames[0].start_ns));
    let has_several = loops.len() > 1;
    for (number, it) in loops.iter_mut().enumerate() {
        it.number = number;
        if has_several {
            it.label = format!("{}, loop {number}", program.label);
        }
    }
    loops
}

impl Loop {
    fn new(evidence: &Evidence, program: &TracedProgram, joined: JoinedParts) -> Self {
        let (unseen_waits, JoinedParts { parts, mut frames, .. }) = (joined.unseen_waits(), joined);
        let all = program.loop_detector.parts();
        let main = &all[parts[0]];
        let (source, range) = match main.source {
            FrameSource::Range { totals, has_numbers, .. } => {
                let name = &evidence.names[totals as usize].label.full;
                ("nvtx", Some(if has_numbers { without_numbers(name) } else { name.clone() }))
            }
            _ if parts.iter().any(|&part| all[part].source == FrameSource::Graph) => ("graph", None),
            _ => ("sequence", None),
        };
        let mut streams: Vec<_> = parts.iter().flat_map(|&part| &all[part].streams).copied().collect();
        streams.sort_unstable();
        streams.dedup();

        let mut beats = beat::find(&frames, unseen_waits, evidence.deadline_ns);
        if beats.is_empty() {
            free_running::drop_evaluation(&mut frames);
        }
        let usual = Usual::of(&frames);
        let serves_requests = excuses::serves_requests(&frames, usual, !beats.is_empty());
        let startup = match beats.first() {
            Some(beat) => missed_beats::startup(&frames, beat, usual),
            None => free_running::startup(&frames, usual, serves_requests),
        };
        beats.iter_mut().for_each(|beat| beat.first = beat.first.max(startup));
        beats.first_mut().into_iter().for_each(|beat| beat.first = startup);
        Self {
            program: program.index,
            number: 0,
            label: program.label.clone(),
            streams,
            source,
            range,
            notes: Vec::new(),
            longest_in_blocks: statistics::longest_in_blocks(&frames),
            frames,
            startup,
            usual,
            serves_requests,
            delays: Vec::new(),
            forgotten: main.frames.forgotten,
            parts,
            beats,
        }
    }

    /// Whether it is only a brief repetition beside the program's real loops, as loading, autotuning and warming up
    /// have.
    fn is_incidental(&self, program: &TracedProgram, loops: &[Self]) -> bool {
        let is_named = self.parts(program).any(|it| matches!(it.source, FrameSource::Range { is_named: true, .. }));
        if is_named {
            return self.frames.len() < 4 && loops.iter().any(|other| other.frames.len() > 20 * self.frames.len());
        }
        if self.has_beat() && self.lasts() {
            return false;
        }
        let executions =
            |it: &Self| it.parts(program).flat_map(|part| part.work.values()).map(|it| it.count).sum::<u64>();
        let outweighs = |other: &Self| {
            let shares_streams = other.streams.iter().any(|stream| self.streams.contains(stream));
            let is_marked = other.parts(program).any(|part| matches!(part.origin, Origin::Marks { .. }));
            let is_before = self.span_ns().end() <= &other.steady()[0].start_ns;
            let factor = if shares_streams && (is_before || is_marked && self.range.is_none()) { 2 } else { 20 };
            let has_more = executions(other) > factor * executions(self);
            has_more && (shares_streams || self.frames.len() < 20) || is_before && self.frames.len() < 4
        };
        loops.iter().any(|other| !std::ptr::eq(other, self) && outweighs(other))
    }

    /// Whether it runs for more than a moment.
    fn lasts(&self) -> bool {
        self.span_ns().end() - self.steady()[0].start_ns > SECOND_NS
    }

    pub(crate) fn parts<'a>(&'a self, program: &'a TracedProgram) -> impl Iterator<Item = &'a LoopPart> {
        self.parts.iter().map(|&part| &program.loop_detector.parts()[part])
    }

    /// Its frames after the start-up.
    pub(crate) fn steady(&self) -> &[FrameRecord] {
        &self.frames[self.startup..]
    }

    pub(crate) fn span_ns(&self) -> RangeInclusive<i64> {
        self.frames[0].start_ns..=self.frames[self.frames.len() - 1].end_ns
    }

    pub(crate) fn busy_ns(&self) -> f64 {
        self.frames.iter().map(|frame| f64::from(frame.busy_ns)).sum()
    }

    /// The number of the frame at an index, counted from 1.
    pub(crate) fn frame_number(&self, index: usize) -> u64 {
        self.forgotten + index as u64 + 1
    }

    /// The indexes of the frames that start in a span.
    pub fn indexes_within(&self, range_ns: &RangeInclusive<i64>) -> std::ops::Range<usize> {
        let from = self.frames.partition_point(|frame| frame.start_ns < *range_ns.start());
        from..from + self.frames[from..].partition_point(|frame| frame.start_ns <= *range_ns.end())
    }

    /// Whether the two loops run at the same time, and not one after the other.
    pub fn runs_beside(&self, other: &Self) -> bool {
        let [rarer, commoner] = if self.frames.len() < other.frames.len() { [self, other] } else { [other, self] };
        let reach_ns = commoner.usual.interval_ns.saturating_mul(2);
        let is_accompanied = |index: &usize| {
            let start_ns = rarer.frames[*index].start_ns;
            let sides_ns = [start_ns.saturating_sub(reach_ns)..=start_ns, start_ns..=start_ns.saturating_add(reach_ns)];
            sides_ns.iter().all(|side_ns| !commoner.indexes_within(side_ns).is_empty())
        };
        sampled(rarer.frames.len(), 16).any(|index| is_accompanied(&index))
    }

    /// Whether it starts its frames at a fixed rate.
    pub fn has_beat(&self) -> bool {
        !self.beats.is_empty()
    }

    /// The period of the beat at a frame, if it keeps one.
    pub(crate) fn period_ns(&self, index: usize) -> Option<f64> {
        self.beats.iter().rfind(|beat| beat.first <= index).or(self.beats.first()).map(|beat| beat.period_ns)
    }

    /// Where the frames come from, in words that are safe to print.
    pub fn origin(&self) -> String {
        match (&self.range, self.source) {
            (Some(range), _) => format!("the NVTX range \"{}\"", printable(cut(range, 80))),
            (None, "graph") => "its graph launches".to_owned(),
            (None, _) => "its repeating sequence of kernels".to_owned(),
        }
    }
}
