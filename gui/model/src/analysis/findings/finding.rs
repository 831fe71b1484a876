//! What a finding is, and how a finder builds one.

use std::ops::RangeInclusive;

use tegralens_common::text::printable;
use tegralens_protocol::Event;

use crate::analysis::cpu_cause::{CpuCause, CpuVerdict};
use crate::analysis::evidence::TracedProgram;
use crate::analysis::loops::Loop;
use crate::analysis::units::SECOND_NS;
use crate::clock::{TimeLabels, overlap};

/// More findings of one kind would bury the others.
pub(super) const MAX_OF_A_KIND: usize = 20;

/// A kind of finding. Each kind is a constant in the file that finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FindingKind {
    /// The name in JSON.
    pub name: &'static str,
    /// The heading for people.
    pub title: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// Where its evidence is shown.
    pub subject: Subject,
}

/// How much a finding matters. The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something has failed.
    Failure,
    /// Something is slow, or will fail.
    Warning,
    /// Something could be saved.
    Hint,
}

impl Severity {
    /// Its name for people.
    pub fn word(self) -> &'static str {
        match self {
            Self::Failure => "Failure",
            Self::Warning => "Warning",
            Self::Hint => "Hint",
        }
    }
}

/// The view of the window that shows a finding's evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the window's views")]
pub enum Subject {
    Memory,
    Kernels,
    Power,
}

/// The growth that led to a lack of memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    /// The pid and the name of the process that grew, unless the data shows only that the board's memory did.
    pub process: Option<(u32, String)>,
    /// When the growth began.
    pub from_ns: i64,
    /// How much it gained since then.
    pub grown_bytes: f64,
}

/// One finding. Its texts are safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// What sort it is.
    pub kind: FindingKind,
    /// When it happened.
    pub span_ns: RangeInclusive<i64>,
    /// The pid and the name of the process that it is about.
    pub process: Option<(u32, String)>,
    /// The number of the loop that it is about, within that process.
    pub loop_number: Option<usize>,
    /// The pids and the names of the processes that may have taken the GPU, the likeliest first.
    pub suspects: Vec<(u32, String)>,
    /// For a lack of memory, who took it. `process` is then the victim.
    pub culprit: Option<Culprit>,
    /// For a late frame, what its thread did instead of launching work.
    pub cpu: Option<CpuCause>,
    /// What tells it from findings of its kind about the same process that have another cause, if that is known.
    pub cause: Option<String>,
    /// What happened, in one line without a full stop.
    pub headline: String,
    /// The same in whole sentences, with its numbers.
    pub summary: String,
    /// What to try. Its first sentence is the next step, and can stand alone.
    pub advice: String,
    /// What it rests on: a label and a text for each fact.
    pub evidence: Vec<(&'static str, String)>,
    /// Its main numbers for a program to read, each by a name that ends in its unit.
    pub figures: Vec<(&'static str, f64)>,
    /// For a failure, the time of the reading that its ledger shows.
    pub moment_ns: Option<i64>,
    /// The spans of the frames that it is about. The first is the one that its evidence describes.
    pub frames_ns: Vec<RangeInclusive<i64>>,
}

impl Finding {
    /// Makes one without evidence, whose headline is its kind's title.
    pub fn new(kind: FindingKind, span_ns: RangeInclusive<i64>, summary: String, advice: impl Into<String>) -> Self {
        let (process, loop_number, suspects, culprit, evidence, figures, moment_ns, frames_ns) = Default::default();
        let advice = advice.into();
        Self {
            kind,
            span_ns,
            process,
            loop_number,
            suspects,
            culprit,
            cpu: None,
            cause: None,
            headline: kind.title.to_owned(),
            summary,
            advice,
            evidence,
            figures,
            moment_ns,
            frames_ns,
        }
    }

    /// Returns the span to look at. For a failure, it begins well before the reading that the ledger shows, and before
    /// the growth that led to it. It ends after the failure, so that a recording of the span has the same finding.
    pub fn shown_ns(&self) -> RangeInclusive<i64> {
        let Some(moment_ns) = self.moment_ns else { return self.frames_ns.first().unwrap_or(&self.span_ns).clone() };
        let from_ns = self.culprit.as_ref().map_or(moment_ns, |culprit| culprit.from_ns.min(moment_ns));
        from_ns - 10 * SECOND_NS..=self.span_ns.end() + 2 * SECOND_NS
    }

    /// Returns the next step, and the rest of the advice if there is more.
    pub fn next_step(&self) -> (&str, Option<&str>) {
        match self.advice.find(". ") {
            Some(stop) => (&self.advice[..=stop], Some(&self.advice[stop + 2..])),
            None => (&self.advice, None),
        }
    }

    /// Returns what is folded beneath the headline: a label and a text for each fact, and for any further advice.
    pub fn details(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let facts = self.evidence.iter().map(|(label, text)| (*label, text.as_str()));
        facts.chain(self.next_step().1.map(|rest| ("Also", rest)))
    }

    /// Returns the spans in which it went on. Slow frames did so only where one of them lies.
    pub fn spans_ns(&self) -> &[RangeInclusive<i64>] {
        if self.frames_ns.is_empty() { std::slice::from_ref(&self.span_ns) } else { &self.frames_ns }
    }

    /// Whether it went on in a span.
    pub fn touches(&self, range_ns: &RangeInclusive<i64>) -> bool {
        self.spans_ns().iter().any(|span_ns| overlap(span_ns, range_ns))
    }

    /// Whether it is a failure or a warning, and not just a hint.
    pub fn is_problem(&self) -> bool {
        self.kind.severity != Severity::Hint
    }

    /// Says when it happened, such as `03:12:07.250` or `03:10:00 to 03:12:07`.
    pub fn when(&self, labels: &TimeLabels<'_>) -> String {
        let (from_ns, to_ns) = (*self.span_ns.start(), *self.span_ns.end());
        match to_ns - from_ns {
            ..SECOND_NS => labels.moment(from_ns, SECOND_NS / 1000),
            length_ns => {
                let step_ns = (length_ns / 10).min(SECOND_NS);
                format!("{} to {}", labels.moment(from_ns, step_ns), labels.moment(to_ns, step_ns))
            }
        }
    }

    /// Gives it its own headline.
    #[must_use]
    pub fn headed(self, headline: String) -> Self {
        Self { headline, ..self }
    }

    /// Adds the line in which the kernel or the probe told of it.
    pub(super) fn reported_as(self, event: &Event) -> Self {
        self.with_fact("Reported as", Some(printable(&event.detail)).filter(|detail| !detail.is_empty()))
    }

    pub(super) fn about(self, pid: Option<u32>, name: &str) -> Self {
        Self { process: pid.map(|pid| (pid, name.to_owned())), ..self }
    }

    pub(super) fn about_loop(self, program: &TracedProgram, of: &Loop) -> Self {
        Self { loop_number: Some(of.number), ..self.about(program.pid, &program.name) }
    }

    /// Adds what the samples of the thread say. The headline must be set, and the summary must already have the cause, if there is one.
    pub(super) fn with_cpu(mut self, verdict: Option<CpuVerdict>) -> Self {
        let Some(CpuVerdict { cause, doubt, facts, .. }) = verdict else { return self };
        self.summary.extend(doubt.map(|doubt| format!(" {doubt}")));
        self.advice = cause.as_ref().map_or(self.advice, |cause| cause.advice().to_owned());
        self.headline.extend(cause.as_ref().map(|cause| format!(": {}", cause.in_brief())));
        self.evidence.extend(facts);
        Self { cause: cause.as_ref().map(|it| format!("{:?}", it.identity())).or(self.cause), cpu: cause, ..self }
    }

    pub(super) fn with_fact(mut self, label: &'static str, text: impl Into<Option<String>>) -> Self {
        self.evidence.extend(text.into().map(|text| (label, text)));
        self
    }

    pub(crate) fn with_figure(mut self, name: &'static str, value: impl Into<Option<f64>>) -> Self {
        self.figures.extend(value.into().filter(|value| value.is_finite()).map(|value| (name, value)));
        self
    }
}
