//! Power rails, and the module's total. Each value is a transfer on the I2C bus.

use std::sync::Arc;

use tegralens_common::rails;
use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::CachedSearch;
use super::{gpu, hwmon};
use crate::host::files::{Files, SensorFile};

/// Volts, amperes and watts all stay under a thousand. An idle rail can read a little below zero.
const THOUSANDTHS: std::ops::RangeInclusive<i64> = -1000..=1_000_000;

enum Meter {
    /// The ina3221x driver, up to L4T 32, gives milliwatts.
    Milliwatts(SensorFile),
    /// The ina238 driver gives microwatts.
    Microwatts(SensorFile),
    /// The ina3221 driver gives a voltage and a current.
    MillivoltsAndMilliamperes(SensorFile, SensorFile),
}

impl Meter {
    fn milliwatts(&mut self) -> Result<i64, Gap> {
        let milliwatts = match self {
            Self::Milliwatts(power) => power.number(THOUSANDTHS)?,
            Self::Microwatts(power) => (power.number(0..=1_000_000_000)? + 500) / 1000,
            Self::MillivoltsAndMilliamperes(voltage, current) => {
                (voltage.number(THOUSANDTHS)? * current.number(THOUSANDTHS)? + 500) / 1000
            }
        };
        Ok(milliwatts.max(0))
    }
}

struct Rail {
    name: String,
    metric: Arc<Metric>,
    meter: Meter,
}

#[derive(Default)]
struct Rails {
    rails: Vec<Rail>,
    /// Why a channel's name could not be read, if one could not.
    unnamed: Option<Gap>,
}

fn watts(name: impl Into<String>) -> Arc<Metric> {
    Metric::new(name, metric::WATTS).scaled(1, 1000).into()
}

impl Rails {
    fn find(files: &Files) -> Self {
        let mut found = Self::default();
        for devices in [hwmon::devices, hwmon::i2c_devices] {
            if found.rails.is_empty() {
                devices(files).into_iter().for_each(|(device, driver)| found.add_hwmon(files, &device, &driver));
            }
        }
        let clients = files.paths_in("sys/bus/i2c/drivers/ina3221x", |name| name.contains("-004"));
        for device in clients.iter().flat_map(|client| files.paths_in(client, |name| name.starts_with("iio"))) {
            for channel in 0..=2 {
                let power = files.source(format!("{device}/in_power{channel}_input"));
                found.add(files.label(&format!("{device}/rail_name_{channel}")), Meter::Milliwatts(power));
            }
        }
        found
    }

    fn add_hwmon(&mut self, files: &Files, device: &str, driver: &str) {
        let source = |name: String| files.source(format!("{device}/{name}"));
        match driver {
            // Its channels past the third are shunt voltages and their sum.
            "ina3221" => (1..=3).for_each(|channel| {
                let meter = Meter::MillivoltsAndMilliamperes(
                    source(format!("in{channel}_input")),
                    source(format!("curr{channel}_input")),
                );
                self.add(files.label(&format!("{device}/in{channel}_label")), meter);
            }),
            "ina238" => {
                self.add(files.label(&format!("{device}/label")), Meter::Microwatts(source("power1_input".into())))
            }
            _ => {}
        }
    }

    fn add(&mut self, name: Result<String, Gap>, meter: Meter) {
        match name {
            Ok(name) if ["NC", "total"].contains(&name.as_str()) || self.rails.iter().any(|rail| rail.name == name) => {
            }
            Ok(name) => self.rails.push(Rail { metric: watts(metric::power(&name)), name, meter }),
            // A channel that is not in use has no name.
            Err(gap) if gap.cause == GapCause::NotOnBoard => {}
            Err(gap) => drop(self.unnamed.get_or_insert(gap)),
        }
    }

    /// The module's total power, given each rail's `milliwatts`.
    fn total(&self, milliwatts: &[Result<i64, Gap>]) -> Result<i64, Gap> {
        let position = |name: &str| self.rails.iter().position(|rail| rail.name == name);
        let absent = |reason: String| self.unnamed.clone().unwrap_or_else(|| Gap::new(GapCause::NotOnBoard, reason));
        let Some(parts) = rails::parts_of_total(|name| position(name).is_some()) else {
            let reason = if self.rails.is_empty() {
                "there is no power monitor"
            } else {
                "no rail is known to be the module's input"
            };
            return Err(absent(reason.to_owned()));
        };
        let part = |name: &&str| {
            milliwatts[position(name).ok_or_else(|| absent("a rail that the total needs is missing".to_owned()))?]
                .clone()
        };
        parts.iter().map(part).sum()
    }
}

pub(super) fn sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let mut discrete_gpu = gpu::DiscreteGpu::new(&files, shared);
    let (total_metric, mut search) = (watts(metric::POWER_TOTAL), CachedSearch::new());
    Box::new(move |tick| {
        let found = search.get(tick.now_ns, || Rails::find(&files));
        let milliwatts: Vec<_> = found.rails.iter_mut().map(|rail| rail.meter.milliwatts()).collect();
        let mut sample = Sample::default();
        let of_discrete_gpu = found.rails.is_empty().then(|| discrete_gpu.milliwatts(tick.now_ns)).flatten();
        sample.add(Arc::clone(&total_metric), of_discrete_gpu.unwrap_or_else(|| found.total(&milliwatts)));
        found
            .rails
            .iter()
            .zip(milliwatts)
            .for_each(|(rail, milliwatts)| sample.add(Arc::clone(&rail.metric), milliwatts));
        sample
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    /// One watt on each rail.
    fn total_of(rails: &[&str]) -> String {
        let mut tester = SensorTester::new(sensor, &[("sys/bus/i2c/devices/1-0040/hwmon/hwmon3/name", "ina3221")]);
        for (channel, rail) in (1..).zip(rails) {
            for (name, content) in [("inN_label", *rail), ("inN_input", "5000"), ("currN_input", "200")] {
                tester.set(
                    &format!("sys/bus/i2c/devices/1-0040/hwmon/hwmon3/{}", name.replace('N', &channel.to_string())),
                    content,
                );
            }
        }
        tester.readings().remove(0)
    }

    #[test]
    fn no_total_is_guessed_from_unknown_or_partial_rails() {
        assert_eq!(total_of(&["VDD_IN", "VDD_CPU_GPU_CV", "VDD_SOC"]), "power.total=1");
        assert_eq!(total_of(&["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"]), "power.total=NotOnBoard");
        assert_eq!(total_of(&["VDD_GPU_SOC", "", "VIN_SYS_5V0"]), "power.total=Failed");
        assert_eq!(total_of(&["NEW_A", "NEW_B"]), "power.total=NotOnBoard");
    }
}
