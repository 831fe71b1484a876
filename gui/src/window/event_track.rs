//! Events as pins above the tracks, with a needle through all of them.

use egui::{Align2, Painter, Pos2, Rangef, Rect, Response, RichText, Shape, Stroke, Ui, pos2};
use tegralens_model::{Store, TimedEvent};
use tegralens_protocol::text::printable;

use super::axis::Axis;
use super::{theme, widgets};

pub(super) const HEIGHT: f32 = 18.0;

const PIN_RADIUS: f32 = 5.0;
const MAX_IN_TOOLTIP: usize = 8;

/// The events that fall on one spot.
struct Pin<'a> {
    x: f32,
    events: Vec<&'a TimedEvent>,
}

impl Pin<'_> {
    /// The one that gives the pin its colour and label.
    fn gravest(&self) -> Option<&TimedEvent> {
        let rank = |timed: &&TimedEvent| (timed.event.is_routine(), !timed.event.is_failure());
        self.events.iter().copied().min_by_key(rank)
    }
}

pub(super) struct Pins<'a> {
    pins: Vec<Pin<'a>>,
    axis: Axis,
}

impl<'a> Pins<'a> {
    pub(super) fn new(store: &'a Store, axis: &Axis) -> Self {
        let mut pins = Vec::<Pin<'_>>::new();
        for timed in store.events().within(axis.range_ns()).iter().filter(|timed| timed.is_notable) {
            let x = axis.x_from_time(timed.time_ns);
            match pins.last_mut().filter(|pin| x - pin.x < 2.0 * PIN_RADIUS) {
                Some(pin) => pin.events.push(timed),
                None => pins.push(Pin { x, events: vec![timed] }),
            }
        }
        for pin in &mut pins {
            pin.x = pin.gravest().map_or(pin.x, |timed| axis.x_from_time(timed.time_ns));
        }
        Self { pins, axis: *axis }
    }

    pub(super) fn row_ui(&self, ui: &Ui, row: Rect, response: Response, pointer: Option<Pos2>) {
        ui.painter().text(row.left_center(), Align2::LEFT_CENTER, "Events", theme::BODY, theme::TEXT_STRONG);
        let painter = ui.painter_at(row.with_min_x(self.axis.x_range.min - PIN_RADIUS));
        for (index, pin) in self.pins.iter().enumerate() {
            let Some(TimedEvent { event, .. }) = pin.gravest() else { continue };
            let (color, top) = (theme::event_color(event), row.top() + 3.0);
            let corners = vec![pos2(pin.x - PIN_RADIUS, top), pos2(pin.x + PIN_RADIUS, top), pos2(pin.x, row.bottom())];
            painter.add(Shape::convex_polygon(corners, color, Stroke::NONE));
            let left = pin.x + PIN_RADIUS + 3.0;
            let room = self.pins.get(index + 1).map_or(row.right(), |next| next.x - PIN_RADIUS) - left - 4.0;
            if room > 40.0 {
                widgets::paint_line(&painter, pos2(left, row.center().y), room, &event.title(), theme::SMALL, color);
            }
        }
        let distance = |pin: &&Pin<'_>| pointer.map_or(f32::MAX, |pointer| (pointer.x - pin.x).abs());
        let nearest = self.pins.iter().min_by(|one, other| distance(one).total_cmp(&distance(other)));
        if let Some(pin) = nearest.filter(|pin| distance(pin) <= 2.0 * PIN_RADIUS) {
            response.on_hover_ui_at_pointer(|ui| self.tooltip_ui(ui, pin));
        }
    }

    fn tooltip_ui(&self, ui: &mut Ui, pin: &Pin<'_>) {
        for TimedEvent { time_ns, event, .. } in pin.events.iter().take(MAX_IN_TOOLTIP) {
            ui.colored_label(theme::event_color(event), format!("{}  {}", self.axis.label(*time_ns), event.title()));
            if !event.detail.is_empty() {
                ui.label(RichText::new(printable(&event.detail)).small().weak());
            }
        }
        if pin.events.len() > MAX_IN_TOOLTIP {
            ui.weak(format!("and {} more; zoom in to see them", pin.events.len() - MAX_IN_TOOLTIP));
        }
    }

    pub(super) fn paint_needles(&self, painter: &Painter, y_range: Rangef) {
        for (pin, timed) in self.pins.iter().filter_map(|pin| Some((pin, pin.gravest()?))) {
            if !timed.event.is_routine() {
                painter.vline(pin.x, y_range, Stroke::new(1.0, theme::event_color(&timed.event)));
            }
        }
    }
}
