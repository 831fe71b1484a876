//! Memory, GPU and CPU above the kernels.

use egui::{CentralPanel, Panel, Ui};
use tegralens_model::{Series, Store};
use tegralens_protocol::metric;

use super::kernel_table::{self, Width};
use super::plot::{Curve, Look, Plot};
use super::session_view::Scene;
use super::table::Sort;
use super::tracks::{self, Track};
use super::{process_table, theme, widgets};

#[derive(Default)]
pub(super) struct OverviewPage {
    kernel_sort: Sort,
    /// The table of peaks has other columns than the live one.
    process_sorts: [Sort; 2],
}

impl OverviewPage {
    /// Gives the cursor's time.
    pub(super) fn ui(&mut self, ui: &mut Ui, Scene { store, is_at_rest, view, focus, .. }: Scene<'_>) -> Option<i64> {
        widgets::tables_panel(ui).frame(egui::Frame::NONE.fill(theme::PANEL)).show(ui, |ui| {
            let processes = Panel::right("processes").resizable(true).default_size(420.0).size_range(300.0..=700.0);
            processes.frame(theme::panel(theme::PANEL)).show(ui, |ui| {
                process_table::brief_ui(ui, store, is_at_rest, &mut self.process_sorts[usize::from(is_at_rest)]);
            });
            CentralPanel::default().frame(theme::panel(theme::PANEL)).show(ui, |ui| {
                ui.horizontal(|ui| {
                    ui.strong("Kernels, copies and memsets");
                    kernel_table::caption_ui(ui, store.activity(), focus);
                });
                kernel_table::gpu_table_ui(ui, store.activity(), Width::Narrow, &mut self.kernel_sort, focus);
            });
        });
        let plots = plots(store);
        let tracks = plots.each_ref().map(|plot| plot as &dyn Track);
        let tracks_ui = |ui: &mut Ui| tracks::tracks_ui(ui, store, view, &tracks, Some(focus));
        CentralPanel::default().frame(theme::tracks_panel()).show(ui, tracks_ui).inner
    }
}

pub(super) fn has_swap(store: &Store) -> bool {
    store.series(metric::SWAP_TOTAL).and_then(Series::min_mean_max).is_some_and(|[.., max]| max > 0.0)
}

fn plots(store: &Store) -> [Plot<'_>; 3] {
    let curve = |label, name, color, look| Curve::of(store, label, name, color, look);
    let cores = store.all_series().filter(|series| {
        series.name != metric::CPU_LOAD && series.name.starts_with("cpu.") && series.name.ends_with(".load")
    });
    let cores = cores.map(|series| curve("", &series.name, theme::CPU, Look::Faint));
    [
        Plot::new(
            "Memory",
            [
                curve("Used", metric::MEMORY_USED, theme::MEMORY, Look::Area),
                curve("GPU", metric::GPU_MEMORY, theme::GPU, Look::Line),
                curve("Swap", metric::SWAP_USED, theme::SWAP, Look::Line).filter(|_| has_swap(store)),
            ],
        ),
        Plot::new(
            "GPU",
            [
                curve("Load", metric::GPU_LOAD, theme::GPU, Look::Area),
                curve("Clock", metric::GPU_CLOCK, theme::GPU, Look::Figure),
            ],
        ),
        Plot::new("CPU", [curve("All cores", metric::CPU_LOAD, theme::CPU, Look::Area)].into_iter().chain(cores)),
    ]
}
