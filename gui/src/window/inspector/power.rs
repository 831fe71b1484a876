//! Power, heat and throttling in three figures, and the rails.

use egui::Ui;
use tegralens_common::text::{printable, quantity};
use tegralens_protocol::metric::{self, CELSIUS, WATTS};

use crate::window::drawing::widgets::{self, headline_ui, quantity_or_dash};
use crate::window::scene::{self, Scene};

/// The table of metrics has all rails.
const MAX_RAILS: usize = 16;

pub(super) fn ui(ui: &mut Ui, scene: &Scene<'_>) {
    let (store, palette) = (scene.store, scene.palette);
    widgets::section_ui(ui, &format!("Power and heat {}", scene.moment()), |_| {});
    let mode = store
        .board()
        .and_then(|board| board.power_mode.as_ref())
        .map(|mode| format!("The last power mode is {}. ", printable(mode)));
    let range = store.series(metric::POWER_TOTAL).and_then(|series| scene.min_mean_max(series));
    let range = range.map(|[_, mean, most]| format!("Mean {}, peak {}.", quantity(mean, WATTS), quantity(most, WATTS)));
    let note = mode.into_iter().chain(range).collect::<String>();
    headline_ui(ui, "Total power", &quantity_or_dash(scene.value(metric::POWER_TOTAL), WATTS), palette.strong, &note);

    let hottest = scene::hottest(store, |series| scene.value_of(series));
    let note = hottest.map(|(zone, ..)| match scene.value(&metric::throttle_point(zone)) {
        Some(limit) => format!("In the zone {}, which throttles at {}.", printable(zone), quantity(limit, CELSIUS)),
        None => format!("In the zone {}.", printable(zone)),
    });
    let degrees = quantity_or_dash(hottest.map(|(.., degrees)| degrees), CELSIUS);
    headline_ui(ui, "Hottest", &degrees, palette.strong, &note.unwrap_or_default());

    let causes = [("heat", metric::THROTTLE_ACTIVE), ("current", metric::OVER_CURRENT_COUNT)]
        .map(|(cause, name)| (cause, scene.value(name)));
    let with = |is_meant: fn(Option<f64>) -> bool| {
        causes.iter().filter(|(_, count)| is_meant(*count)).map(|(cause, _)| *cause).collect::<Vec<_>>()
    };
    let (engaged, unknown) = (with(|count| count > Some(0.0)), with(|count| count.is_none()));
    let (verdict, color) = match (engaged.len(), unknown.len()) {
        (0, 2) => ("-".to_owned(), palette.strong),
        (0, _) => ("No".to_owned(), palette.strong),
        _ => (format!("For {}", engaged.join(" and ")), palette.warning),
    };
    let note =
        if unknown.is_empty() { String::new() } else { format!("There is no reading for {}.", unknown.join(" or ")) };
    headline_ui(ui, "Throttled", &verdict, color, &note);

    let rails: Vec<_> =
        scene::family(store, "power.", "").map(|(rail, series)| (rail, scene.value_of(series))).collect();
    let all_watts = rails.iter().filter_map(|(_, watts)| *watts).chain(scene.value(metric::POWER_TOTAL));
    let Some(most_watts) = all_watts.reduce(f64::max).filter(|_| !rails.is_empty()) else { return };
    ui.separator();
    widgets::section_ui(ui, "Rails", |_| {});
    for (index, (rail, watts)) in rails.into_iter().enumerate().take(MAX_RAILS) {
        widgets::fact_ui(ui, rail, &quantity_or_dash(watts, WATTS));
        ui.add_space(-2.0);
        widgets::meter_ui(
            ui,
            ui.available_width(),
            (watts.unwrap_or(0.0) / most_watts.max(1e-3)) as f32,
            palette.curve(index),
        );
    }
}
