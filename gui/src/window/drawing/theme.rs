//! Every colour, font and size of the window, by its role, for the dark and the light theme.
#![allow(clippy::disallowed_methods, reason = "colours are made here and nowhere else")]

use std::sync::Arc;

use egui::{
    Color32, Context, CornerRadius, FontData, FontDefinitions, FontFamily, FontId, Frame, Margin, Shadow, Stroke,
    Style, TextStyle, vec2,
};
use tegralens_common::kernel_names::Class;
use tegralens_model::analysis::Severity;
use tegralens_model::store::{Category, Totals};
use tegralens_protocol::metric::Band;
use tegralens_protocol::{Event, event};

const fn hex(rgb: u32) -> Color32 {
    Color32::from_rgb((rgb >> 16) as u8, (rgb >> 8) as u8, rgb as u8)
}

pub(crate) struct Palette {
    /// The fill behind the tracks and the tables.
    pub(crate) background: Color32,
    /// The fill of bars and side panels.
    pub(crate) panel: Color32,
    /// A track's own area.
    pub(crate) track: Color32,
    /// The fill of buttons and fields.
    pub(crate) raised: Color32,
    pub(crate) hovered: Color32,
    pub(crate) border: Color32,
    pub(crate) grid: Color32,
    pub(crate) text: Color32,
    pub(crate) strong: Color32,
    pub(crate) weak: Color32,
    /// What is selected or current, and the fill behind it.
    pub(crate) accent: Color32,
    pub(crate) selection: Color32,
    pub(crate) good: Color32,
    pub(crate) warning: Color32,
    /// A yellow that is dark enough for text on white would look brown as a bar.
    pub(crate) warning_fill: Color32,
    pub(crate) error: Color32,
    pub(crate) note: Color32,
    pub(crate) gpu: Color32,
    pub(crate) memory: Color32,
    pub(crate) cpu: Color32,
    pub(crate) swap: Color32,
    pub(crate) heat: Color32,
    /// Two more colours for curves that differ only in name.
    spare: [Color32; 2],
    /// The GPU's band is green throughout, in one shade for each process, and one for all others.
    pub(crate) gpu_holders: [Color32; 5],
    pub(crate) other_gpu_holders: Color32,
}

// The curves' colours are Okabe and Ito's, made lighter or darker to stand out from each background.
static DARK: Palette = Palette {
    background: hex(0x0f1114),
    panel: hex(0x171a1f),
    track: hex(0x161920),
    raised: hex(0x262a32),
    hovered: hex(0x333944),
    border: hex(0x2a2f38),
    grid: hex(0x232730),
    text: hex(0xd5d9e0),
    strong: hex(0xffffff),
    weak: hex(0x969eab),
    accent: hex(0x6cb2ff),
    selection: hex(0x1f3f63),
    good: hex(0x35c99c),
    warning: hex(0xf0c24b),
    warning_fill: hex(0xf0c24b),
    error: hex(0xff7d66),
    note: hex(0xc3a6ff),
    gpu: hex(0x1fb88c),
    memory: hex(0x6cc4f5),
    cpu: hex(0xe69f00),
    swap: hex(0xc75fb8),
    heat: hex(0xd9531e),
    spare: [hex(0xf5ee8a), hex(0x4a6ff0)],
    gpu_holders: [hex(0x1fb88c), hex(0xb5e88a), hex(0x128062), hex(0x9fd9d0), hex(0x7aa83c)],
    other_gpu_holders: hex(0x4f8a86),
};

static LIGHT: Palette = Palette {
    background: hex(0xffffff),
    panel: hex(0xf4f5f7),
    track: hex(0xf6f7f9),
    raised: hex(0xe4e7ec),
    hovered: hex(0xd5dae2),
    border: hex(0xdadde3),
    grid: hex(0xe4e7ec),
    text: hex(0x272c35),
    strong: hex(0x06080b),
    weak: hex(0x59616e),
    accent: hex(0x0b62c9),
    selection: hex(0xd3e5fb),
    good: hex(0x067553),
    warning: hex(0x8a5c00),
    warning_fill: hex(0xe3a008),
    error: hex(0xbd2f16),
    note: hex(0x6d3fd1),
    gpu: hex(0x009470),
    memory: hex(0x3a9fe0),
    cpu: hex(0xdb9400),
    swap: hex(0xbd50ac),
    heat: hex(0xb83c00),
    spare: [hex(0x4d4318), hex(0x2141b0)],
    gpu_holders: [hex(0x12a67e), hex(0x9ed472), hex(0x0b6b51), hex(0x84cfc3), hex(0x6b9931)],
    other_gpu_holders: hex(0x5c948f),
};

/// Paul Tol's light scheme, made to carry black text and to be told apart by colour-blind readers.
const BARS: [Color32; 8] = [
    hex(0x77aadd),
    hex(0xee8866),
    hex(0xeedd88),
    hex(0xffaabb),
    hex(0x99ddff),
    hex(0x44bb99),
    hex(0xbbcc33),
    hex(0xaaaa00),
];
pub(crate) const TRANSFER_BAR: Color32 = hex(0xaab0ba);
pub(crate) const TEXT_ON_BAR: Color32 = hex(0x0b0d10);

/// The margin at the right of what scrolls, for its scroll bar to float in.
pub(crate) const SCROLL_MARGIN: f32 = 12.0;
pub(crate) const RADIUS: CornerRadius = CornerRadius::same(5);
pub(crate) const SMALL: FontId = FontId::proportional(11.0);
pub(crate) const TABLE: FontId = FontId::proportional(12.0);
pub(crate) const BODY: FontId = FontId::proportional(12.5);
const BOLD: &str = "bold";

/// The font for the titles of tracks, sections and tiles.
pub(crate) fn title_font() -> FontId {
    FontId::new(12.0, FontFamily::Name(BOLD.into()))
}

/// The font for the figure that answers a question.
pub(crate) fn headline_font() -> FontId {
    FontId { size: 17.0, ..title_font() }
}

pub(crate) fn palette(context: &Context) -> &'static Palette {
    if context.theme() == egui::Theme::Dark { &DARK } else { &LIGHT }
}

impl Palette {
    fn curves(&self) -> [Color32; 7] {
        [self.gpu, self.memory, self.cpu, self.swap, self.heat, self.spare[0], self.spare[1]]
    }

    /// Returns a colour for curves that differ only in name. After the seventh, the colours come again, fainter.
    pub(crate) fn curve(&self, index: usize) -> Color32 {
        let color = self.curves()[index % self.curves().len()];
        if index < self.curves().len() { color } else { self.faded(color, 0.55) }
    }

    /// Returns a fainter colour. It is opaque, so that shapes that overlap leave no seam.
    pub(crate) fn faded(&self, color: Color32, strength: f32) -> Color32 {
        self.track.lerp_to_gamma(color, strength)
    }

    /// Returns a band's colour. Memory that can be reclaimed is faint.
    pub(crate) fn band(&self, band: Band) -> Color32 {
        match band {
            Band::Gpu => self.gpu_holders[0],
            Band::GpuPool => self.faded(self.gpu, 0.35),
            Band::Programs => self.memory,
            Band::Shared => self.spare[1],
            Band::Cache => self.faded(self.memory, 0.22),
            Band::Zram => self.swap,
            Band::Kernel => self.cpu,
            Band::Free => self.raised,
            Band::Unexplained => self.faded(self.weak, 0.7),
        }
    }

    pub(crate) fn severity(&self, severity: Severity) -> Color32 {
        match severity {
            Severity::Failure => self.error,
            Severity::Warning => self.warning,
            Severity::Hint => self.accent,
        }
    }

    pub(crate) fn severity_fill(&self, severity: Severity) -> Color32 {
        if severity == Severity::Warning { self.warning_fill } else { self.severity(severity) }
    }

    pub(crate) fn event(&self, event: &Event) -> Color32 {
        match event.kind.as_str() {
            _ if event.is_failure() => self.error,
            event::PROGRAM_FAILED => self.error,
            event::OVER_CURRENT | event::THERMAL_THROTTLE => self.warning,
            event::BLACK_BOX_PAUSED | event::REBOOT | event::AGENT_RESTART => self.warning,
            event::POWER_MODE | event::BLACK_BOX_RESUMED => self.accent,
            _ => self.weak,
        }
    }

    /// Returns the colour of a kernel's class. What is not the model's own work stands out.
    pub(crate) fn class(&self, class: Class) -> Color32 {
        if class == Class::Work { self.text } else { self.warning }
    }
}

/// Returns a name's colour, which is the same in every window, run and theme. Copies and memsets are grey.
pub(crate) fn work_color(totals: &Totals) -> Color32 {
    // The short name is hashed, since full ones can be kilobytes long.
    if totals.category == Category::Transfer { TRANSFER_BAR } else { name_color(&totals.label.short) }
}

pub(crate) fn name_color(name: &str) -> Color32 {
    let hash = name.bytes().fold(0, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    BARS[(hash ^ hash >> 16) as usize % BARS.len()]
}

pub(crate) fn panel(fill: Color32) -> Frame {
    Frame::NONE.fill(fill).inner_margin(Margin::symmetric(12, 7))
}

pub(crate) fn card(fill: Color32) -> Frame {
    panel(fill).corner_radius(RADIUS)
}

pub(crate) fn dialog(context: &Context) -> Frame {
    Frame::popup(&context.global_style()).inner_margin(20).corner_radius(10)
}

pub(crate) fn apply(context: &Context) {
    let mut fonts = FontDefinitions::default();
    let fallbacks = fonts.families[&FontFamily::Proportional].clone();
    for (family, name, bytes) in [
        (FontFamily::Proportional, "Inter", &include_bytes!("../../../assets/fonts/Inter-Regular.otf")[..]),
        (FontFamily::Name(BOLD.into()), "Inter SemiBold", include_bytes!("../../../assets/fonts/Inter-SemiBold.otf")),
    ] {
        fonts.font_data.insert(name.to_owned(), Arc::new(FontData::from_static(bytes)));
        fonts.families.insert(family, [vec![name.to_owned()], fallbacks.clone()].concat());
    }
    context.set_fonts(fonts);
    context.style_mut_of(egui::Theme::Dark, |style| set_style(style, &DARK));
    context.style_mut_of(egui::Theme::Light, |style| set_style(style, &LIGHT));
}

fn set_style(style: &mut Style, palette: &Palette) {
    style.text_styles.extend([
        (TextStyle::Small, FontId::proportional(11.5)),
        (TextStyle::Body, BODY),
        (TextStyle::Button, BODY),
        (TextStyle::Monospace, FontId::monospace(11.5)),
        (TextStyle::Heading, FontId { size: 22.0, ..title_font() }),
    ]);
    style.spacing.item_spacing = vec2(8.0, 6.0);
    style.spacing.button_padding = vec2(9.0, 4.0);
    style.spacing.interact_size = vec2(24.0, 24.0);
    style.spacing.menu_margin = Margin::same(8);
    style.spacing.scroll =
        egui::style::ScrollStyle { bar_width: 8.0, dormant_handle_opacity: 0.3, ..style.spacing.scroll };
    style.interaction.selectable_labels = false;

    let visuals = &mut style.visuals;
    (visuals.panel_fill, visuals.window_fill) = (palette.background, palette.panel);
    (visuals.extreme_bg_color, visuals.faint_bg_color) = (palette.background, palette.track);
    (visuals.window_stroke, visuals.menu_corner_radius) = (Stroke::new(1.0, palette.hovered), CornerRadius::same(7));
    visuals.popup_shadow = Shadow { offset: [0, 4], blur: 14, spread: 0, color: Color32::from_black_alpha(50) };
    visuals.weak_text_color = Some(palette.weak);
    (visuals.selection.bg_fill, visuals.selection.stroke.color) = (palette.selection, palette.strong);
    // A blinking cursor would keep a still window repainting.
    visuals.text_cursor.blink = false;
    let widgets = &mut visuals.widgets;
    widgets.noninteractive.bg_stroke = Stroke::new(1.0, palette.border);
    widgets.noninteractive.fg_stroke.color = palette.text;
    for (widget, fill, text) in [
        (&mut widgets.inactive, palette.raised, palette.text),
        (&mut widgets.hovered, palette.hovered, palette.strong),
        (&mut widgets.active, palette.hovered, palette.strong),
        (&mut widgets.open, palette.hovered, palette.strong),
    ] {
        (widget.bg_fill, widget.weak_bg_fill, widget.corner_radius) = (fill, fill, RADIUS);
        (widget.bg_stroke, widget.fg_stroke.color, widget.expansion) = (Stroke::NONE, text, 0.0);
    }
}

#[cfg(test)]
mod tests;
