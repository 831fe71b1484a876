//! The boards that announce themselves, on the start screen. Nothing is looked for until the user asks.

use egui::{Label, RichText, ScrollArea, Ui};
use tegralens_client::boards::plain_name;
use tegralens_common::text::printable;
use tegralens_link::search::{self, DiscoveredBoard};
use tegralens_link::{LinkError, Ticket};

use crate::window::drawing::{theme, widgets};
use crate::window::scene::worker::Worker;

#[derive(Default)]
pub(super) struct BoardDiscovery {
    /// How often the user has asked.
    searches: u32,
    worker: Worker<u32, Result<Vec<DiscoveredBoard>, LinkError>>,
}

impl BoardDiscovery {
    pub(super) fn is_searching(&self) -> bool {
        self.worker.is_running()
    }

    fn discovered_boards(&self) -> &[DiscoveredBoard] {
        self.worker.latest().and_then(|(_, found)| found.as_deref().ok()).unwrap_or_default()
    }

    /// Adds the address at which the ticket's board was seen, which a ticket from elsewhere may lack.
    pub(super) fn direct(&self, mut ticket: Ticket) -> Ticket {
        let discovered =
            self.discovered_boards().iter().find(|discovered| discovered.fingerprint == ticket.fingerprint);
        if let Some(address) = discovered.and_then(|discovered| discovered.addresses.first()) {
            ticket.learn(address.to_string());
        }
        ticket
    }

    /// Shows the list, and returns the remembered board that was chosen.
    pub(super) fn ui<'a>(
        &mut self,
        ui: &mut Ui,
        remembered: impl Iterator<Item = &'a Ticket> + Clone,
    ) -> Option<Ticket> {
        ui.horizontal(|ui| {
            let button = egui::Button::new("Look for boards on this network");
            self.searches += u32::from(ui.add_enabled(!self.worker.is_running(), button).clicked());
            if self.searches > 0 {
                self.worker.ask(ui.ctx(), self.searches, || search::boards);
            }
            match self.worker.latest() {
                _ if self.worker.is_running() => _ = ui.spinner(),
                Some((_, Ok(boards))) if boards.is_empty() => {
                    _ = ui.weak("None answered. Routers and some Wi-Fi block mDNS.")
                }
                _ => {}
            }
        });
        if let Some((_, Err(error))) = self.worker.latest() {
            widgets::notice_ui(ui, theme::palette(ui).error, &error.to_string(), |_| {});
        }
        if self.discovered_boards().is_empty() {
            return None;
        }
        let mut chosen = None;
        ScrollArea::vertical().max_height(130.0).min_scrolled_height(30.0).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 4.0;
            for discovered in self.discovered_boards() {
                let ticket = remembered.clone().find(|ticket| ticket.fingerprint == discovered.fingerprint);
                if ui.horizontal(|ui| board_ui(ui, discovered, ticket.is_some())).inner {
                    chosen = ticket.cloned();
                }
            }
        });
        chosen.map(|ticket| self.direct(ticket))
    }
}

fn cell_ui(ui: &mut Ui, text: RichText) {
    const WIDTH: f32 = 104.0;

    ui.scope(|ui| {
        ui.set_width(WIDTH);
        ui.add(Label::new(text).truncate());
    });
}

/// Shows one board, and returns whether it was chosen.
fn board_ui(ui: &mut Ui, discovered: &DiscoveredBoard, is_remembered: bool) -> bool {
    let address = discovered.addresses.first().map(|address| address.ip().to_string()).unwrap_or_default();
    widgets::right_ui(ui, |ui| {
        let is_chosen = is_remembered && ui.button("Watch").clicked();
        if !is_remembered {
            ui.weak("Needs its ticket").on_hover_text("Run `sudo tegralens-agent ticket` on it, or deploy to it again");
        }
        widgets::left_ui(ui, |ui| {
            cell_ui(ui, RichText::new(plain_name(&discovered.name)).color(theme::palette(ui).strong));
            cell_ui(ui, address.into());
            let model = discovered.model.as_deref().map(printable).unwrap_or_default();
            ui.add(Label::new(RichText::new(model).weak()).truncate());
        });
        is_chosen
    })
}
