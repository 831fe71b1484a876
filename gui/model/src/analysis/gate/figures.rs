//! The figures of one run, each with how much it strayed within that run.

use std::ops::RangeInclusive;

use tegralens_common::text::{JOULES, NANOSECONDS, quantity};
use tegralens_protocol::metric::{self, BYTES, CELSIUS, COUNT, HERTZ, WATTS};

use super::noise::{self, BLOCKS};
use crate::analysis::energy::mean_watts;
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::{DelayKind, FrameStatistics, Loop};
use crate::analysis::summary::LoopMeasures;
use crate::index::Series;
use crate::store::loops::FrameRecord;

/// With fewer frames after its start-up, a loop is too short to be judged.
pub(super) const MIN_FRAMES: usize = 2 * BLOCKS;

/// The first frames after the start-up may still find the clocks low, which says nothing of a run's tail.
const COLD_FRAMES: usize = 3;

/// How a figure can fail a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It cannot.
    Shown,
    /// It fails if it is worse, and the gate cannot pass if its noise could hide that.
    Gated,
    /// It fails if it is worse. It rests on a few frames, so it is often too noisy to show that it is not.
    Tail,
}

/// Something that is measured of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Figure {
    /// Its name in JSON and on the command line.
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) unit: &'static str,
    pub(super) role: Role,
    /// The least noise, in the figure's unit and in percent.
    pub(super) least_noise: (f64, f64),
}

/// Two equal runs differ by more than either does within itself, since each process gets other cores and pages.
const fn figure(name: &'static str, title: &'static str, unit: &'static str, role: Role) -> Figure {
    Figure { name, title, unit, role, least_noise: (0.0, 1.0) }
}

const MIB: f64 = (1 << 20) as f64;

pub(super) const FRAMES: Figure = figure("frames", "Frames", COUNT, Role::Shown);
const FRAME_RATE: Figure = figure("frame_rate", "Frame rate", HERTZ, Role::Gated);
const TIME_P50: Figure = figure("frame_time_p50", "Frame time, p50", NANOSECONDS, Role::Gated);
const TIME_P99: Figure = figure("frame_time_p99", "Frame time, p99", NANOSECONDS, Role::Tail);
const TIME_WORST: Figure = figure("frame_time_worst", "Frame time, worst", NANOSECONDS, Role::Shown);
const INTERVAL_P99: Figure = figure("frame_interval_p99", "Between frames, p99", NANOSECONDS, Role::Tail);
pub(super) const DROPPED: Figure = figure("dropped_frames", "Dropped frames", COUNT, Role::Tail);
pub(super) const SLOW: Figure = figure("slow_frames", "Slow frames", COUNT, Role::Tail);
pub(super) const FREEZES: Figure = figure("freezes", "Freezes", COUNT, Role::Tail);
pub(super) const GPU_TIME: Figure =
    Figure { least_noise: (0.0, 2.0), ..figure("gpu_time", "GPU time per frame", NANOSECONDS, Role::Gated) };
const ENERGY: Figure = figure("energy", "Energy per frame", JOULES, Role::Gated);
/// More time in a second may be more work done.
pub(super) const GPU_TIME_A_SECOND: Figure = Figure { title: "GPU time per second", role: Role::Shown, ..GPU_TIME };
pub(super) const SAME_LAUNCHES: Figure =
    Figure { name: "same_launches_time", title: "Time of the same kernels", ..GPU_TIME };
pub(super) const REQUESTS: Figure = figure("requests", "Requests", COUNT, Role::Shown);
pub(super) const TOKENS: Figure = figure("tokens", "Tokens", COUNT, Role::Shown);
pub(super) const TOKEN_RATE: Figure = figure("tokens_per_s", "Tokens per second", HERTZ, Role::Gated);
pub(super) const STEP_RATE: Figure = figure("steps_per_s", "Steps per second", HERTZ, Role::Gated);
pub(super) const FIRST_TOKEN_P50: Figure =
    Figure { least_noise: (0.0, 10.0), ..figure("first_token_p50", "First token, p50", NANOSECONDS, Role::Tail) };
pub(super) const FIRST_TOKEN_WORST: Figure =
    figure("first_token_worst", "First token, worst", NANOSECONDS, Role::Shown);
pub(super) const TOKEN_INTERVAL_P50: Figure =
    figure("token_interval_p50", "Between tokens, p50", NANOSECONDS, Role::Gated);
pub(super) const TOKEN_INTERVAL_P99: Figure =
    figure("token_interval_p99", "Between tokens, p99", NANOSECONDS, Role::Tail);
pub(super) const TOKEN_GPU_TIME: Figure = Figure { name: "token_gpu_time", title: "GPU time per token", ..GPU_TIME };
pub(super) const TOKEN_ENERGY: Figure =
    Figure { least_noise: (0.0, 3.0), ..figure("energy_per_token", "Energy per token", JOULES, Role::Gated) };
/// Allocators and drivers round to blocks of some MiB.
const CUDA_MEMORY: Figure = Figure {
    least_noise: (16.0 * MIB, 1.0),
    ..figure("peak_cuda_memory", "Peak CUDA allocations", BYTES, Role::Gated)
};
const GPU_MEMORY: Figure = Figure { name: "peak_gpu_memory", title: "Peak GPU memory", ..CUDA_MEMORY };
/// Processes are read once a second, which may miss a peak while a model loads.
const CPU_MEMORY: Figure =
    Figure { name: "peak_cpu_memory", title: "Peak CPU memory", role: Role::Shown, ..CUDA_MEMORY };
/// Caches and other programs move the whole board's figure.
pub(super) const BOARD_MEMORY: Figure =
    Figure { least_noise: (128.0 * MIB, 1.0), ..figure("peak_board_memory", "Peak RAM in use", BYTES, Role::Gated) };
pub(super) const POWER: Figure = figure("power", "Mean power", WATTS, Role::Gated);
const TEMPERATURE: Figure =
    Figure { least_noise: (2.0, 1.0), ..figure("peak_temperature", "Peak temperature", CELSIUS, Role::Shown) };

/// One figure of each name.
pub(super) const ALL: [Figure; 28] = [
    FRAMES,
    FRAME_RATE,
    TIME_P50,
    TIME_P99,
    TIME_WORST,
    INTERVAL_P99,
    DROPPED,
    SLOW,
    FREEZES,
    GPU_TIME,
    ENERGY,
    REQUESTS,
    TOKENS,
    TOKEN_RATE,
    STEP_RATE,
    FIRST_TOKEN_P50,
    FIRST_TOKEN_WORST,
    TOKEN_INTERVAL_P50,
    TOKEN_INTERVAL_P99,
    TOKEN_GPU_TIME,
    TOKEN_ENERGY,
    SAME_LAUNCHES,
    CUDA_MEMORY,
    GPU_MEMORY,
    CPU_MEMORY,
    BOARD_MEMORY,
    POWER,
    TEMPERATURE,
];

/// Writes a value of a figure.
pub(super) fn text(value: f64, unit: &str) -> String {
    match unit {
        HERTZ => format!("{value:.1} /s"),
        COUNT if value.fract() != 0.0 => format!("{value:.1}"),
        _ => quantity(value, unit),
    }
}

/// A figure's value in one run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) figure: Figure,
    pub(super) value: f64,
    /// By how much an equal run may differ, as far as this one tells. It is `None` if the run is too short for that.
    pub(super) noise: Option<f64>,
    /// How much of the value may be due to a few unlucky frames.
    pub(super) chance_excess: f64,
    /// For a count of what happens now and then, the number of frames that it is out of.
    pub(super) out_of: Option<f64>,
}

impl Figure {
    pub(super) fn read(self, value: Option<f64>, noise: Option<f64>) -> Option<Reading> {
        Some(Reading { figure: self, value: value?, noise, chance_excess: 0.0, out_of: None })
    }

    /// Sampled totals are estimates, good to about a fifth.
    pub(super) fn of(self, program: &TracedProgram) -> Self {
        if program.is_sampled { Self { least_noise: (0.0, 20.0), ..self } } else { self }
    }
}

/// The frames of a tenth of a run.
struct Block {
    span_ns: RangeInclusive<i64>,
    statistics: FrameStatistics,
    busy_ns: f64,
}

fn mean_busy_ns(frames: &[FrameRecord]) -> f64 {
    frames.iter().map(|frame| f64::from(frame.busy_ns)).sum::<f64>() / frames.len() as f64
}

fn blocks(evidence: &Evidence, of: &Loop) -> Vec<Block> {
    let count = Some(of.steady().len()).filter(|count| *count >= MIN_FRAMES);
    let block = |count: usize, index: usize| {
        // A block has the first frame of the next too, so that each interval is in one.
        let indexes = of.startup + count * index / BLOCKS..of.startup + (count * (index + 1) / BLOCKS + 1).min(count);
        let frames = &of.frames[indexes.clone()];
        let span_ns = frames[0].start_ns..=frames[frames.len() - 1].start_ns;
        let statistics = of.statistics_of(indexes, i64::MAX, evidence.deadline_ns)?;
        Some(Block { span_ns, statistics, busy_ns: mean_busy_ns(frames) })
    };
    (0..BLOCKS).filter_map(|index| block(count?, index)).collect()
}

fn watts(evidence: &Evidence, span_ns: &RangeInclusive<i64>) -> Option<f64> {
    mean_watts(evidence.series(metric::POWER_TOTAL)?, span_ns)
}

pub(super) fn of_loop(evidence: &Evidence, measures: &LoopMeasures) -> Vec<Reading> {
    let (of, whole) = (&*measures.of, measures.statistics);
    let (program, blocks) = (evidence.program_of(of), blocks(evidence, of));
    let among_blocks = |figure: Figure, value: Option<f64>, of_block: &dyn Fn(&Block) -> Option<f64>| {
        figure
            .read(value, value.and_then(|value| noise::of_blocks(value, blocks.iter().filter_map(of_block).collect())))
    };
    let tail = |figure: Figure, value: Option<i64>, all_ns: Vec<i64>| {
        let paced = among_blocks(figure, value.map(|it| it as f64), &|it| Some(it.statistics.p50_ns as f64))?;
        let Some(pace_noise) = paced.noise else { return Some(paced) };
        let (chance_excess, tail_noise) = noise::of_tail(all_ns[COLD_FRAMES..].to_vec());
        Some(Reading { chance_excess, noise: Some(pace_noise + tail_noise), ..paced })
    };
    let counted = |figure: Figure, count: Option<u64>, noise: f64| {
        let out_of = Some((whole.count + whole.dropped.unwrap_or(0)) as f64);
        Some(Reading { out_of, ..figure.read(count.map(|count| count as f64), Some(noise))? })
    };
    // Requests set a server's pace.
    let of_pace = |figure: Figure| if of.serves_requests { Figure { role: Role::Shown, ..figure } } else { figure };
    let intervals_ns = of.steady().windows(2).map(|pair| pair[1].start_ns - pair[0].start_ns);
    let slow = of.delays.iter().filter(|delay| delay.kind == DelayKind::Slow);

    // Sampled kernels are in no frame.
    let sampled_ns = || program.busy.total_ns() as f64 / of.frame_count() as f64;
    let judged = evidence.judged_ns.as_ref().map_or(of.steady(), |judged_ns| &of.frames[of.indexes_within(judged_ns)]);
    let busy_ns = Some(if program.is_sampled { sampled_ns() } else { mean_busy_ns(judged) }).filter(|it| *it > 0.0);
    let joules = measures.energy.as_ref().and_then(|energy| Some(energy.total()?.joules));
    let power_readings = evidence.series(metric::POWER_TOTAL).map_or(0, |power| power.count_within(&of.span_ns()));
    let energy = if power_readings as usize >= BLOCKS { ENERGY } else { Figure { role: Role::Shown, ..ENERGY } };
    let rate = among_blocks(of_pace(FRAME_RATE), whole.rate_hz, &|block| Some(1.0 / block.statistics.rate_hz?));
    let blocks_watts: Vec<_> = blocks.iter().filter_map(|block| watts(evidence, &block.span_ns)).collect();
    let energy_noise = joules
        .zip(rate)
        .and_then(|(joules, rate)| Some(noise::of_power(joules, &blocks_watts)? + joules * rate.noise? / rate.value));
    let readings = [
        FRAMES.read(Some(whole.count as f64), None),
        rate,
        among_blocks(TIME_P50, Some(whole.p50_ns as f64), &|block| Some(block.statistics.p50_ns as f64)),
        tail(TIME_P99, Some(whole.p99_ns), of.steady().iter().map(FrameRecord::time_ns).collect()),
        TIME_WORST.read(Some(whole.worst_ns as f64), None),
        tail(of_pace(INTERVAL_P99), whole.interval_p99_ns, intervals_ns.collect()),
        counted(DROPPED, whole.dropped, noise::of_count(of.delays.iter().map(|delay| delay.dropped))),
        counted(SLOW, Some(whole.slow_count), noise::of_count(slow.map(|_| 1))),
        counted(FREEZES, Some(whole.freezes), 0.0),
        among_blocks(GPU_TIME.of(program), busy_ns, &|block| {
            Some(if program.is_sampled { 1.0 } else { block.busy_ns })
        }),
        of_pace(energy).read(joules, energy_noise),
    ];
    // A language model's frames mix prefills with decoding, so it is judged by the figures of its tokens.
    let judged = |reading: Reading| match of.generates_tokens && reading.figure != FREEZES {
        true => Reading { figure: Figure { role: Role::Shown, ..reading.figure }, ..reading },
        false => reading,
    };
    readings.into_iter().flatten().map(judged).collect()
}

fn peak(evidence: &Evidence, series: Option<&Series>) -> Option<f64> {
    let series = series?;
    let within = |judged_ns| series.min_mean_max_within(judged_ns);
    evidence.judged_ns.as_ref().map_or_else(|| series.min_mean_max(), within).map(|[.., most]| most)
}

pub(super) fn of_memory(evidence: &Evidence, program: &TracedProgram) -> Vec<Reading> {
    let process = evidence.process_of(program);
    let of_process = |side: usize| match evidence.judged_ns {
        Some(_) => peak(evidence, Some(&process?.sizes[side])),
        // These have what the process held between two tables too.
        None => [process?.peak_gpu_bytes, process?.peak_cpu_bytes][side].map(|bytes| bytes as f64),
    };
    let peaks = [
        (CUDA_MEMORY, peak(evidence, program.memory.as_ref().map(|memory| &memory.total))),
        (GPU_MEMORY, of_process(0)),
        (CPU_MEMORY, of_process(1)),
    ];
    peaks.into_iter().filter_map(|(figure, bytes)| figure.read(bytes, Some(0.0))).collect()
}

/// Returns the span in which the GPU worked, or else all the time.
pub(super) fn working_ns(evidence: &Evidence) -> RangeInclusive<i64> {
    let spans_ns = evidence.programs.iter().filter_map(|program| program.busy.span_ns());
    let all_ns = spans_ns.reduce(|all, more| *all.start().min(more.start())..=*all.end().max(more.end()));
    all_ns.unwrap_or(evidence.span_ns.clone())
}

pub(super) fn of_board(evidence: &Evidence) -> Vec<Reading> {
    let span_ns = evidence.judged_ns.clone().unwrap_or_else(|| working_ns(evidence));
    let width_ns = (span_ns.end() - span_ns.start()) / BLOCKS as i64;
    let starts_ns = (0..BLOCKS as i64).map(|block| span_ns.start() + block * width_ns);
    let has_readings =
        evidence.series(metric::POWER_TOTAL).is_some_and(|it| it.count_within(&span_ns) as usize >= BLOCKS);
    let blocks =
        starts_ns.filter(|_| has_readings).filter_map(|start_ns| watts(evidence, &(start_ns..=start_ns + width_ns)));
    let mean_watts = watts(evidence, &span_ns);
    let hottest =
        evidence.family("temperature.").filter_map(|(_, series)| peak(evidence, Some(series))).reduce(f64::max);
    let readings = [
        BOARD_MEMORY.read(peak(evidence, evidence.series(metric::MEMORY_USED)), Some(0.0)),
        POWER.read(mean_watts, mean_watts.and_then(|watts| noise::of_power(watts, &blocks.collect::<Vec<_>>()))),
        TEMPERATURE.read(hottest, Some(0.0)),
    ];
    readings.into_iter().flatten().collect()
}
