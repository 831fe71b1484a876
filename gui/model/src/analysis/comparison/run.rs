//! The figures of one run, each with how much it strayed within that run.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tegralens_protocol::metric;

use crate::analysis::energy::mean_watts;
use crate::analysis::evidence::{Evidence, NameTotals, TracedProgram};
use crate::analysis::summary::{Analysis, ProgramFrames};
use crate::index::{GpuWork, Series};
use crate::store::loops::FrameStatistics;

/// A run is split into this many blocks. The spread of their figures is the run's noise.
const BLOCKS: usize = 10;
const MIN_FRAMES_PER_BLOCK: usize = 3;

/// A value of the whole run, with the second lowest and second highest of its blocks where there are enough of those.
#[derive(Clone, Copy, Debug)]
pub(super) struct Figure {
    pub(super) value: f64,
    pub(super) spread: Option<[f64; 2]>,
}

impl Figure {
    /// Makes a figure without a spread, for a peak or a count.
    pub(super) fn exact(value: f64) -> Self {
        Self { value, spread: Some([value; 2]) }
    }

    /// Makes a figure from the value of the whole run and those of its blocks.
    fn among(value: Option<f64>, blocks: impl Iterator<Item = Option<f64>>) -> Option<Self> {
        let mut blocks: Vec<_> = blocks.flatten().collect();
        blocks.sort_by(f64::total_cmp);
        let value = value?;
        let spread = (blocks.len() >= BLOCKS / 2).then(|| [blocks[1].min(value), blocks[blocks.len() - 2].max(value)]);
        Some(Self { value, spread })
    }
}

pub(super) struct RunFigures<'a> {
    pub(super) evidence: &'a Evidence,
    /// The program with frames, or else the one with the most work.
    pub(super) program: Option<&'a TracedProgram>,
    pub(super) frames: Option<&'a ProgramFrames>,
    blocks: Vec<(RangeInclusive<i64>, FrameStatistics)>,
    /// The span in which the GPU worked, or else all the time.
    span_ns: RangeInclusive<i64>,
}

impl<'a> RunFigures<'a> {
    pub(super) fn of(analysis: &'a Analysis, is_per_frame: bool) -> Self {
        let (evidence, frames) = (&analysis.evidence, analysis.whole.frames.first().filter(|_| is_per_frame));
        let program =
            evidence.programs.iter().find(|program| frames.is_none_or(|frames| frames.program == program.index));
        let all = program
            .filter(|_| is_per_frame)
            .and_then(|it| it.loop_detector.frames())
            .map(|it| it.within(&(i64::MIN..=i64::MAX)));
        let all = all.unwrap_or_default();
        let blocks = all.chunks(all.len().div_ceil(BLOCKS).max(MIN_FRAMES_PER_BLOCK));
        let blocks =
            blocks.filter_map(|block| Some((block[0].0..=block[block.len() - 1].0, FrameStatistics::of(block)?)));
        let working_ns = evidence.programs.iter().filter_map(|program| program.busy.span_ns());
        let span_ns = working_ns.reduce(|all, more| *all.start().min(more.start())..=*all.end().max(more.end()));
        Self {
            evidence,
            program,
            frames,
            blocks: blocks.collect(),
            span_ns: span_ns.unwrap_or(evidence.span_ns.clone()),
        }
    }

    pub(super) fn of_frames(&self, figure: fn(&FrameStatistics) -> Option<f64>) -> Option<Figure> {
        Figure::among(figure(&self.frames?.statistics), self.blocks.iter().map(|(_, block)| figure(block)))
    }

    /// Returns the joules of a frame, or without frames the watts.
    pub(super) fn energy(&self) -> Option<Figure> {
        let power = self.evidence.series(metric::POWER_TOTAL)?;
        let watts =
            |span_ns: &RangeInclusive<i64>| mean_watts(power, span_ns).filter(|_| power.count_within(span_ns) > 1);
        if let Some(frames) = self.frames {
            let blocks = self.blocks.iter().map(|(span_ns, block)| Some(watts(span_ns)? / block.rate_hz?));
            return Figure::among(Some(frames.energy.as_ref()?.total()?.joules), blocks);
        }
        let width_ns = (self.span_ns.end() - self.span_ns.start()) / BLOCKS as i64;
        let starts_ns = (0..BLOCKS as i64).map(|block| self.span_ns.start() + block * width_ns);
        Figure::among(
            mean_watts(power, &self.span_ns),
            starts_ns.map(|start_ns| watts(&(start_ns..=start_ns + width_ns))),
        )
    }

    pub(super) fn peak(&self, series: Option<&Series>) -> Option<Figure> {
        series?.min_mean_max().map(|[.., most]| Figure::exact(most))
    }

    /// Returns the process's peak memory: on the GPU if `side` is 0, and on the CPU if it is 1.
    pub(super) fn process_peak(&self, side: usize) -> Option<Figure> {
        let process = self.evidence.process_of(self.program?)?;
        [process.peak_gpu_bytes, process.peak_cpu_bytes][side].map(|bytes| Figure::exact(bytes as f64))
    }

    pub(super) fn hottest(&self) -> Option<Figure> {
        let peaks = self.evidence.family("temperature.").filter_map(|(_, series)| self.peak(Some(series)));
        peaks.max_by(|one, other| one.value.total_cmp(&other.value))
    }

    /// Returns, by full name, the executions and the nanoseconds in a frame or in a second.
    pub(super) fn kernels(&self) -> BTreeMap<&'a str, (&'a NameTotals, [f64; 2])> {
        let in_frames =
            self.program.filter(|_| self.frames.is_some()).and_then(|program| program.loop_detector.frames());
        let parts =
            in_frames.map_or((self.span_ns.end() - self.span_ns.start()).max(1) as f64 / 1e9, |it| it.count() as f64);
        let mut kernels = BTreeMap::new();
        for (totals, name) in (0_u32..).zip(&self.evidence.names).filter(|(_, name)| name.category.is_on_gpu()) {
            let GpuWork { count, total_ns } = match in_frames {
                // Sampled kernels are in no frame.
                Some(frames) if !frames.work.is_empty() => frames.work.get(&totals).copied().unwrap_or_default(),
                Some(_) if self.program.is_none_or(|program| program.index != name.program) => continue,
                _ => name.work,
            };
            if count > 0 {
                let (_, sums) = kernels.entry(name.label.full.as_str()).or_insert((name, [0.0; 2]));
                *sums = [sums[0] + count as f64 / parts, sums[1] + total_ns as f64 / parts];
            }
        }
        kernels
    }

    /// Returns how the run was made, which tells whether two runs can be compared.
    pub(super) fn circumstances(&self) -> [(&'static str, Option<String>); 5] {
        let board = &self.evidence.board;
        let name = Some(board.name.clone()).filter(|name| !name.is_empty());
        let modes =
            self.program.map(|program| program.modes.iter().map(|mode| mode.name()).collect::<Vec<_>>().join(", "));
        [
            (
                "board",
                [name, board.model.clone()].into_iter().flatten().reduce(|name, model| format!("{name}, {model}")),
            ),
            ("L4T release", board.l4t.clone()),
            ("power mode", board.power_mode.clone()),
            ("tracing mode", modes),
            ("source of frames", self.frames.map(|frames| frames.source.to_owned())),
        ]
    }
}
