//! A loop's track of frame times: a bar for each frame, as high as it took. A click opens one.

use std::ops::RangeInclusive;

use egui::{Color32, Rangef};
use tegralens_common::text::{duration, grouped, printable};
use tegralens_model::analysis::{FrameStatistics, Loop};
use tegralens_model::clock::length_ns;

use super::legend::Entry;
use super::track::Track;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

const BUCKET_POINTS: f32 = 2.0;

/// A spike one pixel wide can be hit from this far.
const REACH_POINTS: f32 = 3.0;

/// More would leave the lanes no room. The filter chooses another program's.
const MAX_TRACKS: usize = 4;
const MAX_PHASES: usize = 8;

pub(super) struct FrameTimes {
    title: Option<String>,
    program: String,
    statistics: Option<FrameStatistics>,
    has_beat: bool,
    /// The frames in view.
    frames_ns: Vec<RangeInclusive<i64>>,
    /// The slow frames, late starts and freezes in view.
    faults_ns: Vec<RangeInclusive<i64>>,
}

impl FrameTimes {
    /// Makes a track for each loop of the programs that pass the filter, the busiest first. Loops that are phases of
    /// one program share a track.
    pub(super) fn of_loops(scene: &Scene<'_>, axis: &Axis) -> Vec<Self> {
        let loops = scene.analysis.map_or(&[][..], |it| it.loops());
        let mut tracks: Vec<Vec<&Loop>> = Vec::new();
        for of in loops.iter().filter(|of| scene.focus.filter.admits_program(of.program)) {
            let has_room = tracks.len() < MAX_TRACKS;
            let is_other_phase = |other: &&Loop| other.program == of.program && !other.runs_beside(of);
            match tracks.iter_mut().find(|phases| phases.len() < MAX_PHASES && phases.iter().all(is_other_phase)) {
                Some(phases) => phases.push(of),
                None => tracks.extend(has_room.then(|| vec![&**of])),
            }
        }
        tracks.iter().map(|phases| Self::new(scene, axis, phases)).collect()
    }

    /// The legend is that of the phase with the most frames in the selection, or else in view.
    fn new(scene: &Scene<'_>, axis: &Axis, phases: &[&Loop]) -> Self {
        let (range_ns, bucket_ns) = (axis.range_ns(), axis.ns_in(BUCKET_POINTS));
        let chosen_ns = scene.focus.span_ns.as_ref().unwrap_or(&range_ns);
        let of = phases.iter().rev().max_by_key(|of| of.indexes_within(chosen_ns).len()).unwrap_or(&phases[0]);
        let mut measured = scene.measures.into_iter().flat_map(|measures| &measures.frames);
        let measured = measured.find(|it| (it.of.program, it.of.number) == (of.program, of.number));
        let mut loops = scene.analysis.into_iter().flat_map(|analysis| analysis.loops());
        let is_one_of_several = loops.any(|other| other.program == of.program && other.number != of.number);
        let mut faults_ns: Vec<_> = phases.iter().flat_map(|of| of.faults(&range_ns, bucket_ns)).collect();
        faults_ns.sort_by_key(|fault_ns| *fault_ns.start());
        Self {
            title: is_one_of_several.then(|| match &of.range {
                Some(range) => format!("Frame time, {}", printable(range)),
                None => format!("Frame time, loop {}", of.number),
            }),
            program: scene.store.activity().programs()[of.program].label(),
            statistics: measured.map(|frames| frames.statistics),
            has_beat: of.has_beat(),
            frames_ns: phases.iter().flat_map(|of| of.thinned(range_ns.clone(), bucket_ns)).collect(),
            faults_ns,
        }
    }
}

impl Track for FrameTimes {
    fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    fn absence(&self) -> Option<String> {
        None
    }

    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry> {
        let figure =
            |text: &dyn Fn(FrameStatistics) -> Option<String>| self.statistics.and_then(text).unwrap_or("-".into());
        let rate = figure(&|it| it.rate_hz.map(|rate_hz| format!("{rate_hz:.1} fps")));
        let times = figure(&|it| Some(format!("{}, {}", duration(it.p50_ns as f64), duration(it.p99_ns as f64))));
        let beat = figure(&|it| Some(format!("{} at {:.0} Hz", grouped(it.dropped?), it.beat_hz?)));
        let entries =
            [(scene.palette.memory, self.program.clone(), rate), (Color32::TRANSPARENT, "p50, p99".into(), times)];
        let beat = self.has_beat.then(|| (Color32::TRANSPARENT, "Dropped".into(), beat));
        entries.into_iter().chain(beat).map(|(color, label, value)| Entry { color, label, value }).collect()
    }

    fn paint(&self, mut canvas: Canvas, axis: &Axis, scene: &Scene<'_>, _: Option<usize>) {
        let (area, palette, range_ns) = (canvas.area, scene.palette, axis.range_ns());
        for fault_ns in &self.faults_ns {
            canvas.fill(
                axis.x_from_range(fault_ns, BUCKET_POINTS),
                area.y_range(),
                palette.faded(palette.warning_fill, 0.25),
            );
        }
        let mut bars: Vec<_> = self.frames_ns.iter().filter(|frame_ns| frame_ns.end() >= range_ns.start()).collect();
        bars.sort_by_key(|frame_ns| length_ns(frame_ns));
        let Some(longest_ns) = bars.last().map(|frame_ns| length_ns(frame_ns)) else { return drop(canvas.finish()) };
        // A first frame that loads code for seconds must not flatten the rest.
        let top_ns = longest_ns.min(length_ns(bars[bars.len() * 9 / 10]).saturating_mul(8)).max(1);
        for frame_ns in bars {
            let x_range = axis.x_from_range(frame_ns, BUCKET_POINTS);
            let x_range = Rangef::new(x_range.min, x_range.max - if x_range.span() > 4.0 { 1.0 } else { 0.0 });
            let height = ((length_ns(frame_ns) as f32 / top_ns as f32).min(1.0) * (area.height() - 3.0)).max(1.0);
            let is_slow = self.faults_ns.binary_search_by_key(frame_ns.start(), |fault_ns| *fault_ns.start()).is_ok();
            let color = if is_slow { palette.warning_fill } else { palette.faded(palette.memory, 0.6) };
            canvas.fill(x_range, Rangef::new(area.bottom() - height, area.bottom()), color);
        }
        let painter = canvas.finish();
        let galley = widgets::line(&painter, area.width(), &duration(top_ns as f64), theme::SMALL, palette.weak);
        let at = area.left_top() + egui::vec2(4.0, 2.0);
        painter.rect_filled(
            egui::Rect::from_min_size(at, galley.size()).expand(1.0),
            2,
            palette.track.gamma_multiply(0.8),
        );
        painter.galley(at, galley, palette.weak);
    }

    fn span_at(&self, axis: &Axis, x: f32) -> Option<(String, RangeInclusive<i64>)> {
        let is_near = |frame_ns: &&RangeInclusive<i64>| axis.x_from_range(frame_ns, 2.0 * REACH_POINTS).contains(x);
        let frame_ns = self.frames_ns.iter().filter(is_near).max_by_key(|frame_ns| length_ns(frame_ns))?;
        Some((format!("A frame of {}", widgets::length(length_ns(frame_ns))), frame_ns.clone()))
    }
}
