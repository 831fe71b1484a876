//! Paints one lane: bars with their names, and cells of short bars, shaded by how busy they are.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use egui::{Color32, Painter, Pos2, Rangef, Rect, Stroke, StrokeKind, Ui, vec2};
use tegralens_common::text::{cut, duration, printable};
use tegralens_model::store::{Activity, Bar, Cell, LaneCells};

use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;
use crate::window::scene::work_labels;

/// Bars that are shorter than this are merged into cells.
pub(super) const CELL_POINTS: f32 = 3.0;
const LABEL_FROM_POINTS: f32 = 34.0;

/// The strength of what the filter leaves out.
const DIMMED: f32 = 0.16;

/// A cell with more kernels than this gets one colour for all, since no name's colour is true of it.
const DENSE_FROM: f64 = 3.5;

#[derive(Clone, Copy)]
pub(super) enum Hovered {
    Bar(Bar),
    /// A cell, with its start and its length.
    Cell(Cell, i64, i64),
}

pub(super) struct LanePaint<'a> {
    pub(super) scene: &'a Scene<'a>,
    pub(super) axis: &'a Axis,
    /// The colour of dense cells. Without one, a cell has the colour of its longest bar, which suits the few names of
    /// ranges.
    pub(super) dense_color: Option<Color32>,
    /// The colour of each index of totals.
    pub(super) colors: &'a [Color32],
    /// Which totals stand out, unless all do; and their cells, once those have been worked out.
    pub(super) is_wanted: Option<&'a dyn Fn(u32) -> bool>,
    pub(super) wanted_cells: Option<&'a LaneCells>,
}

impl LanePaint<'_> {
    /// Paints the lane, and returns what is under `pointer`.
    pub(super) fn paint(
        &self,
        painter: &Painter,
        area: Rect,
        cells: &LaneCells,
        pointer: Option<Pos2>,
    ) -> Option<Hovered> {
        let (mut canvas, palette) = (Canvas::new(painter, area), self.scene.palette);
        let y_range = area.y_range().shrink(2.0);
        self.paint_cells(
            &mut canvas,
            y_range,
            cells,
            if self.is_wanted.is_some() { 0.06..=DIMMED } else { 0.28..=1.0 },
        );
        self.wanted_cells.iter().for_each(|wanted| self.paint_cells(&mut canvas, y_range, wanted, 0.7..=1.0));

        let (mut labels, mut hovered, mut covered_to_ns) = (Vec::new(), None, i64::MIN);
        for bar in &cells.bars {
            let x_range =
                self.axis.x_from_range(&(bar.start_ns..=bar.end_ns), 0.0).intersection(area.x_range().expand(2.0));
            // The parallel branches of a graph share a stream. Those that would hide another take half the height.
            let is_inset = covered_to_ns > bar.start_ns.midpoint(bar.end_ns);
            covered_to_ns = covered_to_ns.max(bar.end_ns);
            let rect = Rect::from_x_y_ranges(
                x_range,
                if is_inset { Rangef::new(y_range.center(), y_range.max) } else { y_range },
            );
            let is_dimmed = self.is_wanted.is_some_and(|is_wanted| !is_wanted(bar.totals));
            let color = palette.faded(self.colors[bar.totals as usize], if is_dimmed { DIMMED } else { 1.0 });
            let seam = if rect.width() > 4.0 { canvas.pixel() } else { 0.0 };
            if is_inset {
                canvas.fill(rect.x_range(), Rangef::new(rect.top() - canvas.pixel(), rect.top()), palette.track);
            }
            canvas.fill(Rangef::new(rect.left(), rect.right() - seam), rect.y_range(), color);
            if rect.width() >= LABEL_FROM_POINTS && !is_inset {
                labels.push((
                    rect.intersect(area),
                    bar.totals,
                    if is_dimmed { palette.weak } else { theme::TEXT_ON_BAR },
                ));
            }
            hovered =
                pointer.filter(|&it| rect.expand2(vec2(0.5, 2.0)).contains(it)).map(|_| Hovered::Bar(*bar)).or(hovered);
        }
        let painter = canvas.finish();
        let name_of = |totals: u32| &*self.scene.store.activity().totals()[totals as usize].label.short;
        let names = BTreeSet::from_iter(labels.iter().map(|(_, totals, _)| name_of(*totals)));
        for (rect, totals, color) in labels {
            paint_label(&painter, rect.shrink2(vec2(4.0, 0.0)), name_of(totals), &names, color);
        }
        hovered.or_else(|| self.cell_at(cells, pointer.filter(|&pointer| area.contains(pointer))?))
    }

    /// Paints the cells. `strengths` are those of a cell that is hardly busy, and of one that is wholly busy.
    fn paint_cells(&self, canvas: &mut Canvas, y_range: Rangef, cells: &LaneCells, strengths: RangeInclusive<f32>) {
        /// Neighbours of one shade become one rectangle.
        const SHADES: f32 = 12.0;

        let style = |cell: &Cell| {
            let busy = (cell.busy_ns / cells.cell_ns as f64).min(1.0) as f32;
            // The tail of a lone kernel need not make it twice as wide.
            let longest = cell.longest.filter(|_| cell.count > 0.0 || busy > 0.25)?;
            let is_crowd = cell.count > DENSE_FROM || cell.is_summary;
            let color = self.dense_color.filter(|_| is_crowd).unwrap_or(self.colors[longest.totals as usize]);
            let least = if is_crowd { 0.0 } else { 0.45 };
            let shade = least + (1.0 - least) * f32::from((busy * SHADES + 0.5) as u8) / SHADES;
            Some((color, egui::lerp(strengths.clone(), shade), cell.is_summary))
        };
        let x_of = |index: usize| self.axis.x_from_time(cells.start_ns + index as i64 * cells.cell_ns);
        let (looks, mut first) = (cells.cells.iter().map(style).collect::<Vec<_>>(), 0);
        for run in looks.chunk_by(|one, next| one == next) {
            if let Some((color, shade, is_summary)) = run[0] {
                let y_range = if is_summary { y_range.shrink(y_range.span() / 4.0) } else { y_range };
                canvas.fill(
                    Rangef::new(x_of(first), x_of(first + run.len())),
                    y_range,
                    self.scene.palette.faded(color, shade),
                );
            }
            first += run.len();
        }
    }

    fn cell_at(&self, cells: &LaneCells, pointer: Pos2) -> Option<Hovered> {
        let index = (self.axis.time_from_x(pointer.x) - cells.start_ns) / cells.cell_ns;
        [index, index - 1, index + 1].into_iter().find_map(|index| {
            let cell = cells.cells.get(usize::try_from(index).ok()?)?;
            let longest = cell.longest?;
            let is_lone = cell.count <= 1.0 && !cell.is_summary;
            Some(if is_lone {
                Hovered::Bar(longest)
            } else {
                Hovered::Cell(*cell, cells.start_ns + index * cells.cell_ns, cells.cell_ns)
            })
        })
    }
}

/// Returns the part of a name from the word on in which it differs from the most alike of `names`.
fn telling_part<'a>(name: &'a str, names: &BTreeSet<&str>) -> &'a str {
    let around = [names.range(..name).next_back(), names.range(name..).nth(1)];
    let common_bytes = |other: &&str| name.bytes().zip(other.bytes()).take_while(|(own, other)| own == other).count();
    let common =
        cut(name, around.into_iter().flatten().map(common_bytes).max().unwrap_or(0).min(name.len().saturating_sub(1)));
    &name[common.trim_end_matches(char::is_alphanumeric).len()..]
}

/// Paints a bar's name. Where only what it shares with another of the lane's `names` would fit, it begins later.
fn paint_label(painter: &Painter, rect: Rect, name: &str, names: &BTreeSet<&str>, color: Color32) {
    /// The mean width of a letter, and how much of the telling part is to be seen.
    const LETTER_POINTS: f32 = 5.8;
    const TELLING_BYTES: usize = 8;

    let (part, room_bytes) = (telling_part(name, names), (rect.width() / LETTER_POINTS) as usize);
    let common_bytes = name.len() - part.len();
    // The prefix is dropped, since a bar has little room and all of them are CUDA's.
    match name.strip_prefix("[CUDA ").and_then(|rest| rest.strip_suffix(']')) {
        Some(rest) => paint_clipped(painter, rect, rest, color),
        None if common_bytes > 0 && common_bytes + part.len().min(TELLING_BYTES) > room_bytes => {
            paint_clipped(painter, rect, &format!("…{part}"), color)
        }
        None => paint_clipped(painter, rect, name, color),
    }
}

/// Lays out the whole name and clips it, so that all bars of one name share one layout whatever their widths.
fn paint_clipped(painter: &Painter, rect: Rect, name: &str, color: Color32) {
    const MAX_NAME_BYTES: usize = 96;
    let galley = painter.layout_no_wrap(printable(cut(name, MAX_NAME_BYTES)), theme::SMALL, color);
    let at = rect.left_center() - vec2(0.0, galley.size().y / 2.0);
    if galley.size().x <= rect.width() && name.len() <= MAX_NAME_BYTES {
        return painter.galley(at, galley, color);
    }
    let ellipsis = painter.layout_no_wrap("…".to_owned(), theme::SMALL, color);
    let starts = galley.rows.iter().flat_map(|row| &row.glyphs).map(|glyph| glyph.pos.x);
    let shown = starts.take_while(|x| x + ellipsis.size().x <= rect.width()).last().unwrap_or(0.0);
    painter.with_clip_rect(rect.with_max_x(at.x + shown)).galley(at, galley, color);
    painter.galley(at + vec2(shown, 0.0), ellipsis, color);
}

pub(super) fn paint_outline(painter: &Painter, area: Rect, axis: &Axis, bar: &Bar, stroke: Stroke) {
    let x_range = axis.x_from_range(&(bar.start_ns..=bar.end_ns), 2.0).intersection(area.x_range().expand(4.0));
    let rect = Rect::from_x_y_ranges(x_range, area.y_range().shrink(2.0));
    painter.with_clip_rect(area).rect_stroke(rect, 1, stroke, StrokeKind::Outside);
}

impl Hovered {
    /// Returns the bar that a click picks, which for a cell is its longest.
    pub(super) fn bar(self) -> Option<Bar> {
        match self {
            Self::Bar(bar) => Some(bar),
            Self::Cell(cell, ..) => cell.longest,
        }
    }

    pub(super) fn tooltip_ui(self, ui: &mut Ui, activity: &Activity) {
        let Some(bar) = self.bar() else { return };
        let (totals, length) = (&activity.totals()[bar.totals as usize], duration(bar.duration_ns() as f64));
        let Self::Cell(cell, _, cell_ns) = self else {
            work_labels::name_ui(ui, totals);
            ui.label(widgets::title(ui, length));
            return work_labels::cause_ui(ui, activity, &bar);
        };
        let (count, busy) =
            (widgets::grouped(cell.count.round() as u64), (100.0 * cell.busy_ns / cell_ns as f64).min(100.0));
        ui.label(widgets::title(ui, format!("About {count} in {}, {busy:.0}% busy", widgets::length(cell_ns))));
        ui.label(printable(&format!("The longest is {}, at {length}.", totals.label.short)));
        ui.weak(if cell.is_summary {
            "Only this summary remains in memory."
        } else {
            "Double-click, or press W, to zoom in."
        });
    }
}
