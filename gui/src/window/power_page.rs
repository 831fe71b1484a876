//! Power and heat, with what causes them and what they cost.

use egui::{CentralPanel, Panel, RichText, Ui};
use tegralens_model::{Series, Store};
use tegralens_protocol::metric::{self, CELSIUS, WATTS};
use tegralens_protocol::text::{natural_order, printable, quantity};

use super::plot::{Curve, Look, Plot};
use super::session_view::Scene;
use super::table::{Cells, Column, RowLook, Sort, table_ui};
use super::tracks::{self, Track};
use super::{theme, widgets};

/// More would make a legend taller than the window. The table has them all.
const MAX_CURVES: usize = 16;

#[derive(Default)]
pub(super) struct PowerPage {
    sort: Sort,
}

impl PowerPage {
    /// Gives the cursor's time.
    pub(super) fn ui(&mut self, ui: &mut Ui, scene: Scene<'_>) -> Option<i64> {
        let readings = Panel::right("readings").resizable(true).default_size(380.0).size_range(320.0..=640.0);
        readings.frame(theme::panel(theme::PANEL)).show(ui, |ui| {
            headlines_ui(ui, &scene);
            ui.separator();
            readings_ui(ui, &scene, &mut self.sort);
        });
        let plots = plots(scene.store);
        let tracks: Vec<_> = plots.iter().map(|plot| plot as &dyn Track).collect();
        let tracks_ui = |ui: &mut Ui| tracks::tracks_ui(ui, scene.store, scene.view, &tracks, None);
        CentralPanel::default().frame(theme::tracks_panel()).show(ui, tracks_ui).inner
    }
}

/// The metrics with a value whose names are `prefix`, a part, and `suffix`; each with that part.
fn family<'a>(store: &'a Store, prefix: &'a str, suffix: &'a str) -> impl Iterator<Item = (&'a str, &'a Series)> {
    let read = store.all_series().filter(|series| series.count() > 0 && series.name != metric::POWER_TOTAL);
    read.filter_map(move |series| Some((series.name.strip_prefix(prefix)?.strip_suffix(suffix)?, series)))
}

fn plots(store: &Store) -> Vec<Plot<'_>> {
    let curve = |label, name: &str, color, look| Curve::of(store, label, name, color, look);
    let lines = |prefix, suffix| {
        let line = |(index, (part, series)): (usize, (&str, _))| {
            let label = if prefix == "engine." { part.to_uppercase() } else { part.to_owned() };
            Some(Curve { label, series, color: theme::category_color(index), look: Look::Line })
        };
        family(store, prefix, suffix).take(MAX_CURVES).enumerate().map(line).collect::<Vec<_>>()
    };
    let lowest_limit =
        family(store, "throttle_point.", "").filter_map(|(_, series)| Some((series.min_mean_max()?[0], series)));
    let lowest_limit = lowest_limit.min_by(|one, other| one.0.total_cmp(&other.0));

    let total = curve("Total", metric::POWER_TOTAL, theme::TOTAL, Look::Area);
    let over_current = curve("Over-current events", metric::OVER_CURRENT_COUNT, theme::WARNING, Look::ShadeBefore);
    let power = Plot::new("Power", [total].into_iter().chain(lines("power.", "")).chain([over_current]));
    let mut zones = lines("temperature.", "");
    if !zones.is_empty() {
        zones.push(
            lowest_limit.and_then(|(_, series)| curve("Throttle point", &series.name, theme::ERROR, Look::Dashed)),
        );
        zones.push(curve("Throttles engaged", metric::THROTTLE_ACTIVE, theme::WARNING, Look::Shade));
    }
    let others = [
        Plot::new(
            "Load",
            [
                curve("GPU", metric::GPU_LOAD, theme::GPU, Look::Line),
                curve("CPU", metric::CPU_LOAD, theme::CPU, Look::Line),
                curve("EMC", metric::EMC_LOAD, theme::MEMORY, Look::Line),
                curve("EMC, estimated", metric::EMC_LOAD_ESTIMATE, theme::MEMORY, Look::Line),
            ],
        ),
        Plot::new(
            "Clocks",
            [
                curve("GPU", metric::GPU_CLOCK, theme::GPU, Look::Line),
                curve("CPU core 0", &metric::cpu_clock(0), theme::CPU, Look::Line),
                curve("EMC", metric::EMC_CLOCK, theme::MEMORY, Look::Line),
            ],
        ),
        Plot::new("Engines", lines("engine.", ".load")),
        Plot::new(
            "Fan",
            [
                curve("Drive", metric::FAN_PWM, theme::MEMORY, Look::Area),
                curve("Speed", metric::FAN_RPM, theme::MEMORY, Look::Figure),
            ],
        ),
        Plot::new(
            "Disk and network",
            [
                ("Read", metric::DISK_READ),
                ("Write", metric::DISK_WRITE),
                ("Receive", metric::NETWORK_RECEIVE),
                ("Send", metric::NETWORK_SEND),
            ]
            .into_iter()
            .enumerate()
            .map(|(index, (label, name))| curve(label, name, theme::category_color(index), Look::Line)),
        ),
    ];
    [power, Plot::new("Temperature", zones)].into_iter().chain(others.into_iter().filter(Plot::has_values)).collect()
}

fn headlines_ui(ui: &mut Ui, scene: &Scene<'_>) {
    let store = scene.store;
    let strong = |text: String| RichText::new(text).color(theme::TEXT_STRONG);
    let figure = |value: Option<f64>, unit| strong(value.map_or_else(|| "-".to_owned(), |value| quantity(value, unit)));

    let mode = store
        .board()
        .and_then(|board| board.power_mode.as_ref())
        .map(|mode| format!("The last power mode is {}. ", printable(mode)));
    let range = store.series(metric::POWER_TOTAL).and_then(Series::min_mean_max);
    let range = range.map(|[_, mean, most]| format!("Mean {}, peak {}.", quantity(mean, WATTS), quantity(most, WATTS)));
    let note = mode.into_iter().chain(range).collect::<String>();
    widgets::headline_ui(ui, "Total power", figure(scene.value(metric::POWER_TOTAL), WATTS), &note);

    let zones = family(store, "temperature.", "").filter_map(|(zone, series)| Some((zone, scene.value(&series.name)?)));
    let hottest = zones.max_by(|one, other| one.1.total_cmp(&other.1));
    let note = hottest.map(|(zone, _)| match scene.value(&metric::throttle_point(zone)) {
        Some(limit) => format!("In the zone {}, which throttles at {}.", printable(zone), quantity(limit, CELSIUS)),
        None => format!("In the zone {}.", printable(zone)),
    });
    widgets::headline_ui(
        ui,
        "Hottest",
        figure(hottest.map(|(_, degrees)| degrees), CELSIUS),
        &note.unwrap_or_default(),
    );

    let causes = [("heat", metric::THROTTLE_ACTIVE), ("current", metric::OVER_CURRENT_COUNT)]
        .map(|(cause, name)| (cause, scene.value(name)));
    let with = |is_meant: fn(Option<f64>) -> bool| {
        causes.iter().filter(|(_, count)| is_meant(*count)).map(|(cause, _)| *cause).collect::<Vec<_>>()
    };
    let (engaged, unknown) = (with(|count| count > Some(0.0)), with(|count| count.is_none()));
    let verdict = match (engaged.len(), unknown.len()) {
        (0, 2) => strong("-".to_owned()),
        (0, _) => strong("No".to_owned()),
        _ => RichText::new(format!("For {}", engaged.join(" and "))).color(theme::WARNING),
    };
    let note =
        if unknown.is_empty() { String::new() } else { format!("There is no reading for {}.", unknown.join(" or ")) };
    widgets::headline_ui(ui, "Throttled", verdict, &note);
}

/// With its value at the cursor.
type Reading<'a> = (&'a Series, Option<f64>);

/// Every metric, also those that no plot shows.
fn readings_ui(ui: &mut Ui, scene: &Scene<'_>, sort: &mut Sort) {
    fn most(row: &Reading<'_>) -> Option<f64> {
        row.0.min_mean_max().map(|[.., most]| most)
    }
    /// This page's subjects come first.
    fn place(name: &str) -> impl Ord {
        let subjects = ["power.", "temperature.", "throttle.", "over_current.", "fan.", "engine."];
        (subjects.iter().position(|subject| name.starts_with(subject)).unwrap_or(subjects.len()), natural_order(name))
    }
    fn shown(series: &Series, value: f64) -> String {
        let mark = if metric::ESTIMATES.contains(&series.name.as_str()) { "≈ " } else { "" };
        format!("{mark}{}", quantity(value, &series.unit))
    }
    let mut rows: Vec<_> = scene.store.all_series().map(|series| (series, scene.value(&series.name))).collect();
    let columns: [Column<Reading<'_>>; 3] = [
        Column {
            title: "Metric",
            cells: Cells::Rest,
            text: |row| printable(&row.0.name),
            order: |one, other| place(&one.0.name).cmp(&place(&other.0.name)),
        },
        Column {
            title: "Value",
            cells: Cells::Figures(84.0),
            text: |(series, value)| match (value, &series.gap) {
                (Some(value), _) => shown(series, *value),
                (None, gap) => gap.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string),
            },
            order: |one, other| other.1.unwrap_or(f64::MIN).total_cmp(&one.1.unwrap_or(f64::MIN)),
        },
        Column {
            title: "Peak",
            cells: Cells::Figures(76.0),
            text: |row| most(row).map_or_else(|| "-".to_owned(), |most| shown(row.0, most)),
            order: |one, other| most(other).unwrap_or(f64::MIN).total_cmp(&most(one).unwrap_or(f64::MIN)),
        },
    ];
    table_ui(ui, &columns, &mut rows, sort, |row| RowLook { is_faded: row.1.is_none(), ..RowLook::default() });
}
