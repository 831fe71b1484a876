//! The field that goes to a time, and answers what happened then.

use egui::{Key, Modifiers, TextEdit, Ui};

use tegralens_model::clock::{SECOND_NS, TimeError, TimeOfDay, nanoseconds};
use tegralens_protocol::Log;

use crate::commands::arguments::parse_moment;
use crate::commands::file_span::Moment;
use crate::commands::window_arguments::Page;
use crate::window::drawing::widgets;
use crate::window::inspector::finding::plain;
use crate::window::scene::{Request, Scene};
use crate::window::timeline::navigation;

pub(crate) const WIDTH: f32 = 104.0;

#[derive(Default)]
pub(crate) struct GoTo {
    typed: String,
    /// The time that is gone to once the file has been read and analysed.
    pub(crate) wanted: Option<Moment>,
    answer: Option<Answer>,
}

enum Answer {
    Error(String),
    /// No finding has that time. This is the start of the span that was asked for.
    NoFinding(i64),
}

impl GoTo {
    /// Shows the field, laid out from the right.
    pub(crate) fn field_ui(&mut self, ui: &mut Ui) {
        let field =
            TextEdit::singleline(&mut self.typed).id(egui::Id::unique("go to")).hint_text("Go to 03:12").char_limit(64);
        let field = ui.add(field.margin(egui::vec2(8.0, 4.0)).desired_width(WIDTH - 16.0));
        if field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter)) && !self.typed.trim().is_empty() {
            // A bare number could be an hour as well as seconds.
            let moment = match self.typed.trim().parse::<f64>() {
                Ok(_) => Err("write a time of day like 03:12, or a time since the start like 90s"),
                Err(_) => parse_moment(self.typed.trim()),
            };
            (self.wanted, self.answer) = (moment.ok(), moment.err().map(|error| Answer::Error(error.to_owned())));
            // The field is small, so it is cleared for the next time unless it needs mending.
            self.typed.retain(|_| moment.is_err());
            ui.request_repaint();
        }
        // Esc has left the field, and must not clear the selection as well.
        if field.lost_focus() {
            ui.input_mut(|input| input.consume_key(Modifiers::NONE, Key::Escape));
        }
        // The focus comes after the field has read this repaint's keys, so that the G is not typed into it.
        if navigation::has_keys(ui) && ui.input(|input| input.key_pressed(Key::G)) {
            field.request_focus();
        }
        field
            .on_hover_text("G. A time of day such as 03:12 or 2026-12-28 03:12, or a time since the start such as 90s");
    }

    /// Goes to the time that is wanted, if there is one. The scene's analysis must be of all of a file.
    pub(crate) fn go(&mut self, scene: &mut Scene<'_>, page: Page) {
        let found = match self.wanted.take() {
            None => return,
            Some(Moment::TimeOfDay(time)) => find(scene, time),
            Some(Moment::Length(length)) => {
                let zero_ns = scene.store.zero_ns().unwrap_or(0);
                let (since_ns, last_ns) = (nanoseconds(length), scene.whole_ns.end() - zero_ns);
                match since_ns <= last_ns {
                    true => Ok(Some((zero_ns + since_ns, SECOND_NS))),
                    false => Err(format!("the data ends {} after its start", widgets::length(last_ns))),
                }
            }
        };
        self.answer = match found {
            Err(error) => Some(Answer::Error(error)),
            Ok(Some((start_ns, length_ns))) if !scene.show_what_happened(&(start_ns..=start_ns + length_ns)) => {
                scene.requests.extend((!page.has_tracks()).then_some(Request::Show(Page::Overview)));
                Some(Answer::NoFinding(start_ns))
            }
            Ok(_) => None,
        };
    }

    /// Shows why no finding was opened, until that is dismissed.
    pub(crate) fn answer_ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>) {
        let (color, text, nearest) = match &self.answer {
            None => return,
            Some(Answer::Error(error)) => (scene.palette.warning, error.clone(), None),
            Some(Answer::NoFinding(time_ns)) => {
                let problems = scene.analysis.into_iter().flat_map(|analysis| analysis.problems());
                let nearest = problems.min_by_key(|finding| {
                    finding.spans_ns().iter().map(|it| time_ns.abs_diff(*time_ns.clamp(it.start(), it.end()))).min()
                });
                let other =
                    nearest.map(|it| format!(". The nearest is at {}: {}", it.when(&scene.times), plain(&it.headline)));
                let has_data = scene.store.holes(Log::Readings, &(*time_ns..=*time_ns)).is_empty();
                let lack = if has_data { "no finding" } else { "no data, and so no finding," };
                let text = format!(
                    "There is {lack} at {}{}",
                    scene.time_label(*time_ns, SECOND_NS),
                    other.unwrap_or_default()
                );
                (scene.palette.accent, text, nearest)
            }
        };
        let mut is_done = false;
        widgets::notice_ui(ui, color, &text, |ui| {
            if let Some(finding) = nearest.filter(|_| ui.button("Show it").clicked()) {
                scene.show_finding(finding);
                is_done = true;
            }
            is_done |= ui.button("Dismiss").clicked();
        });
        self.answer.take_if(|_| is_done);
    }
}

/// Returns the start and the length of a time of day in the source, or `None` once the black box has been asked for it.
fn find(scene: &mut Scene<'_>, time: TimeOfDay) -> Result<Option<(i64, i64)>, String> {
    let clock = scene.store.clock();
    let now_ns = clock.wall_ns(*scene.whole_ns.end()).filter(|_| !scene.is_at_rest);
    let time = now_ns.map_or(time, |now_ns| time.latest(clock, now_ns));
    let is_lost =
        |time_ns: i64| scene.store.holes(Log::Readings, &(time_ns..=time_ns)).iter().any(|hole| hole.is_loss());
    match scene.times.find(&time, if scene.is_at_rest { "this file" } else { "what the window has of this board" }) {
        Ok(time_ns) if !(scene.is_live && is_lost(time_ns)) => Ok(Some((time_ns, time.length_ns().max(SECOND_NS)))),
        Ok(_) | Err(TimeError::Never(_)) if scene.is_live => {
            scene.requests.push(Request::FetchAround(time));
            Ok(None)
        }
        found => found.map(|_| None).map_err(|error| error.to_string()),
    }
}
