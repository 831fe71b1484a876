//! The results for one store: its findings, and the frames and the energy of any span.

use std::ops::RangeInclusive;

use tegralens_common::text::{cut, printable, without_numbers};

use super::energy::{self, Energy, EnergyMeter};
use super::evidence::{Evidence, TracedProgram};
use super::findings::{self, Finding};
use crate::store::loops::{FrameSource, FrameStatistics, Frames};

/// What one program's frames come to in a span of time.
#[derive(Clone, Debug)]
pub struct ProgramFrames {
    /// An index into [`Activity::programs`](crate::store::Activity::programs).
    pub program: usize,
    /// The program's label, safe to print.
    pub label: String,
    /// Where the frames come from: `nvtx`, `graph` or `sequence`.
    pub source: &'static str,
    /// The name of the NVTX range, with `#` for a number that changes.
    pub range: Option<String>,
    /// Their rate and their times.
    pub statistics: FrameStatistics,
    /// The energy of one frame.
    pub energy: Option<Energy>,
}

impl ProgramFrames {
    /// Where the frames come from, in words that are safe to print.
    pub fn origin(&self) -> String {
        match (&self.range, self.source) {
            (Some(range), _) => format!("the NVTX range \"{}\"", printable(cut(range, 80))),
            (None, "graph") => "its graph launches".to_owned(),
            (None, _) => "its repeating sequence of kernels".to_owned(),
        }
    }
}

/// What a span of time comes to.
#[derive(Clone, Debug, Default)]
pub struct Measures {
    /// The frames of each program, the one with the most work first.
    pub frames: Vec<ProgramFrames>,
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
    /// Sentences on what the analysis could not look at, safe to print.
    pub remarks: Vec<String>,
    pub(crate) evidence: Evidence,
    idle_ns: Option<RangeInclusive<i64>>,
}

impl Analysis {
    /// Analyses the evidence. It takes milliseconds, or tenths of a second for days of readings.
    pub fn of(mut evidence: Evidence) -> Self {
        evidence.programs.iter_mut().for_each(|program| program.loop_detector.interrupt());
        evidence.programs.sort_by_key(|program| (std::cmp::Reverse(program.busy.total_ns()), program.index));
        let (findings, omitted_findings) = findings::find(&evidence);
        let (idle_ns, whole, remarks) = (energy::quietest_ns(&evidence), Measures::default(), Vec::new());
        let mut analysis = Self { findings, omitted_findings, whole, remarks, evidence, idle_ns };
        analysis.whole = analysis.measure(&analysis.evidence.span_ns);
        analysis.remarks = analysis.limits().collect();
        analysis
    }

    fn limits(&self) -> impl Iterator<Item = String> {
        let Evidence { frame_range, left_out, .. } = &self.evidence;
        let unmatched =
            frame_range.as_ref().filter(|_| self.whole.frames.iter().all(|it| it.range.is_none())).map(|name| {
                format!(
                    "No NVTX range begins with \"{}\". Check the name, and trace with --nvtx or in the mode `full`.",
                    printable(name)
                )
            });
        let left_out =
            (*left_out > 0).then(|| format!("Findings leave out the {left_out} oldest programs and events."));
        let kept: u64 = self.whole.frames.iter().map(|frames| frames.statistics.count).sum();
        let forgotten = self.frames().map(|(_, frames)| frames.count()).sum::<u64>() - kept;
        let forgotten =
            (forgotten > 0).then(|| format!("The oldest {forgotten} frames have left memory, and are not counted."));
        [unmatched, left_out, forgotten].into_iter().flatten()
    }

    /// Returns the frames of each program with the program's index, the one with the most work first.
    pub fn frames(&self) -> impl Iterator<Item = (usize, &Frames)> {
        self.evidence.programs.iter().filter_map(|program| Some((program.index, program.loop_detector.frames()?)))
    }

    /// Returns the findings that are about one frame.
    pub fn slow_frames(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.kind == findings::slow_frames::SLOW_FRAME)
    }

    /// Measures the frames and the energy of a span. A frame belongs where it starts.
    pub fn measure(&self, span_ns: &RangeInclusive<i64>) -> Measures {
        let meter = EnergyMeter::new(&self.evidence, self.idle_ns.clone());
        // The first kernel may start before the first moment with data.
        let starts_ns = if *span_ns == self.evidence.span_ns { &(i64::MIN..=i64::MAX) } else { span_ns };
        let of_program = |program: &TracedProgram| {
            let frames = program.loop_detector.frames()?;
            let (source, range) = match frames.marker {
                FrameSource::Range { totals, has_numbers, .. } => {
                    let name = &self.evidence.names[totals as usize].label.full;
                    ("nvtx", Some(if has_numbers { without_numbers(name) } else { name.clone() }))
                }
                FrameSource::Graph => ("graph", None),
                FrameSource::Sequence => ("sequence", None),
            };
            let statistics = frames.statistics(starts_ns)?;
            let energy = meter.as_ref().and_then(|meter| meter.of_frames(frames, starts_ns));
            Some(ProgramFrames {
                program: program.index,
                label: program.label.clone(),
                source,
                range,
                statistics,
                energy,
            })
        };
        Measures {
            frames: self.evidence.programs.iter().filter_map(of_program).collect(),
            energy: meter.as_ref().and_then(|meter| meter.of_span(span_ns)),
        }
    }
}
