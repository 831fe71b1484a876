//! Tells which streams and threads work on the same frames.
//!
//! They do if they take turns at the same work, or if one's frames follow or lie within the other's, as the stages of a
//! pipeline do. Two cameras do neither, even with the same model at the same rate.

use super::beat::{self, UnseenWaits};
use crate::analysis::loops::{Usual, interval_ns, median_and_spread, sample_pairs, wait_ns};
use crate::store::loops::{Contents, FrameRecord, LoopPart, Origin, sampled};

/// Frames with this share of their kernels in common do the same work.
const SAME_WORK: f64 = 0.8;

/// A thread that is woken starts its work within this time.
const HANDOVER_NS: i64 = 1_000_000;

const MIN_FRAMES: usize = 4;
const SAMPLED_PAIRS: usize = 256;

/// The parts of one loop, and its frames.
pub(super) struct JoinedParts {
    /// The first one gives the frames their start.
    pub(super) parts: Vec<usize>,
    pub(super) frames: Vec<FrameRecord>,
    usual: Usual,
    contents: Contents,
    /// The name of its ranges, if it is marked.
    name: Option<u64>,
    /// Whether each of its parts has time to spare between its frames.
    each_part_rests: bool,
}

pub(super) fn join(parts: &[LoopPart]) -> Vec<JoinedParts> {
    let single = |(index, part): (usize, &LoopPart)| {
        let frames = part.frames.to_vec();
        let usual = Usual::of(&frames);
        JoinedParts {
            parts: vec![index],
            frames,
            usual,
            contents: part.contents.clone(),
            name: if let Origin::Marks { name, .. } = part.origin { Some(name) } else { None },
            each_part_rests: usual.time_ns < usual.interval_ns / 20 * 19,
        }
    };
    let mut groups: Vec<Vec<JoinedParts>> = Vec::new();
    for part in parts.iter().enumerate().map(single).filter(|part| !part.frames.is_empty()) {
        match groups.iter_mut().find(|group| group[0].does_the_same_as(&part)) {
            Some(group) => group.push(part),
            None => groups.push(vec![part]),
        }
    }
    let all = groups.into_iter().flat_map(join_turns);
    let (mut loops, copies): (Vec<_>, Vec<_>) = all.partition(|it| it.name.is_some() || !it.only_copies_one_way());
    // Marks say where a frame begins. Else the first stage is the one that ran first.
    loops.sort_by_key(|it| (it.name.is_none(), it.frames[0].start_ns));
    while let Some((leader, follower, relation)) = next_stage(&loops) {
        let follower_parts = loops.remove(follower);
        loops[leader - usize::from(follower < leader)].absorb(follower_parts, relation);
    }
    for copies in copies {
        let relation = if copies.contents.uploads { Relation::Before } else { Relation::After };
        let distances_ns = loops.iter_mut().filter_map(|it| Some((it.distance_to_copies_ns(&copies, relation)?, it)));
        if let Some((_, nearest)) = distances_ns.min_by_key(|(distance_ns, _)| *distance_ns) {
            nearest.absorb(copies, relation);
        }
    }
    loops.retain(|it| it.name.is_some() || it.contents.has_kernels);
    loops
}

/// Joins parts with the same work if they take turns, and those of which one takes over from the other.
fn join_turns(mut group: Vec<JoinedParts>) -> Vec<JoinedParts> {
    if group.len() == 1 {
        return group;
    }
    let mut frames: Vec<_> = group.iter().flat_map(|part| &part.frames).copied().collect();
    frames.sort_by_key(|frame| frame.start_ns);
    let take_turns = take_turns(&group, &frames);
    group.sort_by_key(|part| part.frames[0].start_ns);
    let mut joined: Vec<JoinedParts> = Vec::new();
    for part in group {
        let has_ended = |it: &&mut JoinedParts| it.frames[it.frames.len() - 1].start_ns < part.frames[0].start_ns;
        match joined.iter_mut().find(|it| take_turns || has_ended(it)) {
            Some(earlier) => {
                earlier.parts.extend(part.parts);
                earlier.frames.extend(part.frames);
                earlier.each_part_rests &= part.each_part_rests;
            }
            None => joined.push(part),
        }
    }
    if take_turns {
        // Each stream noted a hole at its own next frame, but it lies only before the first of those.
        let streams = joined[0].parts.len();
        for index in (1..frames.len()).rev() {
            if frames[index.saturating_sub(streams - 1)..index].iter().any(|it| it.has(FrameRecord::FOLLOWS_HOLE)) {
                frames[index].flags &= !FrameRecord::FOLLOWS_HOLE;
            }
        }
        joined[0].frames = frames;
    }
    joined.iter_mut().for_each(|it| it.usual = Usual::of(&it.frames));
    joined
}

fn take_turns(group: &[JoinedParts], together: &[FrameRecord]) -> bool {
    let share = |holds: &dyn Fn(&[FrameRecord]) -> bool| {
        let pairs = sample_pairs(together);
        let count = pairs.len().max(1);
        pairs.filter(|pair| holds(pair)).count() as f64 / count as f64
    };
    let usual_ns = Usual::of(together).interval_ns;
    let unseen = group[0].unseen_waits();
    let keeps_beat = |frames: &[FrameRecord]| beat::find(frames, unseen, None).first().map(|beat| beat.period_ns);
    let mean_ns = (together[together.len() - 1].start_ns - together[0].start_ns) as f64 / together.len() as f64;
    if share(&|pair| interval_ns(pair).abs_diff(usual_ns) <= usual_ns as u64 / 12) >= 0.85
        || keeps_beat(together).is_some_and(|period_ns| (period_ns / mean_ns - 1.0).abs() < 0.05)
    {
        return true;
    }
    // Without beats, they are a pool of workers if there are many, or if one works at a time.
    (group.len() > 4 || share(&|pair| wait_ns(pair) < 0) < 0.2)
        && group.iter().all(|it| keeps_beat(&it.frames).is_none())
}

/// Where a part's frames lie from those of the loop that it belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Before,
    Within,
    After,
}

/// Finds a part that is a stage of another. Returns the indexes of the leader and of the follower.
fn next_stage(loops: &[JoinedParts]) -> Option<(usize, usize, Relation)> {
    let pairs = || (0..loops.len()).flat_map(|earlier| (earlier + 1..loops.len()).map(move |later| (earlier, later)));
    let mut both_ways = pairs().chain(pairs().map(|(earlier, later)| (later, earlier)));
    both_ways.find_map(|(leader, follower)| Some((leader, follower, loops[leader].relation_of(&loops[follower])?)))
}

impl JoinedParts {
    pub(super) fn unseen_waits(&self) -> UnseenWaits {
        UnseenWaits { within_range: self.name.is_some(), in_each_stage: self.each_part_rests }
    }

    fn does_the_same_as(&self, other: &Self) -> bool {
        self.name == other.name && (self.name.is_some() || self.contents.likeness(&other.contents) >= SAME_WORK)
    }

    fn only_copies_one_way(&self) -> bool {
        !self.contents.has_kernels && self.contents.uploads != self.contents.downloads
    }

    /// Whether it takes its input from the host and gives its result back.
    fn is_whole(&self) -> bool {
        self.contents.uploads && self.contents.downloads && self.contents.has_kernels
    }

    /// Returns the index of the frame that `other` belongs to, if it has that relation to this loop.
    fn index_for(&self, other: &FrameRecord, relation: Relation) -> Option<usize> {
        match relation {
            Relation::Before => Some(self.frames.partition_point(|it| it.start_ns < other.start_ns)),
            Relation::Within => self.frames.partition_point(|it| it.start_ns <= other.start_ns).checked_sub(1),
            Relation::After => self.frames.partition_point(|it| it.end_ns <= other.start_ns).checked_sub(1),
        }
        .filter(|index| *index < self.frames.len())
    }

    /// Returns some of `other`'s frames, each after the frame of this loop that it would belong to.
    fn pairs<'a>(&'a self, other: &'a Self, relation: Relation) -> Vec<[FrameRecord; 2]> {
        let pair = |frame: &FrameRecord| Some([self.frames[self.index_for(frame, relation)?], *frame]);
        sampled(other.frames.len(), SAMPLED_PAIRS).map(|index| &other.frames[index]).filter_map(pair).collect()
    }

    fn relation_of(&self, other: &Self) -> Option<Relation> {
        let ratio = other.frames.len() as f64 / self.frames.len() as f64;
        let is_marked_apart = self.name.is_some() && other.name.is_some() && self.is_whole() && other.is_whole();
        let is_led_by_marks = self.name.is_some() || other.name.is_none();
        if self.frames.len().min(other.frames.len()) < MIN_FRAMES || ratio < 0.45 || !is_led_by_marks {
            return None;
        }
        let period_ns = self.usual.interval_ns;
        let is_one_to_one = (ratio - 1.0).abs() <= 0.03 + 1.0 / self.frames.len() as f64;
        let is_same_work = self.does_the_same_as(other);
        let is_apart = is_same_work || self.is_whole() && other.is_whole();
        if !is_apart && (is_one_to_one || ratio > 1.9) && self.holds(other, period_ns, is_one_to_one) {
            return Some(Relation::Within);
        }
        // A faster loop that runs all the time has a frame soon after anything.
        let runs_throughout = ratio > 1.5 && ratio * other.usual.interval_ns as f64 >= 0.7 * period_ns as f64;
        let is_own_loop = runs_throughout || is_same_work && is_marked_apart;
        let follows = !is_own_loop && self.is_followed_by(other, period_ns, is_one_to_one);
        follows.then_some(Relation::After)
    }

    /// Whether `other`'s frames start within this loop's, and always at about the same point.
    fn holds(&self, other: &Self, period_ns: i64, is_one_to_one: bool) -> bool {
        let pairs = self.pairs(other, Relation::Within);
        let inside = pairs.iter().filter(|pair| wait_ns(&pair[..]) < 0).count();
        let offsets_ns: Vec<_> = pairs.iter().map(|pair| interval_ns(pair)).collect();
        let is_locked = median_and_spread(&offsets_ns).is_some_and(|(_, spread_ns)| spread_ns * 8 <= period_ns);
        // A loop that never rests holds anything.
        let rests = self.usual.time_ns * 5 < period_ns * 4;
        pairs.len() >= MIN_FRAMES && inside * 10 >= pairs.len() * 9 && (rests || is_one_to_one && is_locked)
    }

    /// Whether `other`'s frames start when this loop's end, and not by a clock of their own.
    fn is_followed_by(&self, other: &Self, period_ns: i64, is_one_to_one: bool) -> bool {
        let mut pairs = self.pairs(other, Relation::After);
        if !is_one_to_one {
            // A stage may run for each detection, and then only its first frame follows the leader's at once.
            let is_first = |[own, theirs]: &[FrameRecord; 2]| {
                let earlier = &other.frames[..other.frames.partition_point(|it| it.start_ns < theirs.start_ns)];
                earlier.last().is_none_or(|earlier| earlier.start_ns < own.end_ns)
            };
            pairs.retain(is_first);
        }
        let [waits_ns, offsets_ns] = [wait_ns, interval_ns].map(|of| Vec::from_iter(pairs.iter().map(|pair| of(pair))));
        let Some(((wait_ns, wait_spread_ns), (_, offset_spread_ns))) =
            median_and_spread(&waits_ns).zip(median_and_spread(&offsets_ns)).filter(|_| pairs.len() >= MIN_FRAMES)
        else {
            return false;
        };
        let prompt = waits_ns.iter().filter(|wait_ns| **wait_ns <= HANDOVER_NS.max(period_ns / 20).min(period_ns / 4));
        let is_prompt = prompt.count() * 10 >= waits_ns.len() * 7;
        let is_whole = self.is_whole() && other.is_whole();
        let is_locked = is_one_to_one && wait_ns < period_ns && wait_spread_ns * 8 <= period_ns;
        let (own, theirs) = (&self.contents, &other.contents);
        let completes = own.uploads && !own.downloads && theirs.downloads && !theirs.uploads;
        is_prompt && (!is_whole || wait_spread_ns <= offset_spread_ns)
            || is_locked && (completes || wait_spread_ns * 2 < offset_spread_ns)
    }

    /// Returns how far a stream of copies usually lies from this loop's frames, if it is always near.
    fn distance_to_copies_ns(&self, copies: &Self, relation: Relation) -> Option<i64> {
        let distance_ns = |[own, theirs]: &[FrameRecord; 2]| match relation {
            Relation::Before => own.start_ns - theirs.start_ns,
            _ => theirs.start_ns - own.end_ns,
        };
        let distances_ns: Vec<_> = self.pairs(copies, relation).iter().map(distance_ns).collect();
        let period_ns = self.usual.interval_ns;
        let (distance_ns, spread_ns) = median_and_spread(&distances_ns)?;
        let is_near = distance_ns <= period_ns && (spread_ns * 8 <= period_ns || distance_ns * 4 <= period_ns);
        (is_near && copies.frames.len() * 10 >= self.frames.len() * 9).then_some(distance_ns)
    }

    /// Adds another part's work to the frames that it belongs to.
    fn absorb(&mut self, other: Self, relation: Relation) {
        let mut indexes: Vec<_> = other.frames.iter().map(|frame| self.index_for(frame, relation)).collect();
        let is_one_to_one = other.frames.len().abs_diff(self.frames.len()) <= 1 + self.frames.len() / 32;
        if is_one_to_one && relation != Relation::Before {
            // A stage that has fallen behind works its queue off in order.
            for later in (1..indexes.len()).rev().filter(|&later| !other.frames[later].has(FrameRecord::FOLLOWS_HOLE)) {
                let before_later = indexes[later].map_or(Some(usize::MAX), |index| index.checked_sub(1));
                indexes[later - 1] = indexes[later - 1].min(before_later);
            }
        }
        // Copies that come long before a frame load something else.
        let reach_ns = self.usual.interval_ns;
        let own_starts_ns: Vec<_> = self.frames.iter().map(|frame| frame.start_ns).collect();
        for (theirs, index) in other.frames.iter().zip(indexes).filter_map(|(frame, index)| Some((frame, index?))) {
            let own = &mut self.frames[index];
            if relation == Relation::Before && own_starts_ns[index] - theirs.start_ns > reach_ns {
                continue;
            }
            if relation == Relation::Before && self.name.is_none() {
                own.start_ns = own.start_ns.min(theirs.start_ns);
            } else if self.name.is_none() || other.name.is_some() {
                own.end_ns = own.end_ns.max(theirs.end_ns);
            }
            (own.busy_ns, own.shape) = (own.busy_ns + theirs.busy_ns, own.shape.wrapping_add(theirs.shape));
            own.flags |= theirs.flags & FrameRecord::TRAINS;
        }
        self.usual = Usual::of(&self.frames);
        self.parts.extend(other.parts);
        self.each_part_rests &= other.each_part_rests;
        self.contents.has_kernels |= other.contents.has_kernels;
        self.contents.uploads |= other.contents.uploads;
        self.contents.downloads |= other.contents.downloads;
    }
}
