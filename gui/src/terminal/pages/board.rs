//! All of the board's sensors, and what the board and its software are.

use std::collections::BTreeMap;

use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use tegralens_common::text::{printable, quantity};
use tegralens_protocol::{Board, GapCause, metric};

use super::Canvas;
use crate::terminal::snapshot::Snapshot;
use crate::terminal::table::Table;
use crate::terminal::text::{Lines, facts, fitted, remark};

const NAME_WIDTH: usize = 16;
const FIGURE_WIDTH: usize = 11;

/// Each section is this wide, and as many stand side by side as fit.
const SECTION_WIDTH: usize = NAME_WIDTH + 2 * FIGURE_WIDTH + 2;

fn section(titles: [&str; 3], rows: impl IntoIterator<Item = [String; 3]>) -> Lines {
    let line = |[name, first, second]: [&str; 3]| {
        fitted(&format!("{}{first:>FIGURE_WIDTH$}{second:>FIGURE_WIDTH$}", fitted(name, NAME_WIDTH)), SECTION_WIDTH)
    };
    let rows: Vec<_> = rows.into_iter().map(|row| Line::from(line(row.each_ref().map(String::as_str)))).collect();
    if rows.is_empty() {
        rows
    } else {
        [vec![Line::from(line(titles).bold())], rows, vec![" ".repeat(SECTION_WIDTH).into()]].concat()
    }
}

/// Returns a metric's mean, if `place` is 1, or its highest value, if that is 2.
fn so_far(snapshot: &Snapshot, name: &str, place: usize) -> String {
    let figure = snapshot.readings.get(name).and_then(|it| Some(quantity(it.min_mean_max?[place], &it.unit)));
    figure.unwrap_or_else(|| "-".to_owned())
}

fn sections(snapshot: &Snapshot) -> Vec<Lines> {
    let pair = |label: &str, first: &str, second: &str| {
        [label.to_owned(), snapshot.shown_or_why(first), snapshot.shown_or_why(second)]
    };
    let emc = match snapshot.value(metric::EMC_LOAD_ESTIMATE) {
        Some(_) => pair("EMC (estimate)", metric::EMC_LOAD_ESTIMATE, metric::EMC_CLOCK),
        None => pair("EMC", metric::EMC_LOAD, metric::EMC_CLOCK),
    };
    let family = |prefix: &'static str, label: fn(&str) -> String| {
        let parts = snapshot.parts(prefix, &[".load", ".clock"]).into_iter();
        parts.map(move |it| pair(&label(it), &format!("{prefix}{it}.load"), &format!("{prefix}{it}.clock")))
    };
    let rails = snapshot.parts("power.", &[""]).into_iter().map(|rail| (rail, metric::power(rail)));
    let zones = snapshot.parts("temperature.", &[""]).into_iter();
    let with_highest = |names: Vec<(String, String)>| {
        let present = names.into_iter().filter(|(_, name)| {
            snapshot.readings.contains_key(name) && snapshot.gap(name) != Some(GapCause::NotOnBoard)
        });
        present.map(|(label, name)| [label, snapshot.shown_or_why(&name), so_far(snapshot, &name, 2)])
    };
    let named = |names: &[(&str, &str)]| {
        with_highest(names.iter().map(|(label, name)| (label.to_string(), name.to_string())).collect())
    };
    let counters = snapshot
        .parts(metric::COUNTER_PREFIX, &[""])
        .into_iter()
        .map(|it| (it.to_owned(), format!("{}{it}", metric::COUNTER_PREFIX)));
    vec![
        section(
            ["Engines", "Load", "Clock"],
            [pair("GPU", metric::GPU_LOAD, metric::GPU_CLOCK), emc]
                .into_iter()
                .chain(family("engine.", str::to_uppercase)),
        ),
        section(
            ["Rails", "Now", "Mean"],
            rails.map(|(rail, name)| [rail.to_owned(), snapshot.shown_or_why(&name), so_far(snapshot, &name, 1)]),
        ),
        section(
            ["Zones", "Now", "Throttles"],
            zones.map(|it| pair(it, &metric::temperature(it), &metric::throttle_point(it))),
        ),
        section(["Cores", "Load", "Clock"], family("cpu.", |core| format!("CPU {core}"))),
        section(
            ["Cooling", "Now", "Highest"],
            named(&[
                ("Fan", metric::FAN_RPM),
                ("Fan driven at", metric::FAN_PWM),
                ("Throttling now", metric::THROTTLE_ACTIVE),
                ("Times throttled", metric::THROTTLE_COUNT),
                ("Over-currents", metric::OVER_CURRENT_COUNT),
            ]),
        ),
        section(
            ["Traffic", "Now", "Highest"],
            named(&[
                ("Disk read", metric::DISK_READ),
                ("Disk write", metric::DISK_WRITE),
                ("Network receive", metric::NETWORK_RECEIVE),
                ("Network send", metric::NETWORK_SEND),
            ]),
        ),
        section(["GPU counters", "Now", "Highest"], with_highest(counters.collect())),
    ]
}

/// Puts each section into the column that is shortest so far.
fn side_by_side(sections: Vec<Lines>, width: usize) -> Lines {
    let mut columns = vec![Lines::new(); (width / SECTION_WIDTH).max(1)];
    for section in sections {
        columns
            .iter_mut()
            .min_by_key(|column| column.len())
            .into_iter()
            .zip([section])
            .for_each(|(column, it)| column.extend(it));
    }
    let blank = || Line::from(" ".repeat(SECTION_WIDTH));
    let line =
        |row: usize| Line::from_iter(columns.iter().flat_map(|column| column.get(row).cloned().unwrap_or_else(blank)));
    (0..columns.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect()
}

fn identity(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &str)> {
    let Board { model, module, soc, l4t, jetpack, power_mode, .. } = &snapshot.board;
    let known = [
        ("Model", model),
        ("Module", module),
        ("Chip", soc),
        ("Power mode", power_mode),
        ("JetPack", jetpack),
        ("L4T", l4t),
    ];
    let versions = snapshot.incidents.versions.iter().map(|(name, version)| (name.as_str(), version.as_str()));
    known.into_iter().filter_map(|(label, text)| Some((label, text.as_deref()?))).chain(versions)
}

/// Says once for each reason which metrics it keeps from being read.
fn unavailable(snapshot: &Snapshot, width: usize) -> Lines {
    let mut names_by_reason = BTreeMap::<_, Vec<_>>::new();
    for (name, gap) in snapshot.readings.iter().filter_map(|(name, reading)| Some((name, reading.gap.as_ref()?))) {
        if matches!(gap.cause, GapCause::NeedsRoot | GapCause::Failed) {
            names_by_reason.entry(gap.to_string()).or_default().push(name.as_str());
        }
    }
    names_by_reason
        .iter()
        .flat_map(|(reason, names)| remark(&format!("{}: {reason}", names.join(", ")), width))
        .collect()
}

pub(super) fn content(canvas: Canvas<'_>) -> (Lines, Option<Table>) {
    let Canvas { snapshot, width, height, .. } = canvas;
    let item = |(label, text): (&str, &str)| Line::from(vec![format!("{label} ").dim(), printable(text).into()]);
    let identity = match height >= 50 {
        true => facts(identity(snapshot), width),
        false => crate::terminal::text::flowed("".into(), identity(snapshot).map(item), 2, width),
    };
    let highest =
        snapshot.readings.get(metric::POWER_TOTAL).and_then(|power| power.min_mean_max).map(|[.., most]| most.ceil());
    let power = highest
        .filter(|_| height >= 32)
        .map(|top| canvas.history(metric::POWER_TOTAL, (top, &format!("{top} W")), 4, Color::Yellow));
    let parts = [
        identity,
        vec![Line::default()],
        side_by_side(sections(snapshot), width),
        power.unwrap_or_default(),
        unavailable(snapshot, width),
    ];
    (parts.concat(), None)
}
