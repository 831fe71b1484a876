//! The results for one store: its findings, and the frames and the energy of any span.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_common::text::printable;

use super::chart::Chart;
use super::energy::{self, Energy, EnergyMeter};
use super::evidence::Evidence;
use super::findings::{self, Finding};
use super::layers::LayerTable;
use super::loop_finder;
use super::loops::{FrameStatistics, Loop};
use super::request::{Request, Requests};
use super::request_finder::{self, RequestSummary};
use crate::clock::TimeLabels;
use crate::store::Category;

/// What one loop's frames come to in a span of time.
#[derive(Clone, Debug)]
pub struct LoopMeasures {
    /// The loop, which belongs to the analysis that made these.
    pub of: Arc<Loop>,
    /// Their rate and their times.
    pub statistics: FrameStatistics,
    /// The energy of one frame.
    pub energy: Option<Energy>,
}

/// What a span of time comes to.
#[derive(Clone, Debug, Default)]
pub struct Measures {
    /// The frames of each loop. The program with the most work comes first, and within it the busiest loop.
    pub frames: Vec<LoopMeasures>,
    /// The requests that touch the span, for each program that has some.
    pub requests: Vec<RequestSummary>,
    /// The energy of the span, or `None` without power readings.
    pub energy: Option<Energy>,
}

/// All results for one store.
#[derive(Debug)]
pub struct Analysis {
    /// The findings, the gravest first.
    pub findings: Vec<Finding>,
    /// How many more findings there are, of kinds that have too many to list.
    pub omitted_findings: usize,
    /// The frames and the energy of all the data.
    pub whole: Measures,
    /// The layers of each program that has any, in the order of [`Measures::frames`].
    pub layers: Vec<LayerTable>,
    /// Sentences on what the analysis could not look at, safe to print.
    pub remarks: Vec<String>,
    pub(crate) evidence: Evidence,
    idle_ns: Option<RangeInclusive<i64>>,
}

impl Analysis {
    /// Analyses the evidence. It takes milliseconds, or tenths of a second for days of readings.
    pub fn of(mut evidence: Evidence) -> Self {
        evidence.programs.iter_mut().for_each(|program| program.loop_detector.finish());
        evidence.programs.sort_by_key(|program| (std::cmp::Reverse(program.busy.total_ns()), program.index));
        evidence.requests = evidence.programs.iter().filter_map(request_finder::find).map(Arc::new).collect();
        evidence.loops = loop_finder::find(&evidence).into_iter().map(Arc::new).collect();
        let (findings, omitted_findings) = findings::find(&evidence);
        let (idle_ns, whole, remarks) = (energy::quietest_ns(&evidence), Measures::default(), Vec::new());
        let layers = evidence.programs.iter().filter_map(|program| LayerTable::of(&evidence, program)).collect();
        let mut analysis = Self { findings, omitted_findings, whole, layers, remarks, evidence, idle_ns };
        analysis.whole = analysis.measure(&analysis.evidence.span_ns);
        analysis.remarks = analysis.limits().collect();
        analysis
    }

    fn limits(&self) -> impl Iterator<Item = String> {
        let Evidence { frame_range, left_out, .. } = &self.evidence;
        let unmatched =
            frame_range.as_ref().filter(|_| self.whole.frames.iter().all(|it| it.of.range.is_none())).map(|name| {
                let has_ranges = self.evidence.names.iter().any(|name| name.category == Category::Range);
                let how = if has_ranges {
                    "Check the name"
                } else {
                    "Check that the program has ranges, and that they are traced"
                };
                format!("No NVTX range begins with \"{}\". {how}.", printable(name))
            });
        let left_out =
            (*left_out > 0).then(|| format!("Findings leave out the {left_out} oldest programs and events."));
        let forgotten: u64 = self.evidence.programs.iter().map(|it| it.loop_detector.forgotten_frames()).sum();
        let forgotten = (forgotten > 0)
            .then(|| format!("The oldest {forgotten} frames and steps have left memory, and are not counted."));
        [unmatched, left_out, forgotten].into_iter().flatten()
    }

    /// Returns the findings in order of their severity.
    pub fn by_severity(&self) -> Vec<&Finding> {
        let mut all: Vec<_> = self.findings.iter().collect();
        all.sort_by_key(|finding| finding.kind.severity);
        all
    }

    /// Returns the failures and the warnings.
    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_problem())
    }

    /// Returns the picture that shows a finding, unless the source has nothing to draw there.
    pub fn chart(&self, finding: &Finding) -> Option<Chart> {
        Chart::of(&self.evidence, finding)
    }

    /// Returns what writes its moments for people.
    pub fn time_labels(&self) -> TimeLabels<'_> {
        self.evidence.time_labels()
    }

    /// Returns all loops, in the order of [`Measures::frames`].
    pub fn loops(&self) -> &[Arc<Loop>] {
        &self.evidence.loops
    }

    /// Returns the requests of each program that runs a language model.
    pub fn requests(&self) -> &[Arc<Requests>] {
        &self.evidence.requests
    }

    /// Returns each of a program's requests with its own figures.
    pub fn each_request<'a>(&'a self, of: &'a Arc<Requests>) -> impl Iterator<Item = (&'a Request, RequestSummary)> {
        let meter = EnergyMeter::new(&self.evidence, None);
        of.all.iter().filter_map(move |it| Some((it, RequestSummary::of(&self.evidence, meter.as_ref(), of, &[it])?)))
    }

    /// Returns the finding that a frame is part of.
    pub fn finding_about(&self, frame_ns: &RangeInclusive<i64>) -> Option<&Finding> {
        let is_its = |span_ns: &RangeInclusive<i64>| span_ns.end() == frame_ns.end();
        self.findings.iter().find(|finding| finding.span_ns == *frame_ns || finding.frames_ns.iter().any(is_its))
    }

    /// Measures the frames and the energy of a span. A frame belongs where it starts.
    pub fn measure(&self, span_ns: &RangeInclusive<i64>) -> Measures {
        let meter = EnergyMeter::new(&self.evidence, self.idle_ns.clone());
        // The first kernel may start before the first moment with data.
        let starts_ns = if *span_ns == self.evidence.span_ns { &(i64::MIN..=i64::MAX) } else { span_ns };
        let of_loop = |of: &Arc<Loop>| {
            let statistics = of.statistics(starts_ns, self.evidence.deadline_ns)?;
            let energy = meter.as_ref().and_then(|meter| meter.of_frames(of, self.loops(), starts_ns));
            Some(LoopMeasures { of: Arc::clone(of), statistics, energy })
        };
        let of_requests = |of: &Arc<Requests>| {
            RequestSummary::of(&self.evidence, meter.as_ref(), of, &Vec::from_iter(of.touching(starts_ns)))
        };
        Measures {
            requests: self.requests().iter().filter_map(of_requests).collect(),
            frames: self.loops().iter().filter_map(of_loop).collect(),
            energy: meter.as_ref().and_then(|meter| meter.of_span(span_ns)),
        }
    }
}
