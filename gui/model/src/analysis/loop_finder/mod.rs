//! Joins the frames that the store has cut into loops, finds each loop's beat, and judges its frames.
//!
//! All of this looks at the whole run, which the store cannot while kernels arrive.

mod beat;
mod delays;
mod excuses;
mod free_running;
mod joining;
mod language_model;
mod missed_beats;
mod notes;

use std::cmp::Reverse;

use tegralens_common::text::without_numbers;

use self::joining::JoinedParts;
use super::evidence::{Evidence, TracedProgram};
use super::loops::{Loop, Usual, blocks_of};
use super::units::SECOND_NS;
use crate::store::loops::{FrameSource, Origin};

/// A loop has started up once this many frames in a row are on time.
const STEADY_FRAMES: usize = 4;

/// Finds the loops of all programs, each program's busiest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Loop> {
    evidence.programs.iter().flat_map(|program| of_program(evidence, program)).collect()
}

fn of_program(evidence: &Evidence, program: &TracedProgram) -> Vec<Loop> {
    let joined = joining::join(program.loop_detector.parts());
    let (of_model, others) = language_model::take_loop(evidence, program, joined);
    let all = of_model.map(|it| (it, true)).into_iter().chain(others.into_iter().map(|it| (it, false)));
    let mut loops: Vec<_> = all.map(|(joined, generates)| Loop::new(evidence, program, joined, generates)).collect();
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
    fn new(evidence: &Evidence, program: &TracedProgram, joined: JoinedParts, generates_tokens: bool) -> Self {
        let (unseen_waits, JoinedParts { parts, mut frames, .. }) = (joined.unseen_waits(), joined);
        let all = program.loop_detector.parts();
        let main = &all[parts[0]];
        let (source, range) = match main.source {
            _ if generates_tokens => ("steps", None),
            FrameSource::Range { totals, number, .. } => {
                let name = &evidence.names[totals as usize].label.full;
                // Cameras may be told apart by a number that the totals have folded, as in `frame 0` and `frame 1`.
                let name = match number {
                    Some(number) => name.replacen('#', &number.to_string(), 1),
                    None if name.contains('#') => name.clone(),
                    None => without_numbers(name),
                };
                ("nvtx", Some(name))
            }
            _ if parts.iter().any(|&part| all[part].source == FrameSource::Graph) => ("graph", None),
            _ => ("sequence", None),
        };
        let mut streams: Vec<_> = parts.iter().flat_map(|&part| &all[part].streams).copied().collect();
        streams.sort_unstable();
        streams.dedup();

        let mut beats =
            if generates_tokens { Vec::new() } else { beat::find(&frames, unseen_waits, evidence.deadline_ns) };
        if beats.is_empty() {
            free_running::drop_evaluation(&mut frames);
        }
        let usual = Usual::of(&frames);
        let serves_requests = generates_tokens || excuses::serves_requests(&frames, usual, !beats.is_empty());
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
            blocks: blocks_of(&frames),
            frames,
            startup,
            usual,
            serves_requests,
            generates_tokens,
            delays: Vec::new(),
            forgotten: if generates_tokens { 0 } else { main.frames.forgotten },
            parts,
            beats,
        }
    }

    /// Whether it is only a brief repetition beside the program's real loops, as loading, autotuning and warming up
    /// have.
    fn is_incidental(&self, program: &TracedProgram, loops: &[Self]) -> bool {
        let is_named =
            self.parts(&program.loop_detector).any(|it| matches!(it.source, FrameSource::Range { is_named: true, .. }));
        if is_named {
            return self.frames.len() < 4 && loops.iter().any(|other| other.frames.len() > 20 * self.frames.len());
        }
        if self.generates_tokens || self.has_beat() && self.lasts() {
            return false;
        }
        let executions = |it: &Self| {
            it.parts(&program.loop_detector).flat_map(|part| part.work.values()).map(|it| it.count).sum::<u64>()
        };
        let outweighs = |other: &Self| {
            let shares_streams = other.streams.iter().any(|stream| self.streams.contains(stream));
            let is_marked = other.parts(&program.loop_detector).any(|part| matches!(part.origin, Origin::Marks { .. }));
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
}
