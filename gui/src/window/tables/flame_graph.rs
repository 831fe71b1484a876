//! Where one program's threads were in the selection, or else in all data. Callers are above what they call.

use egui::{Color32, ComboBox, Rangef, Rect, RichText, ScrollArea, Sense, Ui, pos2, vec2};
use tegralens_common::text::{duration, printable};
use tegralens_model::analysis::{Profile, ProfileNode, ProfileOptions};
use tegralens_model::store::{CpuLog, Program};
use tegralens_protocol::{Function, Language, Origin};

use super::table::empty_ui;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::worker::Worker;
use crate::window::scene::{Scene, newest_programs};

const ROW_HEIGHT: f32 = 17.0;
const LEAST_WIDTH_POINTS: f32 = 1.5;
const LABEL_FROM_POINTS: f32 = 28.0;

/// Reading this many seconds takes about a quarter of one, and a live graph is built anew each second.
const MAX_SECONDS: usize = 300;

/// The program, the options, and the revision of its samples.
type Question = (usize, ProfileOptions, u64);

/// A call by its thread's id and the functions that lead to it. Unlike an index, this outlasts a new profile.
#[derive(Clone, Default, PartialEq)]
struct Path(Option<u32>, Vec<Function>);

#[derive(Default)]
pub(super) struct FlameGraph {
    program: Option<usize>,
    /// Without a choice it is Python, where the program has such stacks.
    language: Option<Language>,
    hides_sleeps: bool,
    /// The call that fills the width.
    zoomed: Path,
    profiles: Worker<Question, (Language, Profile)>,
}

/// One rectangle: a node at a depth.
struct Block {
    node: usize,
    parent: Option<usize>,
    depth: usize,
    x_range: Rangef,
}

impl FlameGraph {
    pub(super) fn is_working(&self) -> bool {
        self.profiles.is_running()
    }

    /// Lets go of its profile while another table is shown.
    pub(super) fn rest(&mut self) {
        self.profiles = Worker::default();
    }

    pub(super) fn ui(&mut self, ui: &mut Ui, scene: &Scene<'_>) {
        let sampled = newest_programs(scene.store).filter(|(_, program)| program.cpu.has_samples());
        let programs: Vec<_> = sampled.filter(|(index, _)| scene.focus.filter.admits_program(*index)).collect();
        let of_finding = scene.focus.finding.as_ref().and_then(|finding| finding.process.as_ref()).map(|(pid, _)| *pid);
        let chosen = programs.iter().find(|(index, _)| Some(*index) == self.program);
        let chosen = chosen.or_else(|| programs.iter().find(|(_, it)| it.pid == of_finding)).or(programs.first());
        let Some(&(index, program)) = chosen else {
            return empty_ui(
                ui,
                "no threads of this program were sampled. Start it with `--cpu`, or switch that on under Tracing",
            );
        };
        let range_ns = scene.focus.span_ns.clone().unwrap_or(i64::MIN..=i64::MAX);
        let revision =
            if range_ns.end().saturating_add(5_000_000_000) < *scene.whole_ns.end() { 0 } else { program.cpu.revision };
        let language = self.language.unwrap_or(Language::Python);
        let options = ProfileOptions { range_ns, language, has_sleeps: !self.hides_sleeps, max_seconds: MAX_SECONDS };
        let may_fall_back = self.language.is_none();
        self.profiles.ask(ui, (index, options.clone(), revision), || {
            let log = program.cpu.clone();
            move || match Profile::of(&log, &options) {
                profile if profile.roots.is_empty() && may_fall_back => {
                    (Language::Native, Profile::of(&log, &ProfileOptions { language: Language::Native, ..options }))
                }
                profile => (language, profile),
            }
        });
        self.choices_ui(ui, &programs, program);
        let Some((_, (_, profile))) = self.profiles.latest().filter(|((of, ..), _)| *of == index) else { return };
        if profile.roots.is_empty() {
            return empty_ui(ui, "there are no such samples in this time. Select more, or press Esc to see all");
        }
        let scroll = ScrollArea::vertical().id_salt("flame graph").auto_shrink(false);
        if let Some(zoomed) = scroll.show(ui, |ui| graph_ui(ui, scene, &program.cpu, profile, &self.zoomed)).inner {
            self.zoomed = zoomed;
        }
    }

    fn choices_ui(&mut self, ui: &mut Ui, programs: &[(usize, &Program)], program: &Program) {
        let latest = self.profiles.latest().map(|(_, (language, profile))| (*language, profile.is_thinned));
        ui.horizontal(|ui| {
            if programs.len() > 1 {
                ComboBox::from_id_salt("sampled program").selected_text(program.label()).show_ui(ui, |ui| {
                    programs
                        .iter()
                        .for_each(|(index, it)| _ = ui.selectable_value(&mut self.program, Some(*index), it.label()));
                });
            }
            for (language, label) in [(Language::Python, "Python"), (Language::Native, "Native")] {
                if ui.selectable_label(latest.is_some_and(|(shown, _)| shown == language), label).clicked() {
                    (self.language, self.zoomed) = (Some(language), Path::default());
                }
            }
            ui.checkbox(&mut self.hides_sleeps, "Only while running");
            if self.zoomed != Path::default() && widgets::quiet_button(ui, "Show all calls").clicked() {
                self.zoomed = Path::default();
            }
            let basis =
                if latest.is_some_and(|(_, is_thinned)| is_thinned) { "some of the seconds" } else { "samples" };
            let caption = format!("Estimated from {basis}. Pale calls were mostly asleep. Click one to widen it.");
            ui.add(egui::Label::new(RichText::new(caption).small().weak()).truncate());
        });
    }
}

fn function<'a>(profile: &'a Profile, node: &ProfileNode) -> &'a Function {
    &profile.functions[node.function as usize].function
}

/// Lays the calls out. Those along `zoomed` take the whole width.
fn blocks(profile: &Profile, zoomed: &Path, whole: Rangef) -> Vec<Block> {
    let mut blocks = Vec::<Block>::new();
    // Each entry has some siblings, their parent's block, and whether that lies on the zoomed path.
    let mut waiting = vec![(&profile.roots, None::<usize>, true)];
    while let Some((siblings, parent, is_on_path)) = waiting.pop() {
        let (depth, room) = parent.map_or((0, whole), |parent| (blocks[parent].depth + 1, blocks[parent].x_range));
        let is_next = |node: &usize| match depth {
            0 => zoomed.0 == Some(profile.nodes[*node].function),
            _ => zoomed.1.get(depth - 1) == Some(function(profile, &profile.nodes[*node])),
        };
        if let Some(node) = siblings.iter().copied().find(is_next).filter(|_| is_on_path) {
            blocks.push(Block { node, parent, depth, x_range: room });
            waiting.push((&profile.nodes[node].children, Some(blocks.len() - 1), true));
            continue;
        }
        let time_ns = |node: &usize| profile.nodes[*node].time_ns();
        let all_ns = parent.map_or_else(|| siblings.iter().map(time_ns).sum(), |parent| time_ns(&blocks[parent].node));
        let mut left = room.min;
        for node in siblings {
            let x_range = Rangef::new(left, left + room.span() * (time_ns(node) / all_ns) as f32);
            left = x_range.max;
            if x_range.span() >= LEAST_WIDTH_POINTS {
                blocks.push(Block { node: *node, parent, depth, x_range });
                waiting.push((&profile.nodes[*node].children, Some(blocks.len() - 1), false));
            }
        }
    }
    blocks
}

fn color(scene: &Scene<'_>, profile: &Profile, block: &Block) -> (Color32, Color32) {
    let (palette, node) = (scene.palette, &profile.nodes[block.node]);
    let Some(function) = block.parent.map(|_| function(profile, node)) else { return (palette.raised, palette.strong) };
    let color =
        if function.origin == Origin::Program { theme::name_color(&function.name) } else { theme::TRANSFER_BAR };
    let is_pale = node.asleep_ns > node.running_ns || !scene.focus.filter.finds([function.name.as_str()]);
    if is_pale { (palette.faded(color, 0.35), palette.text) } else { (color, theme::TEXT_ON_BAR) }
}

/// Returns the call that was clicked.
fn graph_ui(ui: &mut Ui, scene: &Scene<'_>, log: &CpuLog, profile: &Profile, zoomed: &Path) -> Option<Path> {
    let room = ui.available_rect_before_wrap();
    let blocks = blocks(profile, zoomed, Rangef::new(room.left(), room.right() - theme::SCROLL_MARGIN));
    let rows = blocks.iter().map(|block| block.depth + 1).max().unwrap_or(0);
    let (area, response) = ui.allocate_exact_size(vec2(room.width(), rows as f32 * ROW_HEIGHT), Sense::click());
    let rect_of = |block: &Block| {
        let top = area.top() + block.depth as f32 * ROW_HEIGHT;
        Rect::from_min_max(pos2(block.x_range.min, top), pos2(block.x_range.max - 1.0, top + ROW_HEIGHT - 1.0))
    };
    let name_of = |block: &Block| match block.parent {
        Some(_) => function(profile, &profile.nodes[block.node]).name.clone(),
        None => log.thread_label(profile.nodes[block.node].function),
    };
    widgets::describe(&response, || {
        let widest = blocks.iter().filter(|block| block.x_range.span() > area.width() / 2.0).map(name_of);
        printable(&format!("Flame graph: {}", Vec::from_iter(widest).join(" > ")))
    });
    let visible: Vec<_> = blocks.iter().filter(|block| ui.is_rect_visible(rect_of(block))).collect();
    let mut canvas = Canvas::new(ui.painter(), area);
    for block in &visible {
        canvas.fill(rect_of(block).x_range(), rect_of(block).y_range(), color(scene, profile, block).0);
    }
    let painter = canvas.finish();
    for block in visible.iter().filter(|block| block.x_range.span() >= LABEL_FROM_POINTS) {
        let (at, width) = (rect_of(block).left_center() + vec2(4.0, 0.0), block.x_range.span() - 8.0);
        widgets::paint_line(&painter, at, width, &name_of(block), theme::SMALL, color(scene, profile, block).1);
    }

    let pointer = response.hover_pos()?;
    let block = *visible.iter().find(|block| rect_of(block).expand(0.5).contains(pointer))?;
    let node = &profile.nodes[block.node];
    let response = response.on_hover_ui_at_pointer(|ui| {
        ui.label(widgets::title(ui, printable(&name_of(block))));
        block.parent.into_iter().for_each(|_| drop(ui.weak(printable(&function(profile, node).file))));
        ui.label(format!("About {} running, and {} asleep", duration(node.running_ns), duration(node.asleep_ns)));
    });
    response.clicked().then(|| {
        let chain: Vec<_> = std::iter::successors(Some(block), |block| Some(&blocks[block.parent?])).collect();
        let mut nodes = chain.iter().rev().map(|block| &profile.nodes[block.node]);
        Path(nodes.next().map(|root| root.function), nodes.map(|node| function(profile, node).clone()).collect())
    })
}
