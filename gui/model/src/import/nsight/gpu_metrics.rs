//! Reads the samples that `--gpu-metrics-devices` takes of the hardware counters.

use std::io;

use foldhash::HashMap;
use tegralens_common::text::cut;
use tegralens_protocol::{Metric, metric};

use super::database::Database;
use crate::import::traces::Trace;

pub(super) const TABLE: &str = "GPU_METRICS";

/// This is a hundred metrics of each of eight GPUs.
const MAX_METRICS: usize = 800;
const MAX_NAME_BYTES: usize = 100;

/// A raw reading counts thousandths.
const RAW_STEPS: u32 = 1000;

/// Nsight's names for what the agent's own counters measure.
const OWN_NAMES: [(&str, &str); 6] = [
    ("sms_active", "sm_active"),
    ("compute_warps_in_flight", "occupancy"),
    ("dram_read_bandwidth", "memory_read"),
    ("dram_read_throughput", "memory_read"),
    ("dram_write_bandwidth", "memory_write"),
    ("dram_write_throughput", "memory_write"),
];

fn in_snake_case(text: &str) -> String {
    let words = cut(text, MAX_NAME_BYTES).split(|letter: char| !letter.is_ascii_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("_").to_ascii_lowercase()
}

/// Returns the metric for a name such as `SMs Active [Throughput %]`. All GPUs but the first have their number in it.
fn metric_of(title: &str, gpu: usize) -> Metric {
    let (name, written_unit) = title.split_once('[').unwrap_or((title, ""));
    let (name, unit) = match in_snake_case(name) {
        name if title.contains('%') => {
            let own = OWN_NAMES.iter().find(|(nsights, _)| *nsights == name);
            (own.map_or(name, |(_, own)| (*own).to_owned()), metric::PERCENT)
        }
        // The values are in hertz, whatever the name says.
        name if name.contains("clock_frequency") => (name, metric::HERTZ),
        name => (in_snake_case(&format!("{name} {written_unit}")), metric::COUNT),
    };
    let gpu = if gpu == 0 { String::new() } else { format!("gpu{gpu}.") };
    Metric::new(format!("{}{gpu}{name}", metric::COUNTER_PREFIX), unit).scaled(1, RAW_STEPS)
}

pub(super) fn read(database: &Database, trace: &mut Trace) -> io::Result<()> {
    let (mut indexes, mut gpus) = (HashMap::default(), Vec::new());
    database.scan("TARGET_INFO_GPU_METRICS", "typeId metricId metricName", |row| {
        let metrics = &mut trace.about.metrics;
        if let Some(title) = row.text(2).filter(|_| metrics.len() < MAX_METRICS) {
            gpus.extend(Some(row.integer(0)).filter(|gpu| !gpus.contains(gpu) && gpus.len() < MAX_METRICS));
            let metric = metric_of(&title, gpus.iter().position(|gpu| *gpu == row.integer(0)).unwrap_or(gpus.len()));
            if metrics.iter().all(|known| known.name != metric.name) {
                indexes.insert((row.integer(0), row.integer(1)), metrics.len());
                metrics.push(metric);
            }
        }
        Ok(())
    })?;
    database.scan(TABLE, "typeId metricId timestamp value", |row| {
        let index = indexes.get(&(row.integer(0), row.integer(1)));
        let (Some(&index), Some(time_ns), Some(value)) = (index, row.integer(2), row.number(3)) else {
            trace.about.lost_events += 1;
            return Ok(());
        };
        // Nsight keeps a clock in 32 bits with a sign, which overflow at 2.1 GHz.
        let has_overflowed = value < 0.0 && trace.about.metrics[index].unit == metric::HERTZ;
        let value = if has_overflowed { value + 2_f64.powi(32) } else { value };
        trace.add_reading(index, time_ns, (value.clamp(-1e12, 1e12) * f64::from(RAW_STEPS)).round() as i64)
    })
}
