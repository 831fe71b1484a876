//! When a program's kernels were not recorded, and why. Its GPU work in such a span is unknown, and not zero.

use std::ops::RangeInclusive;

/// A program that is switched more often has the rest of its time counted as not traced.
const MAX_SPANS: usize = 4096;

/// Further problems are put down to the last of these.
const MAX_PROBLEMS: usize = 16;

/// A span of time in which a program's kernels were not recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UntracedSpan<'a> {
    /// The span, on the store's axis.
    pub range_ns: RangeInclusive<i64>,
    /// What stood in the way, and the fix. `None` where its mode records no kernels.
    pub problem: Option<&'a str>,
}

impl UntracedSpan<'_> {
    /// Its length.
    pub fn duration_ns(&self) -> u64 {
        self.range_ns.end().abs_diff(*self.range_ns.start())
    }
}

#[derive(Clone, Copy, Debug)]
struct Span {
    from_ns: i64,
    to_ns: i64,
    /// An index into the problems.
    problem: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct UntracedSpans {
    /// The spans are in order, and do not overlap.
    spans: Vec<Span>,
    /// Whether the last one still goes on.
    is_open: bool,
    problems: Vec<String>,
}

impl UntracedSpans {
    /// Takes what the probe says at `time_ns`.
    pub(super) fn note(&mut self, time_ns: i64, problem: Option<&str>, sees_kernels: bool) {
        let time_ns = self.spans.last().map_or(time_ns, |last| last.to_ns.max(time_ns));
        let was_open = std::mem::replace(&mut self.is_open, problem.is_some() || !sees_kernels);
        let problem = problem.map(|problem| self.index_of(problem));
        let is_full = self.spans.len() >= MAX_SPANS;
        if let Some(last) = self.spans.last_mut().filter(|_| was_open || is_full && self.is_open) {
            last.to_ns = time_ns;
            if is_full || last.problem == problem {
                last.problem = last.problem.or(problem);
                return;
            }
        }
        self.spans.extend(self.is_open.then_some(Span { from_ns: time_ns, to_ns: time_ns, problem }));
    }

    /// Ends the last span at the last time that the program was heard of.
    pub(super) fn close(&mut self) {
        self.is_open = false;
    }

    fn index_of(&mut self, problem: &str) -> usize {
        let known = self.problems.iter().position(|known| known == problem);
        if known.is_none() && self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem.to_owned());
        }
        known.unwrap_or(self.problems.len() - 1)
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Returns the spans, cut to `range_ns`. A span that still goes on reaches to the end of that.
    pub(super) fn within(&self, range_ns: RangeInclusive<i64>) -> impl Iterator<Item = UntracedSpan<'_>> {
        self.spans.iter().enumerate().filter_map(move |(index, span)| {
            let goes_on = self.is_open && index + 1 == self.spans.len();
            let to_ns = if goes_on { *range_ns.end() } else { span.to_ns.min(*range_ns.end()) };
            let range_ns = span.from_ns.max(*range_ns.start())..=to_ns;
            let problem = span.problem.map(|index| self.problems[index].as_str());
            (!range_ns.is_empty()).then_some(UntracedSpan { range_ns, problem })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_follow_the_problem_and_the_mode_and_too_many_err_towards_untraced() {
        let mut untraced = UntracedSpans::default();
        let (busy, failed) = (Some("busy"), Some("failed"));
        let said = [(0, None, false), (2, None, true), (5, busy, true), (6, busy, true), (7, failed, true)];
        for (time_ns, problem, sees_kernels) in
            said.into_iter().chain([(9, None, true), (11, None, true), (20, busy, true)])
        {
            untraced.note(time_ns, problem, sees_kernels);
        }
        let spans = |it: &UntracedSpans, range_ns| Vec::from_iter(it.within(range_ns).map(|it| it.range_ns));
        assert_eq!(spans(&untraced, 1..=30), [1..=2, 5..=7, 7..=9, 20..=30]);
        assert_eq!(Vec::from_iter(untraced.within(0..=30).map(|it| it.problem)), [None, busy, failed, busy]);
        untraced.close();
        assert_eq!(spans(&untraced, 10..=30), [20..=20]);

        (100..100_000).for_each(|time_ns| untraced.note(time_ns, busy.filter(|_| time_ns % 2 == 0), true));
        let all = spans(&untraced, 0..=1 << 40);
        assert_eq!((all.len(), *all[MAX_SPANS - 1].end()), (MAX_SPANS, 99_999));
    }
}
