//! Temperatures, and where throttling begins.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_common::text;
use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::CachedSearch;
use super::gpu;
use crate::host::files::{self, Files, SensorFile};

const MAX_ZONES: usize = 64;
const MAX_TRIPS: u32 = 32;

/// An Orin on L4T 35 reports this temperature for a block without power.
const SWITCHED_OFF: i64 = -256_000;

const MILLIDEGREES: RangeInclusive<i64> = -100_000..=200_000;

struct Zone {
    name: String,
    temperature: SensorFile,
    throttle_millidegrees: Option<i64>,
}

pub(super) fn sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let (mut search, mut discrete_gpu) = (CachedSearch::new(), gpu::DiscreteGpu::new(&files, shared));
    Box::new(move |tick| {
        let celsius = |name| Metric::new(name, metric::CELSIUS).scaled(1, 1000);
        let mut sample = Sample::default();
        let zones = search.get(tick.now_ns, || zones(&files));
        if zones.iter().all(|zone| zone.name != "gpu")
            && let Some(millidegrees) = discrete_gpu.millidegrees(tick.now_ns)
        {
            sample.add(celsius(metric::temperature("gpu")), millidegrees);
        }
        for zone in zones {
            sample.add(celsius(metric::temperature(&zone.name)), zone.millidegrees());
            if let Some(millidegrees) = zone.throttle_millidegrees {
                sample.add(celsius(metric::throttle_point(&zone.name)), Ok(millidegrees));
            }
        }
        sample
    })
}

impl Zone {
    fn millidegrees(&mut self) -> Result<i64, Gap> {
        match self.temperature.text()?.trim().parse() {
            Ok(SWITCHED_OFF) => Err(files::switched_off()),
            Ok(50_000 | 100_000) if self.name.starts_with("pmic") => {
                Err(Gap::new(GapCause::NotOnBoard, "the power chip gives a constant, not a measurement"))
            }
            Ok(millidegrees) if MILLIDEGREES.contains(&millidegrees) => Ok(millidegrees),
            _ => Err(self.temperature.garbled("a temperature")),
        }
    }
}

/// The paths that start with `prefix` in the thermal class, or where its links lead.
pub(super) fn devices(files: &Files, prefix: &str) -> Vec<String> {
    let listings = ["sys/class/thermal", "sys/devices/virtual/thermal"].into_iter();
    let mut found = listings.map(|directory| files.paths_in(directory, |name| name.starts_with(prefix)));
    found.find(|paths| !paths.is_empty()).unwrap_or_default()
}

fn zones(files: &Files) -> Vec<Zone> {
    let mut zones = Vec::<Zone>::new();
    for directory in devices(files, "thermal_zone").into_iter().take(MAX_ZONES) {
        let number = directory.rsplit("thermal_zone").next().map_or("", |number| text::cut(number, 8));
        let kind =
            files.label(&format!("{directory}/type")).unwrap_or_else(|_| format!("zone{number}")).to_ascii_lowercase();
        let stem =
            ["-thermal", "-therm", "_tegra"].iter().find_map(|suffix| kind.strip_suffix(suffix)).unwrap_or(&kind);
        let is_taken = zones.iter().any(|zone| zone.name == stem);
        zones.push(Zone {
            name: if is_taken { format!("{stem}-{number}") } else { stem.to_owned() },
            temperature: files.source(format!("{directory}/temp")),
            throttle_millidegrees: throttle_point(files, &directory),
        });
    }
    // `tj` is the hottest of the chip's zones, and has no trip of its own at which it throttles.
    let is_on_chip = |zone: &&Zone| ["cpu", "gpu", "cv", "soc"].iter().any(|start| zone.name.starts_with(start));
    let lowest = zones.iter().filter(is_on_chip).filter_map(|zone| zone.throttle_millidegrees).min();
    if let Some(junction) = zones.iter_mut().find(|zone| zone.name == "tj") {
        junction.throttle_millidegrees = junction.throttle_millidegrees.or(lowest);
    }
    zones
}

/// The highest passive trip. Lower ones only warn of a hot surface, or adjust voltages.
fn throttle_point(files: &Files, zone: &str) -> Option<i64> {
    let kinds =
        (0..MAX_TRIPS).map_while(|trip| Some((trip, files.label(&format!("{zone}/trip_point_{trip}_type")).ok()?)));
    let passive = kinds.filter(|(_, kind)| kind == "passive");
    passive
        .filter_map(|(trip, _)| {
            files.source(format!("{zone}/trip_point_{trip}_temp")).number(1..=*MILLIDEGREES.end()).ok()
        })
        .max()
}
