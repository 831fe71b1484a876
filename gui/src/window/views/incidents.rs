//! The list of the incidents that a watcher has saved of a board, above its findings.

use egui::{CollapsingHeader, Label, RichText, ScrollArea, Ui};
use tegralens_client::incidents::{Incident, Listing, Place};

use crate::window::drawing::{theme, widgets};
use crate::window::scene::{Request, Scene};

const ROW_HEIGHT: f32 = 24.0;

/// More incidents are scrolled to, so that the findings stay in view.
const ROWS_SHOWN: f32 = 6.5;

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, listing: &Listing, max_width: f32) {
    if listing.incidents.is_empty() && listing.notices.is_empty() {
        return;
    }
    let heading = widgets::title(ui, format!("Incidents that a watcher has saved: {}", listing.incidents.len()));
    CollapsingHeader::new(heading).id_salt("incidents").default_open(true).show_unindented(ui, |ui| {
        ui.set_max_width((ui.available_width() - theme::SCROLL_MARGIN).min(max_width));
        listing.notices.iter().for_each(|notice| drop(ui.weak(notice)));
        if listing.is_watched == Some(false) {
            ui.weak("No watcher runs now.");
        }
        let list = ScrollArea::vertical()
            .id_salt("incidents")
            .max_height(ROWS_SHOWN * (ROW_HEIGHT + ui.spacing().item_spacing.y));
        list.show_rows(ui, ROW_HEIGHT, listing.incidents.len(), |ui, rows| {
            for index in rows {
                ui.push_id(index, |ui| ui.horizontal(|ui| row_ui(ui, scene, &listing.incidents[index])));
            }
        });
    });
    ui.separator();
}

fn row_ui(ui: &mut Ui, scene: &mut Scene<'_>, incident: &Incident) {
    let record = &incident.record;
    ui.set_height(ROW_HEIGHT);
    ui.label(RichText::new(record.severity().word()).color(scene.palette.severity(record.severity())));
    ui.weak(record.when());
    widgets::right_ui(ui, |ui| {
        if let Some(recording) = incident.file("mcap").filter(|_| ui.button("Open incident").clicked()) {
            scene.requests.push(Request::OpenIncident(incident.place.clone(), recording.clone()));
        }
        match (incident.file("html"), &incident.place) {
            (Some(page), Place::Board) if widgets::quiet_button(ui, "Fetch page").clicked() => {
                scene.requests.push(Request::SaveIncidentPage(page.clone()));
            }
            (Some(page), Place::Directory(directory)) if widgets::quiet_button(ui, "Copy page's path").clicked() => {
                ui.copy_text(directory.join(&page.name).display().to_string());
            }
            _ => {}
        }
        ui.with_layout(egui::Layout::left_to_right(egui::Align::Center), |ui| {
            let text = format!("{} ({})", record.text("headline"), record.outcome());
            ui.add(Label::new(text).truncate()).on_hover_text(record.text("summary"));
        });
    });
}
