//! Every colour and size of the window, by its role.

use egui::{Color32, CornerRadius, FontId, Frame, Margin, Stroke, TextStyle, vec2};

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
pub(super) const GOOD: Color32 = GPU;
pub(super) const WARNING: Color32 = Color32::from_rgb(0xf0, 0xc9, 0x42);
pub(super) const ERROR: Color32 = Color32::from_rgb(0xff, 0x7b, 0x5c);

pub(super) const RADIUS: CornerRadius = CornerRadius::same(4);
pub(super) const SMALL: FontId = FontId::proportional(11.5);
pub(super) const BODY: FontId = FontId::proportional(13.5);
pub(super) const FIGURES: FontId = FontId::monospace(11.5);

/// The same for one name in every window and run. Copies and memsets are grey.
pub(super) fn work_color(totals: &tegralens_model::Totals) -> Color32 {
    const KERNELS: [Color32; 8] = [
        GPU,
        MEMORY,
        CPU,
        SWAP,
        Color32::from_rgb(0xe8, 0xdc, 0x6a),
        Color32::from_rgb(0xee, 0x80, 0x48),
        Color32::from_rgb(0x9d, 0x9b, 0xf5),
        Color32::from_rgb(0x9f, 0xd9, 0xd0),
    ];
    // A sample of the bytes: this runs for each bar, and names can be kilobytes long.
    let sample = totals.name.bytes().step_by(totals.name.len() / 24 + 1);
    let hash = sample.fold(totals.name.len() as u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    if totals.is_kernel { KERNELS[(hash >> 16) as usize % KERNELS.len()] } else { TEXT_WEAK }
}

pub(super) fn panel(fill: Color32) -> Frame {
    Frame::NONE.fill(fill).inner_margin(Margin::symmetric(12, 8))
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
