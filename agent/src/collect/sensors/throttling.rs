//! Whether heat or current has slowed the board down, counted since the last reading.

use std::sync::Arc;

use tegralens_protocol::{Event, Gap, GapCause, Metric, event, metric};

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::{CachedSearch, CounterDeltas};
use super::{hwmon, thermal};
use crate::host::files::{Files, SensorFile};

/// Parts of the types of cooling devices that slow something down. Fans and `hot-surface-alert` do not.
const THROTTLERS: [&str; 4] = ["cpufreq", "devfreq", "-balanced", "throttle-alert"];

const ANY_COUNT: std::ops::RangeInclusive<i64> = 0..=1 << 48;

type Named = Vec<(String, SensorFile)>;

pub(super) fn sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let (mut search, mut counters) = (CachedSearch::new(), CounterDeltas::default());
    let (mut was_throttled, mut was_over_current) = (false, false);
    Box::new(move |tick| {
        let (cooling_devices, alarms) = search.get(tick.now_ns, || (cooling_devices(&files), alarms(&files)));
        let mut sample = Sample::default();
        counters.next_round();
        let engaged = read_cooling_devices(cooling_devices, &mut counters, &mut sample);
        let fired = read_alarms(alarms, &mut counters, &mut sample);
        // There is an event for the start of each period of throttling, and the counts tell the rest.
        for (kind, causes, was_on) in [
            (event::THERMAL_THROTTLE, engaged, &mut was_throttled),
            (event::OVER_CURRENT, fired, &mut was_over_current),
        ] {
            if !std::mem::replace(was_on, !causes.is_empty()) && !causes.is_empty() {
                sample.events.push(Event::new(kind, &causes.join(", ")));
            }
        }
        sample
    })
}

fn count(name: impl Into<String>) -> Metric {
    Metric::new(name, metric::COUNT)
}

fn cooling_devices(files: &Files) -> Named {
    let cooling_device = |directory: String| {
        let kind = files.label(&format!("{directory}/type")).ok()?;
        THROTTLERS
            .iter()
            .any(|part| kind.contains(part))
            .then(|| (kind, files.source(format!("{directory}/cur_state"))))
    };
    thermal::devices(files, "cooling_device").into_iter().filter_map(cooling_device).collect()
}

/// Reads the cooling devices, and returns the types of those that are engaged.
fn read_cooling_devices(cooling_devices: &mut Named, counters: &mut CounterDeltas, sample: &mut Sample) -> Vec<String> {
    let (mut engaged, mut tightened, mut unread) = (Vec::new(), None, None);
    for (kind, source) in cooling_devices.iter_mut() {
        match source.number(ANY_COUNT) {
            Ok(state) => {
                engaged.extend((state > 0).then(|| kind.clone()));
                if let Some(before) = counters.swap(&source.path, state) {
                    *tightened.get_or_insert(0) += i64::from(state > before);
                }
            }
            Err(gap) => unread = Some(gap),
        }
    }
    let absent =
        cooling_devices.is_empty().then(|| Gap::new(GapCause::NotOnBoard, "there is no cooling device that throttles"));
    // If one device could not be read, "none is engaged" would be a guess.
    let gap = absent.or(unread.filter(|_| engaged.is_empty()));
    for (name, value) in [(metric::THROTTLE_ACTIVE, Some(engaged.len() as i64)), (metric::THROTTLE_COUNT, tightened)] {
        sample.add(count(name), gap.clone().map(Err).or(value.map(Ok)));
    }
    engaged
}

/// Finds the over-current counts since boot: `ocN_irq_cnt` on Xavier, and `ocN_event_cnt` from Orin on.
fn alarms(files: &Files) -> Named {
    let devices = hwmon::devices(files).into_iter().filter(|(_, name)| name == "soctherm_oc");
    let counters = devices.take(1).flat_map(|(device, _)| {
        let first = |alarm| files.first(&["event", "irq"].map(|kind| format!("{device}/oc{alarm}_{kind}_cnt"))).ok();
        (1..=6).filter_map(|alarm| Some((format!("oc{alarm}"), first(alarm)?))).collect::<Vec<_>>()
    });
    counters.collect()
}

/// Reads the over-current counts, and returns the alarms that have fired.
fn read_alarms(alarms: &mut Named, counters: &mut CounterDeltas, sample: &mut Sample) -> Vec<String> {
    let (mut fired, mut rises) = (Vec::new(), Vec::new());
    for (name, source) in alarms.iter_mut() {
        let rise = source.number(ANY_COUNT).map(|total| counters.rise(name, total)).transpose();
        fired.extend(matches!(rise, Some(Ok(1..))).then(|| name.to_uppercase()));
        sample.add(count(format!("over_current.{name}")), rise.clone());
        rises.push(rise);
    }
    let absent =
        || Gap::new(GapCause::NotOnBoard, "there is no over-current counter; alarms in the kernel's log are events");
    sample.add(
        count(metric::OVER_CURRENT_COUNT),
        if alarms.is_empty() { Some(Err(absent())) } else { rises.into_iter().sum() },
    );
    fired
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    #[test]
    fn an_old_over_current_count_is_not_firing_now() {
        let counter = "sys/class/hwmon/hwmon2/oc3_event_cnt";
        let mut tester =
            SensorTester::new(sensor, &[("sys/class/hwmon/hwmon2/name", "soctherm_oc"), (counter, "9000")]);
        let mut after = |total| {
            tester.set(counter, total);
            tester.readings().split_off(2)
        };
        assert!(after("9000").is_empty());
        assert_eq!(after("9000"), ["over_current.oc3=0", "over_current.count=0"]);
        assert_eq!(after("9028"), ["over_current.oc3=28", "over_current.count=28"]);
        assert!(after("3").is_empty());
    }

    #[test]
    fn a_spell_of_throttling_is_one_event_and_a_fan_or_a_hot_surface_is_none() {
        let mut tester = SensorTester::new(sensor, &[]);
        for (number, (kind, state)) in
            [("pwm-fan", "2"), ("hot-surface-alert", "1"), ("cpufreq-cpu0", "0")].iter().enumerate()
        {
            tester.set(&format!("sys/class/thermal/cooling_device{number}/type"), kind);
            tester.set(&format!("sys/class/thermal/cooling_device{number}/cur_state"), state);
        }
        let seen = ["0", "2", "2", "3", "0"].map(|state| {
            tester.set("sys/class/thermal/cooling_device2/cur_state", state);
            let sample = tester.sample_after(1);
            let [active, count] = [0, 1].map(|index| sample.readings[index].1.clone().map(Result::unwrap));
            (active.unwrap(), count, sample.events.len())
        });
        assert_eq!(seen, [(0, None, 0), (1, Some(1), 1), (1, Some(0), 0), (1, Some(1), 0), (0, Some(0), 0)]);
    }
}
