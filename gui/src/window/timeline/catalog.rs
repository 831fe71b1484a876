//! Which tracks there are, what each draws, and which of them a view starts with.

use tegralens_model::index::Series;
use tegralens_model::store::{Counters, Program};
use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{Log, Process};

use super::frame_times::FrameTimes;
use super::gpu_time::GpuTime;
use super::plot::{BUCKET_POINTS, Curve, CurveStyle, Plot, Values};
use super::stack::{GpuMemory, Ledger};
use super::tokens::TokenRate;
use super::track::Track;
use crate::commands::window_arguments::Page;
use crate::window::drawing::widgets;
use crate::window::scene::axis::Axis;
use crate::window::scene::{Scene, family, newest_programs};

pub(crate) const LANES: &str = "lanes";
const FRAMES: &str = "frames";
const TOKENS: &str = "tokens";
const GPU_TIME: &str = "gpu_time";
const COUNTERS: &str = "counters";

/// This prefix and a metric's name are the key of a track of that metric alone.
pub(crate) const METRIC_PREFIX: &str = "metric:";

/// Each track's key, which `window.json` stores, and its title.
pub(crate) const TRACKS: [(&str, &str); 21] = [
    ("gpu", "GPU"),
    ("gpu_busy", "GPU busy"),
    (GPU_TIME, "GPU time by process"),
    (TOKENS, "Tokens per second"),
    (FRAMES, "Frame time"),
    (LANES, "Kernels, copies and ranges"),
    (COUNTERS, "Hardware counters"),
    ("memory", "Memory"),
    ("ledger", "All RAM"),
    ("gpu_memory", "GPU memory by process"),
    ("cpu_memory", "CPU memory by process"),
    ("cuda_memory", "Allocated memory"),
    ("swap", "Swap"),
    ("cpu", "CPU"),
    ("power", "Power"),
    ("temperature", "Temperature"),
    ("load", "Load"),
    ("clocks", "Clocks"),
    ("engines", "Engines"),
    ("fan", "Fan"),
    ("io", "Disk and network"),
];

/// Many sources lack these tracks, and their absence needs no row to explain it.
const OPTIONAL: [&str; 8] = ["cpu_memory", "cuda_memory", "swap", "load", "clocks", "engines", "fan", "io"];

/// More programs would leave the lanes no room.
const PROGRAMS_PLOTTED: usize = 3;

/// The table has the smaller processes.
const HOLDERS_PLOTTED: usize = 5;

/// More curves would make a legend taller than the window. The table has them all.
const MAX_CURVES: usize = 16;

pub(crate) fn default_keys(page: Page) -> Vec<String> {
    let keys: &[&str] = match page {
        Page::Overview => &["gpu", "memory", TOKENS, FRAMES, LANES, GPU_TIME, COUNTERS, "power", "cpu"],
        Page::Memory => &["ledger", "cpu_memory", "gpu_memory", "cuda_memory", "swap"],
        Page::Kernels => &[TOKENS, "gpu_busy", FRAMES, LANES, GPU_TIME, COUNTERS, "cuda_memory"],
        Page::Power => &["power", "temperature", "load", "clocks", "engines", "fan", "io"],
        Page::Findings | Page::Compare => &[],
    };
    keys.iter().map(|&key| key.to_owned()).collect()
}

pub(crate) fn title(key: &str) -> &str {
    TRACKS.iter().find(|(known, _)| *known == key).map_or(key.trim_start_matches(METRIC_PREFIX), |(_, title)| title)
}

/// The log whose holes are drawn over a track.
pub(super) fn log(key: &str) -> Log {
    if ["gpu_busy", TOKENS, FRAMES, COUNTERS, "cuda_memory"].contains(&key) { Log::Activity } else { Log::Readings }
}

/// Makes the tracks with a key: one for each loop's frames and each language model, none for the lanes or for want of data, and else one.
pub(super) fn tracks<'a>(key: &str, scene: &Scene<'a>, axis: &Axis) -> Vec<Box<dyn Track + 'a>> {
    match key {
        FRAMES => {
            FrameTimes::of_loops(scene, axis).into_iter().map(|track| Box::new(track) as Box<dyn Track>).collect()
        }
        TOKENS => TokenRate::of_programs(scene).map(|track| Box::new(track) as Box<dyn Track>).collect(),
        _ => track(key, scene, axis).into_iter().collect(),
    }
}

fn track<'a>(key: &str, scene: &Scene<'a>, axis: &Axis) -> Option<Box<dyn Track + 'a>> {
    let track: Box<dyn Track> = match key {
        // A tegrastats log knows only how much is used.
        "ledger" if scene.store.series(Band::Free.metric_name()).is_none() => {
            Box::new(Plot::new(curves("memory", scene, axis)?))
        }
        "ledger" => Box::new(Ledger::new(scene)),
        GPU_TIME => Box::new(GpuTime::new(scene)?),
        "gpu_memory" => Box::new(GpuMemory::new(scene)),
        _ => Box::new(Plot::new(curves(key, scene, axis)?)),
    };
    Some(track).filter(|track| track.absence().is_none() || !OPTIONAL.contains(&key))
}

fn curves<'a>(key: &str, scene: &Scene<'a>, axis: &Axis) -> Option<Vec<Option<Curve<'a>>>> {
    use CurveStyle::{Area, Dashed, Faint, Figure, Line};

    let (store, palette) = (scene.store, scene.palette);
    let curve = |label, name: &str, color, style| Curve::of(store, label, name, color, style);
    let lines = |prefix, suffix| {
        family(store, prefix, suffix).take(MAX_CURVES).enumerate().map(move |(index, (part, series))| {
            let label = if prefix == "engine." { part.to_uppercase() } else { part.to_owned() };
            Some(Curve::new(label, series, palette.curve(index), Line))
        })
    };
    let has_swap = store.series(metric::SWAP_TOTAL).and_then(Series::min_mean_max).is_some_and(|[.., max]| max > 0.0);
    Some(match key {
        "gpu" => vec![
            curve("Load", metric::GPU_LOAD, palette.gpu, Area),
            curve("Clock", metric::GPU_CLOCK, palette.gpu, Figure),
        ],
        "gpu_busy" => {
            [curve("The whole GPU", metric::GPU_LOAD, palette.gpu, Area)].into_iter().chain(busy(scene, axis)).collect()
        }
        "memory" => vec![
            curve("Used", metric::MEMORY_USED, palette.memory, Area),
            curve("GPU", metric::GPU_MEMORY, palette.gpu, Line),
            curve("Swap", metric::SWAP_USED, palette.swap, Line).filter(|_| has_swap),
        ],
        "cpu_memory" => {
            let mut holders = store.processes().cpu_holders(&axis.range_ns(), HOLDERS_PLOTTED);
            // An order by size would swap the colours whenever two sizes cross.
            holders.sort_by_key(|holder| holder.last.pid);
            let label = |process: &Process| format!("{} ({})", process.name, process.pid);
            let numbered = holders.into_iter().enumerate();
            numbered
                .map(|(index, it)| Some(Curve::new(label(&it.last), it.cpu_bytes(), palette.curve(index + 1), Line)))
                .collect()
        }
        "cuda_memory" => cuda_memory(scene),
        COUNTERS => counters(scene, axis)?,
        "swap" if has_swap => vec![
            curve("Used", metric::SWAP_USED, palette.swap, Area),
            curve("RAM for zram", Band::Zram.metric_name(), palette.memory, Line),
            match store.series(metric::MEMORY_PRESSURE).is_some_and(|pressure| pressure.count() > 0) {
                true => curve("Memory pressure", metric::MEMORY_PRESSURE, palette.text, Figure),
                false => curve("Stalls for memory", metric::MEMORY_RECLAIM_STALLS, palette.text, Figure),
            },
            curve("Written to swap", metric::SWAP_OUT, palette.text, Figure),
        ],
        "cpu" => {
            let cores =
                family(store, "cpu.", ".load").map(|(_, series)| Some(Curve::new("", series, palette.cpu, Faint)));
            [curve("All cores", metric::CPU_LOAD, palette.cpu, Area)]
                .into_iter()
                .chain(cores.take(MAX_CURVES))
                .collect()
        }
        "power" => {
            [curve("Total", metric::POWER_TOTAL, palette.text, Area)].into_iter().chain(lines("power.", "")).collect()
        }
        "temperature" => {
            let limits = family(store, "throttle_point.", "").filter_map(|(_, it)| Some((it.min_mean_max()?[0], it)));
            let lowest = limits.min_by(|one, other| one.0.total_cmp(&other.0));
            let limit = lowest.map(|(_, series)| Curve::new("Throttle point", series, palette.error, Dashed));
            lines("temperature.", "").chain([limit]).collect()
        }
        "load" => vec![
            curve("GPU", metric::GPU_LOAD, palette.gpu, Line),
            curve("CPU", metric::CPU_LOAD, palette.cpu, Line),
            curve("Memory bus (EMC)", metric::EMC_LOAD, palette.memory, Line),
            curve("Memory bus, estimated", metric::EMC_LOAD_ESTIMATE, palette.memory, Line),
        ],
        "clocks" => vec![
            curve("GPU", metric::GPU_CLOCK, palette.gpu, Line),
            curve("CPU core 0", &metric::cpu_clock(0), palette.cpu, Line),
            curve("Memory (EMC)", metric::EMC_CLOCK, palette.memory, Line),
        ],
        "engines" => lines("engine.", ".load").collect(),
        "fan" => vec![
            curve("Drive (PWM)", metric::FAN_PWM, palette.memory, Area),
            curve("Speed", metric::FAN_RPM, palette.memory, Figure),
        ],
        "io" => vec![
            curve("Disk reads", metric::DISK_READ, palette.curve(0), Line),
            curve("Disk writes", metric::DISK_WRITE, palette.curve(1), Line),
            curve("Received", metric::NETWORK_RECEIVE, palette.curve(2), Line),
            curve("Sent", metric::NETWORK_SEND, palette.curve(3), Line),
        ],
        _ => {
            let name = key.strip_prefix(METRIC_PREFIX)?;
            let sampled = store.activity().counters().all().iter().find(|series| series.name == name);
            vec![sampled.or(store.series(name)).map(|series| Curve::new("Value", series, palette.accent, Area))]
        }
    })
}

/// Plots each sample, or else the means that a black box has kept. Returns `None` where the agent was not asked for
/// counters.
fn counters<'a>(scene: &Scene<'a>, axis: &Axis) -> Option<Vec<Option<Curve<'a>>>> {
    let samples = scene.store.activity().counters();
    let mut all: Vec<_> = samples.all().iter().collect();
    let mut is_dense = axis.ns_in(BUCKET_POINTS) > 2 * samples.period_ns();
    if all.is_empty() || scene.store.activity().has_digests() {
        all = family(scene.store, metric::COUNTER_PREFIX, "").map(|(_, series)| series).collect();
        is_dense = false;
    }
    let Some(&first) = all.first() else {
        return Some(vec![Some(Curve::of(
            scene.store,
            "",
            metric::COUNTERS_RATE,
            scene.palette.gpu,
            CurveStyle::Figure,
        )?)]);
    };
    let curve = |(index, series): (usize, &'a Series)| {
        let style = match series.name.strip_prefix(metric::COUNTER_PREFIX) {
            _ if series.unit != first.unit => CurveStyle::Figure,
            // As a line, it would hide behind that of the SMs whenever it matters.
            Some("tensor_active") => CurveStyle::Area,
            _ => CurveStyle::Line,
        };
        let values = if is_dense { Values::Means(series) } else { Values::Stored(series) };
        Some(Curve {
            label: Counters::title(&series.name).to_owned(),
            values,
            color: scene.palette.curve(index),
            style,
        })
    };
    Some(all.into_iter().take(MAX_CURVES).enumerate().map(curve).collect())
}

/// The programs that pass the filter.
fn programs<'a>(scene: &Scene<'a>) -> impl Iterator<Item = &'a Program> + use<'a> {
    let only = scene.focus.filter.program;
    newest_programs(scene.store).filter(move |(index, _)| only.is_none_or(|only| only == *index)).map(|(_, it)| it)
}

fn busy<'a>(scene: &Scene<'a>, axis: &Axis) -> Vec<Option<Curve<'a>>> {
    let working = programs(scene).filter(|program| program.busy.span_ns().is_some()).take(PROGRAMS_PLOTTED);
    let holes = scene.store.holes(Log::Activity, &(i64::MIN..=i64::MAX));
    let curve = |(index, program): (usize, &Program)| {
        Some(Curve {
            label: widgets::marked(program.is_sampled, &program.label()),
            values: Values::Derived(Box::new(program.busy_curve(axis.past_ns(), axis.ns_in(BUCKET_POINTS), holes))),
            color: scene.palette.curve(index + 1),
            style: CurveStyle::Line,
        })
    };
    working.enumerate().map(curve).collect()
}

/// Plots the memory by kind for one program, and else by program.
fn cuda_memory<'a>(scene: &Scene<'a>) -> Vec<Option<Curve<'a>>> {
    let palette = scene.palette;
    let holders = programs(scene).filter_map(|program| Some((program.label(), program.memory.as_deref()?)));
    match &holders.take(2 * PROGRAMS_PLOTTED).collect::<Vec<_>>()[..] {
        [(label, memory)] => {
            let kinds = memory.kinds.iter().enumerate();
            let kinds =
                kinds.map(|(index, series)| Curve::new(&series.name, series, palette.curve(index), CurveStyle::Line));
            [Curve::new(label, &memory.total, palette.text, CurveStyle::Area)]
                .into_iter()
                .chain(kinds)
                .map(Some)
                .collect()
        }
        holders => (1..)
            .zip(holders)
            .map(|(index, (label, memory))| {
                Some(Curve::new(label, &memory.total, palette.curve(index), CurveStyle::Line))
            })
            .collect(),
    }
}
