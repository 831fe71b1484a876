//! A made-up board with one camera, on which a test lets things go wrong, and a watcher on it.

use std::collections::BTreeMap;

use tegralens_client::incidents::Record;
use tegralens_client::watch::{Capture, Rules, Update, Watcher};
use tegralens_protocol::{
    ActivityEncoder, Board, Event, Events, Frame, Launch, Log, Metric, Operation, Payload, Position, ProbeStatus,
    Process, ProcessTable, ProcessesEncoder, Queue, ReadingsEncoder, Source, TraceMode, Tracing, Work, event, metric,
};

pub(super) const SECOND_NS: u64 = 1_000_000_000;
pub(super) const MIB: u64 = 1 << 20;
const PERIOD_NS: u64 = SECOND_NS / 10;
const TOTAL_BYTES: u64 = 8192 * MIB;
const CAMERA_PID: u32 = 500;

/// The incidents of a watcher, as they last were.
#[derive(Default)]
pub(super) struct Seen {
    pub(super) records: BTreeMap<u64, Record>,
    pub(super) captures: BTreeMap<u64, Capture>,
}

impl Seen {
    pub(super) fn take(&mut self, updates: Vec<Update>) {
        for Update { record, capture } in updates {
            self.captures.extend(capture.map(|capture| (record.number(), capture)));
            self.records.insert(record.number(), record);
        }
    }

    /// Each incident like `slow_frame: ended, 3 times`.
    pub(super) fn list(&self) -> Vec<String> {
        self.records.values().map(|record| format!("{}: {}", record.text("kind"), record.outcome())).collect()
    }
}

pub(super) fn watcher(rules: Rules, earlier: Vec<Record>) -> Watcher {
    Watcher::new(rules, jiff::tz::TimeZone::UTC, earlier)
}

/// The camera makes 10 frames a second, each of three kernels.
pub(super) struct Watched {
    pub(super) watcher: Watcher,
    pub(super) seen: Seen,
    /// All that the board has sent.
    pub(super) frames: Vec<Frame>,
    pub(super) now_s: u64,
    /// How long the next frame stalls between its kernels.
    pub(super) stall_ns: u64,
    pub(super) kernel_ns: u64,
    pub(super) is_frozen: bool,
    /// If this is set, the activity log is held back here, as on a thin link.
    pub(super) held_back: Option<Vec<Frame>>,
    pub(super) camera_bytes: u64,
    pub(super) leak_bytes_per_s: u64,
    next_frame_ns: u64,
    random: fastrand::Rng,
    encoders: (ReadingsEncoder, ProcessesEncoder, ActivityEncoder),
    positions: [Position; 2],
}

fn status(program: &str) -> ProbeStatus {
    ProbeStatus {
        program: program.into(),
        tracing: Tracing { mode: TraceMode::Kernels, nvtx: false },
        ..ProbeStatus::default()
    }
}

impl Watched {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            watcher: watcher(rules, Vec::new()),
            seen: Seen::default(),
            frames: Vec::new(),
            now_s: 100,
            stall_ns: 0,
            kernel_ns: 2_000_000,
            is_frozen: false,
            held_back: None,
            camera_bytes: 300 * MIB,
            leak_bytes_per_s: 0,
            next_frame_ns: 100 * SECOND_NS,
            random: fastrand::Rng::with_seed(1),
            encoders: Default::default(),
            positions: Default::default(),
        }
    }

    /// Sends a wire frame, which is of the activity log if it has a source.
    fn send(&mut self, source: u32, frame: Frame, items: u64) {
        let log = if source == 0 { Log::Readings } else { Log::Activity };
        let position = &mut self.positions[log as usize];
        *position = Position { sequence: position.sequence + 1, tally: position.tally + items };
        let frame = frame.stamped(log, source, *position);
        match self.held_back.as_mut().filter(|_| log == Log::Activity) {
            Some(held_back) => held_back.push(frame),
            None => self.deliver(frame),
        }
    }

    pub(super) fn deliver(&mut self, frame: Frame) {
        self.frames.push(frame.clone());
        self.seen.take(self.watcher.take(frame));
    }

    pub(super) fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.now_s += 1;
            let now_ns = self.now_s * SECOND_NS;
            if self.frames.is_empty() || self.now_s.is_multiple_of(5) {
                let wall_clock_ns = (1_800_000_000 * SECOND_NS + now_ns) as i64;
                let board = Board { name: "made-up".into(), boot_id: "one".into(), wall_clock_ns, ..Board::default() };
                self.send(0, board.to_frame(now_ns).unwrap(), 0);
            }
            self.send_kernels(now_ns);
            self.send_readings(now_ns);
        }
        self
    }

    fn send_kernels(&mut self, now_ns: u64) {
        let encoder = &mut self.encoders.2;
        while self.next_frame_ns + PERIOD_NS + self.stall_ns <= now_ns {
            let mut time_ns = self.next_frame_ns + self.random.u64(..300_000);
            for name in ["prepare", "detect", "decode"].into_iter().filter(|_| !self.is_frozen) {
                time_ns += if name == "decode" { std::mem::take(&mut self.stall_ns) } else { 0 };
                let (work, end_ns) =
                    (Work::Kernel { name: encoder.name(name), launch: Launch::default() }, time_ns + self.kernel_ns);
                encoder.push(&Operation { queue: Queue::default(), graph: 0, work }, time_ns, end_ns, 0);
                time_ns = end_ns + self.random.u64(..50_000);
            }
            self.next_frame_ns = (time_ns / PERIOD_NS + 1) * PERIOD_NS;
        }
        let (operations, batch) = (encoder.pending_operations(), encoder.finish(now_ns).unwrap());
        self.send(1, Source { pid: CAMERA_PID, status: status("camera"), ended: false }.to_frame(now_ns).unwrap(), 0);
        batch.into_iter().for_each(|batch| self.send(1, batch, operations));
    }

    fn send_readings(&mut self, now_ns: u64) {
        self.camera_bytes += self.leak_bytes_per_s;
        let mut camera = Process::new(CAMERA_PID, "camera");
        let camera_bytes = self.camera_bytes + 4096 * self.random.u64(..100);
        camera.usage.cpu_bytes = Some(camera_bytes);
        let table =
            self.encoders.1.encode(now_ns, &ProcessTable { processes: vec![camera], ..ProcessTable::default() });
        self.send(0, table.unwrap(), 0);
        for (name, bytes) in [(metric::MEMORY_TOTAL, TOTAL_BYTES), (metric::MEMORY_USED, 2048 * MIB + camera_bytes)] {
            self.encoders.0.push(now_ns, &Metric::new(name, metric::BYTES), Ok(bytes as i64));
        }
        let readings = self.encoders.0.finish().unwrap().unwrap();
        self.send(0, readings, 2);
    }

    /// Lets one frame stall for two beats, and runs on.
    pub(super) fn stall(&mut self, seconds: u64) -> &mut Self {
        self.stall_ns = 2 * PERIOD_NS;
        self.run(seconds)
    }

    pub(super) fn kill(&mut self, pid: u32, name: &str) -> &mut Self {
        let mut kill = Event::new(event::OOM_KILL, "Out of memory");
        kill.process = Some((pid, name.into()));
        self.send(0, Events(vec![kill]).to_frame(self.now_s * SECOND_NS).unwrap(), 0);
        self
    }

    /// Lets another traced program come and go.
    pub(super) fn pass_a_program(&mut self) -> &mut Self {
        let (id, now_ns) = (1000 + self.now_s as u32, self.now_s * SECOND_NS);
        for ended in [false, true] {
            self.send(id, Source { pid: id, status: status("job"), ended }.to_frame(now_ns).unwrap(), 0);
        }
        self
    }
}
