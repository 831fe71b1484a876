//! The start screen: paste a ticket, or choose something else to look at.

use std::collections::BTreeMap;

use egui::{Key, TextEdit, Ui};
use tegralens_client::boards::Boards;
use tegralens_client::source::{self, Source};
use tegralens_link::Ticket;

use super::action::Action;
use super::discovery::BoardDiscovery;
use crate::window::drawing::{theme, widgets};

#[derive(Default)]
pub(super) struct StartScreen {
    typed: String,
    error: Option<String>,
    has_taken_focus: bool,
    discovery: BoardDiscovery,
}

impl StartScreen {
    pub(super) fn ui(
        &mut self,
        ui: &mut Ui,
        boards: &Boards,
        remembered: &BTreeMap<String, Ticket>,
        actions: &mut Vec<Action>,
    ) {
        widgets::column_ui(ui, 0.12, |ui| {
            ui.heading(egui::RichText::new("Connect to a board").color(theme::palette(ui).strong));
            let pasted = self.ticket_ui(ui, boards).map(|ticket| self.discovery.direct(ticket));
            let chosen = pasted.or(self.discovery.ui(ui, remembered.values()));
            // A board that is found needs its ticket pasted next.
            self.has_taken_focus &= !self.discovery.is_searching();
            actions.extend(chosen.map(|ticket| Action::Open(Source::Board(ticket))));
            ui.add_space(14.0);
            ui.weak("No board at hand?");
            ui.horizontal(|ui| {
                actions.extend(ui.button("Open the demo").clicked().then_some(Action::Open(Source::Demo)));
                #[cfg(target_os = "linux")]
                actions.extend(ui.button("Watch this machine").clicked().then_some(Action::Open(Source::ThisMachine)));
                actions
                    .extend(ui.button("Open a recording or a tegrastats log…").clicked().then_some(Action::AskForFile));
            });
        });
    }

    fn ticket_ui(&mut self, ui: &mut Ui, boards: &Boards) -> Option<Ticket> {
        ui.label("Set one up from a terminal on this machine:");
        widgets::command_ui(ui, "tegralens deploy USER@HOST --open");
        ui.label("Or paste the ticket of an agent that runs already:");
        let is_submitted = ui.horizontal(|ui| {
            widgets::right_ui(ui, |ui| {
                let is_clicked = ui.add(egui::Button::new("Connect").selected(true)).clicked();
                let field = TextEdit::singleline(&mut self.typed).hint_text("tegralens://…").char_limit(4096);
                let field = field.margin(egui::vec2(8.0, 5.0)).background_color(theme::palette(ui).raised);
                let field = ui.add(field.desired_width(f32::INFINITY));
                if !std::mem::replace(&mut self.has_taken_focus, true) {
                    field.request_focus();
                }
                is_clicked || field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter))
            })
        });
        if is_submitted.inner {
            // People copy whole commands.
            match source::ticket_of(self.typed.trim().trim_start_matches("tegralens "), boards) {
                Ok(ticket) => return Some(ticket),
                Err(error) => (self.error, self.has_taken_focus) = (Some(format!("{error:#}")), false),
            }
        }
        if let Some(error) = &self.error {
            widgets::notice_ui(ui, theme::palette(ui).error, error, |_| {});
        }
        None
    }
}
