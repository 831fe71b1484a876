//! The fixed-function engines: codecs, the image compositor, optical flow, DLA, PVA and audio.
//!
//! A load is read only while its engine is on: on one that is off the read powers it up, or touches a dead register.

use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::sample::{MAX_HERTZ, Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::CachedSearch;
use super::gpu;
use super::gpu::Gpu;
use crate::host::files::{self, Files, SensorFile};

const CLOCKS: &str = "sys/kernel/debug/clk";
const DEVFREQ: &str = "sys/class/devfreq";

/// Our name for each engine, and the drivers' names.
const ENGINES: [(&str, &[&str]); 15] = [
    ("nvenc", &["nvenc", "msenc"]),
    ("nvenc1", &["nvenc1"]),
    ("nvdec", &["nvdec"]),
    ("nvdec1", &["nvdec1"]),
    ("nvjpg", &["nvjpg"]),
    ("nvjpg1", &["nvjpg1"]),
    ("vic", &["vic", "vic03"]),
    ("ofa", &["ofa"]),
    ("dla0", &["nvdla0", "dla0"]),
    ("dla1", &["nvdla1", "dla1"]),
    ("pva0", &["pva0"]),
    ("pva1", &["pva1"]),
    ("ape", &["ape"]),
    ("se", &["se"]),
    ("cvnas", &["cvnas"]),
];

enum Load {
    Permille(SensorFile),
    /// A DLA's percentage, such as `37.5000`.
    Percent(SensorFile),
    /// Two time stamps, and then each of the two processors' load in ten-thousandths. All zero unless enabled.
    Pva {
        statistics: SensorFile,
        is_enabled: SensorFile,
    },
    Hidden(Gap),
}

impl Load {
    fn permille(&mut self) -> Result<i64, Gap> {
        let from_percent = |percent: f64| (0.0..=100.0).contains(&percent).then(|| (10.0 * percent).round() as i64);
        match self {
            Self::Permille(source) => source.number(0..=1000),
            Self::Percent(source) => source.parsed("a percentage", |text| from_percent(text.trim().parse().ok()?)),
            Self::Pva { statistics, is_enabled } => {
                if !is_enabled.text()?.starts_with(['Y', '1']) {
                    let fix = format!("run `echo 1 | sudo tee /{}`", is_enabled.path);
                    return Err(Gap::new(GapCause::NotOnBoard, format!("the PVA's statistics are off; {fix}")));
                }
                statistics.parsed("four numbers", |text| {
                    let mut loads = text.split_ascii_whitespace().skip(2).map(|load| load.parse::<f64>().ok());
                    from_percent((loads.next()?? + loads.next()??) / 200.0)
                })
            }
            Self::Hidden(gap) => Err(gap.clone()),
        }
    }
}

struct Engine {
    name: &'static str,
    runtime_status: Option<SensorFile>,
    clock_users: Option<SensorFile>,
    /// The clock's file keeps its value while the engine is off.
    clock: Result<SensorFile, Gap>,
    load: Option<Load>,
}

impl Engine {
    fn is_on(&mut self) -> Result<bool, Gap> {
        match self.runtime_status.as_mut().map(SensorFile::text).transpose()?.as_deref().map(str::trim) {
            Some("active") => Ok(true),
            Some("suspended" | "suspending" | "resuming") => Ok(false),
            _ => {
                let unknown = || Gap::new(GapCause::NotOnBoard, "no file tells whether the engine is on");
                Ok(self.clock_users.as_mut().ok_or_else(unknown)?.number(0..=i64::MAX)? > 0)
            }
        }
    }
}

pub(super) fn sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let mut search = CachedSearch::new();
    Box::new(move |tick| {
        let mut sample = Sample::default();
        for engine in search.get(tick.now_ns, || find(&files)) {
            let is_on = engine.is_on();
            let hertz = if is_on == Ok(false) {
                Err(files::switched_off())
            } else {
                gpu::running_clock(files::number_in(&mut engine.clock, 0..=MAX_HERTZ))
            };
            sample.add(Metric::new(metric::engine_clock(engine.name), metric::HERTZ), hertz);
            if let Some(load) = &mut engine.load {
                let permille = is_on.and_then(|is_on| if is_on { load.permille() } else { Err(files::switched_off()) });
                sample.add(Metric::new(metric::engine_load(engine.name), metric::PERCENT).scaled(1, 10), permille);
            }
        }
        sample
    })
}

fn find(files: &Files) -> Vec<Engine> {
    if Gpu::find(files) == Gpu::NoTegra {
        return Vec::new();
    }
    let (devices, clocks) = (devices(files), files.list(CLOCKS).map_err(|gap| files.blame_debugfs(gap)));
    let engine = |(name, aliases): (&'static str, &[&str])| {
        let device =
            devices.iter().find(|(kind, _)| aliases.contains(&kind.as_str())).map(|(_, device)| device.as_str());
        let clock = clocks.as_ref().ok().and_then(|clocks| main_clock(clocks, aliases));
        // Every Tegra has an audio engine, and only debugfs shows it.
        if device.is_none() && clock.is_none() && (name != "ape" || clocks.is_ok()) {
            return None;
        }
        let devfreq =
            device.and_then(|device| files.find(&format!("{DEVFREQ}/{}/cur_freq", device.rsplit('/').next()?)).ok());
        let no_clock =
            || clocks.clone().err().unwrap_or_else(|| Gap::new(GapCause::NotOnBoard, "the engine lists no clock"));
        let clock_file = |file| clock.map(|clock| files.source(format!("{CLOCKS}/{clock}/{file}")));
        Some(Engine {
            name,
            runtime_status: device.and_then(|device| files.find(&format!("{device}/power/runtime_status")).ok()),
            clock_users: clock_file("clk_enable_count"),
            clock: devfreq.or_else(|| clock_file("clk_rate")).ok_or_else(no_clock),
            load: find_load(files, name, device),
        })
    };
    // Thor's codecs are part of its GPU, and share one clock.
    let video = files.find(&format!("{DEVFREQ}/gpu-nvd-0/cur_freq")).ok();
    let video = video.map(|clock| Engine {
        name: "video",
        runtime_status: None,
        clock_users: None,
        clock: Ok(clock),
        load: None,
    });
    ENGINES.into_iter().filter_map(engine).chain(video).collect()
}

/// The kind and the directory of each device such as `15340000.vic`. Of two with one kind, the second gets a 1.
fn devices(files: &Files) -> Vec<(String, String)> {
    fn kind(path: &str) -> &str {
        path.rsplit_once('.').map_or("", |(_, kind)| kind)
    }
    let is_engine = |name: &str| ENGINES.iter().any(|(_, aliases)| aliases.contains(&kind(name)));
    let mut paths = files.paths_in("sys/bus/platform/devices", is_engine);
    if paths.is_empty() {
        let parents = ["sys/devices/platform/bus@0", "sys/devices/platform", "sys/devices"].into_iter();
        let buses = parents.flat_map(|parent| files.paths_in(parent, |name| kind(name) == "host1x"));
        paths = buses.flat_map(|bus| files.paths_in(&bus, is_engine)).collect();
    }
    if paths.is_empty() {
        paths = files.paths_in(DEVFREQ, is_engine);
    }
    let mut devices = Vec::<(String, String)>::new();
    for path in paths {
        let is_second = devices.iter().any(|(known, _)| known == kind(&path));
        devices.push((format!("{}{}", kind(&path), if is_second { "1" } else { "" }), path));
    }
    devices
}

/// Of the several clocks of a DLA or a PVA, such as `dla0_core` and `dla0_falcon`, finds the one that does the work.
fn main_clock<'a>(clocks: &'a [String], aliases: &[&str]) -> Option<&'a str> {
    let rank = |clock: &str| {
        let suffix = aliases.iter().find_map(|alias| {
            clock.strip_prefix(alias).filter(|suffix| suffix.is_empty() || suffix.starts_with('_'))
        })?;
        Some(if suffix.is_empty() {
            0
        } else if suffix.starts_with("_core") || suffix.starts_with("_vps") {
            1
        } else {
            2
        })
    };
    clocks.iter().filter_map(|clock| Some((rank(clock)?, clock.as_str()))).min().map(|(_, clock)| clock)
}

fn find_load(files: &Files, name: &str, device: Option<&str>) -> Option<Load> {
    let debugfs = |path: String| format!("sys/kernel/debug/{path}");
    let found = match name.trim_end_matches(['0', '1']) {
        "ape" | "se" | "cvnas" => return None,
        "dla" => files.find(&debugfs(format!("nv{name}/firmware/utilization_rate"))).map(Load::Percent),
        "pva" => files.find(&debugfs(format!("{name}/vpu_stats"))).map(|statistics| Load::Pva {
            statistics,
            is_enabled: files.source(debugfs(format!("{name}/stats_enabled"))),
        }),
        _ => {
            let monitors =
                [format!("tegra-host1x/actmon/{name}/module0/usage"), format!("{name}/actmon_avg_norm")].map(debugfs);
            let paths: Vec<_> = monitors.into_iter().chain(device.map(|device| format!("{device}/load"))).collect();
            files.first(&paths).map(Load::Permille)
        }
    };
    found.map_or_else(|gap| (gap.cause == GapCause::NeedsRoot).then_some(Load::Hidden(gap)), Some)
}
