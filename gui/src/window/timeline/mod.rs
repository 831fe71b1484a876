//! The ruler, the pins, the plots and the lanes, on one axis, with one cursor and one selection.

pub(super) mod catalog;
mod frame_times;
mod gpu_time;
mod lane_list;
mod lane_paint;
mod lanes;
mod legend;
pub(super) mod marks;
pub(super) mod navigation;
pub(super) mod pins;
pub(super) mod plot;
mod rows;
mod ruler;
pub(super) mod stack;
mod thread_lane;
mod tokens;
mod track;
mod track_list;

use egui::{Id, PopupAnchor, Rangef, Rect, Response, ScrollArea, Sense, Tooltip, Ui, vec2};
use tegralens_model::clock::Ticks;
use track_list::{PointerTarget, SPACING};

use self::lane_paint::Hovered;
use self::lanes::Lanes;
use self::marks::Marks;
use self::navigation::Navigation;
use self::pins::Pins;
use self::rows::Rows;
use super::drawing::{theme, widgets};
use super::scene::axis::{Axis, View};
use super::scene::{Picked, Request, Scene};

const LEGEND_WIDTH: f32 = 186.0;
const PINS_HEIGHT: f32 = 20.0;

#[derive(Default)]
pub(super) struct Timeline {
    navigation: Navigation,
    lanes: Lanes,
    /// The keys of the tracks that the user has opened while they were quiet.
    opened: std::collections::BTreeSet<String>,
    /// Where the context menu was opened.
    menu_ns: i64,
}

impl Timeline {
    pub(super) fn is_working(&self) -> bool {
        self.lanes.is_working()
    }

    /// Shows the tracks of `keys`, which the user may reorder. Sets the scene's cursor.
    pub(super) fn ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>, keys: &mut Vec<String>) {
        let whole = ui.available_rect_before_wrap();
        let x_range = Rangef::new(
            whole.left() + LEGEND_WIDTH,
            (whole.right() - theme::SCROLL_MARGIN).max(whole.left() + LEGEND_WIDTH + 1.0),
        );
        let area = Rect::from_x_y_ranges(x_range, whole.y_range());
        let response = ui.interact(area, Id::unique("timeline"), Sense::CLICK | Sense::DRAG);
        widgets::describe(&response, || "Timeline".to_owned());
        let pointer = ui.pointer_hover_pos().filter(|_| response.hovered() || response.dragged());
        let (_, ruler) = ui.allocate_space(vec2(whole.width(), ruler::HEIGHT - SPACING));
        let ruler = Rect::from_x_y_ranges(x_range, ruler.top()..=ruler.top() + ruler::HEIGHT);

        let is_on_ruler = pointer.is_some_and(|pointer| ruler.contains(pointer));
        let axis_of = |scene: &Scene<'_>| Axis::new(*scene.view, &scene.whole_ns, x_range);
        navigation::handle_keys(ui, scene);
        self.navigation.zoom_and_pan(ui, scene, x_range, pointer.map(|pointer| pointer.x), is_on_ruler);
        self.navigation.drag(ui, scene, &axis_of(scene), &response);
        let axis = axis_of(scene);
        scene.cursor_ns = pointer.map(|pointer| axis.time_from_x(x_range.clamp(pointer.x)).min(axis.newest_ns));

        let (Ticks { base, all: ticks }, marks, pins) =
            (axis.ticks(&scene.times), Marks::new(scene, &axis), Pins::new(scene, &axis));
        let rows = Rows {
            axis: &axis,
            ticks: &ticks,
            marks: &marks,
            pins: &pins,
            pointer: pointer.filter(|_| !response.dragged()),
        };
        ruler::paint(ui.painter(), ruler, &axis, &ticks);
        ruler::corner_ui(ui, scene, rows.legend_of(ruler.with_min_x(whole.left())), base.as_deref());
        let pins_area = pins_ui(ui, &rows);
        let scroll = ScrollArea::vertical().id_salt(keys.first()).auto_shrink(false);
        let room = ui.available_height();
        let under = scroll
            .show(ui, |ui| track_list::ui(ui, scene, &rows, keys, (&mut self.lanes, &mut self.opened), room))
            .inner;
        ruler::paint_overlay(ui.painter(), area, &axis, scene);

        let pin = rows.pointer_in(ui, pins_area).and_then(|pointer| pins.near(pointer.x));
        self.click(scene, &response, under.as_ref(), pin.and_then(pins::Pin::note_ns));
        let Some(pointer) = rows.pointer.filter(|_| !response.context_menu_opened() && !is_on_ruler) else { return };
        if pin.is_some() || under.is_some() || marks.sentences(pointer.x).next().is_some() {
            Tooltip::always_open(ui.ctx().clone(), ui.layer_id(), response.id, PopupAnchor::Pointer).gap(16.0).show(
                |ui| {
                    ui.set_max_width(420.0);
                    pin.iter().for_each(|pin| pin.tooltip_ui(ui, &axis, &scene.times));
                    match &under {
                        Some(PointerTarget::Plot(entries)) => {
                            legend::tooltip_ui(ui, &axis.label(&scene.times, scene.time_ns()), entries)
                        }
                        Some(PointerTarget::Lane(hovered)) => hovered.tooltip_ui(ui, scene.store.activity()),
                        Some(PointerTarget::Thread(hovered)) => hovered.tooltip_ui(ui, scene.store.activity()),
                        Some(PointerTarget::Span(title, span_ns)) => {
                            ui.label(widgets::title(ui, title));
                            ui.weak(format!("From {}. Click to open it.", axis.label(&scene.times, *span_ns.start())));
                        }
                        Some(PointerTarget::Absence(reason)) => drop(ui.label(reason)),
                        None => {}
                    }
                    marks.tooltip_ui(ui, pointer.x);
                },
            );
        }
    }

    fn click(
        &mut self,
        scene: &mut Scene<'_>,
        response: &Response,
        under: Option<&PointerTarget>,
        note_ns: Option<i64>,
    ) {
        let hovered = if let Some(PointerTarget::Lane(hovered)) = under { Some(*hovered) } else { None };
        if response.double_clicked() {
            *scene.view = match hovered {
                Some(Hovered::Bar(bar)) => View::fitting(&(bar.start_ns..=bar.end_ns)),
                Some(Hovered::Cell(_, start_ns, cell_ns)) => {
                    View::fitting(&(start_ns - 2 * cell_ns..=start_ns + 3 * cell_ns))
                }
                None => View::Whole,
            };
        } else if let Some(PointerTarget::Span(_, span_ns)) = under.filter(|_| response.clicked()) {
            scene.open(span_ns.clone());
        } else if let Some(PointerTarget::Thread(hovered)) = under.filter(|_| response.clicked()) {
            scene.focus.span_ns = hovered.moment(scene.store.activity()).map(|moment| moment.span_ns);
        } else if response.clicked() {
            scene.requests.extend(note_ns.map(Request::EditNote));
            scene.focus.picked = hovered.and_then(Hovered::bar).map(Picked::Bar);
            let is_outside =
                |span_ns: &mut std::ops::RangeInclusive<i64>| scene.cursor_ns.is_some_and(|it| !span_ns.contains(&it));
            scene.focus.span_ns.take_if(|span_ns| hovered.is_none() && note_ns.is_none() && is_outside(span_ns));
        } else if response.secondary_clicked() {
            self.menu_ns = scene.time_ns().max(*scene.whole_ns.start());
        }
        response.context_menu(|ui| {
            if ui.button("Pin a note here…").clicked() {
                scene.requests.push(Request::EditNote(self.menu_ns));
            }
            if let Some(span_ns) = scene.focus.span_ns.clone() {
                if ui.button("Zoom to the selection").clicked() {
                    *scene.view = View::fitting(&span_ns);
                }
                if ui.button("Save the selection as a recording…").clicked() {
                    scene.requests.push(Request::SaveSelection);
                }
                if ui.button("Save a page of the selection").clicked() {
                    scene.requests.push(Request::SavePage(None));
                }
            }
            if ui.button("Show all").clicked() {
                *scene.view = View::Whole;
            }
        });
    }
}

fn pins_ui(ui: &mut Ui, rows: &Rows<'_>) -> Rect {
    let (legend, area) = rows.add(ui, PINS_HEIGHT);
    widgets::paint_line(
        ui.painter(),
        legend.left_center(),
        legend.width(),
        "Events and notes",
        theme::SMALL,
        theme::palette(ui).weak,
    );
    rows.marks.paint_underlines(ui.painter(), area);
    let painter = ui.painter().with_clip_rect(area.expand2(vec2(6.0, 0.0)));
    rows.pins.paint_heads(&painter, area.center().y);
    rows.pins.paint_labels(&painter, area);
    area
}
