//! How the durations of one name are spread, on a scale of equal ratios.

use egui::{Align2, Rect, Sense, Stroke, Ui, vec2};
use tegralens_common::text::duration;
use tegralens_model::index::Durations;

use crate::window::drawing::{theme, widgets};

const BINS: usize = 44;
const BARS_HEIGHT: f32 = 54.0;
const LABELS_HEIGHT: f32 = 16.0;

/// Shows the histogram, and keeps its room while `durations` are being counted. `marked_ns` is that of the picked call.
pub(super) fn ui(ui: &mut Ui, durations: Option<&Durations>, marked_ns: Option<u64>) {
    let palette = theme::palette(ui);
    let (rect, response) =
        ui.allocate_exact_size(vec2(ui.available_width(), BARS_HEIGHT + LABELS_HEIGHT), Sense::hover());
    let (area, painter) = (rect.with_max_y(rect.top() + BARS_HEIGHT), ui.painter());
    painter.rect_filled(area, 3, palette.background);
    let Some(durations) = durations else { return };
    let [shortest, longest] = [durations.min_ns, durations.max_ns].map(|duration_ns| duration(duration_ns as f64));
    widgets::describe(&response, || format!("Histogram from {shortest} to {longest}"));

    let (counts, inner) = (durations.histogram(BINS), area.shrink2(vec2(3.0, 0.0)));
    let (most, width) = (counts.iter().copied().max().unwrap_or(1) as f32, inner.width() / BINS as f32);
    let hovered = response.hover_pos().map(|pointer| (((pointer.x - inner.left()) / width) as usize).min(BINS - 1));
    for (index, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        // Each bar has a least height, since one slow call among millions is what people look for.
        let height = (count as f32 / most * (BARS_HEIGHT - 4.0)).max(2.0);
        let left = inner.left() + index as f32 * width;
        let bar = Rect::from_x_y_ranges(left..=left + width - 1.0, inner.bottom() - height..=inner.bottom());
        painter.rect_filled(bar, 0, if hovered == Some(index) { palette.strong } else { palette.accent });
    }
    if let Some(marked_ns) = marked_ns.filter(|it| (durations.min_ns..=durations.max_ns).contains(it)) {
        painter.vline(
            inner.left() + durations.place(marked_ns) as f32 * inner.width(),
            area.y_range(),
            Stroke::new(1.5, palette.strong),
        );
    }
    let ratio = durations.max_ns.max(1) as f64 / durations.min_ns.max(1) as f64;
    let at = |place: f64| duration(durations.min_ns.max(1) as f64 * ratio.powf(place));
    painter.text(rect.left_bottom(), Align2::LEFT_BOTTOM, &shortest, theme::SMALL, palette.weak);
    painter.text(rect.center_bottom(), Align2::CENTER_BOTTOM, at(0.5), theme::SMALL, palette.weak);
    painter.text(rect.right_bottom(), Align2::RIGHT_BOTTOM, &longest, theme::SMALL, palette.weak);
    if let Some(index) = hovered {
        let [from, to] = [index, index + 1].map(|edge| at(edge as f64 / BINS as f64));
        response.on_hover_text_at_pointer(format!("{} from {from} to {to}", widgets::grouped(counts[index])));
    }
}
