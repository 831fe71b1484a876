//! What traced programs do on the GPU, what each kernel is, and what tracing costs.

use egui::{CentralPanel, Panel, ScrollArea, Ui};
use tegralens_model::{Category, Program, Store};
use tegralens_protocol::metric;

use super::kernel_table::{self, Width};
use super::plot::{Curve, Look, Plot};
use super::session_view::Scene;
use super::table::Sort;
use super::tracks::{self, Track};
use super::{inspector, programs, theme, widgets};

/// More would leave the lanes no room.
const PROGRAMS_PLOTTED: usize = 3;

#[derive(Default)]
pub(super) struct KernelsPage {
    /// `None` for the GPU's work.
    list: Option<Category>,
    kernel_sort: Sort,
    host_sort: Sort,
}

impl KernelsPage {
    /// Gives the cursor's time.
    pub(super) fn ui(&mut self, ui: &mut Ui, mut scene: Scene<'_>) -> Option<i64> {
        let store = scene.store;
        let side = Panel::right("inspector").resizable(true).default_size(340.0).size_range(280.0..=560.0);
        side.frame(theme::panel(theme::PANEL)).show(ui, |ui| {
            ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
                inspector::inspector_ui(ui, store.activity(), scene.focus);
                programs::programs_ui(ui, &mut scene);
            });
        });
        widgets::tables_panel(ui).frame(theme::panel(theme::PANEL)).show(ui, |ui| self.lists_ui(ui, &mut scene));

        let span_ns = store.span_ns()?;
        let range_ns = scene.view.range_ns(&span_ns);
        let bucket_ns = (range_ns.end() - range_ns.start()) / ui.available_width().max(1.0) as i64;
        let range_ns = *range_ns.start()..=*range_ns.end().min(span_ns.end());
        let working = programs::newest_first(store).filter(|program| program.busy.span_ns().is_some());
        let busy: Vec<_> =
            working.take(PROGRAMS_PLOTTED).map(|it| (it, it.busy.curve(range_ns.clone(), bucket_ns))).collect();
        let curves = busy.iter().enumerate().map(|(index, (program, series))| {
            let label = if program.is_sampled { "≈ " } else { "" }.to_owned() + &program.label();
            Some(Curve { label, series, color: theme::category_color(index + 1), look: Look::Line })
        });
        let load = Curve::of(store, "The board's load", metric::GPU_LOAD, theme::GPU, Look::Area);
        let load = load.filter(|load| load.series.count() > 0 || busy.is_empty());
        let plots: Vec<_> = [Plot::new("GPU busy", [load].into_iter().chain(curves))]
            .into_iter()
            .chain(memory_plot(store, scene.focus.selected))
            .collect();
        let tracks: Vec<_> = plots.iter().map(|plot| plot as &dyn Track).collect();
        let tracks_ui = |ui: &mut Ui| tracks::tracks_ui(ui, store, scene.view, &tracks, Some(scene.focus));
        CentralPanel::default().frame(theme::tracks_panel()).show(ui, tracks_ui).inner
    }

    fn lists_ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>) {
        let activity = scene.store.activity();
        ui.horizontal(|ui| {
            for (list, label) in
                [(None, "GPU work"), (Some(Category::Call), "Calls"), (Some(Category::Range), "NVTX ranges")]
            {
                ui.selectable_value(&mut self.list, list, label);
            }
            ui.separator();
            match self.list {
                None => kernel_table::caption_ui(ui, activity, scene.focus),
                Some(category) => kernel_table::host_caption_ui(ui, activity, category),
            }
        });
        match self.list {
            None => kernel_table::gpu_table_ui(ui, activity, Width::Wide, &mut self.kernel_sort, scene.focus),
            Some(category) => kernel_table::host_table_ui(ui, activity, category, &mut self.host_sort, scene.focus),
        }
    }
}

/// By kind for one program, or for that of the `selected` totals. Else by program.
pub(super) fn memory_plot(store: &Store, selected: Option<usize>) -> Option<Plot<'_>> {
    let activity = store.activity();
    let holders = programs::newest_first(store).filter(|program| program.memory.is_some()).take(2 * PROGRAMS_PLOTTED);
    let chosen =
        selected.and_then(|index| activity.totals().get(index)).map(|totals| &activity.programs()[totals.program]);
    let holders: Vec<&Program> =
        chosen.filter(|program| program.memory.is_some()).map_or_else(|| holders.collect(), |it| vec![it]);
    let totals = holders.iter().enumerate().map(|(index, program)| {
        let (color, look) = if holders.len() == 1 {
            (theme::TOTAL, Look::Area)
        } else {
            (theme::category_color(index + 1), Look::Line)
        };
        Some(Curve { label: program.label(), series: &program.memory.as_ref()?.total, color, look })
    });
    let kinds =
        holders.first()?.memory.iter().filter(|_| holders.len() == 1).flat_map(|memory| &memory.kinds).enumerate();
    let kinds = kinds.map(|(index, series)| {
        Some(Curve { label: series.name.clone(), series, color: theme::category_color(index), look: Look::Line })
    });
    Some(Plot::new("CUDA memory", totals.chain(kinds)))
}
