//! One module for each source. A sensor reads under a root directory, keeps no history, and may block.

pub(crate) mod base;
mod board;
mod counters;
mod cpu;
mod emc;
mod engines;
mod fan;
mod gpu;
mod gpu_time;
mod hwmon;
mod kernel_log;
mod memory;
mod own_cost;
mod processes;
mod rails;
mod thermal;
mod throttling;
mod traffic;

use std::sync::Arc;

use self::base::sample::SensorReader;
use self::base::shared::Shared;
use self::base::timing::{MILLISECOND_NS, SECOND_NS};
use crate::host::files::Files;

pub(crate) use board::{POWER_CONFIGURATION, POWER_CONFIGURATION_POINTER, names_power_mode};

#[derive(Clone, Copy)]
pub(crate) struct Sensor {
    /// The least time between reads, whatever the sample rate.
    pub(crate) period_ns: u64,
    /// Whether it is read at once when memory has run out or the GPU has failed.
    pub(crate) follows_failures: bool,
    /// Whether it tells which board this is. The other sensors wait for its first answer.
    pub(crate) identifies_board: bool,
    /// Makes the sensor's reader without reading anything. It is called again after a hang.
    pub(crate) build: fn(Files, Arc<Shared>) -> SensorReader,
}

impl Sensor {
    pub(crate) const fn every(period_ns: u64, build: fn(Files, Arc<Shared>) -> SensorReader) -> Self {
        Self { period_ns, follows_failures: false, identifies_board: false, build }
    }

    const fn and_on_failures(self) -> Self {
        Self { follows_failures: true, ..self }
    }
}

/// All sensors, the quickest first. A new sensor is one line here.
pub(crate) const ALL: &[Sensor] = &[
    Sensor::every(0, memory::sensor).and_on_failures(),
    // Linux counts in ticks of 10 ms, so a load over less than five of them says little.
    Sensor::every(50 * MILLISECOND_NS, cpu::load_sensor),
    Sensor::every(0, cpu::clock_sensor),
    Sensor::every(0, kernel_log::sensor),
    Sensor::every(0, gpu::clock_sensor),
    Sensor::every(0, gpu::load_sensor),
    Sensor::every(0, gpu_time::sensor),
    // These two wait for the BPMP coprocessor or the I2C bus.
    Sensor::every(200 * MILLISECOND_NS, emc::sensor),
    Sensor::every(200 * MILLISECOND_NS, rails::sensor),
    Sensor::every(SECOND_NS, thermal::sensor),
    Sensor::every(SECOND_NS, throttling::sensor),
    Sensor::every(SECOND_NS, fan::sensor),
    // This is slower than an engine's idle timer, so that reading its load cannot keep it awake.
    Sensor::every(SECOND_NS, engines::sensor),
    Sensor { identifies_board: true, ..Sensor::every(SECOND_NS, board::sensor) },
    Sensor::every(SECOND_NS, traffic::sensor),
    Sensor::every(SECOND_NS, counters::sensor),
    Sensor::every(SECOND_NS, own_cost::sensor),
    Sensor::every(SECOND_NS, memory::pressure_sensor).and_on_failures(),
    Sensor::every(SECOND_NS, processes::sensor).and_on_failures(),
];
