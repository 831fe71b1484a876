//! The requests, the frames and the joules of the selection, or of all data.

use egui::{RichText, Ui};
use tegralens_common::text::{JOULES, duration, printable, quantity};
use tegralens_model::analysis::{Energy, FrameStatistics};

use crate::window::drawing::widgets::{self, fact_ui};
use crate::window::scene::Scene;

/// More would push the rest out of sight. The report has them all.
const MAX_LOOPS: usize = 4;
const MAX_RAILS: usize = 12;

pub(super) fn frames_ui(ui: &mut Ui, scene: &mut Scene<'_>, shows_rails: bool) {
    let (only, time) = (scene.focus.filter.program, |time_ns: i64| duration(time_ns as f64));
    let all = scene.measures.into_iter().flat_map(|measures| &measures.frames);
    for frames in all.filter(|it| only.is_none_or(|only| only == it.of.program)).take(MAX_LOOPS) {
        let FrameStatistics { count, rate_hz, beat_hz, dropped, worst_ns, worst_start_ns, .. } = frames.statistics;
        let mut opens_worst = false;
        let label = &frames.of.label;
        widgets::section_ui(ui, &if count == 1 { format!("A frame of {label}") } else { label.clone() }, |ui| {
            opens_worst = count > 1 && widgets::quiet_button(ui, "Open the slowest").clicked();
        });
        if count == 1 {
            let mut whole = scene.analysis.into_iter().flat_map(|analysis| &analysis.whole.frames);
            fact_ui(ui, "Frame time", &time(worst_ns));
            whole
                .find(|it| (it.of.program, it.of.number) == (frames.of.program, frames.of.number))
                .into_iter()
                .for_each(|it| fact_ui(ui, "Median frame", &time(it.statistics.p50_ns)));
        } else {
            let rate = rate_hz.map(|rate_hz| format!(" at {rate_hz:.1} fps")).unwrap_or_default();
            fact_ui(ui, "Frames", &(widgets::grouped(count) + &rate));
            let beat =
                beat_hz.zip(dropped).map(|(hz, dropped)| format!("{hz:.1} Hz, {} dropped", widgets::grouped(dropped)));
            fact_ui(ui, "Fixed rate", beat.as_deref().unwrap_or("none"));
            fact_ui(ui, "p50, p99, worst", &frames.statistics.times_ns().map(time).join(", "));
            if let Some(intervals_ns) = frames.statistics.intervals_ns() {
                fact_ui(ui, "Between starts", &intervals_ns.map(time).join(", "));
            }
        }
        frames.energy.iter().for_each(|energy| rails_ui(ui, "Energy per frame", energy, shows_rails));
        let notes = frames.of.notes.iter().filter(|_| scene.focus.span_ns.is_none()).map(|note| format!(" {note}"));
        ui.label(
            RichText::new(format!("Taken from {}.{}", frames.of.origin(), String::from_iter(notes))).small().weak(),
        );
        ui.separator();
        if opens_worst {
            scene.open(worst_start_ns..=worst_start_ns + worst_ns);
        }
    }
}

pub(super) fn requests_ui(ui: &mut Ui, scene: &Scene<'_>) {
    for summary in scene.request_summaries().take(MAX_LOOPS) {
        let count = if summary.count == 1 {
            "A request".to_owned()
        } else {
            format!("{} requests", widgets::grouped(summary.count))
        };
        widgets::section_ui(ui, &format!("{count} to {}", summary.of.label), |_| {});
        summary.facts().iter().for_each(|(title, text)| fact_ui(ui, title, text));
        summary.notes().iter().for_each(|note| drop(ui.label(RichText::new(note).small().weak())));
        ui.separator();
    }
}

pub(super) fn energy_ui(ui: &mut Ui, scene: &Scene<'_>, shows_rails: bool) {
    if let Some(energy) = scene.measures.and_then(|measures| measures.energy.as_ref()) {
        widgets::section_ui(
            ui,
            if scene.focus.span_ns.is_some() { "Energy of the selection" } else { "Energy" },
            |_| {},
        );
        rails_ui(ui, "Total", energy, shows_rails);
        ui.separator();
    }
}

fn rails_ui(ui: &mut Ui, title: &str, energy: &Energy, shows_rails: bool) {
    let has_total = energy.total().is_some();
    for (index, rail) in energy.rails.iter().enumerate().take(if shows_rails || !has_total { MAX_RAILS } else { 1 }) {
        let above = rail.above_idle_joules.map(|joules| format!(", {} above idle", quantity(joules, JOULES)));
        let name = if index == 0 && has_total { title.to_owned() } else { printable(&rail.rail) };
        fact_ui(ui, &name, &(quantity(rail.joules, JOULES) + &above.unwrap_or_default()));
    }
    energy.notes.iter().for_each(|note| drop(ui.label(RichText::new(note).small().weak())));
}
