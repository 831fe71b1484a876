//! Metrics are data: a new sensor adds a name, and changes no schema.

/// Unit of sizes.
pub const BYTES: &str = "bytes";
/// Unit of loads, from 0 to 100.
pub const PERCENT: &str = "percent";
/// Unit of clocks.
pub const HERTZ: &str = "hertz";
/// Unit of things that are counted.
pub const COUNT: &str = "count";

/// All RAM that Linux manages.
pub const MEMORY_TOTAL: &str = "memory.total";
/// RAM in use as tegrastats counts it: the total less free pages, buffers and page cache.
pub const MEMORY_USED: &str = "memory.used";
/// Linux's estimate of the RAM that can be had without swapping.
pub const MEMORY_AVAILABLE: &str = "memory.available";
/// The size of all swap devices.
pub const SWAP_TOTAL: &str = "swap.total";
/// Swap in use, before any compression.
pub const SWAP_USED: &str = "swap.used";
/// The share of time in which the GPU ran something.
pub const GPU_LOAD: &str = "gpu.load";
/// The GPU's clock.
pub const GPU_CLOCK: &str = "gpu.clock";
/// Memory that the GPU's driver holds for processes. On a Jetson it is part of RAM.
pub const GPU_MEMORY: &str = "gpu.memory";
/// The mean load of the online cores.
pub const CPU_LOAD: &str = "cpu.load";
/// How many user processes there are.
pub const PROCESS_COUNT: &str = "process.count";

/// The name of one core's load.
pub fn cpu_load(core: u32) -> String {
    format!("cpu.{core}.load")
}

/// The name of one core's clock.
pub fn cpu_clock(core: u32) -> String {
    format!("cpu.{core}.clock")
}

/// What a series of readings measures. Readings travel as the whole numbers that the sensor gave, so they are exact.
#[derive(Clone, Debug, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub struct Metric {
    /// Such as `gpu.load`.
    pub name: String,
    /// Such as `percent`.
    pub unit: String,
    multiplier: u32,
    divisor: u32,
}

impl Metric {
    /// A metric whose raw readings are in `unit`.
    pub fn new(name: impl Into<String>, unit: &str) -> Self {
        Self { name: name.into(), unit: unit.to_owned(), multiplier: 1, divisor: 1 }
    }

    /// Makes one raw step worth `multiplier / divisor` units.
    #[must_use]
    pub fn scaled(self, multiplier: u32, divisor: u32) -> Self {
        Self { multiplier, divisor, ..self }
    }

    /// A raw reading in the metric's unit.
    pub fn value_from_raw(&self, raw: i64) -> f64 {
        raw as f64 * f64::from(self.multiplier) / f64::from(self.divisor)
    }

    pub(crate) fn is_sound(&self) -> bool {
        const MAX_LABEL_BYTES: usize = 256;
        self.divisor != 0 && self.name.len() <= MAX_LABEL_BYTES && self.unit.len() <= MAX_LABEL_BYTES
    }
}
