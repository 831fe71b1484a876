//! Draws a chart for a page. The page's style gives it its colours.

use tegralens_common::text::quantity;

use super::Picture;
use crate::analysis::{Chart, ChartCurve, CurveRole};

/// The places of the plot in the picture. Whole numbers keep a path short.
const COLUMN_WIDTH: usize = 3;
const WIDTH: usize = Chart::COLUMNS * COLUMN_WIDTH;
const HEIGHT: f64 = 110.0;

/// Returns the chart with its legend. `escaped` makes a text safe.
pub(super) fn figure(Picture { chart, ticks, .. }: &Picture, escaped: impl Fn(&str) -> String) -> String {
    let (bottom, top) = chart.scale();
    let x_of = |time_ns: i64| (chart.share_of(time_ns) * WIDTH as f64).round();
    let mut svg = String::new();
    for (value, y) in [(top, 0.0), (bottom.midpoint(top), HEIGHT / 2.0), (bottom, HEIGHT)] {
        let label = if value == 0.0 { "0".to_owned() } else { quantity(value, chart.unit) };
        svg += &format!(
            r#"<path class="grid" d="M0 {y}H{WIDTH}"/><text x="-6" y="{}" text-anchor="end">{label}</text>"#,
            y + 4.0
        );
    }
    for (time_ns, label) in ticks {
        let x = x_of(*time_ns);
        svg += &format!(
            r#"<path class="grid" d="M{x} {HEIGHT}v4"/><text x="{x}" y="127" text-anchor="middle">{label}</text>"#
        );
    }
    if let Some(marked_ns) = &chart.marked_ns {
        let (left, right) = (x_of(*marked_ns.start()), x_of(*marked_ns.end()));
        let (class, width) = if right - left < 3.0 { ("moment", 2.0) } else { ("span", right - left) };
        svg += &format!(r#"<rect class="{class}" x="{left}" width="{width}" height="{HEIGHT}"/>"#);
    }
    let mut legend = String::new();
    for (index, curve) in chart.curves.iter().enumerate().rev() {
        let class = match curve.role {
            CurveRole::Subject => "subject".to_owned(),
            CurveRole::Context => {
                format!("context{}", chart.curves[..index].iter().filter(|it| it.role == curve.role).count())
            }
            CurveRole::Limit => "limit".to_owned(),
        };
        let shape = if chart.has_bars { "bars" } else { "line" };
        svg += &format!(r#"<path class="{shape} {class}" d="{}"/>"#, path(curve, (bottom, top), chart.has_bars));
        legend.insert_str(0, &format!(r#"<span><i class="{class}"></i>{}</span>"#, escaped(&curve.label)));
    }
    format!(
        r#"<figure><figcaption><b>{title}</b>{legend}</figcaption><svg viewBox="-62 -8 {} 140" role="img" aria-label="{title}">{svg}</svg></figure>"#,
        WIDTH + 92,
        title = chart.title
    )
}

/// Returns a curve as steps, since a value holds until the next. Bars are closed along the bottom.
fn path(curve: &ChartCurve, (bottom, top): (f64, f64), has_bars: bool) -> String {
    let y_of = |value: f64| (HEIGHT * (1.0 - ((value - bottom) / (top - bottom)).clamp(0.0, 1.0))) as i32;
    let ys: Vec<_> = curve.values.iter().map(|value| value.map(y_of)).collect();
    let (mut path, mut x, mut last_y) = (String::new(), 0, None);
    for run in ys.chunk_by(|one, next| one == next) {
        let width = run.len() * COLUMN_WIDTH;
        path += &match (last_y, run[0]) {
            (None, Some(y)) if has_bars => format!("M{x} {HEIGHT}V{y}h{width}"),
            (None, Some(y)) => format!("M{x} {y}h{width}"),
            (Some(_), Some(y)) => format!("V{y}h{width}"),
            (_, None) if has_bars && last_y.is_some() => format!("V{HEIGHT}"),
            (_, None) => String::new(),
        };
        (x, last_y) = (x + width, run[0]);
    }
    if has_bars && last_y.is_some() { path + &format!("V{HEIGHT}") } else { path }
}
