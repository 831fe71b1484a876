//! A made-up program's work on the GPU.

use tegralens_protocol::{ActivityEncoder, NameId, Operation, ProbeStatus, Queue, RangeLabel, Source};

use super::*;

/// A program's threads and streams, with a clock that their work moves on.
pub(super) struct Gpu {
    pub(super) source: Source,
    pub(super) now_ns: u64,
    /// The stream of what comes next, and the thread of its ranges.
    pub(super) stream: u32,
    /// A thread in place of the stream's own. What it launches has a label that names it.
    pub(super) thread: Option<u32>,
    pub(super) graph: u32,
    pub(super) launches: u32,
    pub(super) random: fastrand::Rng,
    /// How many operations a wire frame holds.
    pub(super) batch_operations: usize,
    /// The wire frames that follow its operations.
    pub(super) last_frames: Vec<Frame>,
    names: Vec<String>,
    /// Each operation with its start, its end, its correlation id and the thread of its label.
    done: Vec<(Operation, u64, u64, u32, Option<u32>)>,
}

impl Gpu {
    pub(super) fn new(pid: u32, name: &str) -> Self {
        let mut source =
            Source { pid, status: ProbeStatus { program: name.into(), ..Default::default() }, ended: false };
        source.status.tracing.mode = TraceMode::Kernels;
        let (random, names, done) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
        Self {
            source,
            now_ns: 0,
            stream: 0,
            thread: None,
            graph: 0,
            launches: 0,
            random,
            batch_operations: 1000,
            last_frames: Vec::new(),
            names,
            done,
        }
    }

    /// Encodes the operations in the order in which they end, as a probe would get them.
    pub(super) fn into_frames(mut self) -> impl Iterator<Item = Frame> {
        let (mut encoder, mut frames) = (ActivityEncoder::default(), Vec::new());
        self.done.sort_by_key(|(_, _, end_ns, ..)| *end_ns);
        for batch in self.done.chunks(self.batch_operations) {
            for &(mut operation, start_ns, end_ns, correlation, thread) in batch {
                if let Work::Kernel { name, .. } | Work::Range { name, .. } = &mut operation.work {
                    *name = encoder.name(&self.names[name.0 as usize]);
                }
                let label =
                    thread.map(|thread| RangeLabel { ranges: ["work".into()].into(), thread, ..Default::default() });
                // A time of 0 would mean that there is none.
                encoder.push_labelled(&operation, label.as_ref(), start_ns + 1, end_ns + 1, correlation);
            }
            let now_ns = batch[batch.len() - 1].2;
            let labels = encoder.finish_labels(now_ns).unwrap();
            let frame = encoder.finish(now_ns).unwrap().unwrap();
            frames.extend(frame.starts_segment().then(|| self.source.to_frame(now_ns).unwrap()));
            frames.extend(labels.into_iter().chain([frame]));
        }
        frames.into_iter().chain(self.last_frames)
    }

    pub(super) fn exit(&mut self) {
        self.last_frames.push(Source { ended: true, ..self.source.clone() }.to_frame(self.now_ns + 2).unwrap());
    }

    pub(super) fn name(&mut self, name: &str) -> NameId {
        let known = self.names.iter().rposition(|known| known == name);
        self.names.extend(known.is_none().then(|| name.to_owned()));
        NameId(known.unwrap_or(self.names.len() - 1) as u32)
    }

    fn push(&mut self, work: Work, start_ns: u64) {
        self.launches += u32::from(self.graph == 0);
        let queue = Queue { stream: if work.is_on_gpu() { self.stream } else { 0 }, ..Queue::default() };
        let thread = self.thread.filter(|_| work.is_on_gpu());
        self.done.push((Operation { queue, graph: self.graph, work }, start_ns, self.now_ns, self.launches, thread));
    }

    pub(super) fn work(&mut self, work: Work, duration_ns: u64) {
        self.now_ns += duration_ns;
        self.push(work, self.now_ns - duration_ns);
    }

    pub(super) fn kernel(&mut self, name: &str, duration_ns: u64) {
        self.kernel_of_size(name, 0, duration_ns);
    }

    pub(super) fn kernel_of_size(&mut self, name: &str, blocks: u32, duration_ns: u64) {
        let name = self.name(name);
        self.work(Work::Kernel { name, launch: Launch { grid: [blocks, 0, 0], ..Launch::default() } }, duration_ns);
    }

    /// Adds a copy. The direction 1 goes to the device, and 2 comes from it.
    pub(super) fn copy(&mut self, direction: u8, duration_ns: u64) {
        self.work(Work::Copy { direction, from_memory: 1, to_memory: 3, bytes: 1 << 20 }, duration_ns);
    }

    pub(super) fn rest(&mut self, duration_ns: u64) {
        self.now_ns += duration_ns;
    }

    /// Rests for a time, give or take 5%.
    pub(super) fn rest_about(&mut self, duration_ns: u64) {
        self.now_ns += duration_ns - duration_ns / 20 + self.random.u64(..=duration_ns / 10);
    }

    pub(super) fn range(&mut self, name: &str, run: impl FnOnce(&mut Self)) {
        let start_ns = self.now_ns;
        run(self);
        self.end_range(name, start_ns);
    }

    pub(super) fn end_range(&mut self, name: &str, start_ns: u64) {
        let (name, thread) = (self.name(name), self.thread.unwrap_or(1 + self.stream));
        self.push(Work::Range { name, thread, depth: Some(0) }, start_ns);
    }

    /// A network of 10 ms at a `scale` of 1, whose layers repeat.
    pub(super) fn network(&mut self, scale: f64) {
        self.network_called("", scale);
    }

    fn network_called(&mut self, prefix: &str, scale: f64) {
        let scaled = |duration_us: u64| (scale * (duration_us * US) as f64) as u64;
        let [stem, conv, head] = ["stem", "conv", "head"].map(|name| prefix.to_owned() + name);
        self.kernel(&stem, scaled(1000));
        for _ in 0..8 {
            self.kernel(&conv, scaled(800));
            self.kernel("relu", scaled(200));
        }
        self.kernel(&head, scaled(1000));
    }

    /// Uploads, runs a model's network for about `scale` times 10 ms, and downloads.
    pub(super) fn infer(&mut self, model: &str, scale: f64) {
        let stray = 0.97 + 0.06 * self.random.f64();
        self.copy(1, 20 * US);
        self.network_called(model, scale * stray);
        self.copy(2, 5 * US);
    }

    /// One frame every 20 ms, or as soon after as it can.
    pub(super) fn camera(&mut self, frames: u64, mut frame: impl FnMut(&mut Self, u64)) {
        for index in 0..frames {
            let due_ns = self.now_ns + 20 * MS;
            frame(self, index);
            self.now_ns = due_ns.max(self.now_ns + MS);
        }
    }

    /// Starts each frame a little after a beat, and skips the beats that it misses.
    pub(super) fn beat(&mut self, hz: f64, frames: u64, mut frame: impl FnMut(&mut Self, u64)) {
        let (first_ns, period_ns, mut beat) = (self.now_ns, 1e9 / hz, 0.0);
        for index in 0..frames {
            self.now_ns = first_ns + (beat * period_ns) as u64 + self.random.u64(..200 * US);
            frame(self, index);
            beat = f64::max(beat + 1.0, ((self.now_ns - first_ns) as f64 / period_ns).ceil());
        }
    }

    /// Starts each frame as soon as the last has ended.
    pub(super) fn free(&mut self, frames: u64, mut frame: impl FnMut(&mut Self, u64)) {
        for index in 0..frames {
            frame(self, index);
            self.rest_about(30 * US);
        }
    }

    /// Runs something on a stream and a thread of its own. The clock then goes back, for what runs beside it.
    pub(super) fn on_stream(&mut self, stream: u32, run: impl FnOnce(&mut Self)) {
        let before = (self.now_ns, std::mem::replace(&mut self.stream, stream));
        run(self);
        (self.now_ns, self.stream) = before;
    }
}
