//! The column of tracks: their heights, their legends, and dragging them into another order.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use egui::{CursorIcon, Rect, Response, Sense, Stroke, Ui, vec2};

use super::lane_paint::Hovered;
use super::lanes::{Lanes, UnderPointer};
use super::legend::{self, Entry};
use super::rows::Rows;
use super::thread_lane::HoveredThread;
use super::track::Track;
use super::{catalog, plot};
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;

/// The height of a track that has no data, or is quiet.
const LOW_HEIGHT: f32 = 20.0;
pub(super) const SPACING: f32 = 6.0;

/// The most that a plot and a lane grow to fill the window.
const MAX_GROWTH: f32 = 3.5;
const MAX_LANE_GROWTH: f32 = 1.8;

/// The index of a track's key, and the track with its legend, unless it is the lanes.
type Row<'a> = (usize, Option<(Vec<Entry>, Box<dyn Track + 'a>)>);

/// What is under the pointer, below the pins.
pub(super) enum PointerTarget {
    Plot(Vec<Entry>),
    Lane(Hovered),
    Thread(HoveredThread),
    /// A frame or a request, with its title.
    Span(String, RangeInclusive<i64>),
    /// A track without data, whose reason may be too long for its row.
    Absence(String),
}

/// Shows the tracks. `room` is the height that they grow to fill. `opened` has the keys of the tracks that keep
/// their height while they are quiet.
pub(super) fn ui(
    ui: &mut Ui,
    scene: &mut Scene<'_>,
    rows: &Rows<'_>,
    keys: &mut Vec<String>,
    (lanes, opened): (&mut Lanes, &mut BTreeSet<String>),
    room: f32,
) -> Option<PointerTarget> {
    let mut tracks = Vec::<Row<'_>>::new();
    for (index, key) in keys.iter().enumerate() {
        tracks.extend((key == catalog::LANES).then_some((index, None)));
        tracks.extend(
            catalog::tracks(key, scene, rows.axis).into_iter().map(|it| (index, Some((it.entries(scene), it)))),
        );
    }
    let lanes_height = if keys.iter().any(|key| key == catalog::LANES) { lanes.height(scene) } else { 0.0 };
    let is_quiet = |(index, track): &Row<'_>| {
        track.as_ref().is_some_and(|(_, track)| {
            !opened.contains(&keys[*index]) && track.absence().is_none() && track.is_quiet(rows.axis)
        })
    };
    let mut quiet: Vec<_> = tracks.iter().map(is_quiet).collect();
    let wanted_height = |((_, track), is_quiet): (&Row<'_>, &bool)| {
        let (entries, _) = track.as_ref().filter(|(_, track)| !is_quiet && track.absence().is_none())?;
        Some(legend::height(entries.len()))
    };
    // Where nothing else could use the room, quiet tracks keep it.
    if lanes_height == 0.0 && tracks.iter().zip(&quiet).filter_map(wanted_height).next().is_none() {
        quiet.fill(false);
    }
    let heights: Vec<_> = tracks.iter().zip(&quiet).map(wanted_height).collect();
    let plots_height: f32 = heights.iter().flatten().sum();
    let low_count = heights.iter().filter(|height| height.is_none()).count() - usize::from(lanes_height > 0.0);
    let room = room - tracks.len() as f32 * SPACING - low_count as f32 * LOW_HEIGHT;
    // The lanes grow first, since their bars have names to show.
    let lane_growth = ((room - plots_height) / lanes_height.max(1.0)).clamp(1.0, MAX_LANE_GROWTH);
    let growth = ((room - lane_growth * lanes_height) / plots_height.max(1.0)).clamp(1.0, MAX_GROWTH);

    let (mut under, mut blocks) = (None, Vec::new());
    for (row, (index, track)) in tracks.into_iter().enumerate() {
        let (key, top) = (&keys[index], ui.cursor().top());
        // The track is laid out before the lanes' headings, which lie on top of it.
        let height = match &track {
            Some(_) => heights[row].map_or(LOW_HEIGHT, |height| (growth * height).floor()),
            None => lane_growth * lanes_height,
        };
        let handle = rows.legend_of(Rect::from_x_y_ranges(ui.max_rect().x_range(), top..=top + height));
        let handle = ui.interact(handle, ui.make_persistent_id(("track", row)), Sense::CLICK | Sense::DRAG);
        widgets::describe(&handle, || format!("Track {}", catalog::title(key)));
        if handle.clicked() && !opened.remove(key) && quiet[row] {
            opened.insert(key.clone());
        }
        let here = match track {
            Some((entries, track)) if quiet[row] => quiet_ui(ui, rows, key, &*track, entries),
            Some((entries, track)) => plot_ui(ui, scene, rows, key, &*track, entries, height),
            None => ui.scope(|ui| lanes.ui(ui, scene, rows, lane_growth)).inner.map(|under| match under {
                UnderPointer::Work(hovered) => PointerTarget::Lane(hovered),
                UnderPointer::Thread(hovered) => PointerTarget::Thread(hovered),
            }),
        };
        under = under.or(here);
        blocks.push((index, handle));
    }
    if blocks.is_empty() {
        ui.weak("This view has no tracks. Choose some under Tracks.");
    }
    rearrange(ui, keys, &blocks);
    under
}

/// Shows a track in which nothing changes as one row of its values.
fn quiet_ui(ui: &mut Ui, rows: &Rows<'_>, key: &str, track: &dyn Track, entries: Vec<Entry>) -> Option<PointerTarget> {
    let ((legend, area), palette) = (rows.add(ui, LOW_HEIGHT), theme::palette(ui));
    let title = track.title().unwrap_or(catalog::title(key));
    widgets::paint_line(ui.painter(), legend.left_center(), legend.width(), title, theme::title_font(), palette.text);
    let values = Vec::from_iter(entries.iter().map(|entry| format!("{} {}", entry.label, entry.value)));
    let text = format!("Steady:  {}", values.join("  ·  "));
    widgets::paint_line(
        ui.painter(),
        area.left_center() + vec2(6.0, 0.0),
        area.width() - 12.0,
        &text,
        theme::SMALL,
        palette.weak,
    );
    rows.finish(ui, area, catalog::log(key));
    rows.pointer_in(ui, area).map(|_| PointerTarget::Plot(entries))
}

fn plot_ui(
    ui: &mut Ui,
    scene: &Scene<'_>,
    rows: &Rows<'_>,
    key: &str,
    track: &dyn Track,
    entries: Vec<Entry>,
    height: f32,
) -> Option<PointerTarget> {
    let title = track.title().unwrap_or(catalog::title(key));
    if let Some(reason) = track.absence() {
        let (_, row) = ui.allocate_space(vec2(ui.available_width(), height));
        let area = Rect::from_x_y_ranges(rows.axis.x_range, row.y_range());
        widgets::paint_line(
            ui.painter(),
            row.left_center(),
            rows.legend_of(row).width(),
            title,
            theme::title_font(),
            scene.palette.weak,
        );
        ui.painter().rect_stroke(area, 3, Stroke::new(1.0, scene.palette.border), egui::StrokeKind::Inside);
        plot::paint_message(ui.painter(), area, &format!("Unavailable. {reason}"));
        return rows.pointer_in(ui, area).map(|_| PointerTarget::Absence(reason));
    }
    let (legend, area) = rows.add(ui, height);
    if !ui.is_rect_visible(area) {
        return None;
    }
    legend::paint(ui.painter(), legend, title, &entries);
    let on_legend = ui.pointer_hover_pos().filter(|_| ui.rect_contains_pointer(legend));
    track.paint(
        Canvas::new(ui.painter(), area),
        rows.axis,
        scene,
        on_legend.and_then(|it| legend::entry_at(legend, it)),
    );
    rows.finish(ui, area, catalog::log(key));
    let span = track.span_at(rows.axis, rows.pointer_in(ui, area)?.x);
    Some(span.map_or(PointerTarget::Plot(entries), |(title, span_ns)| PointerTarget::Span(title, span_ns)))
}

/// A track is dragged to another place by its legend. `blocks` has each one's index among the keys, and its legend.
fn rearrange(ui: &Ui, keys: &mut Vec<String>, blocks: &[(usize, Response)]) {
    for (index, handle) in blocks {
        let mut is_hidden = false;
        handle.context_menu(|ui| is_hidden = ui.button("Hide this track").clicked());
        if is_hidden {
            return drop(keys.remove(*index));
        }
        let Some(pointer) = handle.interact_pointer_pos().filter(|_| handle.dragged() || handle.drag_stopped()) else {
            continue;
        };
        let below = blocks.iter().find(|(_, other)| other.rect.center().y > pointer.y);
        let y = below.map_or(ui.cursor().top(), |(_, below)| below.rect.top()) - SPACING / 2.0;
        ui.painter().hline(
            ui.max_rect().x_range(),
            y.max(ui.max_rect().top() + 1.0),
            Stroke::new(2.0, theme::palette(ui).accent),
        );
        ui.set_cursor_icon(CursorIcon::Grabbing);
        if handle.drag_stopped() {
            let before = below.map_or(keys.len(), |(below, _)| *below);
            let key = keys.remove(*index);
            return keys.insert(before - usize::from(before > *index), key);
        }
    }
}
