//! The messages that come from the analysis: each loop's frames, the findings, and events and notes.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::topics::{Topics, fields, plain_name};
use crate::analysis::frame_figures::{FrameFigures, frames_within};
use crate::analysis::{Analysis, Finding, Severity};

// These are the levels of Foxglove's Log panel.
const INFO: u8 = 2;
const WARNING: u8 = 3;
const ERROR: u8 = 4;

pub(super) enum Content {
    Frame(FrameFigures),
    /// A line for the Log panel: its level, who says it, and its text.
    Line(u8, String, String),
    Ready(Value),
}

pub(super) struct Message {
    pub(super) time_ns: i64,
    pub(super) topic: u16,
    pub(super) content: Content,
}

impl Content {
    pub(super) fn into_json(self, unix_ns: u64) -> Value {
        match self {
            Self::Frame(frame) => {
                let milliseconds = |time_ns: i64| time_ns as f64 / 1e6;
                let mut message = json!({
                    "frame": frame.number,
                    "frame_time_ms": milliseconds(frame.time_ns),
                    "interval_ms": frame.interval_ns.map(milliseconds),
                    "gpu_ms": milliseconds(frame.gpu_ns),
                    "dropped": frame.dropped,
                    "late": frame.is_late,
                    "startup": frame.is_startup,
                    "energy_j": frame.joules,
                });
                message.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
                message
            }
            Self::Line(level, name, message) => {
                let timestamp = json!({"sec": unix_ns / 1_000_000_000, "nsec": unix_ns % 1_000_000_000});
                json!({"timestamp": timestamp, "level": level, "message": message, "name": name, "file": "", "line": 0})
            }
            Self::Ready(message) => message,
        }
    }
}

/// Adds the topics, and returns their messages with the latest first. `notes` are the user's.
pub(super) fn messages(
    analysis: &Analysis,
    notes: Vec<(i64, String)>,
    range_ns: &RangeInclusive<i64>,
    topics: &mut Topics<impl Write>,
) -> io::Result<Vec<Message>> {
    let mut all = frames(analysis, range_ns, topics)?;
    let findings: Vec<_> = analysis.findings.iter().filter(|finding| finding.touches(range_ns)).collect();
    all.extend(open_findings(&findings, range_ns, topics)?);

    let topic = add_log_topic("findings", topics)?;
    all.extend(findings.iter().map(|finding| {
        let level = [ERROR, WARNING, INFO][finding.kind.severity as usize];
        let content =
            Content::Line(level, finding.kind.name.to_owned(), format!("{} Next: {}", finding.summary, finding.advice));
        Message { time_ns: *finding.span_ns.start().max(range_ns.start()), topic, content }
    }));
    let topic = add_log_topic("events", topics)?;
    let events =
        analysis.evidence.events.iter().map(|timed| (timed.time_ns, timed.event.kind.clone(), timed.event.title()));
    let lines = events.chain(notes.into_iter().map(|(time_ns, text)| (time_ns, "note".to_owned(), text)));
    let lines = lines.filter(|(time_ns, ..)| range_ns.contains(time_ns));
    all.extend(lines.map(|(time_ns, name, text)| Message { time_ns, topic, content: Content::Line(INFO, name, text) }));
    all.sort_by_key(|message| message.time_ns);
    all.reverse();
    Ok(all)
}

fn frames(
    analysis: &Analysis,
    range_ns: &RangeInclusive<i64>,
    topics: &mut Topics<impl Write>,
) -> io::Result<Vec<Message>> {
    let schema = fields([
        ["frame", "integer", "The frame's number, from 1"],
        ["frame_time_ms", "number", "From its start to its end"],
        ["interval_ms", "number", "Since the start of the frame before"],
        ["gpu_ms", "number", "The sum of its kernels and copies"],
        ["dropped", "integer", "How many beats it cost"],
        ["late", "boolean", "Whether it or the wait before it was slow"],
        ["startup", "boolean", "Whether it belongs to the start-up"],
        ["energy_j", "number", "An estimate of its energy, up to the next frame"],
    ]);
    let (evidence, mut names, mut all) = (&analysis.evidence, BTreeSet::new(), Vec::new());
    for of in analysis.loops() {
        // The pid is left out, so that a saved layout fits the next run too.
        let program = &evidence.program_of(of).name;
        let name = plain_name(&format!("{program}_{}", of.number), &mut names);
        let topic = topics.add(&format!("loops/{name}"), "tegralens.Frame", &schema)?;
        let message = |frame: FrameFigures| Message { time_ns: frame.start_ns, topic, content: Content::Frame(frame) };
        all.extend(frames_within(evidence, of, range_ns).map(message));
    }
    Ok(all)
}

/// Returns how many findings hold, at the ends of the span and wherever that changes. A plot shows those as steps.
fn open_findings(
    findings: &[&Finding],
    range_ns: &RangeInclusive<i64>,
    topics: &mut Topics<impl Write>,
) -> io::Result<Vec<Message>> {
    let schema = fields([
        ["failures", "integer", "How many failures hold"],
        ["warnings", "integer", "How many warnings hold"],
        ["hints", "integer", "How many hints hold"],
        ["gravest", "string", "The kind of the gravest of them, or `none`"],
    ]);
    let topic = topics.add("open_findings", "tegralens.OpenFindings", &schema)?;
    // A finding about several slow frames holds only during those.
    let spans_ns = |it: &Finding| if it.frames_ns.is_empty() { vec![it.span_ns.clone()] } else { it.frames_ns.clone() };
    let mut changes = Vec::new();
    for (index, finding) in findings.iter().enumerate() {
        let edges = |it: RangeInclusive<i64>| [(*it.start(), index, 1), (it.end().saturating_add(1), index, -1)];
        changes.extend(spans_ns(finding).into_iter().flat_map(edges));
    }
    changes.sort_unstable();
    let mut times_ns = BTreeSet::from([*range_ns.start(), *range_ns.end()]);
    times_ns.extend(changes.iter().map(|(time_ns, ..)| *time_ns).filter(|time_ns| range_ns.contains(time_ns)));

    let (mut changes, mut open_spans) = (changes.into_iter().peekable(), vec![0; findings.len()]);
    let message = |time_ns: i64| {
        while let Some((_, index, change)) = changes.next_if(|(change_ns, ..)| *change_ns <= time_ns) {
            open_spans[index] += change;
        }
        let open =
            || findings.iter().zip(&open_spans).filter(|(_, spans)| **spans > 0).map(|(finding, _)| finding.kind);
        let [failures, warnings, hints] = [Severity::Failure, Severity::Warning, Severity::Hint]
            .map(|severity| open().filter(|it| it.severity == severity).count());
        let gravest = open().min_by_key(|kind| kind.severity).map_or("none", |kind| kind.name);
        let content =
            Content::Ready(json!({"failures": failures, "warnings": warnings, "hints": hints, "gravest": gravest}));
        Message { time_ns, topic, content }
    };
    Ok(times_ns.into_iter().map(message).collect())
}

/// Adds a topic that Foxglove's Log panel knows by its schema's name.
fn add_log_topic(name: &str, topics: &mut Topics<impl Write>) -> io::Result<u16> {
    let mut schema = fields([
        ["level", "integer", "2 informs, 3 warns and 4 is a failure"],
        ["message", "string", "What happened"],
        ["name", "string", "Its kind"],
        ["file", "string", "Unused"],
        ["line", "integer", "Unused"],
    ]);
    let parts =
        fields([["sec", "integer", "Seconds since 1970"], ["nsec", "integer", "Nanoseconds within that second"]]);
    schema.insert("timestamp".to_owned(), json!({"type": "object", "title": "time", "properties": parts}));
    topics.add(name, "foxglove.Log", &schema)
}
