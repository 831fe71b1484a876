//! The findings with their evidence, and the incidents that a watcher has saved.

use ratatui::style::Style;
use ratatui::text::Span;
use tegralens_client::incidents::{Incident, Place, Status};
use tegralens_model::analysis::Finding;

use super::Canvas;
use crate::terminal::SECOND_NS;
use crate::terminal::table::{Column, Row, Table};
use crate::terminal::text::{Lines, facts, paragraph, remark, severity_style};

/// A finding that goes on keeps its start, and with that its place in the selection.
fn id_of(finding: &Finding) -> String {
    let start_ns = Some(finding.span_ns.start())
        .filter(|_| finding.cause.is_none() || finding.kind.name == "freeze" || finding.moment_ns.is_some());
    format!("{} {:?} {:?} {:?} {start_ns:?}", finding.kind.name, finding.process, finding.loop_number, finding.cause)
}

pub(super) fn content(Canvas { snapshot, width, .. }: Canvas<'_>) -> (Lines, Option<Table>) {
    let Some(analysis) = &snapshot.analysis else { return (remark("Looking for findings.", width), None) };
    let row = |finding: &Finding| {
        let (severity, last) = (finding.kind.severity, analysis.time_labels().short(*finding.span_ns.end(), SECOND_NS));
        let (cells, pid) = (
            vec![severity.word().into(), last.into(), finding.headline.clone().into()],
            finding.process.as_ref().map(|it| it.0),
        );
        Row { id: id_of(finding), pid, style: severity_style(severity).not_bold(), cells }
    };
    let omitted = (analysis.omitted_findings > 0)
        .then(|| format!("{} more of these kinds are left out.", analysis.omitted_findings));
    let notices = snapshot.losses.iter().chain(&omitted).flat_map(|notice| remark(notice, width));
    let table = Table {
        columns: vec![Column::Words("Severity", 8), Column::Words("Last", 9), Column::Names("Finding")],
        rows: snapshot.findings().into_iter().map(row).collect(),
        first_order: None,
        when_empty: format!(
            "No findings {}. {}",
            snapshot.findings_span(),
            snapshot.why_untraced().unwrap_or_default()
        ),
    };
    (notices.collect(), Some(table))
}

pub(super) fn details(Canvas { snapshot, width, .. }: Canvas<'_>, id: &str) -> Lines {
    let found = snapshot.findings().into_iter().find(|finding| id_of(finding) == id).zip(snapshot.analysis.as_ref());
    let Some((finding, analysis)) = found else { return remark("It is no longer found.", width) };
    let (severity, when) = (finding.kind.severity, finding.when(&analysis.time_labels()));
    let lead = Span::styled(format!("{} ", severity.word()), severity_style(severity));
    let known = [("When", when.as_str()), ("Next", finding.next_step().0)].into_iter().chain(finding.details());
    [paragraph(lead, &finding.summary, width), facts(known, width)].concat()
}

fn incident_id(incident: &Incident) -> String {
    format!("{} {:?}", incident.record.incident, incident.place)
}

pub(super) fn incidents(Canvas { snapshot, width, .. }: Canvas<'_>) -> (Lines, Option<Table>) {
    let row = |incident: &Incident| {
        let record = &incident.record;
        let (state, style) =
            if record.status == Status::Open { ("open", Style::new().yellow()) } else { ("ended", Style::new()) };
        let count = crate::terminal::table::Cell::figure(record.count as f64, |count| count.to_string());
        let headline = if record.has_trouble() { "(!) " } else { "" }.to_owned() + &record.text("headline");
        Row {
            id: incident_id(incident),
            pid: None,
            style,
            cells: vec![record.when().into(), state.into(), count, headline.into()],
        }
    };
    let listing = &snapshot.incidents;
    let when_empty = match listing.is_watched {
        _ if !snapshot.is_live => "A file has no incidents. Its findings are on page 7.",
        None => "Asking the board.",
        Some(true) => "A watcher runs, and has saved no incident here.",
        Some(false) => "No watcher runs. `sudo tegralens-agent install --set watch=on` on the board starts one.",
    };
    let stopped =
        (listing.is_watched == Some(false) && !listing.incidents.is_empty()).then(|| "No watcher runs now.".to_owned());
    let table = Table {
        columns: vec![
            Column::Words("Began", 19),
            Column::Words("State", 5),
            Column::Figures("Count", 6),
            Column::Names("Incident"),
        ],
        rows: listing.incidents.iter().map(row).collect(),
        first_order: None,
        when_empty: when_empty.to_owned(),
    };
    (listing.notices.iter().chain(&stopped).flat_map(|notice| paragraph("", notice, width)).collect(), Some(table))
}

pub(super) fn incident_details(Canvas { snapshot, width, .. }: Canvas<'_>, id: &str) -> Lines {
    let Some(incident) = snapshot.incidents.incidents.iter().find(|it| incident_id(it) == id) else {
        return Vec::new();
    };
    let record = &incident.record;
    let place = match &incident.place {
        Place::Board => format!("{}, on the board. `tegralens pull --incidents -o DIR` fetches them", record.incident),
        Place::Directory(directory) => directory.join(&record.incident).display().to_string() + ".*",
    };
    let known = [
        ("State".to_owned(), record.outcome()),
        ("Files".to_owned(), place),
        ("Next".to_owned(), record.text("advice")),
    ];
    let lead = Span::styled(format!("{} ", record.severity().word()), severity_style(record.severity()));
    [paragraph(lead, &record.text("summary"), width), facts(known.into_iter().chain(record.evidence()), width)].concat()
}
