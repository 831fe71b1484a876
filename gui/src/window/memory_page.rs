//! Where the memory went: the ledger, who holds it, and why other tools say something else.

use egui::{CentralPanel, Panel, RichText, ScrollArea, Ui};
use tegralens_protocol::metric::{self, BYTES, Band};
use tegralens_protocol::text::quantity;
use tegralens_protocol::{GapCause, explain};

use super::event_table::EventTable;
use super::plot::{Curve, Look, Plot};
use super::session_view::Scene;
use super::stack::{GpuMemory, GpuSplit, Ledger};
use super::table::Sort;
use super::tracks::{self, Track};
use super::{kernels_page, overview_page, process_table, theme, widgets};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum List {
    #[default]
    Processes,
    Containers,
    Events,
}

#[derive(Default)]
pub(super) struct MemoryPage {
    list: List,
    process_sort: Sort,
    container_sort: Sort,
    events: EventTable,
}

impl MemoryPage {
    /// Gives the cursor's time.
    pub(super) fn ui(&mut self, ui: &mut Ui, mut scene: Scene<'_>) -> Option<i64> {
        let store = scene.store;
        let split = GpuSplit::new(store, &scene.view.range_ns(&store.span_ns()?));
        widgets::tables_panel(ui)
            .frame(theme::panel(theme::PANEL))
            .show(ui, |ui| self.lists_ui(ui, &mut scene, &split));
        let answers = Panel::right("answers").resizable(true).default_size(320.0).size_range(260.0..=520.0);
        answers.frame(theme::panel(theme::PANEL)).show(ui, |ui| {
            ScrollArea::vertical().auto_shrink(false).show(ui, |ui| answers_ui(ui, &scene));
        });

        let curve = |label, name, color, look| Curve::of(store, label, name, color, look);
        let swap = Plot::new(
            "Swap",
            [
                curve("Used", metric::SWAP_USED, theme::SWAP, Look::Area),
                curve("RAM for zram", Band::Zram.metric_name(), theme::MEMORY, Look::Line),
                curve("Memory pressure", metric::MEMORY_PRESSURE, theme::TOTAL, Look::Figure),
            ],
        );
        let (ledger, gpu) = (Ledger { store, split: &split }, GpuMemory { store, split: &split });
        let mut tracks: Vec<&dyn Track> = vec![&ledger, &gpu];
        let cuda = kernels_page::memory_plot(store, scene.focus.selected);
        tracks.extend(cuda.as_ref().map(|plot| plot as &dyn Track));
        tracks.extend(overview_page::has_swap(store).then_some(&swap as &dyn Track));
        CentralPanel::default()
            .frame(theme::tracks_panel())
            .show(ui, |ui| tracks::tracks_ui(ui, store, scene.view, &tracks, None))
            .inner
    }

    fn lists_ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>, split: &GpuSplit<'_>) {
        let store = scene.store;
        ui.horizontal(|ui| {
            let notable = store.events().all().iter().filter(|timed| timed.is_notable).count();
            ui.selectable_value(&mut self.list, List::Processes, "Processes");
            ui.selectable_value(
                &mut self.list,
                List::Containers,
                format!("Containers ({})", store.processes().containers().len()),
            );
            ui.selectable_value(&mut self.list, List::Events, format!("Events ({notable})"));
            ui.separator();
            match self.list {
                List::Processes => process_table::caveat_ui(ui, store),
                List::Containers => {
                    drop(ui.weak("Sums over their processes, so a page that several share counts for each"))
                }
                List::Events => self.events.options_ui(ui, scene),
            }
        });
        match self.list {
            List::Processes => {
                process_table::full_ui(ui, store, &mut self.process_sort, |process| split.color_of(process))
            }
            List::Containers => process_table::containers_ui(ui, store, &mut self.container_sort),
            List::Events => self.events.ui(ui, scene),
        }
    }
}

fn answers_ui(ui: &mut Ui, scene: &Scene<'_>) {
    let value = |name: &str| scene.value(name);
    let gap = |name: &str| scene.store.series(name)?.gap.as_ref().filter(|_| value(name).is_none());
    for answer in explain::answers(value) {
        let (figure, note) = match (answer.bytes, gap(answer.metric)) {
            (Some(bytes), _) if answer.is_estimate => {
                (format!("≈ {}", quantity(bytes, BYTES)), format!("An estimate. {}", answer.why))
            }
            (Some(bytes), _) => (quantity(bytes, BYTES), answer.why),
            (None, gap) => ("-".to_owned(), gap.map(|gap| widgets::sentence(&gap.to_string())).unwrap_or_default()),
        };
        widgets::headline_ui(ui, answer.title, RichText::new(figure).color(theme::TEXT_STRONG), &note);
    }
    ui.separator();
    let unexplained = value(Band::Unexplained.metric_name())
        .map(|_| ("Unexplained", explain::unexplained(value, |name| gap(name).map(|gap| gap.cause))));
    ui.spacing_mut().item_spacing.y = 2.0;
    for (label, text) in explain::memory_details(value).into_iter().chain(unexplained) {
        ui.label(RichText::new(format!("{label}: {text}")).small());
    }
    if let Some(gap) = gap(metric::KERNEL_LOG_LOST) {
        let color = if gap.cause == GapCause::NotOnBoard { theme::TEXT_WEAK } else { theme::WARNING };
        ui.label(RichText::new(widgets::sentence(&gap.detail)).small().color(color));
    } else if let Some(lost) = value(metric::KERNEL_LOG_LOST).filter(|&lost| lost > 0.0) {
        ui.label(RichText::new(format!("{lost} lines of the kernel's log were missed.")).small().color(theme::WARNING));
    }
}
