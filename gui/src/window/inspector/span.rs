//! The selection at a glance, and what can be done with it.

use egui::Ui;
use tegralens_protocol::metric;

use crate::window::drawing::widgets::{self, Icon, fact_ui, quantity_or_dash};
use crate::window::scene::axis::View;
use crate::window::scene::{self, Request, Scene};

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    let Some(span_ns) = scene.focus.span_ns.clone() else { return };
    let (store, length_ns) = (scene.store, span_ns.end() - span_ns.start());
    let mut is_cleared = false;
    widgets::section_ui(ui, "Selection", |ui| {
        is_cleared = widgets::icon_button(ui, Icon::Close, "Clear the selection").clicked()
    });
    ui.label(widgets::title(ui, widgets::length(length_ns)).size(17.0));
    fact_ui(ui, "From", &scene.time_label(*span_ns.start(), length_ns / 100));
    fact_ui(ui, "To", &scene.time_label(*span_ns.end(), length_ns / 100));
    let hottest = scene::hottest(store, |series| Some(scene.min_mean_max(series)?[2])).map(|(_, series, _)| series);
    for (name, series, statistic) in [
        ("Mean GPU load", store.series(metric::GPU_LOAD), 1),
        ("Mean CPU load", store.series(metric::CPU_LOAD), 1),
        ("Peak memory", store.series(metric::MEMORY_USED), 2),
        ("Mean power", store.series(metric::POWER_TOTAL), 1),
        ("Peak temperature", hottest, 2),
    ] {
        if let Some(series) = series.filter(|series| series.count() > 0) {
            fact_ui(ui, name, &quantity_or_dash(scene.min_mean_max(series).map(|all| all[statistic]), &series.unit));
        }
    }
    ui.add_space(2.0);
    ui.horizontal_wrapped(|ui| {
        if ui.button("Zoom to it").on_hover_text("F").clicked() {
            *scene.view = View::fitting(&span_ns);
        }
        if scene.focus.finding.is_none() && widgets::save_page_button(ui).clicked() {
            scene.requests.push(Request::SavePage(None));
        }
        if ui.button("Save a recording…").clicked() {
            scene.requests.push(Request::SaveSelection);
        }
    });
    ui.separator();
    scene.focus.span_ns.take_if(|_| is_cleared);
}
