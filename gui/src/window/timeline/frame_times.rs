//! The track of frame times: a bar for each frame, as high as it took. A click opens one.

use std::ops::RangeInclusive;

use egui::{Color32, Rangef};
use tegralens_common::text::duration;
use tegralens_model::store::FrameStatistics;

use super::legend::Entry;
use super::track::Track;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

const BUCKET_POINTS: f32 = 2.0;

/// A spike one pixel wide can be hit from this far.
const REACH_POINTS: f32 = 3.0;

pub(super) struct FrameTimes {
    label: String,
    statistics: Option<FrameStatistics>,
    /// The start and the time of each frame in view.
    visible: Vec<(i64, i64)>,
    /// The ends of the slow frames that are findings.
    slow_ns: Vec<i64>,
}

impl FrameTimes {
    /// Makes the track of the program that the filter names, or else of the one with the most work.
    pub(super) fn new(scene: &Scene<'_>, axis: &Axis) -> Option<Self> {
        let (analysis, only) = (scene.analysis?, scene.focus.filter.program);
        let (program, frames) = analysis.frames().find(|(index, _)| only.is_none_or(|only| only == *index))?;
        let measured = scene.measures.and_then(|measures| measures.frames.iter().find(|it| it.program == program));
        Some(Self {
            label: scene.store.activity().programs()[program].label(),
            statistics: measured.map(|frames| frames.statistics),
            visible: frames.thinned(axis.range_ns(), axis.ns_in(BUCKET_POINTS)),
            slow_ns: analysis.slow_frames().map(|finding| *finding.span_ns.end()).collect(),
        })
    }
}

impl Track for FrameTimes {
    fn absence(&self) -> Option<String> {
        None
    }

    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry> {
        let figure =
            |text: &dyn Fn(FrameStatistics) -> Option<String>| self.statistics.and_then(text).unwrap_or("-".into());
        let rate = figure(&|it| it.rate_hz.map(|rate_hz| format!("{rate_hz:.1} /s")));
        let times = figure(&|it| Some(format!("{}, {}", duration(it.p50_ns as f64), duration(it.p99_ns as f64))));
        let entries =
            [(scene.palette.memory, self.label.clone(), rate), (Color32::TRANSPARENT, "p50, p99".into(), times)];
        entries.map(|(color, label, value)| Entry { color, label, value }).into()
    }

    fn paint(&self, mut canvas: Canvas, axis: &Axis, scene: &Scene<'_>, _: Option<usize>) {
        let (area, palette, range_ns) = (canvas.area, scene.palette, axis.range_ns());
        let is_shown =
            |(start_ns, time_ns): &(i64, i64)| start_ns + time_ns >= *range_ns.start() && start_ns <= range_ns.end();
        let mut bars: Vec<_> = self.visible.iter().copied().filter(is_shown).collect();
        bars.sort_by_key(|(_, time_ns)| *time_ns);
        let Some(&(_, longest_ns)) = bars.last() else { return };
        // A first frame that loads code for seconds must not flatten the rest.
        let top_ns = longest_ns.min(bars[bars.len() * 9 / 10].1.saturating_mul(8)).max(1);
        for (start_ns, time_ns) in bars {
            let x_range = axis.x_from_range(&(start_ns..=start_ns + time_ns), BUCKET_POINTS);
            let x_range = Rangef::new(x_range.min, x_range.max - if x_range.span() > 4.0 { 1.0 } else { 0.0 });
            let height = ((time_ns as f32 / top_ns as f32).min(1.0) * (area.height() - 3.0)).max(1.0);
            let color = if self.slow_ns.contains(&(start_ns + time_ns)) {
                palette.warning
            } else {
                palette.faded(palette.memory, 0.6)
            };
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

    fn frame_at(&self, axis: &Axis, x: f32) -> Option<RangeInclusive<i64>> {
        let span_ns = |&(start_ns, time_ns): &(i64, i64)| start_ns..=start_ns + time_ns;
        let is_near = |frame: &&(i64, i64)| axis.x_from_range(&span_ns(frame), 2.0 * REACH_POINTS).contains(x);
        self.visible.iter().filter(is_near).max_by_key(|(_, time_ns)| *time_ns).map(span_ns)
    }
}

/// Selects a frame, zooms to it, and opens its finding if it is one.
pub(crate) fn open(scene: &mut Scene<'_>, frame_ns: RangeInclusive<i64>) {
    let mut slow = scene.analysis.into_iter().flat_map(|analysis| analysis.slow_frames());
    scene.focus.finding = slow.find(|finding| finding.span_ns.end() == frame_ns.end()).cloned();
    (*scene.view, scene.focus.picked) = (crate::window::scene::axis::View::fitting(&frame_ns), None);
    scene.focus.span_ns = Some(frame_ns);
}
