//! The ruler, the events, the plots and the kernel lanes on one axis, and the mouse and keys that move it.

use std::ops::RangeInclusive;

use egui::{Align2, Key, Painter, Pos2, Rangef, Rect, Response, ScrollArea, Sense, Stroke, Ui, pos2, vec2};
use tegralens_model::{Place, Store};

use super::axis::{Axis, View};
use super::kernel_track::{self, LANE_HEIGHT};
use super::session_view::Focus;
use super::{event_track, programs, theme, widgets};

const LEGEND_WIDTH: f32 = 196.0;
const RULER_HEIGHT: f32 = 18.0;

/// The most that a track grows to fill the window.
const MAX_GROWTH: f32 = 3.0;

/// So many lanes get room before the plots do; more are scrolled to.
const LANES_IN_VIEW: usize = 4;

/// A row with its legend left of the axis.
pub(super) trait Track {
    fn least_height(&self) -> f32;

    /// The legend has the values at `time_ns`.
    fn paint(&self, painter: &Painter, row: Rect, axis: &Axis, time_ns: i64);
}

/// Shows `tracks`, and below them the kernel lanes if `focus` is given.
///
/// Gives the time whose values the legends show, unless that is the newest.
pub(super) fn tracks_ui(
    ui: &mut Ui,
    store: &Store,
    view: &mut View,
    tracks: &[&dyn Track],
    focus: Option<&mut Focus>,
) -> Option<i64> {
    let (span_ns, zero_ns) = store.span_ns().zip(store.zero_ns())?;
    let whole = ui.available_rect_before_wrap();
    let x_range = Rangef::new(whole.left() + LEGEND_WIDTH, whole.right().max(whole.left() + LEGEND_WIDTH + 1.0));
    let pointer = ui.pointer_hover_pos().filter(|_| ui.rect_contains_pointer(whole.with_min_x(x_range.min)));
    navigate(ui, view, &span_ns, x_range, pointer);
    let mut axis = Axis::new(*view, &span_ns, zero_ns, x_range);
    axis.cursor_ns = pointer.map(|pointer| axis.time_from_x(pointer.x).min(*span_ns.end()));
    let value_time_ns = axis.cursor_ns.unwrap_or(*axis.range_ns().end()).min(*span_ns.end() + 1);

    let ticks = axis.ticks();
    let (ruler, _) = ui.allocate_exact_size(vec2(whole.width(), RULER_HEIGHT), Sense::hover());
    paint_ruler(ui, ruler, &axis, &ticks);
    let mut add_row = |ui: &mut Ui, height| {
        let (row, response) = ui.allocate_exact_size(vec2(whole.width(), height), Sense::click_and_drag());
        if response.dragged() && response.drag_delta().x != 0.0 {
            *view = view.moved(&span_ns, 1.0, 0.0, f64::from(-response.drag_delta().x / x_range.span()));
        } else if response.double_clicked() {
            *view = View::Whole;
        }
        let area = Rect::from_x_y_ranges(x_range, row.y_range());
        ui.painter().rect_filled(area, theme::RADIUS, theme::PANEL);
        for (time_ns, _) in &ticks {
            ui.painter().vline(axis.x_from_time(*time_ns), area.y_range(), Stroke::new(1.0, theme::GRID));
        }
        (row, response)
    };
    let pins = event_track::Pins::new(store, &axis);
    let (row, response) = add_row(ui, event_track::HEIGHT);
    pins.row_ui(ui, row, response, pointer);

    let activity = store.activity();
    let spacing = ui.spacing().item_spacing.y;
    let lanes = if focus.is_some() { activity.lanes().len().clamp(1, LANES_IN_VIEW) } else { 0 };
    let room = ui.available_height() - lanes as f32 * LANE_HEIGHT - (lanes + tracks.len()) as f32 * spacing;
    let growth = (room / tracks.iter().map(|track| track.least_height()).sum::<f32>()).clamp(1.0, MAX_GROWTH);
    ScrollArea::vertical().id_salt(tracks.len()).auto_shrink(false).show(ui, |ui| {
        for track in tracks {
            let (row, _) = add_row(ui, growth * track.least_height());
            if ui.is_rect_visible(row) {
                track.paint(ui.painter(), row, &axis, value_time_ns);
                pins.paint_needles(ui.painter(), row.y_range());
            }
        }
        if let Some(focus) = focus {
            lanes_ui(ui, store, &axis, focus, pointer, add_row);
        }
    });
    if let Some(pointer) = pointer {
        ui.painter().vline(pointer.x, Rangef::new(ruler.bottom(), whole.bottom()), Stroke::new(1.0, theme::TEXT_WEAK));
    }
    Some(value_time_ns).filter(|time_ns| time_ns < span_ns.end())
}

fn lanes_ui(
    ui: &mut Ui,
    store: &Store,
    axis: &Axis,
    focus: &mut Focus,
    pointer: Option<Pos2>,
    mut add_row: impl FnMut(&mut Ui, f32) -> (Rect, Response),
) {
    let activity = store.activity();
    let mut lanes: Vec<_> = activity.lanes().iter().collect();
    // Running programs first, since those that have ended only pile up.
    let thread = |place| match place {
        Place::Stream(_) => None,
        Place::Ranges { thread, .. } | Place::Calls { thread } => Some(thread),
    };
    lanes.sort_by_key(|lane| {
        (!activity.programs()[lane.program].is_running, lane.program, thread(lane.place), lane.place)
    });
    for lane in lanes {
        let (row, response) = add_row(ui, LANE_HEIGHT);
        if !ui.is_rect_visible(row) {
            continue;
        }
        let hovered = kernel_track::paint_lane(ui, row, axis, activity, lane, focus, pointer);
        if response.clicked() {
            focus.selected = hovered.filter(|piece| piece.count == 1).map(|piece| piece.bar.totals as usize);
        }
        if let Some(piece) = hovered {
            response.on_hover_ui_at_pointer(|ui| kernel_track::piece_tooltip_ui(ui, activity, &piece));
        }
    }
    no_lanes_ui(ui, store);
}

fn navigate(ui: &Ui, view: &mut View, span_ns: &RangeInclusive<i64>, x_range: Rangef, pointer: Option<Pos2>) {
    const ZOOM_PER_SECOND: f32 = 30.0;
    const WIDTHS_PER_SECOND: f32 = 1.2;

    let has_keys = !ui.egui_wants_keyboard_input();
    let (zoom, shift) = ui.input(|input| {
        let held = |plus, minus| f32::from(i8::from(input.key_down(plus)) - i8::from(input.key_down(minus)));
        let seconds = if has_keys && input.modifiers.is_none() { input.stable_dt.min(0.1) } else { 0.0 };
        let (wheel_zoom, wheel_shift) =
            if pointer.is_some() { (input.zoom_delta(), -input.smooth_scroll_delta().x) } else { (1.0, 0.0) };
        (
            wheel_zoom * ZOOM_PER_SECOND.powf(held(Key::W, Key::S) * seconds),
            wheel_shift / x_range.span() + WIDTHS_PER_SECOND * held(Key::D, Key::A) * seconds,
        )
    });
    if zoom != 1.0 || shift != 0.0 {
        let pivot = pointer.map_or(0.5, |pointer| (pointer.x - x_range.min) / x_range.span());
        *view = view.moved(span_ns, zoom.into(), pivot.into(), shift.into());
        ui.request_repaint();
    }
}

fn paint_ruler(ui: &Ui, ruler: Rect, axis: &Axis, ticks: &[(i64, String)]) {
    let painter = ui.painter_at(ruler);
    for (time_ns, label) in ticks {
        let x = axis.x_from_time(*time_ns);
        painter.vline(x, Rangef::new(ruler.bottom() - 5.0, ruler.bottom()), Stroke::new(1.0, theme::TEXT_WEAK));
        let galley = painter.layout_no_wrap(label.clone(), theme::SMALL, theme::TEXT_WEAK);
        if x + 4.0 + galley.size().x <= ruler.right() {
            painter.galley(pos2(x + 4.0, ruler.top() + 2.0), galley, theme::TEXT_WEAK);
        }
    }
    if let Some(cursor_ns) = axis.cursor_ns {
        painter.text(
            pos2(axis.x_range.min - 10.0, ruler.center().y),
            Align2::RIGHT_CENTER,
            axis.label(cursor_ns),
            theme::FIGURES,
            theme::TEXT,
        );
    }
}

fn no_lanes_ui(ui: &mut Ui, store: &Store) {
    let activity = store.activity();
    if !activity.lanes().is_empty() {
        return;
    }
    ui.horizontal_wrapped(|ui| {
        let title = ui.strong("Kernels");
        ui.add_space(LEGEND_WIDTH - title.rect.width() - ui.spacing().item_spacing.x);
        match programs::newest_first(store).find(|program| program.status.problem.is_none()) {
            Some(program) if !program.status.tracing.mode.sees_kernels() => {
                let (name, mode) = (program.label(), program.status.tracing.mode);
                ui.weak(format!("{name} is traced as “{mode}”, which records no kernels. The mode “kernels” does."));
            }
            Some(program) => drop(ui.weak(format!("{} is traced, and has run nothing on the GPU.", program.label()))),
            None => {
                ui.weak("No program is traced. On the board, start one with");
                widgets::command_ui(ui, &programs::run_command(store, None));
            }
        }
    });
}
