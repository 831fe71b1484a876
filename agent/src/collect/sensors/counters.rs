//! The hardware counters' means, which the sampler's connection has summed up.

use std::sync::Arc;

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use crate::host::files::Files;
use crate::host::lock::lock;

pub(super) fn sensor(_: Files, shared: Arc<Shared>) -> SensorReader {
    Box::new(move |tick| {
        let mut sample = Sample::default();
        lock(&shared.counters).readings(tick.now_ns).into_iter().for_each(|(metric, raw)| sample.add(metric, raw));
        sample
    })
}
