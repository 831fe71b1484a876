//! What the hardware counters say of a kernel.

use egui::{RichText, Ui};
use tegralens_common::text::{cut, duration, printable, quantity};
use tegralens_model::store::{Bar, CounterFigures, Counters, Totals};
use tegralens_protocol::metric::PERCENT;

use crate::window::drawing::widgets::{self, fact_ui};
use crate::window::scene::Scene;

/// Shows the counters of the picked call if that holds enough samples, and else those of all calls of its name.
pub(super) fn ui(ui: &mut Ui, scene: &Scene<'_>, totals: &Totals, bar: Option<&Bar>) {
    let counters = scene.store.activity().counters();
    let of_call = bar.and_then(|bar| counters.of_call(bar)).filter(|figures| !figures.means.is_empty());
    let scope = if of_call.is_some() { "this call" } else { "its calls" };
    let Some(CounterFigures { samples, means }) = of_call.or_else(|| counters.of_calls(totals)) else { return };
    widgets::section_ui(ui, &format!("Counters in {scope}"), |_| {});
    for (index, series) in counters.all().iter().enumerate() {
        let Some((_, mean)) = means.iter().find(|(known, _)| known.name == series.name) else { continue };
        fact_ui(ui, &printable(cut(Counters::title(&series.name), 28)), &quantity(*mean, &series.unit));
        if series.unit == PERCENT {
            ui.add_space(-2.0);
            widgets::meter_ui(ui, ui.available_width(), *mean as f32 / 100.0, scene.palette.curve(index));
        }
    }
    let (count, period) = (widgets::grouped(samples), duration(counters.period_ns() as f64));
    let note = match means.is_empty() {
        true => format!(
            "Too few samples: {count} of {period} lie wholly inside its calls, and it takes {}.",
            Counters::ENOUGH_SAMPLES
        ),
        false => format!("From {count} samples of {period} that lie wholly inside {scope}. They are of the whole GPU."),
    };
    ui.label(RichText::new(note).small().weak());
}
