//! Made-up boards with a planted cause, each beside a healthy twin.

mod check;
mod compare;
mod contention;
mod counters;
mod cpu;
mod delays;
mod energy;
mod frames;
mod gpu;
mod heat;
mod incidents;
mod loops;
mod memory;
mod requests;
mod retries;
mod simulated_gpu;

use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{
    Board, Event, Events, Frame, Launch, Log, Metric, Payload, Position, Process, ProcessTable, ProcessesEncoder,
    ReadingsEncoder, TraceMode, Work,
};

use self::simulated_gpu::Gpu;
use super::findings::{Finding, FindingKind, Severity};
use super::{Analysis, Evidence};
use crate::analysis::findings::allocations::ALLOCATION_FAILED;
use crate::analysis::findings::kills::OOM_KILL;
use crate::store::{FrameOptions, Store};

const US: u64 = 1000;
const MS: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
const MIB: f64 = (1 << 20) as f64;

/// What a board sends, written in any order.
struct Script {
    board: Board,
    frames: Vec<Frame>,
    /// The time between two readings. Tables of processes come as often, but at most each second.
    pace_ms: u64,
}

impl Script {
    fn new() -> Self {
        Self { board: Board { soc: Some("tegra234".into()), ..Board::default() }, frames: Vec::new(), pace_ms: 100 }
    }

    /// Adds a metric. `value` gets the time in seconds.
    fn metric(mut self, name: &str, seconds: u64, value: impl Fn(f64) -> f64) -> Self {
        let (metric, mut encoder) = (Metric::new(name, metric::COUNT).scaled(1, 1000), ReadingsEncoder::default());
        for time_ms in (0..=1000 * seconds).step_by(self.pace_ms as usize) {
            encoder.push(time_ms * MS, &metric, Ok((1000.0 * value(time_ms as f64 / 1000.0)) as i64));
            if time_ms % 1000 == 0 {
                let frame = encoder.finish().unwrap().unwrap();
                self.frames.push(frame);
                encoder = ReadingsEncoder::default();
            }
        }
        self
    }

    /// Adds a ledger of 8 GiB, with its bands in MiB. A band that is not named is 0, and `programs` has the rest.
    fn ledger(self, seconds: u64, bands: impl Fn(f64) -> Vec<(Band, f64)>) -> Self {
        let mib = |band: Band, time_s| match band {
            Band::Programs => 8192.0 - bands(time_s).iter().map(|(_, mib)| mib).sum::<f64>(),
            _ => bands(time_s).iter().find(|(named, _)| *named == band).map_or(0.0, |(_, mib)| *mib),
        };
        let available = |time_s| MIB * (mib(Band::Free, time_s) + mib(Band::Cache, time_s));
        let script = self
            .metric(metric::MEMORY_TOTAL, seconds, |_| 8192.0 * MIB)
            .metric(metric::MEMORY_AVAILABLE, seconds, available)
            .metric(metric::MEMORY_USED, seconds, |time_s| 8192.0 * MIB - available(time_s));
        Band::ALL.into_iter().fold(script, |it, band| it.metric(band.metric_name(), seconds, |at| MIB * mib(band, at)))
    }

    /// Adds the tables of processes.
    fn processes(mut self, seconds: u64, table: impl Fn(f64) -> Vec<Process>) -> Self {
        let mut encoder = ProcessesEncoder::default();
        for second in (0..=seconds).step_by((self.pace_ms as usize / 1000).max(1)) {
            let table = ProcessTable { processes: table(second as f64), ..ProcessTable::default() };
            self.frames.push(encoder.encode(second * SECOND, &table).unwrap());
        }
        self
    }

    fn event(mut self, time_s: u64, event: Event) -> Self {
        self.frames.push(Events(vec![event]).to_frame(time_s * SECOND).unwrap());
        self
    }

    fn program(mut self, pid: u32, name: &str, run: impl FnOnce(&mut Gpu)) -> Self {
        let mut gpu = Gpu::new(pid, name);
        run(&mut gpu);
        self.frames.extend(gpu.into_frames().map(|it| it.stamped(Log::Activity, pid, Position::default())));
        self
    }

    fn fill(mut self, mut store: Store) -> Store {
        self.frames.sort_by_key(Frame::time_ns);
        store.ingest(&self.board.to_frame(0).unwrap());
        self.frames.iter().for_each(|frame| store.ingest(frame));
        store
    }

    fn analysis(self) -> Analysis {
        self.analysis_with(FrameOptions::default())
    }

    fn analysis_with(self, options: FrameOptions) -> Analysis {
        Analysis::of(Evidence::of(&self.fill(Store::for_totals(i64::MIN..=i64::MAX).with_frame_options(options))))
    }

    fn findings(self, kind: FindingKind) -> Vec<Finding> {
        self.analysis().findings.into_iter().filter(|finding| finding.kind == kind).collect()
    }

    #[track_caller]
    fn only(self, kind: FindingKind) -> Finding {
        let mut found = self.findings(kind);
        assert_eq!(found.len(), 1, "{found:#?}");
        found.remove(0)
    }

    #[track_caller]
    fn assert_silent(self) {
        assert_eq!(self.analysis().findings, []);
    }
}

/// Makes a board with one traced program.
fn app(run: impl FnOnce(&mut Gpu)) -> Script {
    Script::new().program(7, "app", run)
}

/// Returns the kinds of the warnings and failures.
fn warnings(analysis: &Analysis) -> Vec<&'static str> {
    analysis.findings.iter().filter(|it| it.kind.severity != Severity::Hint).map(|it| it.kind.name).collect()
}

/// Returns each loop's count, its beat in tenths of a hertz, and how many frames it dropped. The longest comes first.
fn loops(analysis: &Analysis) -> Vec<(u64, Option<(u64, u64)>)> {
    let all = analysis.whole.frames.iter().map(|it| it.statistics);
    let mut all: Vec<_> =
        all.map(|it| (it.count, it.beat_hz.map(|hz| (hz * 10.0).round() as u64).zip(it.dropped))).collect();
    all.sort_by_key(|it| std::cmp::Reverse(*it));
    all
}

/// Makes a process whose sizes are given in MiB.
fn process(pid: u32, name: &str, gpu_mib: f64, cpu_mib: f64) -> Process {
    let mut process = Process::new(pid, name);
    (process.usage.gpu_bytes, process.usage.cpu_bytes) = (Some((gpu_mib * MIB) as u64), Some((cpu_mib * MIB) as u64));
    process
}

#[track_caller]
fn figure(finding: &Finding, name: &str) -> f64 {
    finding.figures.iter().find(|(known, _)| *known == name).unwrap().1
}

#[track_caller]
fn assert_near(found: f64, expected: f64, percent: f64) {
    assert!((found - expected).abs() <= expected.abs() * percent / 100.0, "{found} is not {expected}");
}

/// Asserts that each phrase is in the finding's summary, advice or evidence.
#[track_caller]
fn assert_says(finding: &Finding, phrases: &[&str]) {
    let text = format!("{} {} {:?}", finding.summary, finding.advice, finding.evidence);
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no \"{phrase}\" in: {text}"));
}
