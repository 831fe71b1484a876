//! The fan's speed, and how hard it is driven.

use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::CachedSearch;
use super::hwmon;
use crate::host::files::{self, Files, SensorFile};

const MAX_RPM: i64 = 100_000;
const FULL_PWM: i64 = 255;

pub(super) fn sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let mut search = CachedSearch::new();
    Box::new(move |tick| {
        let [rpm, pwm] = search.get(tick.now_ns, || find(&files));
        let mut sample = Sample::default();
        sample.add(Metric::new(metric::FAN_RPM, metric::RPM), files::number_in(rpm, 0..=MAX_RPM));
        let pwm_metric = Metric::new(metric::FAN_PWM, metric::PERCENT).scaled(100, FULL_PWM as u32);
        sample.add(pwm_metric, files::number_in(pwm, 0..=FULL_PWM));
        sample
    })
}

fn find(files: &Files) -> [Result<SensorFile, Gap>; 2] {
    let mut devices = hwmon::devices(files);
    // From L4T 35 on the tachometer is a device of its own.
    devices.retain(|(_, name)| name.contains("fan") || name.contains("tach"));
    devices.sort_by_key(|(_, name)| !name.contains("tach"));
    let in_devices = |names: [&'static str; 2]| {
        devices.iter().flat_map(move |(device, _)| names.map(|name| format!("{device}/{name}")))
    };

    let old = |name| format!("sys/devices/pwm-fan/{name}");
    // With its tachometer off, the old driver says 0 for a fan that turns.
    let is_tachometer_off = files.label(&old("tach_enable")).is_ok_and(|flag| flag == "0");
    let rpm: Vec<_> =
        in_devices(["rpm", "fan1_input"]).chain((!is_tachometer_off).then(|| old("rpm_measured"))).collect();
    let pwm: Vec<_> = in_devices(["pwm1", "cur_pwm"]).chain([old("cur_pwm"), old("target_pwm")]).collect();
    let no_rpm = match is_tachometer_off {
        true => "the fan's tachometer is off; run `echo 1 | sudo tee /sys/devices/pwm-fan/tach_enable`",
        false => "there is no fan with a tachometer",
    };
    [(rpm, no_rpm), (pwm, "there is no fan")]
        .map(|(paths, reason)| files.first(&paths).map_err(|_| Gap::new(GapCause::NotOnBoard, reason)))
}
