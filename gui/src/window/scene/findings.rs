//! The ways from a finding, and from a moment, to the tracks that show it.

use std::ops::RangeInclusive;

use tegralens_model::analysis::{Finding, Subject};
use tegralens_model::clock::{SECOND_NS, length_ns, overlap};

use super::axis::View;
use super::{Picked, Request, Scene};
use crate::commands::window_arguments::Page;

/// Showing all of a warning that lasts longer would lose sight of the moment that was asked for.
const LONGEST_SHOWN_NS: i64 = 600 * SECOND_NS;

impl Scene<'_> {
    /// Selects a span as far as it has data, with enough around it to show what is usual.
    fn select_and_show(&mut self, span_ns: &RangeInclusive<i64>) {
        let (first_ns, last_ns) = (*self.whole_ns.start(), *self.whole_ns.end());
        let [start_ns, end_ns] = [span_ns.start(), span_ns.end()].map(|it| *it.clamp(&first_ns, &last_ns));
        let margin_ns = (end_ns - start_ns) / 2;
        let shown_ns = (start_ns - margin_ns).max(first_ns)..=(end_ns + margin_ns).min(last_ns);
        *self.view = View::fitting(&shown_ns).moved(&self.whole_ns, 1.0, 0.0, 0.0);
        self.focus.span_ns = (start_ns < end_ns).then_some(start_ns..=end_ns);
        (self.focus.finding, self.focus.picked, self.focus.filter, self.cursor_ns) = Default::default();
    }

    /// Opens a finding in the view that has its evidence.
    pub(crate) fn show_finding(&mut self, finding: &Finding) {
        self.show_finding_in(finding, &finding.shown_ns());
    }

    fn show_finding_in(&mut self, finding: &Finding, span_ns: &RangeInclusive<i64>) {
        self.select_and_show(span_ns);
        let culprit = finding.culprit.as_ref().and_then(|culprit| culprit.process.clone());
        let is_known =
            |key: &(u32, String)| finding.kind.subject == Subject::Memory && self.store.processes().get(key).is_some();
        self.focus.picked = culprit.or(finding.process.clone()).filter(is_known).map(Picked::Process);
        self.focus.finding = Some(finding.clone());
        self.requests.push(Request::Show(match finding.kind.subject {
            Subject::Memory => Page::Memory,
            Subject::Kernels => Page::Kernels,
            Subject::Power => Page::Power,
        }));
    }

    /// Shows what happened in a span that the user has typed: its gravest finding, or else just the span. Returns
    /// whether there was a finding.
    pub(crate) fn show_what_happened(&mut self, asked_ns: &RangeInclusive<i64>) -> bool {
        let problems = self.analysis.into_iter().flat_map(|analysis| analysis.problems());
        let own_span = |finding: &Finding| {
            let asked_frame_ns = finding.frames_ns.iter().find(|frame_ns| overlap(frame_ns, asked_ns));
            asked_frame_ns.cloned().unwrap_or_else(|| finding.shown_ns())
        };
        // Of findings that are as grave, the shortest is the one that is about this time in particular.
        let found =
            problems.filter(|it| it.touches(asked_ns)).min_by_key(|it| (it.kind.severity, length_ns(&own_span(it))));
        match found.map(|finding| (finding, own_span(finding))) {
            Some((finding, span_ns)) if finding.moment_ns.is_some() || length_ns(&span_ns) <= LONGEST_SHOWN_NS => {
                self.show_finding_in(finding, &span_ns)
            }
            Some((finding, _)) => self.show_finding_in(finding, asked_ns),
            None => self.select_and_show(asked_ns),
        }
        found.is_some()
    }
}
