//! The fan's speed, and how hard it is driven.

use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::{CachedSearch, SECOND_NS};
use super::hwmon;
use crate::host::files::{self, Files, SensorFile};

const MAX_RPM: i64 = 100_000;
const FULL_PWM: i64 = 255;

/// Each read of a tachometer whose fan stands still puts a line into the kernel's log, where it pushes out real faults. So
/// such a fan is read half as often each time, down to this.
const LONGEST_PAUSE_NS: u64 = 60 * SECOND_NS;

pub(super) fn sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let (mut search, mut pause_ns, mut due_ns) = (CachedSearch::new(), 0, 0);
    Box::new(move |tick| {
        let [rpm, pwm] = search.get(tick.now_ns, || find(&files));
        let pwm = files::number_in(pwm, 0..=FULL_PWM);
        let rpm = match rpm {
            Err(gap) => Some(Err(gap.clone())),
            Ok(_) if pwm == Ok(0) => {
                (pause_ns, due_ns) = (0, 0);
                Some(Err(Gap::new(GapCause::Asleep, "the fan is not driven, so its tachometer is not read")))
            }
            Ok(tachometer) => (tick.now_ns >= due_ns).then(|| {
                let rpm = tachometer.number(0..=MAX_RPM);
                pause_ns = if rpm == Ok(0) { (2 * pause_ns).clamp(2 * SECOND_NS, LONGEST_PAUSE_NS) } else { 0 };
                due_ns = tick.now_ns + pause_ns;
                rpm
            }),
        };
        let mut sample = Sample::default();
        sample.add(Metric::new(metric::FAN_RPM, metric::RPM), rpm);
        sample.add(Metric::new(metric::FAN_PWM, metric::PERCENT).scaled(100, FULL_PWM as u32), pwm);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    const PWM: &str = "sys/class/hwmon/hwmon0/pwm1";
    const RPM: &str = "sys/class/hwmon/hwmon1/rpm";

    #[test]
    fn a_fan_that_stands_still_is_seldom_read_and_one_that_is_not_driven_never() {
        let names = [("sys/class/hwmon/hwmon0/name", "pwmfan"), ("sys/class/hwmon/hwmon1/name", "pwm_tach")];
        let mut tester = SensorTester::new(sensor, &[names[0], names[1], (PWM, "0"), (RPM, "0")]);
        assert_eq!(tester.readings(), ["fan.rpm=Asleep", "fan.pwm=0"]);

        let mut reads_in_ten_minutes = |pwm, rpm| {
            tester.set(PWM, pwm);
            tester.set(RPM, rpm);
            (0..600).filter(|_| tester.readings()[0] == format!("fan.rpm={rpm}")).count()
        };
        assert_eq!([reads_in_ten_minutes("80", "1500"), reads_in_ten_minutes("80", "0")], [600, 14]);
        assert!(reads_in_ten_minutes("80", "1500") >= 540);
    }
}
