//! The first page: findings, the GPU, memory, the cores, power, heat and the processes.

use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use tegralens_client::incidents::Status;
use tegralens_common::text::{printable, quantity};
use tegralens_model::analysis::Severity;
use tegralens_protocol::{GapCause, metric};

use super::{Canvas, loops, memory, percent, processes};
use crate::terminal::snapshot::Snapshot;
use crate::terminal::table::Table;
use crate::terminal::text::{Lines, TITLE_WIDTH, fitted, flowed, severity_style, title};

/// The height of this page in a terminal of 24 lines. What it has beyond that is shared out.
const USUAL_HEIGHT: usize = 21;

pub(super) fn content(canvas: Canvas<'_>) -> (Lines, Option<Table>) {
    let spare = canvas.height.saturating_sub(USUAL_HEIGHT);
    let sections = [
        findings(canvas, 2 + spare / 8),
        [gpu(canvas), canvas.history(metric::GPU_LOAD, (100.0, "100%"), 2 + (spare / 4).min(10), Color::Green)]
            .concat(),
        memory::ledger(canvas),
        cores(canvas, spare >= 10),
        [power(canvas), heat(canvas)].map(|lines| first_lines(lines, 1 + spare / 10)).concat(),
        loops::summary(canvas, 1 + spare / 6),
    ];
    let sections = sections.into_iter().filter(|lines| !lines.is_empty());
    let lines = sections.flat_map(|lines| lines.into_iter().chain((spare >= 12).then(Line::default))).collect();
    (lines, Some(processes::table(canvas.snapshot, false)))
}

/// Cuts a list whose most telling items come first. The page Board has all.
fn first_lines(mut lines: Lines, count: usize) -> Lines {
    lines.truncate(count);
    lines
}

fn findings(Canvas { snapshot, width, .. }: Canvas<'_>, most: usize) -> Lines {
    let Some(analysis) = &snapshot.analysis else { return vec![Line::from("Looking for findings.").dim()] };
    let (problems, hints): (Vec<_>, Vec<_>) = snapshot.findings().into_iter().partition(|it| it.is_problem());
    let incidents = &snapshot.incidents.incidents;
    let open = incidents.iter().filter(|incident| incident.record.status == Status::Open).count();
    let shown = if problems.len() > most { most - 1 } else { problems.len() };
    let rest = [
        (problems.len() > shown).then(|| format!("{} more findings: page 7.", problems.len() - shown).yellow()),
        problems.is_empty().then(|| format!("No warnings {}.", snapshot.findings_span()).green()),
        (problems.is_empty() && !hints.is_empty()).then(|| format!("Hints: {}, page 7.", hints.len()).dim()),
        (!snapshot.losses.is_empty()).then(|| "Data is missing: page 7.".yellow()),
        (!incidents.is_empty()).then(|| format!("Incidents: {}, {open} open, page 8.", incidents.len()).into()),
    ];
    let line = |finding: &&tegralens_model::analysis::Finding| {
        let (severity, when) =
            (finding.kind.severity, analysis.time_labels().short(*finding.span_ns.end(), 1_000_000_000));
        let headline = fitted(&finding.headline, width.saturating_sub(9 + when.len()));
        Line::from(vec![
            Span::styled(fitted(severity.word(), 8), severity_style(severity)),
            (when + " ").dim(),
            headline.into(),
        ])
    };
    let rest =
        flowed("".into(), rest.into_iter().flatten().map(Line::from), 1, width).into_iter().filter(|it| it.width() > 0);
    problems[..shown].iter().map(line).chain(rest).collect()
}

fn gpu(Canvas { snapshot, look, width, .. }: Canvas<'_>) -> Lines {
    let load = snapshot.value(metric::GPU_LOAD);
    let figure = if load.is_some() { percent(load) } else { snapshot.shown_or_why(metric::GPU_LOAD) };
    let mut line = Line::from(vec![title("GPU")]);
    line.extend(look.bar(load, if load.is_some() { width / 4 } else { 0 }, Color::Green));
    line.push_span(format!(" {figure}").bold());
    line.extend(snapshot.shown(metric::GPU_CLOCK).map(|clock| format!(" at {clock}").into()));
    let estimate = snapshot.value(metric::EMC_LOAD_ESTIMATE).map(|load| format!("about {load:.0}%"));
    let emc = [
        snapshot.value(metric::EMC_LOAD).map(|load| format!("{load:.0}%")).or(estimate),
        snapshot.shown(metric::EMC_CLOCK),
    ];
    let emc = Vec::from_iter(emc.into_iter().flatten()).join(" at ");
    line.extend((!emc.is_empty()).then(|| ["   EMC ".bold(), emc.into()]).into_iter().flatten());
    vec![line]
}

fn cores(Canvas { snapshot, look, width, .. }: Canvas<'_>, shows_clocks: bool) -> Lines {
    /// A server has too many cores to list here.
    const MAX_LINES: usize = 4;

    let cores = snapshot.parts("cpu.", &[".load", ".clock"]);
    let fixed_width = if shows_clocks { 19 } else { 10 };
    let room = width.saturating_sub(TITLE_WIDTH) + 2;
    let lines = (cores.len() + 1).div_ceil((room / (fixed_width + if shows_clocks { 8 } else { 4 })).max(1));
    let bar_width = (room / (cores.len() + 1).div_ceil(lines)).saturating_sub(fixed_width + 1).min(20);
    let cell = |name: &str, load: &str, clock: Option<String>| {
        let is_off = snapshot.value(load).is_none() && snapshot.gap(load) == Some(GapCause::Asleep);
        let mut line = Line::from(fitted(&format!("{name:>3}"), 4).dim());
        line.extend(look.bar(snapshot.value(load), bar_width, Color::Cyan));
        line.push_span(if is_off { "  off".to_owned() } else { format!(" {}", percent(snapshot.value(load))) });
        line.extend(shows_clocks.then(|| format!(" {:>8}", clock.unwrap_or_default()).dim()));
        line
    };
    let each =
        cores.iter().map(|core| cell(core, &format!("cpu.{core}.load"), snapshot.shown(&format!("cpu.{core}.clock"))));
    let all = cell("all", metric::CPU_LOAD, None);
    first_lines(
        flowed(title("CPU"), [all].into_iter().chain(each), 2, width + 2),
        MAX_LINES * (1 + usize::from(shows_clocks)),
    )
}

fn labelled(label: &str, text: String) -> Line<'static> {
    Line::from(vec![(printable(label) + " ").dim(), text.into()])
}

/// Returns the members of a family of metrics that have a value, the highest first.
fn highest_first<'a>(snapshot: &'a Snapshot, prefix: &str) -> Vec<(&'a str, f64)> {
    let values = snapshot
        .parts(prefix, &[""])
        .into_iter()
        .filter_map(|it| Some((it, snapshot.value(&format!("{prefix}{it}"))?)));
    let mut values = Vec::from_iter(values);
    values.sort_by(|one, other| other.1.total_cmp(&one.1));
    values
}

fn power(Canvas { snapshot, width, .. }: Canvas<'_>) -> Lines {
    let mut rails = highest_first(snapshot, "power.");
    rails.retain(|(rail, _)| *rail != "total");
    let total = Line::from(snapshot.shown_or_why(metric::POWER_TOTAL).bold());
    let rails = rails.into_iter().map(|(rail, watts)| labelled(rail, quantity(watts, metric::WATTS)));
    flowed(title("Power"), [total].into_iter().chain(rails), 2, width)
}

fn heat(Canvas { snapshot, width, .. }: Canvas<'_>) -> Lines {
    let is_throttled = snapshot.value(metric::THROTTLE_ACTIVE) > Some(0.0);
    let throttled = is_throttled.then(|| Line::styled("THROTTLED", severity_style(Severity::Warning)));
    let zones = highest_first(snapshot, "temperature.").into_iter();
    let mut items: Vec<_> =
        throttled.into_iter().chain(zones.map(|(zone, it)| labelled(zone, format!("{it:.0}°C")))).collect();
    let fan = snapshot.shown(metric::FAN_RPM).or_else(|| snapshot.shown(metric::FAN_PWM)).map(|it| labelled("fan", it));
    items.splice(items.len().min(3)..items.len().min(3), fan);
    items.extend(items.is_empty().then(|| Line::from("-")));
    flowed(title("Heat"), items, 2, width)
}
