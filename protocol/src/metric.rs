//! Metrics are data: a new sensor adds a name, and changes no schema.

/// Unit of sizes.
pub const BYTES: &str = "bytes";
/// Unit of loads, from 0 to 100.
pub const PERCENT: &str = "percent";
/// Unit of clocks.
pub const HERTZ: &str = "hertz";
/// Unit of things that are counted.
pub const COUNT: &str = "count";
/// Unit of power.
pub const WATTS: &str = "watts";
/// Unit of temperatures.
pub const CELSIUS: &str = "celsius";
/// Unit of a fan's speed.
pub const RPM: &str = "rpm";
/// Unit of disk and network traffic.
pub const BYTES_PER_SECOND: &str = "bytes_per_second";
/// Unit of how often something happens.
pub const PER_SECOND: &str = "per_second";

/// All RAM that Linux manages.
pub const MEMORY_TOTAL: &str = "memory.total";
/// RAM in use as tegrastats counts it: the total less free pages, buffers and page cache.
pub const MEMORY_USED: &str = "memory.used";
/// Linux's estimate of the RAM that can be had without swapping.
pub const MEMORY_AVAILABLE: &str = "memory.available";
/// An estimate of the total less the free memory that `cudaMemGetInfo` would give.
pub const MEMORY_CUDA_USED: &str = "memory.cuda_used";
/// An estimate of how much more the GPU could get without swapping.
pub const MEMORY_GPU_HEADROOM: &str = "memory.gpu_headroom";
/// The size of the area for contiguous allocations.
pub const MEMORY_CMA_TOTAL: &str = "memory.cma_total";
/// The free part of that area, which ordinary GPU allocations cannot use.
pub const MEMORY_CMA_FREE: &str = "memory.cma_free";
/// The size of the largest free block of pages: `lfb` in tegrastats.
pub const MEMORY_LARGEST_FREE_BLOCK: &str = "memory.largest_free_block";
/// How many free blocks have that size.
pub const MEMORY_LARGEST_FREE_BLOCK_COUNT: &str = "memory.largest_free_block_count";
/// The share of about the last 10 s in which some task waited for memory.
pub const MEMORY_PRESSURE: &str = "memory.pressure";
/// How often a task had to stop and reclaim memory before it got any. Every kernel counts this, also one without
/// [`MEMORY_PRESSURE`].
pub const MEMORY_RECLAIM_STALLS: &str = "memory.reclaim_stalls";
/// What is read back from swap.
pub const SWAP_IN: &str = "swap.in";
/// What is written to swap.
pub const SWAP_OUT: &str = "swap.out";
/// The size of all swap devices.
pub const SWAP_TOTAL: &str = "swap.total";
/// Swap in use, before any compression.
pub const SWAP_USED: &str = "swap.used";
/// What the zram devices hold, before compression. [`Band::Zram`] is what that costs.
pub const ZRAM_STORED: &str = "zram.stored";
/// The share of time in which the GPU ran something.
pub const GPU_LOAD: &str = "gpu.load";
/// The part of [`GPU_LOAD`] that no process is known for, while [`GpuTime`](crate::GpuTime) is measured.
pub const GPU_UNATTRIBUTED: &str = "gpu.unattributed";
/// Records of nvgpu's trace of context switches that were lost or garbled, since that trace began.
pub const GPU_SWITCHES_LOST: &str = "gpu.switches_lost";
/// The GPU's clock.
pub const GPU_CLOCK: &str = "gpu.clock";
/// Memory that the GPU's driver holds for processes. On a Jetson it is part of RAM.
pub const GPU_MEMORY: &str = "gpu.memory";
/// How many processes hold GPU memory. A gap means that no process's GPU memory is known.
pub const GPU_HOLDERS: &str = "gpu.holders";
/// How the name of each hardware counter begins. As a reading, it is the mean of a second's samples.
pub const COUNTER_PREFIX: &str = "counter.";
/// How often the hardware counters are sampled. Its gap says why they are not.
pub const COUNTERS_RATE: &str = "counters.rate";
/// How busy the memory controller is at its present clock.
pub const EMC_LOAD: &str = "emc.load";
/// An estimate of the memory controller's load, on boards whose counter has no documented unit.
pub const EMC_LOAD_ESTIMATE: &str = "emc.load_estimate";
/// The memory controller's clock.
pub const EMC_CLOCK: &str = "emc.clock";
/// The mean load of the online cores.
pub const CPU_LOAD: &str = "cpu.load";
/// How many cores are online.
pub const CPU_ONLINE: &str = "cpu.online";
/// What the module draws, with no rail counted twice. On Thor it includes the carrier board. On a PC it is the first
/// GPU alone.
pub const POWER_TOTAL: &str = "power.total";
/// How many cooling devices hold a clock down or signal throttling.
pub const THROTTLE_ACTIVE: &str = "throttle.active";
/// How many cooling devices engaged or tightened since the last reading.
pub const THROTTLE_COUNT: &str = "throttle.count";
/// Over-current events of all kinds since the last reading.
pub const OVER_CURRENT_COUNT: &str = "over_current.count";
/// The fan's speed.
pub const FAN_RPM: &str = "fan.rpm";
/// How hard the fan is driven.
pub const FAN_PWM: &str = "fan.pwm";
/// Reads from all disks.
pub const DISK_READ: &str = "disk.read";
/// Writes to all disks.
pub const DISK_WRITE: &str = "disk.write";
/// Traffic into all network interfaces but the virtual ones.
pub const NETWORK_RECEIVE: &str = "network.receive";
/// Traffic out of all network interfaces but the virtual ones.
pub const NETWORK_SEND: &str = "network.send";
/// How many user processes there are.
pub const PROCESS_COUNT: &str = "process.count";
/// Lines that left the kernel's log before the agent read them, since it started. A gap means no events from that log.
pub const KERNEL_LOG_LOST: &str = "kernel_log.lost";
/// The share of one core that the agent takes.
pub const AGENT_CPU: &str = "agent.cpu";
/// The agent's resident set.
pub const AGENT_MEMORY: &str = "agent.memory";
/// How often, since the agent started, a sample was due and could not be taken.
pub const AGENT_LATE_SAMPLES: &str = "agent.late_samples";

/// The metrics that are worked out from a rule of thumb. Show them as such.
pub const ESTIMATES: &[&str] = &[MEMORY_CUDA_USED, MEMORY_GPU_HEADROOM, EMC_LOAD_ESTIMATE, GPU_UNATTRIBUTED];

/// A band of the memory ledger. Those that have a value at one moment add up to [`MEMORY_TOTAL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Band {
    /// Buffers that the GPU's driver has handed out.
    Gpu,
    /// Freed pages that the GPU's driver keeps for reuse.
    GpuPool,
    /// Anonymous memory.
    Programs,
    /// Shared memory and tmpfs.
    Shared,
    /// The page cache, without shared memory.
    Cache,
    /// The RAM that compressed swap takes.
    Zram,
    /// The kernel's own memory.
    Kernel,
    /// Free pages.
    Free,
    /// The rest, with the bands that could not be read. It alone may be negative.
    Unexplained,
}

impl Band {
    /// All bands, in the order of their discriminants.
    pub const ALL: [Self; 9] = [
        Self::Gpu,
        Self::GpuPool,
        Self::Programs,
        Self::Shared,
        Self::Cache,
        Self::Zram,
        Self::Kernel,
        Self::Free,
        Self::Unexplained,
    ];

    /// The name of the band's metric, such as `memory.ledger.gpu_pool`.
    pub const fn metric_name(self) -> &'static str {
        match self {
            Self::Gpu => "memory.ledger.gpu",
            Self::GpuPool => "memory.ledger.gpu_pool",
            Self::Programs => "memory.ledger.programs",
            Self::Shared => "memory.ledger.shared",
            Self::Cache => "memory.ledger.cache",
            Self::Zram => "memory.ledger.zram",
            Self::Kernel => "memory.ledger.kernel",
            Self::Free => "memory.ledger.free",
            Self::Unexplained => "memory.ledger.unexplained",
        }
    }
}

/// The name of one core's load.
pub fn cpu_load(core: u32) -> String {
    format!("cpu.{core}.load")
}

/// The name of one core's clock.
pub fn cpu_clock(core: u32) -> String {
    format!("cpu.{core}.clock")
}

/// The name of an engine's load. Engines are in lower case: `nvenc`, `dla0`.
pub fn engine_load(engine: &str) -> String {
    format!("engine.{engine}.load")
}

/// The name of an engine's clock.
pub fn engine_clock(engine: &str) -> String {
    format!("engine.{engine}.clock")
}

/// The name of a rail's power. Rails are spelt as the board spells them: `VDD_IN`.
pub fn power(rail: &str) -> String {
    format!("power.{rail}")
}

/// The name of a zone's temperature. Zones are in lower case, without `-therm` or `-thermal`: `cpu`, `tj`.
pub fn temperature(zone: &str) -> String {
    format!("temperature.{zone}")
}

/// The name of the temperature from which Linux throttles for a zone.
pub fn throttle_point(zone: &str) -> String {
    format!("throttle_point.{zone}")
}

/// What a series of readings measures. Readings travel as the whole numbers that the sensor gave, so they are exact.
#[derive(Clone, Debug, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub struct Metric {
    /// The metric's name, such as `gpu.load`.
    pub name: String,
    /// The metric's unit, such as `percent`.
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

    /// The raw reading that gave a value. It is exact below 2^50.
    pub fn raw_from_value(&self, value: f64) -> i64 {
        (value * f64::from(self.divisor) / f64::from(self.multiplier)).round() as i64
    }

    pub(crate) fn is_sound(&self) -> bool {
        const MAX_LABEL_BYTES: usize = 256;
        self.divisor != 0 && self.name.len() <= MAX_LABEL_BYTES && self.unit.len() <= MAX_LABEL_BYTES
    }
}
