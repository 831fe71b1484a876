//! What the agent itself costs. It is read from the real `/proc`, whatever the root.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tegralens_protocol::{Metric, metric};

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use crate::host::files::{Files, Root};

pub(super) fn sensor(_: Files, shared: Arc<Shared>) -> SensorReader {
    let mut statm = Files::new(Arc::new(Root::new("/".as_ref()))).source("proc/self/statm");
    let mut last = None;
    Box::new(move |tick| {
        let cpu_ns = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().as_nanos() as u64;
        let hundredths = last.replace((tick.now_ns, cpu_ns)).and_then(|(last_ns, last_cpu_ns)| {
            (10_000 * cpu_ns.saturating_sub(last_cpu_ns)).checked_div(tick.now_ns.saturating_sub(last_ns))
        });
        let pages = statm.parsed("a resident size", |statm| statm.split(' ').nth(1)?.parse().ok());

        let mut sample = Sample::default();
        sample.add(
            Metric::new(metric::AGENT_CPU, metric::PERCENT).scaled(1, 100),
            hundredths.map(|share| Ok(share as i64)),
        );
        sample
            .add(Metric::new(metric::AGENT_MEMORY, metric::BYTES).scaled(rustix::param::page_size() as u32, 1), pages);
        sample.add(
            Metric::new(metric::AGENT_LATE_SAMPLES, metric::COUNT),
            Ok(shared.late_samples.load(Ordering::Relaxed) as i64),
        );
        sample
    })
}
