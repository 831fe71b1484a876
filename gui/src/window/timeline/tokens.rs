//! A language model's track: its rate while it decodes, above a span for each request. A click opens one.

use std::ops::RangeInclusive;

use egui::{Color32, Rangef};
use tegralens_common::text::{duration, quantity};
use tegralens_model::analysis::Requests;
use tegralens_protocol::metric::PER_SECOND;

use super::legend::Entry;
use super::plot::{Curve, CurveStyle, Plot};
use super::track::Track;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::widgets;
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

const MAX_TRACKS: usize = 2;
const STRIP_HEIGHT: f32 = 7.0;
const LEAST_WIDTH_POINTS: f32 = 2.0;

pub(super) struct TokenRate<'a> {
    requests: &'a Requests,
    plot: Plot<'a>,
}

impl<'a> TokenRate<'a> {
    /// Makes a track for each language model that passes the filter.
    pub(super) fn of_programs(scene: &Scene<'a>) -> impl Iterator<Item = Self> {
        let color = scene.palette.accent;
        scene.language_models().take(MAX_TRACKS).map(move |requests| Self {
            plot: Plot::new([Some(Curve::new(&requests.label, &requests.rate, color, CurveStyle::Area))]),
            requests,
        })
    }
}

impl Track for TokenRate<'_> {
    fn title(&self) -> Option<&str> {
        (self.requests.noun() != "token").then_some("Steps per second")
    }

    fn absence(&self) -> Option<String> {
        None
    }

    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry> {
        let summary = scene.request_summaries().find(|summary| summary.of.program == self.requests.program);
        let at_pointer = scene.cursor_ns.map(|time_ns| self.requests.rate.value_at(time_ns));
        let rate = widgets::quantity_or_dash(at_pointer.unwrap_or(summary.map(|it| it.steps_per_s)), PER_SECOND);
        let first = summary
            .and_then(|it| it.first_token_ns)
            .map_or("-".to_owned(), |[median_ns, _]| duration(median_ns as f64));
        let ceiling = summary.and_then(|it| it.ceiling.as_ref()?.steps_per_s);
        let ceiling = ceiling.map(|it| {
            (Color32::TRANSPARENT, "Highest possible".into(), widgets::marked(true, &quantity(it, PER_SECOND)))
        });
        let entries = [
            (scene.palette.accent, self.requests.label.clone(), rate),
            (scene.palette.gpu, "First token".into(), first),
        ];
        entries.into_iter().chain(ceiling).map(|(color, label, value)| Entry { color, label, value }).collect()
    }

    fn paint(&self, mut canvas: Canvas, axis: &Axis, scene: &Scene<'_>, _: Option<usize>) {
        let strip = Rangef::new(canvas.area.bottom() - STRIP_HEIGHT, canvas.area.bottom());
        for request in self.requests.touching(&axis.range_ns()) {
            let prefill_ns = *request.span_ns.start()..=request.first_end_ns;
            canvas.fill(axis.x_from_range(&request.span_ns, LEAST_WIDTH_POINTS), strip, scene.palette.accent);
            canvas.fill(axis.x_from_range(&prefill_ns, LEAST_WIDTH_POINTS), strip, scene.palette.gpu);
        }
        canvas.area.max.y -= STRIP_HEIGHT;
        self.plot.paint(canvas, axis, scene, None);
    }

    fn span_at(&self, axis: &Axis, x: f32) -> Option<(String, RangeInclusive<i64>)> {
        let near_ns = axis.time_from_x(x - LEAST_WIDTH_POINTS)..=axis.time_from_x(x + LEAST_WIDTH_POINTS);
        let request = self.requests.touching(&near_ns).last()?;
        let (steps, noun, rate) = (widgets::grouped(request.steps()), request.noun(), request.steps_per_s());
        Some((format!("A request of {steps} {noun}s, at {rate:.1} a second"), request.span_ns.clone()))
    }
}
