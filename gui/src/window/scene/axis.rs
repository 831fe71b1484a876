//! The time axis that all tracks share: what is in view, and where a time lies on the screen.

use std::ops::RangeInclusive;

use egui::Rangef;
use tegralens_model::clock::{Ticks, TimeLabels};

const LIVE_WIDTH_NS: i64 = 30_000_000_000;
const MIN_WIDTH_NS: i64 = 200;

/// Kernels come up to a fifth of a second after the readings, so a narrower live view would show none.
pub(crate) const MIN_LIVE_WIDTH_NS: i64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    /// All data.
    Whole,
    /// The newest data.
    Following {
        width_ns: i64,
    },
    Fixed {
        start_ns: i64,
        width_ns: i64,
    },
}

impl View {
    pub(crate) const LIVE: Self = Self::Following { width_ns: LIVE_WIDTH_NS };

    /// The start and the width for data that covers `span_ns`.
    fn resolve(self, span_ns: &RangeInclusive<i64>) -> (i64, i64) {
        match self {
            Self::Whole => (*span_ns.start(), (span_ns.end() - span_ns.start()).max(MIN_WIDTH_NS)),
            Self::Following { width_ns } => ((span_ns.end() - width_ns).max(*span_ns.start()), width_ns),
            Self::Fixed { start_ns, width_ns } => (start_ns, width_ns),
        }
    }

    pub(crate) fn range_ns(self, span_ns: &RangeInclusive<i64>) -> RangeInclusive<i64> {
        let (start_ns, width_ns) = self.resolve(span_ns);
        start_ns..=start_ns + width_ns
    }

    /// Zooms in by `zoom` about the point `pivot`, then moves later by `shift`; both are shares of the width.
    pub(crate) fn moved(self, span_ns: &RangeInclusive<i64>, zoom: f64, pivot: f64, shift: f64) -> Self {
        let (start_ns, old_width_ns) = self.resolve(span_ns);
        let max_width_ns = (span_ns.end() - span_ns.start()).max(old_width_ns).max(MIN_WIDTH_NS);
        let width_ns = ((old_width_ns as f64 / zoom) as i64).clamp(MIN_WIDTH_NS, max_width_ns);
        let start_ns =
            start_ns.saturating_add(((old_width_ns - width_ns) as f64 * pivot + width_ns as f64 * shift) as i64);
        let (earliest_ns, latest_ns) = (*span_ns.start(), span_ns.end() - width_ns);
        Self::Fixed { start_ns: start_ns.clamp(earliest_ns, latest_ns.max(earliest_ns)), width_ns }
    }

    /// Shows half a minute around `time_ns`, or less if that is all that it showed.
    pub(crate) fn around(self, span_ns: &RangeInclusive<i64>, time_ns: i64) -> Self {
        let width_ns = self.resolve(span_ns).1.min(LIVE_WIDTH_NS);
        Self::Fixed { start_ns: time_ns - width_ns / 2, width_ns }
    }

    /// Fills most of the view with `range_ns`.
    pub(crate) fn fitting(range_ns: &RangeInclusive<i64>) -> Self {
        Self::centred(range_ns, (range_ns.end() - range_ns.start()) / 4 * 5)
    }

    fn centred(range_ns: &RangeInclusive<i64>, width_ns: i64) -> Self {
        let width_ns = width_ns.max(MIN_WIDTH_NS);
        Self::Fixed { start_ns: range_ns.start().midpoint(*range_ns.end()) - width_ns / 2, width_ns }
    }

    /// Moves and zooms only as far as it takes to see `range_ns` well.
    pub(crate) fn showing(self, span_ns: &RangeInclusive<i64>, range_ns: RangeInclusive<i64>) -> Self {
        let ((start_ns, width_ns), length_ns) = (self.resolve(span_ns), range_ns.end() - range_ns.start());
        if length_ns > width_ns || length_ns > 0 && length_ns < width_ns / 400 {
            Self::centred(&range_ns, length_ns.saturating_mul(8).min(span_ns.end() - span_ns.start()).max(length_ns))
        } else if *range_ns.start() < start_ns || *range_ns.end() > start_ns + width_ns {
            Self::centred(&range_ns, width_ns)
        } else {
            Self::Fixed { start_ns, width_ns }
        }
    }

    /// Whether it moves as data comes in.
    pub(crate) fn follows(self) -> bool {
        !matches!(self, Self::Fixed { .. })
    }

    pub(crate) fn paused(self, span_ns: &RangeInclusive<i64>) -> Self {
        let (start_ns, width_ns) = self.resolve(span_ns);
        Self::Fixed { start_ns, width_ns }
    }

    pub(crate) fn following(self, span_ns: &RangeInclusive<i64>) -> Self {
        Self::Following {
            width_ns: Some(self.resolve(span_ns).1).filter(|&it| it >= MIN_LIVE_WIDTH_NS).unwrap_or(LIVE_WIDTH_NS),
        }
    }
}

/// A view as it is laid out in this repaint.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    start_ns: i64,
    width_ns: i64,
    pub(crate) x_range: Rangef,
    /// The last moment with data. A live view reaches past it at first.
    pub(crate) newest_ns: i64,
}

impl Axis {
    pub(crate) fn new(view: View, span_ns: &RangeInclusive<i64>, x_range: Rangef) -> Self {
        let (start_ns, width_ns) = view.resolve(span_ns);
        Self { start_ns, width_ns, x_range, newest_ns: *span_ns.end() }
    }

    pub(crate) fn range_ns(&self) -> RangeInclusive<i64> {
        self.start_ns..=self.start_ns + self.width_ns
    }

    fn ns_per_point(&self) -> f64 {
        self.width_ns as f64 / f64::from(self.x_range.span().max(1.0))
    }

    pub(crate) fn ns_in(&self, points: f32) -> i64 {
        (self.ns_per_point() * f64::from(points)).ceil() as i64
    }

    /// Subtracts in integers first: a float cannot hold both an uptime and a nanosecond.
    pub(crate) fn x_from_time(&self, time_ns: i64) -> f32 {
        // Deep in a zoom a neighbour lies billions of points away, which is more than the painter can take.
        const FAR: f64 = 1e5;
        self.x_range.min + ((time_ns - self.start_ns) as f64 / self.ns_per_point()).clamp(-FAR, FAR) as f32
    }

    /// Returns where a span lies. It is at least `least_width` wide, so that nothing vanishes in a wide view.
    pub(crate) fn x_from_range(&self, range_ns: &RangeInclusive<i64>, least_width: f32) -> Rangef {
        let (left, right) = (self.x_from_time(*range_ns.start()), self.x_from_time(*range_ns.end()));
        Rangef::new(left, right).expand(((least_width - (right - left)) / 2.0).max(0.0))
    }

    /// The part of the view that has had data.
    pub(crate) fn past_ns(&self) -> RangeInclusive<i64> {
        self.start_ns..=self.newest_ns.min(self.start_ns + self.width_ns)
    }

    pub(crate) fn time_from_x(&self, x: f32) -> i64 {
        self.start_ns + self.ns_in(x - self.x_range.min)
    }

    /// Returns the round times in view.
    pub(crate) fn ticks(&self, times: &TimeLabels<'_>) -> Ticks {
        const MIN_SPACING: f32 = 100.0;
        times.ticks(&self.range_ns(), self.ns_in(MIN_SPACING))
    }

    /// Writes a moment as precisely as the pointer can tell it.
    pub(crate) fn label(&self, times: &TimeLabels<'_>, time_ns: i64) -> String {
        times.moment(time_ns, self.ns_in(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPTIME_NS: i64 = 400 * 86_400 * 1_000_000_000;

    fn axis(view: View) -> Axis {
        Axis::new(view, &(UPTIME_NS..=UPTIME_NS + 100_000_000_000), Rangef::new(0.0, 1000.0))
    }

    #[test]
    fn nanoseconds_stay_apart_after_a_year_of_uptime() {
        let axis = axis(View::Fixed { start_ns: UPTIME_NS + 1_500_000_000, width_ns: 1000 });
        assert_eq!(axis.x_from_time(UPTIME_NS + 1_500_000_007), 7.0);
        let Ticks { base, all: ticks } = axis.ticks(&TimeLabels::new(&Default::default(), UPTIME_NS..=UPTIME_NS));
        assert_eq!(
            (base.as_deref(), &ticks[1]),
            (Some("1.500000 s"), &(UPTIME_NS + 1_500_000_100, "+100 ns".to_owned()))
        );
    }

    #[test]
    fn zooming_keeps_the_time_under_the_pointer() {
        let zoomed = View::Whole.moved(&(UPTIME_NS..=UPTIME_NS + 100_000_000_000), 10.0, 0.25, 0.0);
        assert_eq!(axis(zoomed).time_from_x(250.0), axis(View::Whole).time_from_x(250.0));
    }
}
