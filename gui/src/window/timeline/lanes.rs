//! The lanes, by program: one for each CUDA stream and its layers, and for each thread's states, calls and
//! ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use egui::{Color32, Rect, Sense, Shape, Stroke, Ui, pos2, vec2};
use tegralens_model::store::{Bar, Lane, LaneCells, Place};
use tegralens_protocol::Log;

use super::lane_list::{LaneRow, ProgramRows, label, listed};
use super::lane_paint::{self, CELL_POINTS, Hovered, LanePaint};
use super::rows::Rows;
use super::thread_lane::{self, HoveredThread};
use crate::window::drawing::{theme, widgets};
use crate::window::scene::filter::Filter;
use crate::window::scene::worker::Worker;
use crate::window::scene::{self, Picked, Scene, tracing_hints};

const HEADING_HEIGHT: f32 = 20.0;
const STREAM_HEIGHT: f32 = 30.0;
const LANE_HEIGHT: f32 = 20.0;
const THREAD_HEIGHT: f32 = 16.0;
const SPACING: f32 = 2.0;
const EMPTY_HEIGHT: f32 = 64.0;

/// All that the cells of the matches depend on.
#[derive(PartialEq)]
struct Question {
    range_ns: RangeInclusive<i64>,
    cell_ns: i64,
    filter: Filter,
    only: Option<usize>,
    lanes: Vec<usize>,
    revision: u64,
}

pub(super) enum UnderPointer {
    Work(Hovered),
    Thread(HoveredThread),
}

#[derive(Default)]
pub(super) struct Lanes {
    /// The programs whose lanes are collapsed.
    collapsed: BTreeSet<usize>,
    /// The programs that show a lane for each of their threads.
    with_all_threads: BTreeSet<usize>,
    /// The colour of each index of totals.
    colors: Vec<Color32>,
    /// The cells of the matches, by lane.
    wanted_cells: Worker<Question, BTreeMap<usize, LaneCells>>,
}

impl Lanes {
    pub(super) fn is_working(&self) -> bool {
        self.wanted_cells.is_running()
    }

    pub(super) fn height(&self, scene: &Scene<'_>) -> f32 {
        let programs = listed(scene, &self.with_all_threads);
        let shown = programs.iter().filter(|it| !self.collapsed.contains(&it.program)).flat_map(|it| &it.rows);
        let heights = shown.map(|row| {
            SPACING
                + match row {
                    LaneRow::Thread(_) => THREAD_HEIGHT,
                    LaneRow::Work(_, lane) => lane_height(lane, 1.0),
                }
        });
        let height = programs.len() as f32 * (HEADING_HEIGHT + SPACING) + heights.sum::<f32>();
        if programs.is_empty() { EMPTY_HEIGHT } else { height }
    }

    /// Shows the lanes, and returns what is under the pointer. Lanes grow by `growth` where there is room.
    pub(super) fn ui(
        &mut self,
        ui: &mut Ui,
        scene: &mut Scene<'_>,
        rows: &Rows<'_>,
        growth: f32,
    ) -> Option<UnderPointer> {
        let (activity, palette) = (scene.store.activity(), scene.palette);
        let programs = listed(scene, &self.with_all_threads);
        if programs.is_empty() {
            empty_ui(ui, scene, rows);
            return None;
        }
        self.colors.extend(activity.totals()[self.colors.len()..].iter().map(theme::work_color));
        let picked = scene.focus.bar().and_then(|bar| Some((bar, activity.lane_of(&bar)?)));
        let revealed = picked.map(|(_, lane)| lane).filter(|_| std::mem::take(&mut scene.focus.reveals_bar));
        revealed.iter().for_each(|&lane| _ = self.collapsed.remove(&activity.lanes()[lane].program));
        let only = if let Some(Picked::Name(totals)) = scene.focus.picked { Some(totals) } else { None };
        let (dims, is_wanted) = (only.is_some() || scene.focus.filter.is_set(), wanted(scene, only));
        let cell_ns = rows.axis.ns_in(CELL_POINTS);

        ui.spacing_mut().item_spacing.y = SPACING;
        let (mut hovered, mut in_view) = (None, Vec::new());
        let launch =
            picked.and_then(|(bar, _)| activity.cause(&bar).map(|cause| cause.bar).filter(|call| *call != bar));
        let ends = [launch.and_then(|call| Some((call, activity.lane_of(&call)?))), picked];
        let mut end_areas = [None; 2];
        for of in &programs {
            if !self.heading_ui(ui, scene, rows, of) {
                continue;
            }
            for row in &of.rows {
                let (index, lane) = match *row {
                    LaneRow::Work(index, lane) => (index, lane),
                    LaneRow::Thread(thread) => {
                        hovered = hovered.or(thread_ui(ui, scene, rows, (of.program, thread), growth));
                        continue;
                    }
                };
                let (legend, area) = rows.add(ui, lane_height(lane, growth));
                for (end, end_area) in ends.iter().zip(&mut end_areas) {
                    *end_area = end.filter(|(_, lane)| *lane == index).map(|(bar, _)| (bar, area)).or(*end_area);
                }
                if revealed == Some(index) {
                    ui.scroll_to_rect(area, None);
                }
                if !ui.is_rect_visible(area) {
                    continue;
                }
                in_view.push(index);
                let label = label(&activity.programs()[lane.program], lane.place);
                label_ui(ui, legend, ui.make_persistent_id(index), &label);
                let paint = LanePaint {
                    scene,
                    axis: rows.axis,
                    dense_color: match lane.place {
                        Place::Stream(_) => Some(palette.gpu),
                        Place::Calls { .. } => Some(palette.memory),
                        Place::Ranges { .. } | Place::Layers { .. } => None,
                    },
                    colors: &self.colors,
                    is_wanted: dims.then_some(&is_wanted),
                    wanted_cells: self.wanted_cells.latest().and_then(|(_, cells)| cells.get(&index)).filter(|_| dims),
                };
                let here = paint.paint(
                    ui.painter(),
                    area,
                    &lane.cells(&rows.axis.range_ns(), cell_ns),
                    rows.pointer_in(ui, area),
                );
                rows.marks.paint_untraced(ui.painter(), area, lane.program, matches!(lane.place, Place::Stream(_)));
                rows.finish(ui, area, Log::Activity);
                if let Some(Hovered::Bar(bar)) = here {
                    lane_paint::paint_outline(ui.painter(), area, rows.axis, &bar, Stroke::new(1.0, palette.strong));
                }
                if let Some((bar, _)) = picked.filter(|(_, lane)| *lane == index) {
                    lane_paint::paint_outline(ui.painter(), area, rows.axis, &bar, Stroke::new(2.0, palette.strong));
                }
                hovered = hovered.or(here.map(UnderPointer::Work));
            }
        }
        if let [Some(call), Some(work)] = end_areas {
            paint_launch(ui, rows, call, work);
        }
        if dims {
            let (range_ns, filter) = (rows.axis.range_ns(), scene.focus.filter.clone());
            let revision = scene::revision_until(scene.store, *range_ns.end());
            let question =
                Question { range_ns: range_ns.clone(), cell_ns, filter, only, lanes: in_view.clone(), revision };
            self.wanted_cells.ask(ui, question, || {
                let lanes: Vec<_> = in_view.into_iter().map(|index| (index, activity.lanes()[index].clone())).collect();
                move || {
                    lanes
                        .iter()
                        .map(|(index, lane)| (*index, lane.wanted_cells(&range_ns, cell_ns, &is_wanted)))
                        .collect()
                }
            });
        } else {
            self.wanted_cells = Worker::default();
        }
        hovered
    }

    /// Shows a program's heading, and returns whether its lanes are shown.
    fn heading_ui(&mut self, ui: &mut Ui, scene: &Scene<'_>, rows: &Rows<'_>, of: &ProgramRows<'_>) -> bool {
        let index = of.program;
        let (program, palette) = (&scene.store.activity().programs()[index], scene.palette);
        let (_, row) = ui.allocate_space(vec2(ui.available_width(), HEADING_HEIGHT));
        if ui.is_rect_visible(row) {
            let response = ui.interact(rows.legend_of(row), ui.make_persistent_id(("program", index)), Sense::click());
            widgets::describe(&response, || format!("Lanes of {}", program.label()));
            if response.clicked() && !self.collapsed.remove(&index) {
                self.collapsed.insert(index);
            }
            let corners = [vec2(-3.5, -2.0), vec2(3.5, -2.0), vec2(0.0, 3.0)];
            let turn = |corner: egui::Vec2| if self.collapsed.contains(&index) { corner.rot90() } else { corner };
            let corners = corners.map(|corner| row.left_center() + vec2(4.0, 0.0) + turn(corner));
            let color = if response.hovered() { palette.strong } else { palette.weak };
            ui.painter().add(Shape::convex_polygon(corners.into(), color, Stroke::NONE));
            let at = row.left_center() + vec2(13.0, 0.0);
            let right =
                widgets::paint_line(ui.painter(), at, 320.0, &program.label(), theme::title_font(), palette.strong);
            let facts = [
                (program.is_sampled, "sampled, so most kernels are not drawn"),
                (!program.is_running && !scene.is_at_rest, "ended"),
            ];
            let facts: Vec<_> = facts.into_iter().filter_map(|(holds, fact)| holds.then_some(fact)).collect();
            widgets::paint_line(
                ui.painter(),
                pos2(right + 8.0, at.y),
                320.0,
                &facts.join(" · "),
                theme::SMALL,
                palette.weak,
            );
            self.threads_switch_ui(ui, row.with_max_x(rows.axis.x_range.max), of);
        }
        !self.collapsed.contains(&index)
    }

    /// Shows, at the right of a heading, the switch between all of a program's threads and those that matter.
    fn threads_switch_ui(&mut self, ui: &mut Ui, row: Rect, of: &ProgramRows<'_>) {
        let text = match (of.further_threads, self.with_all_threads.contains(&of.program)) {
            (0, _) => return,
            (_, true) => "Show fewer threads".to_owned(),
            (1, false) => "Show 1 more thread".to_owned(),
            (count, false) => format!("Show {count} more threads"),
        };
        let layout = egui::Layout::right_to_left(egui::Align::Center);
        let mut ui = ui.new_child(egui::UiBuilder::new().id_salt(("threads", of.program)).max_rect(row).layout(layout));
        if widgets::quiet_button(&mut ui, &text).clicked() && !self.with_all_threads.remove(&of.program) {
            self.with_all_threads.insert(of.program);
        }
    }
}

fn lane_height(lane: &Lane, growth: f32) -> f32 {
    (growth * if matches!(lane.place, Place::Stream(_)) { STREAM_HEIGHT } else { LANE_HEIGHT }).floor()
}

fn label_ui(ui: &Ui, legend: Rect, id: egui::Id, label: &str) {
    widgets::describe(&ui.interact(legend, id, Sense::hover()), || label.to_owned());
    let at = legend.left_center() + vec2(13.0, 0.0);
    widgets::paint_line(ui.painter(), at, legend.width() - 13.0, label, theme::SMALL, theme::palette(ui).weak);
}

fn thread_ui(
    ui: &mut Ui,
    scene: &Scene<'_>,
    rows: &Rows<'_>,
    (program, thread): (usize, u32),
    growth: f32,
) -> Option<UnderPointer> {
    let (legend, area) = rows.add(ui, (growth * THREAD_HEIGHT).round());
    ui.is_rect_visible(area).then_some(())?;
    let log = &scene.store.activity().programs()[program].cpu;
    label_ui(ui, legend, ui.make_persistent_id((program, thread)), &format!("CPU, {}", log.thread_label(thread)));
    thread_lane::paint(ui.painter(), area, rows.axis, log, thread);
    rows.finish(ui, area, Log::Activity);
    let time_ns = rows.axis.time_from_x(rows.pointer_in(ui, area)?.x);
    Some(UnderPointer::Thread(HoveredThread { program, thread, time_ns }))
}

/// Joins a call to the work that it launched. Each comes with the area of its lane.
fn paint_launch(ui: &Ui, rows: &Rows<'_>, (call, call_area): (Bar, Rect), (work, work_area): (Bar, Rect)) {
    let (painter, color) = (ui.painter().with_clip_rect(call_area.union(work_area)), theme::palette(ui).strong);
    let from = pos2(rows.axis.x_from_time(call.start_ns), call_area.center().y);
    let to = pos2(rows.axis.x_from_time(work.start_ns), work_area.center().y);
    lane_paint::paint_outline(&painter, call_area, rows.axis, &call, Stroke::new(1.0, color));
    painter.line_segment([from, to], Stroke::new(1.5, color));
    painter.circle_filled(from, 2.5, color);
}

fn wanted(scene: &Scene<'_>, only: Option<usize>) -> impl Fn(u32) -> bool + Send + use<> {
    let matches = std::sync::Arc::clone(scene.matches);
    move |totals| only.map_or(matches[totals as usize], |only| only == totals as usize)
}

fn empty_ui(ui: &mut Ui, scene: &Scene<'_>, rows: &Rows<'_>) {
    let (_, row) = ui.allocate_space(vec2(ui.available_width(), EMPTY_HEIGHT));
    super::legend::paint(ui.painter(), rows.legend_of(row), "Kernels", &[]);
    let area = Rect::from_x_y_ranges(rows.axis.x_range, row.y_range());
    ui.painter().rect_filled(area, theme::RADIUS, scene.palette.track);
    let mut ui = ui.new_child(egui::UiBuilder::new().max_rect(area.shrink2(vec2(10.0, 6.0))));
    ui.spacing_mut().item_spacing.y = 4.0;
    ui.style_mut().wrap_mode = Some(egui::TextWrapMode::Truncate);
    tracing_hints::no_kernels_ui(&mut ui, scene);
}
