//! The row above the tracks: the views, pausing, the choice of tracks, the search and the filters.

use egui::containers::menu::{MenuButton, MenuConfig};
use egui::{Button, Key, KeyboardShortcut, Modifiers, PopupCloseBehavior, ScrollArea, TextEdit, Ui};
use tegralens_common::kernel_names::Class;
use tegralens_common::text::{duration_or_dash, printable};
use tegralens_model::index::GpuWork;

use super::go_to::{self, GoTo};
use crate::commands::window_arguments::Page;
use crate::window::drawing::widgets::{self, Icon};
use crate::window::scene::axis::View;
use crate::window::scene::filter::Filter;
use crate::window::scene::{Request, Scene, newest_programs};
use crate::window::timeline::{catalog, navigation};

const PAGES: [(Page, &str, Key); 6] = [
    (Page::Overview, "Overview", Key::Num1),
    (Page::Memory, "Memory", Key::Num2),
    (Page::Kernels, "Kernels", Key::Num3),
    (Page::Power, "Power", Key::Num4),
    (Page::Findings, "Findings", Key::Num5),
    (Page::Compare, "Compare", Key::Num6),
];

const ALL_BUTTONS_WIDTH: f32 = 560.0;

/// A longer list would be of programs that are long gone.
const MAX_PROGRAMS_LISTED: usize = 40;

/// Shows the toolbar, and returns the page that the user has chosen. `keys` are the tracks of the page that was current
/// before.
pub(crate) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, page: Page, keys: &mut Vec<String>, go_to: &mut GoTo) -> Page {
    let mut chosen = page;
    ui.horizontal(|ui| {
        for (choice, label, key) in PAGES {
            let is_pressed = navigation::has_keys(ui) && ui.input(|input| input.key_pressed(key));
            let count = scene.analysis.map_or(0, |it| it.findings.len() + it.omitted_findings);
            let label =
                if choice == Page::Findings && count > 0 { format!("{label} ({count})") } else { label.to_owned() };
            if widgets::tab_ui(ui, choice == page, &label).clicked() || is_pressed {
                chosen = choice;
            }
        }
        ui.add_space(8.0);
        if navigation::has_keys(ui) && ui.input(|input| input.key_pressed(Key::T)) {
            scene.requests.push(Request::ToggleSeconds);
        }
        if !page.has_tracks() {
            return widgets::right_ui(ui, |ui| {
                if page == Page::Compare { search_ui(ui, scene, 0.0) } else { go_to.field_ui(ui) }
            });
        }
        if !scene.is_at_rest {
            let label = if scene.view.follows() { "Pause" } else { "Follow" };
            let button = Button::new(label)
                .selected(!scene.view.follows())
                .frame_when_inactive(true)
                .min_size(egui::vec2(58.0, 0.0));
            if ui.add(button).on_hover_text("Space").clicked() {
                navigation::toggle_pause(scene);
            }
        }
        // These two buttons can go in a narrow window, since a double-click and the right button do the same.
        let has_room = ui.available_width() >= ALL_BUTTONS_WIDTH;
        if has_room && ui.button("Show all").on_hover_text("Home").clicked() {
            *scene.view = View::Whole;
        }
        if has_room && ui.button("Note…").on_hover_text("Pin a note; N pins one at the pointer").clicked() {
            navigation::add_note(scene);
        }
        menu_ui(ui, "Tracks", false, |ui| tracks_ui(ui, page, keys));
        widgets::right_ui(ui, |ui| {
            let Filter { program, class, hides_tuning, .. } = scene.focus.filter;
            let count = [program.is_some(), class.is_some(), hides_tuning].into_iter().filter(|&is_set| is_set).count();
            let label = if count == 0 { "Filter".to_owned() } else { format!("Filter ({count})") };
            menu_ui(ui, &label, count > 0, |ui| filters_ui(ui, scene));
            search_ui(ui, scene, go_to::WIDTH + 8.0);
            go_to.field_ui(ui);
        });
    });
    chosen
}

/// Shows a menu that stays open, so that several things can be chosen.
fn menu_ui(ui: &mut Ui, label: &str, is_active: bool, content_ui: impl FnOnce(&mut Ui)) {
    let config =
        MenuConfig::new().close_behavior(PopupCloseBehavior::CloseOnClickOutside).style(|_: &mut egui::Style| {});
    MenuButton::from_button(Button::new(label).selected(is_active).frame_when_inactive(true)).config(config).ui(
        ui,
        |ui| {
            ui.set_width(250.0);
            ui.spacing_mut().item_spacing.y = 0.0;
            ui.style_mut().wrap_mode = Some(egui::TextWrapMode::Truncate);
            let most = ui.content_rect().height() - 140.0;
            ScrollArea::vertical().max_height(most).min_scrolled_height(most).show(ui, content_ui);
        },
    );
}

fn tracks_ui(ui: &mut Ui, page: Page, keys: &mut Vec<String>) {
    let hidden = catalog::TRACKS.iter().map(|(key, _)| (*key).to_owned()).filter(|key| !keys.contains(key));
    let (all, count): (Vec<_>, _) = (keys.iter().cloned().chain(hidden).collect(), keys.len());
    for (index, key) in all.into_iter().enumerate() {
        let (title, mut is_shown) = (printable(catalog::title(&key)), index < count);
        ui.horizontal(|ui| {
            widgets::right_ui(ui, |ui| {
                for (icon, word, other) in [(Icon::Down, "down", index + 1), (Icon::Up, "up", index.wrapping_sub(1))] {
                    if index.max(other) >= keys.len() {
                        ui.add_space(24.0 + ui.spacing().item_spacing.x);
                    } else if widgets::icon_button(ui, icon, &format!("Move {title} {word}")).clicked() {
                        keys.swap(index, other);
                    }
                }
                if widgets::left_ui(ui, |ui| ui.checkbox(&mut is_shown, title)).changed() {
                    keys.retain(|known| *known != key);
                    keys.extend(is_shown.then_some(key));
                }
            });
        });
    }
    ui.add_space(6.0);
    if ui.button("Reset this view").clicked() {
        *keys = catalog::default_keys(page);
    }
}

fn filters_ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    let (store, filter) = (scene.store, &mut scene.focus.filter);
    let GpuWork { count, total_ns } = store.activity().tuning_work();
    let hint = format!(
        "{} kernels, which took {}, are autotuning's own",
        widgets::grouped(count),
        duration_or_dash(Some(total_ns))
    );
    ui.checkbox(&mut filter.hides_tuning, "Hide autotuning's kernels").on_hover_text(hint);
    widgets::section_ui(ui, "Class of kernel", |_| {});
    ui.radio_value(&mut filter.class, None, "Any class");
    for class in Class::ALL {
        ui.radio_value(&mut filter.class, Some(class), format!("Only {}", class.name()))
            .on_hover_text(class_hint(class));
    }
    widgets::section_ui(ui, "Process", |_| {});
    ui.radio_value(&mut filter.program, None, "Any process");
    for (index, program) in newest_programs(store).take(MAX_PROGRAMS_LISTED) {
        ui.radio_value(&mut filter.program, Some(index), format!("Only {}", program.label()));
    }
}

fn class_hint(class: Class) -> &'static str {
    match class {
        Class::Work => "Kernels that do the program's own arithmetic",
        Class::Glue => "Kernels that convert, copy or fill data, and can often be avoided",
        Class::Tuning => "Kernels that a framework runs only to choose among others",
        Class::Idle => "Kernels that only wait",
        Class::Communication => "Kernels that exchange data with other GPUs",
    }
}

/// Shows the search field, laid out from the right. It leaves `kept_width` of the row free.
fn search_ui(ui: &mut Ui, scene: &mut Scene<'_>, kept_width: f32) {
    if !scene.focus.filter.text.is_empty() && widgets::icon_button(ui, Icon::Close, "Clear the search").clicked() {
        scene.focus.filter.text.clear();
    }
    let field = TextEdit::singleline(&mut scene.focus.filter.text)
        .id(egui::Id::unique("search"))
        .hint_text("Search names")
        .char_limit(200);
    let field = ui.add(
        field.margin(egui::vec2(8.0, 4.0)).desired_width((ui.available_width() - 16.0 - kept_width).clamp(20.0, 200.0)),
    );
    let is_called = ui.input_mut(|input| input.consume_shortcut(&KeyboardShortcut::new(Modifiers::COMMAND, Key::F)))
        || navigation::has_keys(ui) && ui.input(|input| input.key_pressed(Key::Slash));
    let is_entered = field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter));
    if is_entered {
        scene.go_to_match(ui.input(|input| input.modifiers.shift));
    }
    if is_called || is_entered {
        field.request_focus();
    }
    // Esc has left the field, and must not clear the selection as well.
    if field.lost_focus() {
        ui.input_mut(|input| input.consume_key(Modifiers::NONE, Key::Escape));
    }
}
