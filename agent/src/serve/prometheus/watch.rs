//! The series that a watcher works out: loops, tokens, open findings and its own state.

use tegralens_link::WatchFigures;

use super::page::{Family, Page};
use crate::serve::watcher::WatcherState;

pub(super) fn add(page: &mut Page, watcher: &WatcherState, now_ns: u64) {
    let figures = watcher.figures(now_ns);
    if watcher.has_ever_heard() {
        let family = Family::gauge("watch_up", "Whether the watcher that this agent has had is still heard from.");
        page.add(&family, &[], f64::from(figures.is_some()));
    }
    let Some(figures) = figures else { return };
    add_loops(page, &figures);
    add_models(page, &figures);
    let open = Family::gauge("open_findings", "Causes that the watcher has alerted, and that have not ended.");
    for it in &figures.open {
        page.add(&open, &[("kind", &it.kind), ("severity", &it.severity), ("program", &it.program)], 1.0);
    }
    for (family, count) in [
        (Family::counter("incidents", "Incidents that the watcher has found."), figures.incidents),
        (Family::gauge("incidents_unsaved", "Incidents that wait in memory for the disk."), figures.unsaved),
        (Family::counter("incidents_lost", "Incidents that could not be saved whole."), figures.lost),
        (Family::counter("alerts_undelivered", "Alerts that the watcher has given up on."), figures.undelivered),
    ] {
        page.add(&family, &[], count as f64);
    }
}

fn add_loops(page: &mut Page, figures: &WatchFigures) {
    for it in &figures.loops {
        let (copy, number) = (copy_label(it.copy), it.number.to_string());
        let series = [
            (Family::gauge("loop_rate_hertz", "A loop's frames a second in the last 10 s."), Some(it.rate_hz)),
            (Family::gauge("loop_beat_hertz", "The fixed rate at which it starts its frames."), it.beat_hz),
            (
                Family::gauge("loop_frame_time_p99_seconds", "The time that 99% of its frames of the last 10 s kept."),
                it.time_p99_ns.map(|time_ns| time_ns as f64 / 1e9),
            ),
            (Family::counter("loop_frames", "Its frames."), Some(it.frames as f64)),
            (Family::counter("loop_dropped_frames", "The beats that it has missed."), it.dropped.map(|it| it as f64)),
        ];
        add_known(page, &[("program", &it.program), ("copy", &copy), ("loop", &number)], &series);
    }
}

fn add_models(page: &mut Page, figures: &WatchFigures) {
    for it in &figures.models {
        let [count, rate] = match it.counts_tokens {
            true => [
                Family::counter("tokens", "The tokens that a language model has made."),
                Family::gauge("tokens_per_second", "Their rate while it answers."),
            ],
            false => [
                Family::counter("model_steps", "The steps of a language model that may make several tokens in one."),
                Family::gauge("model_steps_per_second", "Their rate while it answers."),
            ],
        };
        let series = [(count, Some(it.steps as f64)), (rate, it.steps_per_s)];
        add_known(page, &[("program", &it.program), ("copy", &copy_label(it.copy))], &series);
    }
}

/// The first program of a name has no such label.
fn copy_label(copy: u32) -> String {
    if copy == 0 { String::new() } else { copy.to_string() }
}

fn add_known(page: &mut Page, labels: &[(&str, &str)], series: &[(Family, Option<f64>)]) {
    for (family, value) in series {
        value.iter().filter(|value| value.is_finite()).for_each(|value| page.add(family, labels, *value));
    }
}
