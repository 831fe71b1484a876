//! From the names that a user gives to NVIDIA's full ones, and to our metrics.

use std::fmt;

use tegralens_common::text::cut;
use tegralens_protocol::{Counters, Gap, Metric, metric};

use super::cupti::{Chip, Method};
use super::failed;

const OF_PEAK: &str = ".avg.pct_of_peak_sustained_elapsed";
const DEFAULT: &str = "default";
const MAX_NAME_BYTES: usize = 120;

/// The default set, the most needed first, each with our name and NVIDIA's names on different chips. Without
/// `_realtime`, the second and the third would take a pass more.
const OWN_NAMES: [(&str, &[&str]); 5] = [
    ("sm_active", &["sm__cycles_active"]),
    ("occupancy", &["sm__warps_active_realtime"]),
    ("tensor_active", &["sm__pipe_tensor_cycles_active_realtime"]),
    ("memory_read", &["mcc__dram_throughput_op_read", "dram__read_throughput"]),
    ("memory_write", &["mcc__dram_throughput_op_write", "dram__write_throughput"]),
];

/// The names that were asked for. They are plain, and so safe to print and to pass on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CounterSelection(Vec<String>);

impl CounterSelection {
    /// Parses names with commas or spaces between them.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let names: Vec<_> = text.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let is_plain = |name: &String| {
            name.len() <= MAX_NAME_BYTES && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_.".contains(&it))
        };
        ((1..=Counters::MAX_COLUMNS - OWN_NAMES.len()).contains(&names.len()) && names.iter().all(is_plain))
            .then_some(Self(names))
            .ok_or("name up to 27 of NVIDIA's metrics with commas between them, like default,lts__t_sectors.sum")
    }

    pub(crate) fn is_default(&self) -> bool {
        self.0 == [DEFAULT]
    }

    /// Finds each counter on a chip, once. `default` stands for those of our own that the chip has, and that fit one
    /// pass.
    pub(super) fn on(&self, chip: &Chip) -> Result<Vec<Counter>, Gap> {
        let mut counters = Vec::<Counter>::new();
        for name in &self.0 {
            let found = if name == DEFAULT { default_set(chip) } else { Vec::from_iter(Counter::find(chip, name)) };
            if found.is_empty() {
                return Err(failed(format!(
                    "this libcupti knows no metric {} on {}. `ncu --query-metrics --chip {}` lists them",
                    cut(name, MAX_NAME_BYTES),
                    chip.name,
                    chip.name.to_lowercase()
                )));
            }
            for counter in found {
                counters.extend(counters.iter().all(|known| known.full_name != counter.full_name).then_some(counter));
            }
        }
        Ok(counters)
    }
}

impl Default for CounterSelection {
    fn default() -> Self {
        Self(vec![DEFAULT.to_owned()])
    }
}

impl fmt::Display for CounterSelection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.join(","))
    }
}

pub(super) struct Counter {
    pub(super) full_name: String,
    own_name: Option<&'static str>,
}

pub(super) fn full_names(counters: &[Counter]) -> Vec<String> {
    counters.iter().map(|counter| counter.full_name.clone()).collect()
}

fn default_set(chip: &Chip) -> Vec<Counter> {
    let mut set = Vec::new();
    for counter in OWN_NAMES.iter().filter_map(|(name, _)| Counter::find(chip, name)) {
        set.push(counter);
        if chip.passes(Method::Sampling, &full_names(&set)) != Some(1) {
            set.pop();
        }
    }
    set
}

impl Counter {
    /// Finds a counter. A name without its roll-up gets the usual one.
    fn find(chip: &Chip, name: &str) -> Option<Self> {
        let own = OWN_NAMES.iter().find(|(own_name, _)| *own_name == name);
        let candidates: Vec<_> = match own {
            Some((_, bases)) => bases.iter().map(|base| format!("{base}{OF_PEAK}")).collect(),
            None => ["", ".sum", OF_PEAK, ".pct"].iter().map(|roll_up| format!("{name}{roll_up}")).collect(),
        };
        let exists = |name: &String| {
            [Method::Sampling, Method::Ranges]
                .into_iter()
                .any(|it| chip.passes(it, std::slice::from_ref(name)).is_some())
        };
        Some(Self { full_name: candidates.into_iter().find(exists)?, own_name: own.map(|(own_name, _)| *own_name) })
    }

    /// The counter's metric, and the factor that makes its values whole numbers.
    pub(super) fn metric(&self) -> (Metric, f64) {
        let has = |part| self.full_name.contains(part);
        let (unit, scale) = match (has(".pct"), has(".per_second"), has("bytes")) {
            (true, ..) => (metric::PERCENT, 10),
            (_, true, true) => (metric::BYTES_PER_SECOND, 1),
            (_, true, false) => (metric::HERTZ, 1),
            (_, _, true) => (metric::BYTES, 1),
            _ => (metric::COUNT, if self.full_name.ends_with(".sum") { 1 } else { 1000 }),
        };
        let name = format!("{}{}", metric::COUNTER_PREFIX, self.own_name.unwrap_or(&self.full_name));
        (Metric::new(name, unit).scaled(1, scale), scale.into())
    }
}
