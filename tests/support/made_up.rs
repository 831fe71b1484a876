//! The wire frames of a made-up board: three traced programs, 100 metrics at 10 Hz that all move, 40 processes, and
//! events.

use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::recording::Writer;
use tegralens_protocol::{
    ActivityEncoder, Board, Event, Events, Frame, Log, Metric, Payload, Position, Process, ProcessTable,
    ProcessesEncoder, ReadingsEncoder, Source, event,
};

use crate::Workload;

/// Between two readings.
pub const TICK_NS: u64 = 100_000_000;
const START_NS: u64 = 86_400_000_000_000;
const METRICS: usize = 100;

/// See the module.
pub struct MadeUpBoard {
    random: fastrand::Rng,
    /// With the middle of their raw values, and how far those stray.
    metrics: Vec<(Metric, i64, i64)>,
    processes: Vec<Process>,
    programs: Vec<(Workload, ActivityEncoder)>,
    encoders: (ReadingsEncoder, ProcessesEncoder),
    positions: [Position; 2],
    kernels_per_second: u64,
    tick: u64,
    /// The pid of the last program.
    last_pid: u32,
}

fn metrics() -> Vec<(Metric, i64, i64)> {
    let percent = |name: String| (Metric::new(name, metric::PERCENT).scaled(1, 10), 500, 450);
    let hertz = |name: String| (Metric::new(name, metric::HERTZ).scaled(76_800_000, 1), 15, 10);
    let bytes = |name: &str| (Metric::new(name, metric::BYTES).scaled(4096, 1), 800_000, 60_000);
    let thousandths = |name: String, unit, middle| (Metric::new(name, unit).scaled(1, 1000), middle, 3000);
    let mut metrics = vec![(Metric::new(metric::MEMORY_TOTAL, metric::BYTES), 32 << 30, 0)];
    metrics
        .extend([metric::GPU_LOAD, metric::CPU_LOAD, metric::EMC_LOAD, metric::FAN_PWM].map(|it| percent(it.into())));
    metrics.extend([metric::GPU_CLOCK, metric::EMC_CLOCK].map(|name| hertz(name.into())));
    metrics.extend([metric::MEMORY_USED, metric::GPU_MEMORY, metric::SWAP_USED, metric::SWAP_TOTAL].map(bytes));
    metrics.extend(Band::ALL.map(|band| bytes(band.metric_name())));
    metrics.extend((0..12).flat_map(|core| [percent(metric::cpu_load(core)), hertz(metric::cpu_clock(core))]));
    metrics.extend((0..8).map(|engine| percent(metric::engine_load(&format!("engine{engine}")))));
    metrics.extend(
        (0..11).map(|zone| {
            thousandths(metric::temperature(&format!("zone{zone}")), metric::CELSIUS, 50_000 + 3000 * zone)
        }),
    );
    metrics.extend(
        ["total", "GPU", "CPU", "SYS", "DDR"].map(|rail| thousandths(metric::power(rail), metric::WATTS, 9000)),
    );
    metrics.extend((metrics.len() + 1..METRICS).map(|index| bytes(&format!("other.{index}"))));
    metrics
}

impl MadeUpBoard {
    /// With so many kernels from all programs together.
    pub fn new(kernels_per_second: u64) -> Self {
        let workload = Workload::default();
        let program =
            |(index, name): (u64, _)| (workload.started(name, START_NS + index * 100_000), ActivityEncoder::default());
        Self {
            random: fastrand::Rng::with_seed(1),
            metrics: metrics(),
            processes: (0..40).map(|index| Process::new(1000 + index, format!("process{index}"))).collect(),
            programs: (0_u64..).zip(["detector", "tracker", "planner"]).map(program).collect(),
            encoders: Default::default(),
            positions: Default::default(),
            kernels_per_second,
            tick: 0,
            last_pid: 1002,
        }
    }

    /// What comes before its first tick.
    pub fn greeting() -> Frame {
        Board { name: "made-up".into(), ..Board::default() }.to_frame(START_NS).unwrap()
    }

    /// Changes how many kernels its programs run together in a second.
    pub fn set_rate(&mut self, kernels_per_second: u64) {
        self.kernels_per_second = kernels_per_second;
    }

    /// Replaces one of its small processes by a new one.
    pub fn replace_a_process(&mut self) {
        let (index, pid) = (self.random.usize(8..self.processes.len()), 2000 + (self.tick / 10) as u32);
        self.processes[index] = Process::new(pid, format!("job{pid}"));
        self.processes[index].usage.cpu_bytes = Some(200 << 20);
    }

    /// Ends its last program and starts that anew with another pid. Returns the wire frame of the end.
    pub fn restart_a_program(&mut self) -> Frame {
        let (source, time_ns) = (self.programs.len() as u32, START_NS + self.tick * TICK_NS);
        let (workload, encoder) = self.programs.last_mut().unwrap();
        let end = Source { pid: self.last_pid, status: workload.status.clone(), ended: true };
        (*encoder, self.last_pid) = (ActivityEncoder::default(), self.last_pid + 1);
        self.positions[Log::Activity as usize].sequence += 1;
        end.to_frame(time_ns).unwrap().stamped(Log::Activity, source, self.positions[Log::Activity as usize])
    }

    /// How many it has run.
    pub fn kernels(&self) -> u64 {
        self.programs.iter().map(|(workload, _)| workload.kernels).sum()
    }

    /// The wire frames of the next tenth of a second.
    pub fn tick(&mut self) -> Vec<Frame> {
        self.tick += 1;
        let time_ns = START_NS + self.tick * TICK_NS + self.random.u64(..200_000);
        let mut frames: Vec<_> = self.readings(time_ns).into_iter().map(|(frame, items)| (0, frame, items)).collect();
        let rate = self.kernels_per_second.div_ceil(self.programs.len() as u64);
        for (source, (workload, encoder)) in (1..).zip(&mut self.programs) {
            for (frame, operations) in workload.run(encoder, rate, time_ns) {
                let pid = if source == 3 { self.last_pid } else { 999 + source };
                let announcement = Source { pid, status: workload.status.clone(), ended: false };
                frames.extend(frame.starts_segment().then(|| (source, announcement.to_frame(time_ns).unwrap(), 0)));
                frames.push((source, frame, operations));
            }
        }
        let stamp = |(source, frame, items): (u32, Frame, u64)| {
            let log = if source == 0 { Log::Readings } else { Log::Activity };
            let position = &mut self.positions[log as usize];
            *position = Position { sequence: position.sequence + 1, tally: position.tally + items };
            frame.stamped(log, source, *position)
        };
        frames.into_iter().map(stamp).collect()
    }

    /// Writes a recording, and gives the number of kernels.
    pub fn record(mut self, path: &std::path::Path, seconds: u64) -> u64 {
        let mut writer = Writer::new(std::io::BufWriter::new(std::fs::File::create(path).unwrap())).unwrap();
        writer.write(&Self::greeting()).unwrap();
        for _ in 0..seconds {
            (0..1_000_000_000 / TICK_NS).flat_map(|_| self.tick()).for_each(|frame| writer.write(&frame).unwrap());
            writer.flush().unwrap();
        }
        writer.finish().unwrap().into_inner().unwrap();
        self.kernels()
    }

    fn readings(&mut self, time_ns: u64) -> Vec<(Frame, u64)> {
        let ((readings, tables), random) = (&mut self.encoders, &mut self.random);
        for (metric, middle, stray) in &self.metrics {
            readings.push(time_ns, metric, Ok(middle + random.i64(-stray..=*stray)));
        }
        readings.push(time_ns, &Metric::new(metric::THROTTLE_ACTIVE, metric::COUNT), Ok((self.tick % 900 < 40).into()));
        let mut frames = vec![(readings.finish().unwrap().unwrap(), METRICS as u64)];
        if self.tick % 10 == 1 {
            for (index, process) in
                self.processes.iter_mut().enumerate().filter(|(index, _)| self.tick == 1 || *index < 8)
            {
                process.usage.cpu_bytes = Some(4096 * (5000 * index as u64 + random.u64(..500)));
                process.usage.gpu_bytes = Some(if index < 6 { 4096 * random.u64(90_000..110_000) } else { 0 });
                process.usage.cpu_load_permille = Some(10 * random.u32(..100));
            }
            let table = ProcessTable { processes: self.processes.clone(), ..ProcessTable::default() };
            frames.push((tables.encode(time_ns, &table).unwrap(), 0));
        }
        if self.tick % 900 == 1 {
            frames.push((Events(vec![Event::new(event::THERMAL_THROTTLE, "made up")]).to_frame(time_ns).unwrap(), 0));
        }
        frames
    }
}
