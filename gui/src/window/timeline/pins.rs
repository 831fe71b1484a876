//! Events and notes as pins above the tracks, with a needle through all of them.

use egui::{Color32, Painter, Rangef, Rect, RichText, Shape, Stroke, Ui, pos2};
use tegralens_common::text::printable;
use tegralens_model::clock::TimeLabels;
use tegralens_model::store::TimedEvent;

use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::theme::{self, Palette};
use crate::window::drawing::widgets;
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

const RADIUS: f32 = 4.5;
const MAX_IN_TOOLTIP: usize = 8;

#[derive(Clone, Copy)]
enum Subject<'a> {
    Event(&'a TimedEvent),
    Note(i64, &'a str),
}

impl Subject<'_> {
    fn time_ns(self) -> i64 {
        match self {
            Self::Event(timed) => timed.time_ns,
            Self::Note(time_ns, _) => time_ns,
        }
    }

    /// The subject with the lowest rank gives a pin its colour and its label.
    fn rank(self) -> u8 {
        match self {
            Self::Event(timed) if timed.event.is_routine() => 3,
            Self::Event(timed) if timed.event.is_failure() => 0,
            Self::Event(_) => 2,
            Self::Note(..) => 1,
        }
    }

    fn color(self, palette: &Palette) -> Color32 {
        if let Self::Event(timed) = self { palette.event(&timed.event) } else { palette.note }
    }

    fn title(self) -> String {
        match self {
            Self::Event(timed) => timed.event.title(),
            Self::Note(_, text) => printable(text),
        }
    }
}

/// What falls on one spot.
pub(super) struct Pin<'a> {
    x: f32,
    gravest: Subject<'a>,
    subjects: Vec<Subject<'a>>,
}

pub(crate) struct Pins<'a> {
    pins: Vec<Pin<'a>>,
    palette: &'static Palette,
}

impl<'a> Pins<'a> {
    pub(crate) fn new(scene: &Scene<'a>, axis: &Axis) -> Self {
        let events = scene.store.events().within(axis.range_ns()).iter().filter(|timed| timed.is_notable);
        let notes = scene.store.notes().range(axis.range_ns()).map(|(&time_ns, text)| Subject::Note(time_ns, text));
        let mut subjects: Vec<_> = events.map(Subject::Event).chain(notes).collect();
        subjects.sort_by_key(|subject| subject.time_ns());
        // Spots are aligned to absolute time, so that pins do not regroup as the view scrolls.
        let spot_ns = axis.ns_in(2.0 * RADIUS).max(1);
        let spots =
            subjects.chunk_by(|one, next| one.time_ns().div_euclid(spot_ns) == next.time_ns().div_euclid(spot_ns));
        let pin = |subjects: &[Subject<'a>]| {
            let gravest = *subjects.iter().min_by_key(|subject| subject.rank())?;
            Some(Pin { x: axis.x_from_time(gravest.time_ns()), gravest, subjects: subjects.to_vec() })
        };
        Self { pins: spots.filter_map(pin).collect(), palette: scene.palette }
    }

    /// Notes are squares, failures are diamonds and the rest are triangles, so that colour is not all that tells.
    pub(crate) fn paint_heads(&self, painter: &Painter, y: f32) {
        for Pin { x, gravest, .. } in &self.pins {
            let corners: &[(f32, f32)] = match gravest.rank() {
                0 => &[(0.0, -1.25), (1.25, 0.0), (0.0, 1.25), (-1.25, 0.0)],
                1 => &[(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
                _ => &[(-1.0, -0.9), (1.0, -0.9), (0.0, 1.0)],
            };
            let corners = corners.iter().map(|(right, down)| pos2(x + right * RADIUS, y + down * RADIUS)).collect();
            painter.add(Shape::convex_polygon(corners, gravest.color(self.palette), Stroke::NONE));
        }
    }

    /// Paints each label to the right of its pin, or to the left where only that has room.
    pub(super) fn paint_labels(&self, painter: &Painter, area: Rect) {
        const GAP: f32 = RADIUS + 4.0;

        let mut taken_to = area.left();
        for (index, Pin { x, gravest, .. }) in self.pins.iter().enumerate() {
            let room_right = self.pins.get(index + 1).map_or(area.right(), |next| next.x - GAP) - x - GAP;
            let room_left = x - GAP - taken_to - GAP;
            let goes_left = room_right < 160.0 && room_left > room_right;
            let room = if goes_left { room_left } else { room_right };
            taken_to = *x;
            if room > 48.0 {
                let color = gravest.color(self.palette);
                let galley = widgets::line(painter, room, &gravest.title(), theme::SMALL, color);
                let left = if goes_left { x - GAP - galley.size().x } else { x + GAP };
                taken_to = taken_to.max(left + galley.size().x);
                painter.galley(pos2(left, area.center().y - galley.size().y / 2.0), galley, color);
            }
        }
    }

    pub(crate) fn paint_needles(&self, painter: &Painter, area: Rect) {
        let mut canvas = Canvas::new(painter, area);
        for Pin { x, gravest, .. } in self.pins.iter().filter(|pin| pin.gravest.rank() < 3) {
            canvas.fill(
                Rangef::point(*x).expand(0.5),
                area.y_range(),
                gravest.color(self.palette).gamma_multiply(0.75),
            );
        }
        canvas.finish();
    }

    pub(super) fn near(&self, x: f32) -> Option<&Pin<'a>> {
        let near = self.pins.iter().filter(|pin| (pin.x - x).abs() <= 2.0 * RADIUS);
        near.min_by(|one, other| (one.x - x).abs().total_cmp(&(other.x - x).abs()))
    }
}

impl Pin<'_> {
    /// The time of its note, if it has one.
    pub(super) fn note_ns(&self) -> Option<i64> {
        self.subjects.iter().find(|subject| matches!(subject, Subject::Note(..))).map(|note| note.time_ns())
    }

    pub(super) fn tooltip_ui(&self, ui: &mut Ui, axis: &Axis, times: &TimeLabels<'_>) {
        for subject in self.subjects.iter().take(MAX_IN_TOOLTIP) {
            let title = format!("{}  {}", axis.label(times, subject.time_ns()), subject.title());
            ui.colored_label(subject.color(theme::palette(ui)), title);
            let detail = if let Subject::Event(timed) = subject { &timed.event.detail } else { "Click to change it." };
            if !detail.is_empty() {
                ui.label(RichText::new(printable(detail)).small().weak());
            }
        }
        if self.subjects.len() > MAX_IN_TOOLTIP {
            ui.weak(format!("and {} more; zoom in to see them", self.subjects.len() - MAX_IN_TOOLTIP));
        }
    }
}
