//! The start screen: paste a ticket, or choose something else to look at.

use std::collections::BTreeMap;

use egui::{Key, TextEdit, Ui};
use tegralens_link::Ticket;

use super::{theme, widgets};
use crate::boards::Boards;
use crate::source::{self, Source};

const WIDTH: f32 = 560.0;

pub(super) struct StartScreen {
    typed: String,
    error: Option<String>,
    remembered: BTreeMap<String, Ticket>,
    wants_focus: bool,
}

impl StartScreen {
    pub(super) fn new(boards: &Boards) -> Self {
        let (remembered, error) =
            boards.list().map_or_else(|error| (BTreeMap::new(), Some(format!("{error:#}"))), |list| (list, None));
        Self { typed: String::new(), error, remembered, wants_focus: true }
    }

    pub(super) fn ui(&mut self, ui: &mut Ui, boards: &Boards) -> Option<Source> {
        let free = ui.available_rect_before_wrap();
        let column = egui::Rect::from_x_y_ranges(
            egui::Rangef::point(free.center().x).expand(WIDTH.min(free.width()) / 2.0),
            free.top() + 0.16 * free.height()..=free.bottom(),
        );
        let content_ui = |ui: &mut Ui| {
            ui.spacing_mut().item_spacing.y = 10.0;
            ui.heading("Connect to a board");
            let typed = self.ticket_ui(ui, boards);
            ui.add_space(14.0);
            typed.or(self.other_sources_ui(ui))
        };
        ui.scope_builder(egui::UiBuilder::new().max_rect(column), content_ui).inner
    }

    fn ticket_ui(&mut self, ui: &mut Ui, boards: &Boards) -> Option<Source> {
        ui.weak("Start the agent on the board, and paste the ticket that it prints.");
        ui.horizontal(|ui| widgets::command_ui(ui, "sudo tegralens-agent serve"));
        let is_submitted = ui.horizontal(|ui| {
            let field = TextEdit::singleline(&mut self.typed).hint_text("tegralens://…").char_limit(1000);
            let field = ui.add(
                field
                    .margin(egui::vec2(8.0, 5.0))
                    .background_color(theme::RAISED)
                    .desired_width(ui.available_width() - 82.0),
            );
            if std::mem::take(&mut self.wants_focus) {
                field.request_focus();
            }
            ui.button("Connect").clicked() || field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter))
        });
        if is_submitted.inner {
            // The agent prints the ticket as a command, and people copy whole lines.
            match source::ticket_of(self.typed.trim().trim_start_matches("tegralens "), boards) {
                Ok(ticket) => return Some(Source::Board(ticket)),
                Err(error) => (self.error, self.wants_focus) = (Some(format!("{error:#}")), true),
            }
        }
        if let Some(error) = &self.error {
            widgets::notice_ui(ui, theme::ERROR, error, |_| {});
        }
        None
    }

    fn other_sources_ui(&self, ui: &mut Ui) -> Option<Source> {
        let mut chosen = None;
        if !self.remembered.is_empty() {
            ui.weak("Boards that you have connected to");
            ui.horizontal_wrapped(|ui| {
                for (name, ticket) in &self.remembered {
                    if ui.button(name).on_hover_text(&ticket.address).clicked() {
                        chosen = Some(Source::Board(ticket.clone()));
                    }
                }
            });
        }
        ui.weak("No board at hand?");
        ui.horizontal(|ui| {
            #[cfg(target_os = "linux")]
            if ui.button("Watch this machine").clicked() {
                chosen = Some(Source::ThisMachine);
            }
            if ui.button("Replay the demo").clicked() {
                chosen = Some(Source::Demo);
            }
        });
        chosen
    }
}
