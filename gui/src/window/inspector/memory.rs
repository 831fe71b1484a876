//! How much memory there is by each tool's count, and why they differ.

use egui::{RichText, Ui};
use tegralens_common::memory_text;
use tegralens_common::text::quantity;
use tegralens_protocol::GapCause;
use tegralens_protocol::metric::{self, BYTES, Band};

use crate::window::drawing::widgets;
use crate::window::scene::Scene;

pub(super) fn ui(ui: &mut Ui, scene: &Scene<'_>) {
    let palette = scene.palette;
    widgets::section_ui(ui, &format!("Memory {}", scene.moment()), |_| {});
    let value = |name: &str| scene.value(name);
    let gap = |name: &str| scene.store.series(name)?.gap.as_ref().filter(|_| value(name).is_none());
    for answer in memory_text::answers(value) {
        let (figure, note) = match (answer.bytes, gap(answer.metric)) {
            (Some(bytes), _) if answer.is_estimate => {
                (format!("≈ {}", quantity(bytes, BYTES)), format!("An estimate. {}", answer.why))
            }
            (Some(bytes), _) => (quantity(bytes, BYTES), answer.why),
            (None, gap) => ("-".to_owned(), gap.map(|gap| widgets::sentence(&gap.to_string())).unwrap_or_default()),
        };
        widgets::headline_ui(ui, answer.title, &figure, palette.strong, &note);
    }
    ui.separator();
    let unexplained = value(Band::Unexplained.metric_name())
        .map(|_| ("Unexplained", memory_text::unexplained(value, |name| gap(name).map(|gap| gap.cause))));
    ui.spacing_mut().item_spacing.y = 4.0;
    for (label, text) in memory_text::memory_details(value).into_iter().chain(unexplained) {
        ui.label(RichText::new(format!("{label}: {text}")).small());
    }
    if let Some(gap) = gap(metric::KERNEL_LOG_LOST) {
        let color = if gap.cause == GapCause::NotOnBoard { palette.weak } else { palette.warning };
        ui.label(RichText::new(widgets::sentence(&gap.detail)).small().color(color));
    } else if let Some(lost) = value(metric::KERNEL_LOG_LOST).filter(|&lost| lost > 0.0) {
        ui.label(
            RichText::new(format!("{lost} lines of the kernel's log were missed.")).small().color(palette.warning),
        );
    }
}
