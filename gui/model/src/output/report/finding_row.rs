//! A finding as JSON, the same in a report and in an alert.

use std::collections::BTreeMap;

use serde::Serialize;
use tegralens_protocol::event::UNKNOWN_PID;

use crate::analysis::{CpuCause, Culprit, Finding, Severity};
use crate::store::Store;

/// A finding with its public keys.
#[derive(Debug, Serialize)]
pub struct FindingRow {
    kind: &'static str,
    severity: Severity,
    at: Option<String>,
    until: Option<String>,
    from_s: f64,
    to_s: f64,
    pid: Option<u32>,
    name: Option<String>,
    r#loop: Option<usize>,
    culprit: Option<CulpritRow>,
    suspects: Vec<SuspectRow>,
    cpu: Option<CpuCause>,
    headline: String,
    summary: String,
    advice: String,
    evidence: Vec<Fact>,
    figures: BTreeMap<&'static str, f64>,
}

#[derive(Debug, Serialize)]
struct CulpritRow {
    pid: Option<u32>,
    name: Option<String>,
    at: Option<String>,
    from_s: f64,
    grown_bytes: f64,
}

#[derive(Debug, Serialize)]
struct SuspectRow {
    pid: u32,
    name: String,
}

#[derive(Debug, Serialize)]
struct Fact {
    label: &'static str,
    text: String,
}

pub(super) fn seconds(store: &Store, time_ns: i64) -> f64 {
    (time_ns - store.zero_ns().unwrap_or(time_ns)).max(0) as f64 / 1e9
}

pub(super) fn at(store: &Store, time_ns: i64) -> Option<String> {
    store.clock().iso(time_ns.max(store.zero_ns().unwrap_or(time_ns)))
}

impl FindingRow {
    /// Makes its seconds count from another moment of that store. What began earlier has negative ones.
    #[must_use]
    pub fn counted_from(mut self, store: &Store, zero_ns: i64) -> Self {
        let times_s =
            [&mut self.from_s, &mut self.to_s].into_iter().chain(self.culprit.as_mut().map(|it| &mut it.from_s));
        times_s.for_each(|time_s| *time_s -= seconds(store, zero_ns));
        self
    }

    /// `store` is the one that it was found in.
    pub fn of(store: &Store, finding: Finding) -> Self {
        let culprit_row = |Culprit { process, from_ns, grown_bytes }| {
            let (pid, name) = process.unzip();
            CulpritRow { pid, name, at: at(store, from_ns), from_s: seconds(store, from_ns), grown_bytes }
        };

        let Finding { kind, span_ns, process, loop_number, suspects, culprit, .. } = finding;
        let Finding { cpu, headline, summary, advice, evidence, figures, .. } = finding;
        let (pid, name) = process.unzip();
        Self {
            kind: kind.name,
            severity: kind.severity,
            at: at(store, *span_ns.start()),
            until: at(store, *span_ns.end()),
            headline,
            from_s: seconds(store, *span_ns.start()),
            to_s: seconds(store, *span_ns.end()),
            pid: pid.filter(|&pid| pid != UNKNOWN_PID),
            name: name.filter(|name| !name.is_empty()),
            r#loop: loop_number,
            culprit: culprit.map(culprit_row),
            suspects: suspects.into_iter().map(|(pid, name)| SuspectRow { pid, name }).collect(),
            cpu,
            summary,
            advice,
            evidence: evidence.into_iter().map(|(label, text)| Fact { label, text }).collect(),
            figures: figures.into_iter().collect(),
        }
    }
}
