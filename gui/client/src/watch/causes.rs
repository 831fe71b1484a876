//! Turns the findings of one analysis after another into causes that begin, happen again and end.
//!
//! Each analysis finds the same things anew, and groups them anew. So what is counted here is each time that something
//! happened, and only where that lies after all that has been counted for its subject.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use tegralens_model::analysis::{Analysis, Finding, Severity};

const SECOND_NS: i64 = 1_000_000_000;

/// An incident has this much of the time after its moment.
pub(super) const AFTER_NS: i64 = 3 * SECOND_NS;

/// Something is judged once the time after it has come too, with the kernels that were still on their way.
pub(super) const SETTLING_NS: i64 = AFTER_NS + SECOND_NS / 2;

/// What still goes on is judged after this long. A program that leaves its loop and exits has done so by then.
const LASTING_NS: i64 = 6 * SECOND_NS;

/// Memory also grows steadily while a program warms up. So a leak must stay one for this long, unless it is urgent.
const LEAK_CONFIRMATION_NS: i64 = 20 * SECOND_NS;
const URGENT_LEAK_S: f64 = 120.0;

/// What ended this long before the last analysis is not new, however it is judged now.
const LATEST_FOUND_NS: i64 = 45 * SECOND_NS;

/// A cause has ended when it has not been seen for this long, and for three of its own longest pauses.
const QUIET_NS: RangeInclusive<i64> = 60 * SECOND_NS..=3600 * SECOND_NS;

/// Further causes of one subject count with the first.
const MAX_CAUSES_OF_A_SUBJECT: usize = 4;

/// A loop with this many slow frames may have no time to spare, so that whatever runs at that moment makes a frame a little
/// late. Such frames are no new cause.
const CHRONIC_COUNT: u64 = 10;

/// Further warnings wait until one has ended. Failures may take as many places again.
const MAX_OPEN_WARNINGS: usize = 24;

/// A cause that has been seen.
#[derive(Clone, Debug)]
pub(super) struct Cause {
    pub(super) number: u64,
    pub(super) subject: String,
    pub(super) name: Option<String>,
    pub(super) severity: Severity,
    pub(super) count: u64,
    /// When it was last seen, on the store's axis.
    pub(super) last_ns: i64,
    pub(super) longest_pause_ns: i64,
    pub(super) has_ended: bool,
}

/// What an analysis has changed.
pub(super) enum Change<'a> {
    /// The cause with this number has begun, with this finding, in this span.
    Began(u64, &'a Finding, RangeInclusive<i64>),
    /// It has been seen again, or has ended.
    Updated(u64),
}

/// One time that something happened.
struct Occurrence<'a> {
    finding: &'a Finding,
    subject: String,
    span_ns: RangeInclusive<i64>,
}

#[derive(Default)]
pub(super) struct Causes {
    /// The open ones, and those that have ended within the longest quiet time.
    pub(super) all: Vec<Cause>,
    pub(super) last_number: u64,
    /// Since when each leak has been found in every analysis.
    leaks_since_ns: BTreeMap<String, i64>,
    last_analysis_ns: Option<i64>,
}

/// Returns what a finding is about. A program that fails again and again has a new pid each time.
fn subject_of(analysis: &Analysis, finding: &Finding) -> String {
    let is_about_one_run = finding.kind.severity != Severity::Failure && finding.kind.name != "allocation_failed";
    let process = finding.process.as_ref().map(|(pid, name)| (name, is_about_one_run.then_some(pid)));
    // The cause of late frames may be judged anew, which must not make them new.
    let cause = finding.cause.as_ref().filter(|_| finding.cpu.is_none() && finding.frames_ns.is_empty());
    format!("{} {process:?} {:?} {cause:?}", finding.kind.name, analysis.loop_of(finding).map(|it| it.identity()))
}

impl Causes {
    pub(super) fn get(&self, number: u64) -> Option<&Cause> {
        self.all.iter().find(|cause| cause.number == number)
    }

    /// Takes the findings that somebody should be told of. If `is_last`, no more data is waited for.
    pub(super) fn update<'a>(
        &mut self,
        analysis: &Analysis,
        findings: &[&'a Finding],
        is_last: bool,
    ) -> Vec<Change<'a>> {
        let now_ns = *analysis.span_ns().end();
        self.all.retain(|cause| !cause.has_ended || now_ns - cause.last_ns < 2 * QUIET_NS.end());
        let oldest_ns = self.last_analysis_ns.replace(now_ns).map_or(i64::MIN, |last_ns| last_ns - LATEST_FOUND_NS);
        let (mut occurrences, mut leaks) = (Vec::new(), BTreeSet::new());
        for &finding in findings {
            let subject = subject_of(analysis, finding);
            if finding.kind.name == "memory_leak" {
                leaks.insert(subject.clone());
                if !self.is_confirmed(finding, &subject, now_ns) && !is_last {
                    continue;
                }
            }
            let spans_ns = finding
                .spans_ns()
                .iter()
                .filter(|it| *it.end() >= oldest_ns && is_settled(finding, it, now_ns, is_last));
            occurrences.extend(spans_ns.map(|span_ns| Occurrence {
                finding,
                subject: subject.clone(),
                span_ns: span_ns.clone(),
            }));
        }
        self.leaks_since_ns.retain(|subject, _| leaks.contains(subject));
        occurrences.sort_by_key(|occurrence| *occurrence.span_ns.end());
        let mut changes: Vec<_> = occurrences.into_iter().filter_map(|occurrence| self.count(occurrence)).collect();

        for cause in self.all.iter_mut().filter(|cause| !cause.has_ended) {
            let quiet_ns = cause.longest_pause_ns.saturating_mul(3).clamp(*QUIET_NS.start(), *QUIET_NS.end());
            cause.has_ended = now_ns - cause.last_ns > quiet_ns;
            changes.extend(cause.has_ended.then_some(Change::Updated(cause.number)));
        }
        changes
    }

    fn is_confirmed(&mut self, leak: &Finding, subject: &str, now_ns: i64) -> bool {
        let since_ns = *self.leaks_since_ns.entry(subject.to_owned()).or_insert(now_ns);
        let is_urgent = leak.figures.iter().any(|(name, value)| *name == "time_left_s" && *value < URGENT_LEAK_S);
        let is_known = self.all.iter().any(|cause| cause.subject == subject && !cause.has_ended);
        let has_ended = now_ns - leak.span_ns.end() >= SETTLING_NS;
        is_urgent || is_known || has_ended || now_ns - since_ns >= LEAK_CONFIRMATION_NS
    }

    fn count<'a>(&mut self, Occurrence { finding, subject, span_ns }: Occurrence<'a>) -> Option<Change<'a>> {
        let (severity, (start_ns, end_ns)) = (finding.kind.severity, span_ns.clone().into_inner());
        // A warning that turns into a failure is news, but not the other way round.
        let is_related = |cause: &Cause| cause.subject == subject && cause.severity <= severity;
        let counted_ns = self.all.iter().filter(|it| is_related(it)).map(|cause| cause.last_ns).max();
        if counted_ns >= Some(end_ns) {
            return None;
        }
        let goes_on = finding.frames_ns.is_empty() && counted_ns >= Some(start_ns);
        let is_same = |cause: &Cause| finding.cause.is_none() || finding.cause == cause.name;
        let open = || self.all.iter().enumerate().filter(|(_, cause)| is_related(cause) && !cause.has_ended);
        let is_chronic = open().map(|(_, cause)| cause.count).sum::<u64>() >= CHRONIC_COUNT;
        let joins_any = goes_on || open().count() >= MAX_CAUSES_OF_A_SUBJECT || is_chronic && is_a_little_late(finding);
        // Slow frames that have no cause of their own go to the commonest one, so that the others can end.
        let rank =
            |cause: &Cause| (is_same(cause), if finding.frames_ns.is_empty() { 0 } else { cause.count }, cause.last_ns);
        let joined = open().filter(|(_, it)| is_same(it) || joins_any).max_by_key(|(_, it)| rank(it));
        if let Some(cause) = joined.map(|(index, _)| index).map(|index| &mut self.all[index]) {
            // What goes on may have been missed by some analyses, as a slow leak is when it pauses.
            let pause_ns = if goes_on { end_ns } else { start_ns } - cause.last_ns;
            (cause.count, cause.last_ns) = (cause.count + u64::from(!goes_on), end_ns);
            cause.longest_pause_ns = cause.longest_pause_ns.max(pause_ns);
            return Some(Change::Updated(cause.number));
        }

        let room = if severity == Severity::Failure { 2 * MAX_OPEN_WARNINGS } else { MAX_OPEN_WARNINGS };
        if self.all.iter().filter(|cause| !cause.has_ended).count() >= room {
            return None;
        }
        // A cause that comes back soon after it has ended is given longer this time.
        let earlier_ns = self.all.iter().filter(|it| is_related(it) && is_same(it)).map(|cause| cause.last_ns).max();
        let pause_ns = earlier_ns.map(|earlier_ns| end_ns - earlier_ns).filter(|pause_ns| pause_ns <= QUIET_NS.end());
        // A leak that took hours to show cannot be seen to have ended within a minute.
        let slowness_ns = if finding.kind.name == "memory_leak" { (end_ns - start_ns) / 12 } else { 0 };
        self.last_number += 1;
        self.all.push(Cause {
            number: self.last_number,
            subject,
            name: finding.cause.clone(),
            severity,
            count: 1,
            last_ns: end_ns,
            longest_pause_ns: pause_ns.unwrap_or(0).max(slowness_ns),
            has_ended: false,
        });
        Some(Change::Began(self.last_number, finding, span_ns))
    }
}

/// Whether a finding is about frames of which the worst took less than twice the usual time.
fn is_a_little_late(finding: &Finding) -> bool {
    let excess_ns = finding.figures.iter().find(|(name, _)| *name == "excess_ns").map(|(_, value)| *value);
    let worst_ns = finding.frames_ns.first().map(|span_ns| (span_ns.end() - span_ns.start()) as f64);
    excess_ns.zip(worst_ns).is_some_and(|(excess_ns, worst_ns)| 2.0 * excess_ns < worst_ns)
}

fn is_settled(finding: &Finding, span_ns: &RangeInclusive<i64>, now_ns: i64, is_last: bool) -> bool {
    let may_be_an_exit = finding.kind.name == "freeze" && *span_ns.end() == now_ns;
    let has_lasted = finding.frames_ns.is_empty() && now_ns - span_ns.start() >= LASTING_NS;
    now_ns - span_ns.end() >= SETTLING_NS || has_lasted || is_last && !may_be_an_exit
}
