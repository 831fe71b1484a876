//! What the inspector and a lane's tooltip both say of a kernel, copy, call or range.

use egui::{Label, RichText, Ui};
use tegralens_common::text::{cut, duration, printable};
use tegralens_model::store::{Activity, Bar, Category, Detail, Totals};

use crate::window::drawing::theme;
use crate::window::drawing::widgets::{self};

/// The rest of a longer name is in the clipboard after Copy name, and in the report.
pub(crate) const NAME_BYTES: usize = 280;

/// The short name, and what it is for.
pub(crate) fn name_ui(ui: &mut Ui, totals: &Totals) {
    ui.add(Label::new(widgets::title(ui, printable(cut(&totals.label.short, NAME_BYTES))).size(13.5)).wrap());
    match totals.label.meaning {
        Some(meaning) => {
            let text = format!("{}, {}: {}.", meaning.owner, meaning.class.name(), meaning.purpose);
            ui.colored_label(theme::palette(ui).class(meaning.class), text);
        }
        None if totals.category == Category::Kernel => {
            drop(ui.weak("No library that tegralens knows has this kernel."))
        }
        None => {}
    }
}

pub(crate) fn cause_ui(ui: &mut Ui, activity: &Activity, bar: &Bar) {
    let totals = &activity.totals()[bar.totals as usize];
    let is_on_gpu = totals.category.is_on_gpu();
    let layer = activity.layer_of(bar).map(|layer| &activity.totals()[layer].label.full);
    let place = match activity.detail(bar) {
        Detail::Number(number) => Some(format!("Its number is {number}.")),
        _ => layer.map(|path| format!("In the layer {}.", printable(cut(path, NAME_BYTES)))),
    };
    place.into_iter().for_each(|text| drop(ui.label(RichText::new(text).small().weak())));
    if let Some(cause) = is_on_gpu.then(|| activity.cause(bar)).flatten() {
        let range = cause.range.map(|range| format!(", in the range “{}”", range.label.full)).unwrap_or_default();
        let (wait, call) = (duration((bar.start_ns - cause.bar.start_ns).max(0) as f64), &cause.call.label.full);
        let thread = activity.programs()[totals.program].thread_label(cause.thread);
        let text = printable(&format!("Launched {wait} earlier by {call} on {thread}{range}."));
        ui.label(RichText::new(text).small().weak());
    }
}
