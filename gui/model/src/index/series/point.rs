//! A reading as the index holds it.

use crate::index::{Columns, Item, LEAF_ITEMS, LodIndex};

/// A time and a value. NaN marks where a gap begins.
pub(super) type Point = (i64, f64);

/// Sensors give whole numbers of tenths or thousandths, which take far fewer bytes than a float.
const DIVISORS: [f64; 4] = [1.0, 10.0, 1e3, 1e6];

/// A whole number must leave room for its row's number in the bits below it.
const ROW_BITS: u32 = LEAF_ITEMS.ilog2();
const MAX_WHOLE: i64 = i64::MAX >> ROW_BITS;

/// The summary of some points in a row. Where all are gaps, `low` and `high` are infinite.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PointSummary {
    pub(super) first: Point,
    pub(super) low: Point,
    pub(super) high: Point,
    pub(super) last: Point,
    pub(super) sum: f64,
    /// The time from the first point to the last, without the gaps.
    pub(super) covered_ns: i64,
    /// The integral over that time, if each value holds until the next point.
    pub(super) held_integral: f64,
    /// The integral over that time, if each value stands for the time since the point before it.
    pub(super) trailing_integral: f64,
    pub(super) count: u32,
    /// How many readings are followed by a point that is more than the mark of an interruption.
    pub(super) steps: u32,
    pub(super) has_gap: bool,
}

impl PointSummary {
    /// The mean that stands for the points once they have been evicted.
    pub(super) fn mean(&self) -> f64 {
        let mean = match self.covered_ns {
            0 => self.sum / f64::from(self.count),
            covered_ns => self.held_integral / covered_ns as f64,
        };
        mean.max(self.low.1).min(self.high.1)
    }
}

#[derive(Debug)]
pub(crate) struct PackedPoints {
    columns: Columns<2>,
    /// What the stored whole numbers are divided by. Without a divisor, they are the bits of floats.
    divisor: Option<f64>,
}

impl PackedPoints {
    pub(super) fn time_ns(&self, row: usize) -> i64 {
        self.columns.column(0)(row) as i64
    }

    /// Returns the lowest and the highest point, if the values are whole numbers. Those have no gap among them, and
    /// compare fast.
    #[inline(always)]
    pub(super) fn extremes(&self, rows: std::ops::Range<usize>) -> Option<[Point; 2]> {
        let value = self.divisor.map(|_| self.columns.level_column(1))?;
        let (low, high) = rows.fold((i64::MAX, i64::MIN), |(low, high), row| {
            let with_row = (value(row) << ROW_BITS | row as u64) as i64;
            (low.min(with_row), high.max(with_row))
        });
        Some([low, high].map(|with_row| Point::unpack(self, with_row as usize % LEAF_ITEMS)))
    }
}

impl Item for Point {
    type Summary = PointSummary;
    type Breakdown = ();
    type Packed = PackedPoints;

    const BREAKDOWN_HEIGHT: u8 = 0;

    #[inline]
    fn summary(&self) -> PointSummary {
        let (time_ns, has_gap) = (self.0, self.1.is_nan());
        let (low, high, sum) = if has_gap { (f64::INFINITY, f64::NEG_INFINITY, 0.0) } else { (self.1, self.1, self.1) };
        PointSummary {
            first: *self,
            low: (time_ns, low),
            high: (time_ns, high),
            last: *self,
            sum,
            covered_ns: 0,
            held_integral: 0.0,
            trailing_integral: 0.0,
            count: u32::from(!has_gap),
            steps: 0,
            has_gap,
        }
    }

    #[inline(always)]
    fn join(earlier: &PointSummary, later: &PointSummary) -> PointSummary {
        let (step_ns, held) =
            if earlier.last.1.is_nan() { (0, 0.0) } else { (later.first.0 - earlier.last.0, earlier.last.1) };
        let trailing = if later.first.1.is_nan() { held } else { later.first.1 };
        PointSummary {
            first: earlier.first,
            low: if later.low.1 < earlier.low.1 { later.low } else { earlier.low },
            high: if later.high.1 > earlier.high.1 { later.high } else { earlier.high },
            last: later.last,
            sum: earlier.sum + later.sum,
            covered_ns: earlier.covered_ns + step_ns + later.covered_ns,
            held_integral: earlier.held_integral + (held * step_ns as f64 + later.held_integral),
            trailing_integral: earlier.trailing_integral + (trailing * step_ns as f64 + later.trailing_integral),
            count: earlier.count.saturating_add(later.count),
            steps: earlier.steps.saturating_add(later.steps).saturating_add(u32::from(step_ns > 1)),
            has_gap: earlier.has_gap || later.has_gap,
        }
    }

    fn first_and_last_ns(summary: &PointSummary) -> (i64, i64) {
        (summary.first.0, summary.last.0)
    }

    fn breakdown(_: &LodIndex<Self>) {}

    fn breakdown_bytes((): &()) -> usize {
        0
    }

    fn pack(points: &mut [Self]) -> PackedPoints {
        let whole = |value: f64, divisor: f64| {
            ((value * divisor + 0.5_f64.copysign(value)) as i64).clamp(-MAX_WHOLE, MAX_WHOLE)
        };
        let is_exact = |&divisor: &f64| points.iter().all(|point| whole(point.1, divisor) as f64 / divisor == point.1);
        let divisor = DIVISORS.into_iter().find(is_exact);
        let values = points.iter().map(|point| divisor.map_or(point.1.to_bits(), |it| whole(point.1, it) as u64));
        let times = points.iter().map(|point| point.0 as u64);
        PackedPoints { columns: Columns::pack([Vec::from_iter(times), values.collect()], [true, false]), divisor }
    }

    #[inline(always)]
    fn unpack(PackedPoints { columns, divisor }: &PackedPoints, row: usize) -> Self {
        let stored = columns.level_column(1)(row);
        (
            columns.column(0)(row) as i64,
            divisor.map_or(f64::from_bits(stored), |divisor| stored as i64 as f64 / divisor),
        )
    }

    fn packed_bytes(packed: &PackedPoints) -> usize {
        packed.columns.heap_bytes()
    }
}
