//! The tables below the tracks. Each shows the selection, or else all, and only what passes the filter.

mod events;
mod flame_graph;
mod kernels;
mod layers;
mod metrics;
mod processes;
mod requests;
pub(super) mod table;

use std::collections::BTreeMap;

use egui::{Label, RichText, Ui};
use tegralens_model::store::Category;

use self::table::Table;
use super::drawing::{theme, widgets};
use super::scene::Scene;
use crate::commands::window_arguments::Page;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    GpuWork,
    Layers,
    Requests,
    FlameGraph,
    Calls,
    Ranges,
    Processes,
    Containers,
    Events,
    Metrics,
}

const LISTS: [(List, &str); 10] = [
    (List::GpuWork, "GPU work"),
    (List::Layers, "Layers"),
    (List::Requests, "Requests"),
    (List::FlameGraph, "Flame graph"),
    (List::Calls, "API calls"),
    (List::Ranges, "NVTX ranges"),
    (List::Processes, "Processes"),
    (List::Containers, "Containers"),
    (List::Events, "Events"),
    (List::Metrics, "Metrics"),
];

#[derive(Default)]
pub(super) struct Tables {
    chosen: BTreeMap<Page, List>,
    tables: BTreeMap<List, Table>,
    shows_small_processes: bool,
    layers: layers::LayerTree,
    flame_graph: flame_graph::FlameGraph,
}

impl Tables {
    pub(super) fn is_working(&self) -> bool {
        self.flame_graph.is_working()
    }

    /// Shows the tables. `keys` are the page's tracks, to which the table of metrics adds.
    pub(super) fn ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>, page: Page, keys: &mut Vec<String>) {
        let has_kernels = !scene.store.activity().totals().is_empty();
        let has_layers = scene.store.activity().has_layers();
        let has_requests = scene.analysis.is_some_and(|analysis| !analysis.requests().is_empty());
        let has_samples = scene.store.activity().programs().iter().any(|program| program.cpu.has_samples());
        let blames_cpu = scene.focus.finding.as_ref().is_some_and(|finding| finding.cpu.is_some());
        let mut list = self.chosen.get(&page).copied().unwrap_or(match page {
            Page::Overview | Page::Kernels if blames_cpu => List::FlameGraph,
            Page::Overview if has_requests => List::Requests,
            Page::Overview if has_layers => List::Layers,
            Page::Overview if has_kernels => List::GpuWork,
            Page::Kernels => List::GpuWork,
            Page::Overview | Page::Memory if !(scene.is_at_rest && scene.store.processes().is_empty()) => {
                List::Processes
            }
            _ => List::Metrics,
        });
        ui.horizontal_wrapped(|ui| {
            // The row of tabs has little room, so those that few sources have come only with their data.
            let has_data =
                |list: List| (list != List::Requests || has_requests) && (list != List::FlameGraph || has_samples);
            for (choice, label) in LISTS.into_iter().filter(|(it, _)| has_data(*it)) {
                if widgets::tab_ui(ui, choice == list, label).clicked() {
                    list = choice;
                    self.chosen.insert(page, choice);
                }
            }
            widgets::right_ui(ui, |ui| {
                if list == List::FlameGraph {
                    ui.add_space(theme::SCROLL_MARGIN);
                } else {
                    let copy = widgets::quiet_button(ui, "Copy table");
                    self.tables.entry(list).or_default().copies =
                        copy.on_hover_text("All rows and columns, for a spreadsheet").clicked();
                }
                let scope = match &scene.focus.span_ns {
                    Some(_) if scene.is_counting => RichText::new("Counting…").weak(),
                    Some(span_ns) => {
                        let length = widgets::length(span_ns.end() - span_ns.start());
                        RichText::new(format!("The selected {length}")).color(scene.palette.accent)
                    }
                    None => {
                        RichText::new(format!("All {}", widgets::length(scene.whole_ns.end() - scene.whole_ns.start())))
                            .weak()
                    }
                };
                ui.add(Label::new(scope.small()).truncate());
            });
        });
        if list != List::FlameGraph {
            self.flame_graph.rest();
        }
        let table = self.tables.entry(list).or_default();
        match list {
            List::GpuWork => kernels::gpu_ui(ui, scene, table),
            List::Layers => self.layers.ui(ui, scene, table),
            List::Requests => requests::ui(ui, scene, table),
            List::FlameGraph => self.flame_graph.ui(ui, scene),
            List::Calls => kernels::host_ui(ui, scene, table, Category::Call),
            List::Ranges => kernels::host_ui(ui, scene, table, Category::Range),
            List::Processes => processes::processes_ui(ui, scene, table),
            List::Containers => processes::containers_ui(ui, scene, table),
            List::Events => events::ui(ui, scene, table, &mut self.shows_small_processes),
            List::Metrics => metrics::ui(ui, scene, table, keys),
        }
    }
}

/// Why a table is empty, if the user's choices are to blame.
fn narrowed(scene: &Scene<'_>) -> Option<&'static str> {
    match (scene.focus.filter.is_set(), &scene.focus.span_ns) {
        (_, Some(_)) if scene.is_counting && scene.statistics.is_none() => Some("counting…"),
        (true, Some(_)) => Some("nothing in the selection matches. Clear the search and the filters, or select more"),
        (true, None) => Some("nothing matches. Clear the search and the filters"),
        (false, Some(_)) => Some("there is none in the selection. Select more, or press Esc to see all"),
        (false, None) => None,
    }
}

/// One line above a table.
fn caption_ui(ui: &mut Ui, text: &str) {
    ui.add(Label::new(RichText::new(text).small().weak()).truncate());
    ui.add_space(-4.0);
}
