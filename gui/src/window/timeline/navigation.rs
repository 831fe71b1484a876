//! The mouse and the keys that move the view and select a span.

use egui::{CursorIcon, Event, Id, Key, PointerButton, Rangef, Response, Ui};

use crate::window::scene::axis::{Axis, MIN_LIVE_WIDTH_NS, View};
use crate::window::scene::{Picked, Request, Scene};

/// How near an edge of the selection a drag takes that edge.
const GRIP_POINTS: f32 = 4.0;

const HAD_MENU: &str = "had a menu";

#[derive(Clone, Copy)]
enum Drag {
    Pan,
    /// A selection is dragged. This is the end of it that stays.
    Select(i64),
}

#[derive(Default)]
pub(super) struct Navigation {
    drag: Option<Drag>,
    /// Whether W, A, S and D are held, by their place on the keyboard whatever its layout.
    held: [bool; 4],
}

/// Whether a plain key is meant for the timeline, and not for a field, a menu or a dialog.
pub(crate) fn has_keys(ui: &Ui) -> bool {
    let had_menu = ui.data(|data| data.get_temp(Id::unique(HAD_MENU))) == Some(true);
    !ui.egui_wants_keyboard_input() && !had_menu && ui.memory(|it| it.top_modal_layer().is_none())
}

/// Notes whether a menu is open. It is called first in a repaint, since the Esc that closes a menu must do nothing
/// else.
pub(crate) fn note_open_menus(ui: &Ui) {
    let is_open = egui::Popup::is_any_open(ui);
    ui.data_mut(|data| data.insert_temp(Id::unique(HAD_MENU), is_open));
}

impl Navigation {
    /// Moves the view. `pointer_x` is given while the pointer is over the axis. Over the ruler, the plain wheel zooms
    /// too.
    pub(super) fn zoom_and_pan(
        &mut self,
        ui: &Ui,
        scene: &mut Scene<'_>,
        x_range: Rangef,
        pointer_x: Option<f32>,
        is_on_ruler: bool,
    ) {
        const ZOOM_PER_SECOND: f32 = 40.0;
        const WIDTHS_PER_SECOND: f32 = 1.2;
        const WHEEL_POINTS_PER_DOUBLING: f32 = 120.0;

        let has_keys = has_keys(ui);
        let (zoom, shift) = ui.input(|input| {
            let mut acting = self.held;
            for event in &input.events {
                if let Event::Key { key, physical_key, pressed, .. } = event
                    && let Some(index) =
                        [Key::W, Key::A, Key::S, Key::D].iter().position(|it| *it == physical_key.unwrap_or(*key))
                {
                    // A tap that begins and ends within one repaint still counts.
                    (self.held[index], acting[index]) = (*pressed, acting[index] || *pressed);
                }
            }
            if !has_keys || !input.focused || input.modifiers.command || input.modifiers.alt {
                (self.held, acting) = Default::default();
            }
            let [w, a, s, d] = acting.map(|is_down| f32::from(u8::from(is_down)) * input.stable_dt.min(0.1));
            let (pinch, wheel) = if pointer_x.is_some() {
                (input.zoom_delta(), input.smooth_scroll_delta())
            } else {
                (1.0, egui::Vec2::ZERO)
            };
            let on_ruler = if is_on_ruler { (wheel.y / WHEEL_POINTS_PER_DOUBLING).exp2() } else { 1.0 };
            (pinch * on_ruler * ZOOM_PER_SECOND.powf(w - s), WIDTHS_PER_SECOND * (d - a) - wheel.x / x_range.span())
        });
        if zoom == 1.0 && shift == 0.0 {
            return;
        }
        let pivot = pointer_x.map(|x| (x - x_range.min) / x_range.span());
        let moved = scene.view.moved(&scene.whole_ns, zoom.into(), pivot.unwrap_or(0.5).into(), shift.into());
        // Zooming out, or in on the newest data, is no reason to stop following.
        let keeps_up = !scene.is_at_rest
            && scene.view.follows()
            && shift == 0.0
            && (zoom < 1.0 || pivot.is_none_or(|it| it > 0.9));
        *scene.view = match moved {
            View::Fixed { width_ns, .. } if keeps_up && width_ns >= MIN_LIVE_WIDTH_NS => View::Following { width_ns },
            _ => moved,
        };
        ui.request_repaint();
    }

    /// The left button selects. With Shift it pans, as the other buttons do.
    pub(super) fn drag(&mut self, ui: &Ui, scene: &mut Scene<'_>, axis: &Axis, response: &Response) {
        let far_edge = |x: f32| {
            let span_ns = scene.focus.span_ns.as_ref()?;
            let edges = [(*span_ns.start(), *span_ns.end()), (*span_ns.end(), *span_ns.start())];
            edges
                .into_iter()
                .find(|(near_ns, _)| (axis.x_from_time(*near_ns) - x).abs() <= GRIP_POINTS)
                .map(|(_, far_ns)| far_ns)
        };
        let time_at =
            |x: f32| axis.time_from_x(axis.x_range.clamp(x)).clamp(*scene.whole_ns.start(), *scene.whole_ns.end());
        if let Some(origin) = ui.input(|input| input.pointer.press_origin()).filter(|_| response.drag_started()) {
            let selects = response.dragged_by(PointerButton::Primary) && !ui.input(|input| input.modifiers.shift);
            self.drag =
                Some(if selects { Drag::Select(far_edge(origin.x).unwrap_or(time_at(origin.x))) } else { Drag::Pan });
            *scene.view = scene.view.paused(&scene.whole_ns);
        }
        match (self.drag, response.interact_pointer_pos()) {
            (Some(Drag::Select(anchor_ns)), Some(pointer)) => {
                let time_ns = time_at(pointer.x);
                scene.focus.span_ns = (time_ns != anchor_ns).then(|| anchor_ns.min(time_ns)..=anchor_ns.max(time_ns));
                ui.set_cursor_icon(CursorIcon::ResizeHorizontal);
            }
            (Some(Drag::Pan), _) => {
                *scene.view = scene.view.moved(
                    &scene.whole_ns,
                    1.0,
                    0.0,
                    (-response.drag_delta().x / axis.x_range.span()).into(),
                );
                ui.set_cursor_icon(CursorIcon::Grabbing);
            }
            _ if response.hover_pos().and_then(|pointer| far_edge(pointer.x)).is_some() => {
                ui.set_cursor_icon(CursorIcon::ResizeHorizontal);
            }
            _ => {}
        }
        self.drag = self.drag.filter(|_| response.dragged());
    }
}

pub(crate) fn toggle_pause(scene: &mut Scene<'_>) {
    let (view, whole_ns) = (*scene.view, &scene.whole_ns);
    *scene.view = if view.follows() { view.paused(whole_ns) } else { view.following(whole_ns) };
}

/// Where a new note goes: the pointer, else the picked bar, the selection, the live edge or the middle of the view.
pub(crate) fn add_note(scene: &mut Scene<'_>) {
    let range_ns = scene.range_ns();
    let in_view_ns =
        if scene.view.follows() && !scene.is_at_rest { i64::MAX } else { range_ns.start().midpoint(*range_ns.end()) };
    let chosen_ns =
        scene.focus.bar().map(|bar| bar.start_ns).or(scene.focus.span_ns.as_ref().map(|span| *span.start()));
    let time_ns = scene.cursor_ns.or(chosen_ns).unwrap_or(in_view_ns);
    scene.requests.push(Request::EditNote(time_ns.clamp(*scene.whole_ns.start(), *scene.whole_ns.end())));
}

/// The keys that act once.
pub(super) fn handle_keys(ui: &Ui, scene: &mut Scene<'_>) {
    if !has_keys(ui) {
        return;
    }
    let pressed = |key| ui.input(|input| input.key_pressed(key) && !input.modifiers.command && !input.modifiers.alt);
    let bar_ns = scene.focus.bar().map(|bar| bar.start_ns..=bar.end_ns);
    if pressed(Key::Escape) && scene.focus.picked.take().is_none() {
        (scene.focus.span_ns, scene.focus.finding) = (None, None);
    }
    if let Some(range_ns) = bar_ns.clone().or(scene.focus.span_ns.clone()).filter(|_| pressed(Key::F)) {
        (*scene.view, scene.focus.reveals_bar) = (View::fitting(&range_ns), true);
    }
    if pressed(Key::M) && bar_ns.is_some() {
        (scene.focus.span_ns, *scene.view) = (bar_ns, scene.view.paused(&scene.whole_ns));
    }
    if pressed(Key::Space) && !scene.is_at_rest {
        toggle_pause(scene);
    }
    if pressed(Key::End) {
        let following = scene.view.following(&scene.whole_ns);
        *scene.view = if scene.is_at_rest { scene.view.moved(&scene.whole_ns, 1.0, 0.0, 1e18) } else { following };
    }
    if pressed(Key::Home) {
        *scene.view = View::Whole;
    }
    if pressed(Key::N) {
        add_note(scene);
    }
    for (_, goes_back) in [(Key::Comma, true), (Key::Period, false)].into_iter().filter(|(key, _)| pressed(*key)) {
        let activity = scene.store.activity();
        let in_lane =
            |bar| activity.lanes()[activity.lane_of(&bar)?].step(&bar, goes_back, &|it| scene.matches[it as usize]);
        match scene.focus.picked {
            Some(Picked::Bar(bar)) => in_lane(bar).into_iter().for_each(|bar| scene.go_to(bar)),
            _ => scene.go_to_match(goes_back),
        }
    }
}
