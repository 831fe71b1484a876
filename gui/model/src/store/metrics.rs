//! All metrics by name, and how a batch of readings is added to them.

use std::collections::BTreeMap;

use tegralens_protocol::{Frame, Log, Metric, ReadingsBatch, metric};

use super::timeline::Timeline;
use crate::index::Series;
use crate::index::series::Weighting;

const MAX_SERIES: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    series: Vec<Series>,
    indexes: BTreeMap<String, usize>,
    /// The log and source of the last batch, and the series of each of its segment's metric ids, filled in on first
    /// use.
    segment: (Option<(Log, u32)>, Vec<Option<usize>>),
}

impl Metrics {
    pub(crate) fn get(&self, name: &str) -> Option<&Series> {
        Some(&self.series[*self.indexes.get(name)?])
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Series> {
        Some(&mut self.series[*self.indexes.get(name)?])
    }

    pub(crate) fn by_name(&self) -> impl Iterator<Item = &Series> {
        self.indexes.values().map(|&index| &self.series[index])
    }

    pub(crate) fn all_mut(&mut self) -> impl Iterator<Item = &mut Series> {
        self.series.iter_mut()
    }

    /// Adds a batch, and returns how many of its readings found no room.
    pub(crate) fn add(&mut self, frame: &Frame, batch: ReadingsBatch<'_>, timeline: &mut Timeline) -> u64 {
        let (source, slots) = &mut self.segment;
        let this_source = Some((frame.log(), frame.source()));
        if std::mem::replace(source, this_source) != this_source || frame.starts_segment() {
            slots.clear();
        }
        slots.resize(batch.metrics.len(), None);
        let mut lost = 0;
        for reading in batch.readings {
            let time_ns = timeline.axis_from_board(reading.time_ns);
            let held_ns = timeline.held_at(time_ns);
            let time_ns = held_ns.unwrap_or(time_ns);
            let is_kept = timeline.admit(time_ns);
            // A gap that began before the kept part still holds within it.
            if !is_kept && !timeline.is_too_early(time_ns) {
                continue;
            }
            let (metric, slot) = (&batch.metrics[reading.metric], &mut slots[reading.metric]);
            let fresh = || empty_series(metric);
            *slot = slot.or_else(|| self.indexes.get(&metric.name).copied());
            if slot.is_none() && self.series.len() < MAX_SERIES {
                self.indexes.insert(metric.name.clone(), *slot.insert(self.series.len()));
                self.series.push(fresh());
            }
            let Some(series) = slot.map(|index| &mut self.series[index]) else {
                lost += u64::from(reading.value.is_ok());
                continue;
            };
            if held_ns.is_some() {
                *series = fresh();
            }
            match reading.value {
                Ok(value) if is_kept => series.push(time_ns, value),
                Ok(_) => {}
                Err(_) => series.set_level(time_ns, None),
            }
            series.gap = reading.value.err();
        }
        lost
    }
}

/// Makes the series of a metric, which knows by the metric's name what time a reading stands for.
#[cold]
fn empty_series(Metric { name, unit, .. }: &Metric) -> Series {
    let is_count = name == metric::THROTTLE_COUNT || name.starts_with("over_current.");
    let is_cpu_load = name == metric::AGENT_CPU || name.starts_with("cpu.") && name.ends_with(".load");
    let is_rate = [metric::BYTES_PER_SECOND, metric::PER_SECOND].contains(&unit.as_str());
    let mut series = Series::new(name.clone(), unit.clone());
    if is_count {
        series.weighting = Weighting::Equal;
    } else if is_cpu_load || is_rate || name.starts_with(metric::COUNTER_PREFIX) {
        series.weighting = Weighting::SincePrevious;
    }
    series
}
