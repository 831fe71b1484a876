//! Every colour and size of the window, by its role.

use egui::{Color32, CornerRadius, FontId, Frame, Margin, Stroke, TextStyle, vec2};
use tegralens_protocol::kernel_names::Class;
use tegralens_protocol::metric::Band;
use tegralens_protocol::{Event, event};

pub(super) const BACKGROUND: Color32 = Color32::from_rgb(0x11, 0x13, 0x17);
pub(super) const PANEL: Color32 = Color32::from_rgb(0x19, 0x1c, 0x22);
pub(super) const RAISED: Color32 = Color32::from_rgb(0x26, 0x2a, 0x33);
const HOVERED: Color32 = Color32::from_rgb(0x33, 0x39, 0x45);
pub(super) const GRID: Color32 = Color32::from_rgb(0x29, 0x2d, 0x36);
pub(super) const TEXT: Color32 = Color32::from_rgb(0xd9, 0xdd, 0xe4);
pub(super) const TEXT_STRONG: Color32 = Color32::WHITE;
pub(super) const TEXT_WEAK: Color32 = Color32::from_rgb(0x98, 0xa0, 0xad);
pub(super) const TEXT_ON_BAR: Color32 = Color32::BLACK;
const SELECTION: Color32 = Color32::from_rgb(0x22, 0x4a, 0x73);

// From Okabe and Ito's palette, which colour-blind readers can tell apart.
pub(super) const GPU: Color32 = Color32::from_rgb(0x1f, 0xc0, 0x92);
pub(super) const MEMORY: Color32 = Color32::from_rgb(0x56, 0xb4, 0xe9);
pub(super) const CPU: Color32 = Color32::from_rgb(0xe6, 0x9f, 0x00);
pub(super) const SWAP: Color32 = Color32::from_rgb(0xcc, 0x79, 0xa7);
const YELLOW: Color32 = Color32::from_rgb(0xe8, 0xdc, 0x6a);
const ORANGE: Color32 = Color32::from_rgb(0xee, 0x80, 0x48);
const VIOLET: Color32 = Color32::from_rgb(0x9d, 0x9b, 0xf5);
const MINT: Color32 = Color32::from_rgb(0x9f, 0xd9, 0xd0);
pub(super) const TOTAL: Color32 = TEXT;
pub(super) const GOOD: Color32 = GPU;
pub(super) const WARNING: Color32 = Color32::from_rgb(0xf0, 0xc9, 0x42);
pub(super) const ERROR: Color32 = Color32::from_rgb(0xff, 0x7b, 0x5c);

pub(super) const RADIUS: CornerRadius = CornerRadius::same(4);
pub(super) const SMALL: FontId = FontId::proportional(11.5);
pub(super) const BODY: FontId = FontId::proportional(13.5);
pub(super) const HEADLINE: FontId = FontId::proportional(18.0);
pub(super) const FIGURES: FontId = FontId::monospace(11.5);

/// For things that differ only in name.
const CATEGORIES: [Color32; 8] = [GPU, MEMORY, CPU, SWAP, YELLOW, ORANGE, VIOLET, MINT];

/// The GPU's band is green throughout, in one shade for each process.
pub(super) const GPU_HOLDERS: [Color32; 5] = [
    GPU,
    Color32::from_rgb(0xb5, 0xe8, 0x8a),
    Color32::from_rgb(0x12, 0x80, 0x62),
    MINT,
    Color32::from_rgb(0x7a, 0xa8, 0x3c),
];
pub(super) const OTHER_GPU_HOLDERS: Color32 = Color32::from_rgb(0x4f, 0x8a, 0x86);

/// Past the eighth they come again, darker.
pub(super) fn category_color(index: usize) -> Color32 {
    let color = CATEGORIES[index % CATEGORIES.len()];
    if index < CATEGORIES.len() { color } else { color.lerp_to_gamma(BACKGROUND, 0.4) }
}

/// What can be had back is dim.
pub(super) fn band_color(band: Band) -> Color32 {
    match band {
        Band::Gpu => GPU,
        Band::GpuPool => Color32::from_rgb(0x1c, 0x52, 0x46),
        Band::Programs => MEMORY,
        Band::Shared => VIOLET,
        Band::Cache => Color32::from_rgb(0x35, 0x41, 0x58),
        Band::Zram => SWAP,
        Band::Kernel => CPU,
        Band::Free => RAISED,
        Band::Unexplained => Color32::from_rgb(0x84, 0x8a, 0x96),
    }
}

pub(super) fn event_color(event: &Event) -> Color32 {
    match event.kind.as_str() {
        _ if event.is_failure() => ERROR,
        event::OVER_CURRENT | event::THERMAL_THROTTLE => WARNING,
        event::POWER_MODE => MEMORY,
        _ => TEXT_WEAK,
    }
}

/// The same for one name in every window and run. Copies and memsets are grey.
pub(super) fn work_color(totals: &tegralens_model::Totals) -> Color32 {
    // The short name: this runs for each bar, and full ones can be kilobytes long.
    let hash = totals.label.short.bytes().fold(0, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let is_grey = totals.category == tegralens_model::Category::Transfer;
    if is_grey { TEXT_WEAK } else { CATEGORIES[(hash >> 16) as usize % CATEGORIES.len()] }
}

/// What is not the model's own work stands out.
pub(super) fn class_color(class: Class) -> Color32 {
    if class == Class::Work { TEXT } else { WARNING }
}

pub(super) fn panel(fill: Color32) -> Frame {
    Frame::NONE.fill(fill).inner_margin(Margin::symmetric(12, 8))
}

/// For the tracks, which lie right below the toolbar.
pub(super) fn tracks_panel() -> Frame {
    Frame::NONE.fill(BACKGROUND).inner_margin(Margin { left: 12, right: 12, top: 0, bottom: 8 })
}

pub(super) fn card(fill: Color32) -> Frame {
    panel(fill).corner_radius(RADIUS)
}

pub(super) fn apply(context: &egui::Context) {
    context.set_theme(egui::Theme::Dark);
    context.global_style_mut(|style| {
        style.text_styles.extend([
            (TextStyle::Small, SMALL),
            (TextStyle::Body, BODY),
            (TextStyle::Button, BODY),
            (TextStyle::Monospace, FIGURES),
            (TextStyle::Heading, FontId::proportional(24.0)),
        ]);
        style.spacing.item_spacing = vec2(8.0, 6.0);
        style.spacing.button_padding = vec2(10.0, 4.0);
        style.spacing.interact_size.y = 22.0;
        style.interaction.selectable_labels = false;

        let visuals = &mut style.visuals;
        (visuals.panel_fill, visuals.window_fill, visuals.extreme_bg_color) = (BACKGROUND, PANEL, BACKGROUND);
        visuals.weak_text_color = Some(TEXT_WEAK);
        visuals.selection.bg_fill = SELECTION;
        visuals.selection.stroke.color = TEXT_STRONG;
        let widgets = &mut visuals.widgets;
        widgets.noninteractive.bg_stroke = Stroke::new(1.0, GRID);
        widgets.noninteractive.fg_stroke.color = TEXT;
        widgets.inactive.fg_stroke.color = TEXT;
        for (widget, fill) in
            [(&mut widgets.inactive, RAISED), (&mut widgets.hovered, HOVERED), (&mut widgets.active, HOVERED)]
        {
            (widget.bg_fill, widget.weak_bg_fill, widget.corner_radius) = (fill, fill, RADIUS);
        }
    });
}
