//! Our metrics under Prometheus's conventions: base units, ratios, counters, and a label for what varies by board.
//!
//! No family holds both parts and their whole, so `sum` is right on each.

use Shape::{Count, Level, Rise};
use tegralens_protocol::{Metric, metric};

use super::page::{Family, Page};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Level,
    /// The reading counts from the agent's start.
    Count,
    /// The reading counts from the one before.
    Rise,
}

/// A pattern, the name without its unit, the label that `*` becomes, and the shape. The first that fits holds, and a
/// metric that fits none keeps its name.
const RULES: [(&str, &str, &str, Shape); 28] = [
    ("memory.ledger.*", "memory_ledger", "band", Level),
    ("cpu.*.load", "cpu_core_load", "core", Level),
    ("cpu.*.clock", "cpu_core_clock", "core", Level),
    ("engine.*.load", "engine_load", "engine", Level),
    ("engine.*.clock", "engine_clock", "engine", Level),
    (metric::POWER_TOTAL, "power", "", Level),
    ("power.*", "power_rail", "rail", Level),
    ("temperature.*", "temperature", "zone", Level),
    ("throttle_point.*", "throttle_point", "zone", Level),
    ("disk.*.read", "disk_device_read", "device", Level),
    ("disk.*.write", "disk_device_write", "device", Level),
    ("network.*.receive", "network_device_receive", "device", Level),
    ("network.*.send", "network_device_send", "device", Level),
    (metric::THROTTLE_COUNT, "throttle_engagements", "", Rise),
    (metric::OVER_CURRENT_COUNT, "over_current_events", "", Rise),
    ("over_current.*", "over_current_alarm_events", "alarm", Rise),
    (metric::KERNEL_LOG_LOST, "kernel_log_lost_lines", "", Count),
    (metric::GPU_SWITCHES_LOST, "gpu_switches_lost_records", "", Count),
    (metric::AGENT_LATE_SAMPLES, "agent_late_samples", "", Count),
    (metric::AGENT_CPU, "agent_cpu_load", "", Level),
    (metric::PROCESS_COUNT, "processes", "", Level),
    (metric::CPU_ONLINE, "cpu_online_cores", "", Level),
    (metric::THROTTLE_ACTIVE, "throttle_active_devices", "", Level),
    (metric::MEMORY_LARGEST_FREE_BLOCK_COUNT, "memory_largest_free_blocks", "", Level),
    (metric::MEMORY_TOTAL, "memory_size", "", Level),
    (metric::MEMORY_CMA_TOTAL, "memory_cma_size", "", Level),
    (metric::SWAP_TOTAL, "swap_size", "", Level),
    (metric::FAN_RPM, "fan_speed", "", Level),
];

/// What `*` stands for, which is nothing in a pattern without one.
fn fit<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end),
        None => (pattern == name).then_some(""),
    }
}

/// Adds one reading. `sum` is that of all the metric's readings so far.
pub(super) fn add(page: &mut Page, metric: &Metric, raw: i64, sum: i64) {
    let own_name = metric.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let fitting = RULES.iter().find_map(|&rule| Some((rule, fit(rule.0, &metric.name)?)));
    let ((pattern, name, label, shape), part) = fitting.unwrap_or(((&metric.name, &own_name, "", Level), ""));

    let (name, divisor) = match metric.unit.as_str() {
        metric::COUNT => (name.to_owned(), 1.0),
        metric::PERCENT => (format!("{name}_ratio"), 100.0),
        unit => (format!("{name}_{unit}"), 1.0),
    };
    let remark = match shape {
        Level if metric::ESTIMATES.contains(&pattern) => ", which is an estimate",
        Level => "",
        Count | Rise => ", counted since the agent started",
    };
    let help = format!("The metric {}{remark}.", pattern.replace('*', &label.to_uppercase()));
    let family = if shape == Level { Family::gauge(&name, &help) } else { Family::counter(&name, &help) };
    // The value is rounded, so that 90.4% is exactly 0.904.
    let value = metric.value_from_raw(if shape == Rise { sum } else { raw });
    page.add(&family, &[(label, part)], if divisor == 1.0 { value } else { (value * 1e6).round() / (divisor * 1e6) });
}
