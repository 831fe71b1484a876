//! The ruler, the pins, the plots and the lanes, on one axis, with one cursor and one selection.

pub(super) mod axis;
pub(super) mod canvas;
pub(super) mod catalog;
mod lane_paint;
mod lanes;
mod legend;
pub(super) mod marks;
pub(super) mod navigation;
pub(super) mod pins;
pub(super) mod plot;
mod ruler;
pub(super) mod stack;

use egui::{CursorIcon, Id, PopupAnchor, Pos2, Rangef, Rect, Response, ScrollArea, Sense, Stroke, Tooltip, Ui, vec2};
use tegralens_protocol::Log;

use self::axis::{Axis, View};
use self::canvas::Canvas;
use self::lane_paint::Hovered;
use self::lanes::Lanes;
use self::legend::Entry;
use self::marks::Marks;
use self::navigation::Navigation;
use self::pins::Pins;
use super::scene::{Picked, Request, Scene};
use super::{theme, widgets};

const LEGEND_WIDTH: f32 = 176.0;
const PINS_HEIGHT: f32 = 20.0;
const ABSENT_HEIGHT: f32 = 24.0;
const SPACING: f32 = 6.0;

/// The most that a plot and a lane grow to fill the window.
const MAX_GROWTH: f32 = 3.5;
const MAX_LANE_GROWTH: f32 = 1.4;

/// A plot, with its legend left of the axis.
trait Track {
    /// Why it has nothing to draw at any time.
    fn absence(&self) -> Option<String>;

    /// With their values at the scene's time.
    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry>;

    /// `emphasis` is the entry under the pointer.
    fn paint(&self, canvas: Canvas, axis: &Axis, scene: &Scene<'_>, emphasis: Option<usize>);
}

/// What all rows of one frame have in common.
struct Rows<'a> {
    axis: &'a Axis,
    ticks: &'a [(i64, String)],
    marks: &'a Marks,
    pins: &'a Pins<'a>,
    /// While it is over the axis and drags nothing.
    pointer: Option<Pos2>,
}

impl Rows<'_> {
    fn legend_of(&self, row: Rect) -> Rect {
        row.with_max_x(self.axis.x_range.min - 10.0)
    }

    /// Gives the legend's place and the area, which has its background and its grid.
    fn add(&self, ui: &mut Ui, height: f32) -> (Rect, Rect) {
        let (_, row) = ui.allocate_space(vec2(ui.available_width(), height));
        let area = Rect::from_x_y_ranges(self.axis.x_range, row.y_range());
        if ui.is_rect_visible(row) {
            let (palette, mut canvas) = (theme::palette(ui), Canvas::new(ui.painter(), area));
            ui.painter().rect_filled(area, 3, palette.track);
            for x in self.ticks.iter().map(|(time_ns, _)| self.axis.x_from_time(*time_ns)) {
                canvas.fill(Rangef::new(x - 0.5, x - 0.5 + canvas.pixel()), area.y_range(), palette.grid);
            }
            canvas.finish();
        }
        (self.legend_of(row), area)
    }

    /// Lays over an area what goes across all tracks.
    fn finish(&self, ui: &Ui, area: Rect, log: Log) {
        self.marks.paint(ui.painter(), area, log);
        self.pins.paint_needles(ui.painter(), area);
    }

    fn pointer_in(&self, ui: &Ui, area: Rect) -> Option<Pos2> {
        self.pointer.filter(|&pointer| area.intersect(ui.clip_rect()).contains(pointer))
    }
}

/// What is under the pointer, below the pins.
enum Under {
    Plot(Vec<Entry>),
    Lane(Hovered),
    /// A track without data, whose reason may be too long for its row.
    Absence(String),
}

#[derive(Default)]
pub(super) struct Timeline {
    navigation: Navigation,
    lanes: Lanes,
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
        let axis_of = |scene: &Scene<'_>| Axis::new(*scene.view, &scene.whole_ns, scene.zero_ns, x_range);
        navigation::handle_keys(ui, scene);
        self.navigation.zoom_and_pan(ui, scene, x_range, pointer.map(|pointer| pointer.x), is_on_ruler);
        self.navigation.drag(ui, scene, &axis_of(scene), &response);
        let axis = axis_of(scene);
        scene.cursor_ns = pointer.map(|pointer| axis.time_from_x(x_range.clamp(pointer.x)).min(axis.newest_ns));

        let ((base, ticks), marks, pins) = (axis.ticks(), Marks::new(scene, &axis), Pins::new(scene, &axis));
        let rows = Rows {
            axis: &axis,
            ticks: &ticks,
            marks: &marks,
            pins: &pins,
            pointer: pointer.filter(|_| !response.dragged()),
        };
        ruler::paint(ui.painter(), ruler, &axis, base.as_deref(), &ticks);
        let pins_area = pins_ui(ui, &rows);
        let scroll = ScrollArea::vertical().id_salt(keys.first()).auto_shrink(false);
        let room = ui.available_height();
        let under = scroll.show(ui, |ui| self.tracks_ui(ui, scene, &rows, keys, room)).inner;
        ruler::paint_overlay(ui.painter(), area, &axis, scene);

        let pin = rows.pointer_in(ui, pins_area).and_then(|pointer| pins.near(pointer.x));
        self.click(scene, &response, under.as_ref(), pin.and_then(pins::Pin::note_ns));
        let Some(pointer) = rows.pointer.filter(|_| !response.context_menu_opened() && !is_on_ruler) else { return };
        if pin.is_some() || under.is_some() || marks.sentences(pointer.x).next().is_some() {
            Tooltip::always_open(ui.ctx().clone(), ui.layer_id(), response.id, PopupAnchor::Pointer).gap(16.0).show(
                |ui| {
                    ui.set_max_width(420.0);
                    pin.iter().for_each(|pin| pin.tooltip_ui(ui, &axis));
                    match &under {
                        Some(Under::Plot(entries)) => legend::tooltip_ui(ui, &axis.label(scene.time_ns()), entries),
                        Some(Under::Lane(hovered)) => hovered.tooltip_ui(ui, scene.store.activity()),
                        Some(Under::Absence(reason)) => drop(ui.label(reason)),
                        None => {}
                    }
                    marks.tooltip_ui(ui, pointer.x);
                },
            );
        }
    }

    fn click(&mut self, scene: &mut Scene<'_>, response: &Response, under: Option<&Under>, note_ns: Option<i64>) {
        let hovered = if let Some(Under::Lane(hovered)) = under { Some(*hovered) } else { None };
        if response.double_clicked() {
            *scene.view = match hovered {
                Some(Hovered::Bar(bar)) => View::fitting(&(bar.start_ns..=bar.end_ns)),
                Some(Hovered::Cell(_, start_ns, cell_ns)) => {
                    View::fitting(&(start_ns - 2 * cell_ns..=start_ns + 3 * cell_ns))
                }
                None => View::Whole,
            };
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
                if ui.button("Save the selection…").clicked() {
                    scene.requests.push(Request::SaveSelection);
                }
            }
            if ui.button("Show all").clicked() {
                *scene.view = View::Whole;
            }
        });
    }

    fn tracks_ui(
        &mut self,
        ui: &mut Ui,
        scene: &mut Scene<'_>,
        rows: &Rows<'_>,
        keys: &mut Vec<String>,
        room: f32,
    ) -> Option<Under> {
        let tracks: Vec<_> =
            keys.iter().map(|key| catalog::track(key, scene, rows.axis).map(|it| (it.entries(scene), it))).collect();
        let plots = || tracks.iter().flatten().filter(|(_, track)| track.absence().is_none());
        let plots_height: f32 = plots().map(|(entries, _)| legend::height(entries.len())).sum();
        let lanes_height = if keys.iter().any(|key| key == catalog::LANES) { self.lanes.height(scene) } else { 0.0 };
        let shown = tracks.iter().flatten().count();
        let room = room - (shown + 1) as f32 * SPACING - (shown - plots().count()) as f32 * ABSENT_HEIGHT;
        let lane_growth = (room / (plots_height + lanes_height)).clamp(1.0, MAX_LANE_GROWTH);
        let growth = ((room - lane_growth * lanes_height) / plots_height).clamp(1.0, MAX_GROWTH);

        let (mut under, mut blocks) = (None, Vec::new());
        for (index, (key, track)) in keys.iter().zip(tracks).enumerate() {
            let top = ui.cursor().top();
            // Before the lanes' headings, which lie on top of it.
            let height = match &track {
                Some((_, track)) if track.absence().is_some() => ABSENT_HEIGHT,
                Some((entries, _)) => (growth * legend::height(entries.len())).floor(),
                None if key == catalog::LANES => lane_growth * lanes_height,
                None => continue,
            };
            let handle = rows.legend_of(Rect::from_x_y_ranges(ui.max_rect().x_range(), top..=top + height));
            let handle = ui.interact(handle, ui.make_persistent_id(("track", index)), Sense::CLICK | Sense::DRAG);
            widgets::describe(&handle, || format!("Track {}", catalog::title(key)));
            let here = match track {
                Some((entries, track)) => plot_ui(ui, scene, rows, catalog::title(key), &*track, entries, height),
                None => ui.scope(|ui| self.lanes.ui(ui, scene, rows, lane_growth)).inner.map(Under::Lane),
            };
            under = under.or(here);
            blocks.push((index, handle));
        }
        if blocks.is_empty() {
            ui.weak("This view has no tracks. Choose some under Tracks.");
        }
        rearrange(ui, keys, &blocks);
        under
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

fn plot_ui(
    ui: &mut Ui,
    scene: &Scene<'_>,
    rows: &Rows<'_>,
    title: &str,
    track: &dyn Track,
    entries: Vec<Entry>,
    height: f32,
) -> Option<Under> {
    if let Some(reason) = track.absence() {
        let (_, row) = ui.allocate_space(vec2(ui.available_width(), height));
        let area = Rect::from_x_y_ranges(rows.axis.x_range, row.y_range());
        widgets::paint_line(
            ui.painter(),
            row.left_center(),
            LEGEND_WIDTH - 10.0,
            title,
            theme::title_font(),
            scene.palette.weak,
        );
        ui.painter().rect_stroke(area, 3, Stroke::new(1.0, scene.palette.border), egui::StrokeKind::Inside);
        plot::paint_message(ui.painter(), area, &format!("Unavailable. {reason}"));
        return rows.pointer_in(ui, area).map(|_| Under::Absence(reason));
    }
    let (legend, area) = rows.add(ui, height);
    if !ui.is_rect_visible(area) {
        return None;
    }
    legend::paint(ui.painter(), legend, title, &entries);
    let on_legend = ui.pointer_hover_pos().filter(|_| ui.rect_contains_pointer(legend));
    track.paint(
        Canvas::new(ui.painter(), area),
        rows.axis,
        scene,
        on_legend.and_then(|it| legend::entry_at(legend, it)),
    );
    rows.finish(ui, area, Log::Readings);
    rows.pointer_in(ui, area).map(|_| Under::Plot(entries))
}

/// A track is dragged to another place by its legend. `blocks` has each one's index among the keys, and its legend.
fn rearrange(ui: &Ui, keys: &mut Vec<String>, blocks: &[(usize, Response)]) {
    for (index, handle) in blocks {
        let mut is_hidden = false;
        handle.context_menu(|ui| is_hidden = ui.button("Hide this track").clicked());
        if is_hidden {
            return drop(keys.remove(*index));
        }
        let Some(pointer) = handle.interact_pointer_pos().filter(|_| handle.dragged() || handle.drag_stopped()) else {
            continue;
        };
        let below = blocks.iter().find(|(_, other)| other.rect.center().y > pointer.y);
        let y = below.map_or(ui.cursor().top(), |(_, below)| below.rect.top()) - SPACING / 2.0;
        ui.painter().hline(
            ui.max_rect().x_range(),
            y.max(ui.max_rect().top() + 1.0),
            Stroke::new(2.0, theme::palette(ui).accent),
        );
        ui.set_cursor_icon(CursorIcon::Grabbing);
        if handle.drag_stopped() {
            let before = below.map_or(keys.len(), |(below, _)| *below);
            let key = keys.remove(*index);
            return keys.insert(before - usize::from(before > *index), key);
        }
    }
}
