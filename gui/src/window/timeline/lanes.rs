//! The lanes, by program: one for each CUDA stream and its layers, and for each thread's calls and ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use egui::{Color32, Rect, Sense, Shape, Stroke, Ui, pos2, vec2};
use tegralens_model::store::{Lane, LaneCells, Place, Program};
use tegralens_protocol::Log;

use super::lane_paint::{self, CELL_POINTS, Hovered, LanePaint};
use super::rows::Rows;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::filter::Filter;
use crate::window::scene::worker::Worker;
use crate::window::scene::{self, Picked, Scene, tracing_hints};

const HEADING_HEIGHT: f32 = 20.0;
const LANE_HEIGHT: f32 = 22.0;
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

#[derive(Default)]
pub(super) struct Lanes {
    /// The programs whose lanes are collapsed.
    collapsed: BTreeSet<usize>,
    /// The colour of each index of totals.
    colors: Vec<Color32>,
    /// The cells of the matches, by lane.
    wanted_cells: Worker<Question, BTreeMap<usize, LaneCells>>,
}

/// Returns the programs that pass the filter, with their indexes. Running ones come first, since those that have ended
/// only pile up.
fn listed<'a>(scene: &Scene<'a>) -> Vec<(usize, &'a Lane)> {
    let activity = scene.store.activity();
    let lanes = activity.lanes().iter().enumerate();
    let mut lanes: Vec<_> = lanes.filter(|(_, lane)| scene.focus.filter.admits_program(lane.program)).collect();
    let thread = |place| match place {
        Place::Stream(_) | Place::Layers { .. } => None,
        Place::Ranges { thread, .. } | Place::Calls { thread } => Some(thread),
    };
    // A stream's layers lie just above it, the outermost first.
    let on_gpu = |place| match place {
        Place::Stream(queue) => Some((queue, u8::MAX)),
        Place::Layers { queue, depth } => Some((queue, depth)),
        _ => None,
    };
    lanes.sort_by_key(|(_, lane)| {
        (
            !activity.programs()[lane.program].is_running,
            lane.program,
            thread(lane.place),
            on_gpu(lane.place),
            lane.place,
        )
    });
    lanes
}

fn label(program: &Program, place: Place) -> String {
    match place {
        Place::Stream(queue) if queue.opencl_device().is_some() => format!("OpenCL queue {}", queue.stream),
        Place::Stream(queue) if queue.device > 0 => format!("GPU {}, stream {}", queue.device, queue.stream),
        Place::Stream(queue) => format!("Stream {}", queue.stream),
        Place::Layers { queue, depth: 0 } => format!("Layers, stream {}", queue.stream),
        Place::Layers { depth, .. } => format!("Layers, level {}", u32::from(depth) + 1),
        Place::Ranges { thread, depth: Some(0) } => format!("NVTX, {}", program.thread_label(thread)),
        Place::Ranges { depth: Some(depth), .. } => format!("NVTX, level {}", u32::from(depth) + 1),
        Place::Ranges { thread, depth: None } => format!("Marks, {}", program.thread_label(thread)),
        Place::Calls { thread } => format!("Calls, {}", program.thread_label(thread)),
    }
}

impl Lanes {
    pub(super) fn is_working(&self) -> bool {
        self.wanted_cells.is_running()
    }

    pub(super) fn height(&self, scene: &Scene<'_>) -> f32 {
        let lanes = listed(scene);
        let programs = lanes.chunk_by(|one, next| one.1.program == next.1.program).count();
        let shown = lanes.iter().filter(|(_, lane)| !self.collapsed.contains(&lane.program)).count();
        let height = programs as f32 * (HEADING_HEIGHT + SPACING) + shown as f32 * (LANE_HEIGHT + SPACING);
        if lanes.is_empty() { EMPTY_HEIGHT } else { height }
    }

    /// Shows the lanes, and returns what is under the pointer. Lanes grow by `growth` where there is room.
    pub(super) fn ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>, rows: &Rows<'_>, growth: f32) -> Option<Hovered> {
        let (activity, palette, lanes) = (scene.store.activity(), scene.palette, listed(scene));
        if lanes.is_empty() {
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
        for lanes in lanes.chunk_by(|one, next| one.1.program == next.1.program) {
            if !self.heading_ui(ui, scene, rows, lanes[0].1.program) {
                continue;
            }
            for &(index, lane) in lanes {
                let (legend, area) = rows.add(ui, (growth * LANE_HEIGHT).round());
                if revealed == Some(index) {
                    ui.scroll_to_rect(area, None);
                }
                if !ui.is_rect_visible(area) {
                    continue;
                }
                in_view.push(index);
                let label = label(&activity.programs()[lane.program], lane.place);
                widgets::describe(&ui.interact(legend, ui.make_persistent_id(index), Sense::hover()), || label.clone());
                let at = legend.left_center() + vec2(13.0, 0.0);
                widgets::paint_line(ui.painter(), at, legend.width() - 13.0, &label, theme::SMALL, palette.weak);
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
                hovered = hovered.or(here);
            }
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
    fn heading_ui(&mut self, ui: &mut Ui, scene: &Scene<'_>, rows: &Rows<'_>, index: usize) -> bool {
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
        }
        !self.collapsed.contains(&index)
    }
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
