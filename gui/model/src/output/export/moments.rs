//! Gathers readings into one row for each moment, in the order of time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tegralens_common::text::natural_order;

use crate::index::Series;
use crate::store::Store;

/// Rows are held back for a slow sensor's reading, which follows those of its moment within a second, also at 200 Hz.
const WAITING_ROWS: usize = 256;

/// A moment, and the value of each metric that was read at it.
pub(super) type Moment = (i64, Vec<Option<f64>>);

pub(super) struct Moments {
    columns: HashMap<String, usize>,
    waiting: BTreeMap<i64, Vec<Option<f64>>>,
}

impl Moments {
    /// Also returns the metrics, in the order of a row's values.
    pub(super) fn new(store: &Store) -> (Self, Vec<&Series>) {
        let mut metrics: Vec<_> = store.all_series().filter(|series| series.count() > 0).collect();
        metrics.sort_by_key(|series| natural_order(&series.name));
        let columns = metrics.iter().map(|series| series.name.clone()).zip(0..).collect();
        (Self { columns, waiting: BTreeMap::new() }, metrics)
    }

    /// Takes a reading, and returns the oldest row if that has waited long enough.
    pub(super) fn add(&mut self, time_ns: i64, metric: &str, value: f64) -> Option<Moment> {
        let column = *self.columns.get(metric)?;
        let row = match self.waiting.last_entry().filter(|newest| *newest.key() == time_ns) {
            Some(newest) => newest.into_mut(),
            None => self.waiting.entry(time_ns).or_insert_with(|| vec![None; self.columns.len()]),
        };
        row[column] = Some(value);
        if self.waiting.len() > WAITING_ROWS { self.pop() } else { None }
    }

    pub(super) fn pop(&mut self) -> Option<Moment> {
        self.waiting.pop_first()
    }
}
