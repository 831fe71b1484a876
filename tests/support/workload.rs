//! A made-up program at any pace: ResNet-50's real kernels in their order, as wire frames on four streams, in NVTX
//! ranges.

use std::sync::Arc;

use tegralens_protocol::recording::Reader;
use tegralens_protocol::{ActivityEncoder, Decoder, Frame, Message, Operation, ProbeStatus, Queue, Work};

const KERNELS_PER_FRAME: usize = 200;
const KERNELS_PER_BLOCK: usize = 25;
const STREAMS: u32 = 4;

struct Execution {
    name: Arc<str>,
    work: Work,
    duration_ns: u64,
}

/// See the module.
#[derive(Clone)]
pub struct Workload {
    /// What its probe would say.
    pub status: ProbeStatus,
    /// How many kernels, copies and memsets it has run.
    pub kernels: u64,
    steps: Arc<Vec<Execution>>,
    random: fastrand::Rng,
    next_ns: u64,
}

impl Default for Workload {
    fn default() -> Self {
        let mut reader =
            Reader::new(std::fs::File::open(crate::asset("data/fixtures/resnet50.mcap")).unwrap()).unwrap();
        let (mut decoder, mut steps, mut status) = (Decoder::default(), Vec::new(), ProbeStatus::default());
        while let Some(frame) = reader.next_frame().unwrap() {
            match decoder.decode(&frame).unwrap().message {
                Message::Source(source) => status = source.status,
                Message::Activity(batch) => {
                    let names: Vec<Arc<str>> = batch.names.iter().map(|name| name.as_str().into()).collect();
                    for span in &batch.spans {
                        let work = batch.operations[span.operation].work;
                        let name = if let Work::Kernel { name, .. } = work {
                            names[name.0 as usize].clone()
                        } else {
                            "".into()
                        };
                        steps.extend(work.is_on_gpu().then_some(Execution {
                            name,
                            work,
                            duration_ns: span.end_ns - span.start_ns,
                        }));
                    }
                }
                _ => {}
            }
        }
        Self { status, kernels: 0, steps: steps.into(), random: fastrand::Rng::with_seed(1), next_ns: 0 }
    }
}

impl Workload {
    /// A copy under another name, whose first frame begins at `start_ns`.
    pub fn started(&self, program: &str, start_ns: u64) -> Self {
        let status = ProbeStatus { program: program.to_owned(), ..self.status.clone() };
        Self { status, next_ns: start_ns, random: fastrand::Rng::with_seed(start_ns), ..self.clone() }
    }

    /// Runs the frames that end by `until_ns`, and gives their batches, each with its number of operations.
    pub fn run(&mut self, encoder: &mut ActivityEncoder, kernels_per_second: u64, until_ns: u64) -> Vec<(Frame, u64)> {
        let period_ns = KERNELS_PER_FRAME as u64 * 1_000_000_000 / kernels_per_second;
        let mut batches = Vec::new();
        let mut finish = |encoder: &mut ActivityEncoder| {
            let operations = encoder.pending_operations();
            batches.extend(encoder.finish(until_ns).unwrap().map(|frame| (frame, operations)));
        };
        while self.next_ns + period_ns <= until_ns {
            self.run_frame(period_ns, |name, mut operation, start_ns, end_ns, correlation| {
                if let Work::Kernel { name: id, .. } | Work::Range { name: id, .. } = &mut operation.work {
                    *id = encoder.name(name);
                }
                encoder.push(&operation, start_ns, end_ns, correlation);
                if encoder.is_full() {
                    finish(encoder);
                }
            });
            self.next_ns += period_ns;
        }
        finish(encoder);
        batches
    }

    fn run_frame(&mut self, period_ns: u64, mut push: impl FnMut(&str, Operation, u64, u64, u32)) {
        let first = self.kernels as usize % (self.steps.len() - KERNELS_PER_FRAME);
        let steps = &self.steps[first..][..KERNELS_PER_FRAME];
        let real_ns: u64 = steps.iter().map(|step| step.duration_ns + 2000).sum();
        let scale = (0.8 * period_ns as f64 / real_ns as f64).min(8.0);
        let range = |depth| {
            let work = Work::Range { name: tegralens_protocol::NameId(0), thread: 4243, depth: Some(depth) };
            Operation { queue: Queue::default(), graph: 0, work }
        };
        let mut time_ns = self.next_ns;
        for (index, block) in steps.chunks(KERNELS_PER_BLOCK).enumerate() {
            let (queue, block_ns) = (Queue { device: 0, context: 1, stream: 7 + index as u32 % STREAMS }, time_ns);
            for Execution { name, work, duration_ns } in block {
                let start_ns = time_ns + (scale * self.random.f64() * 2000.0) as u64;
                time_ns = start_ns + (scale * (0.95 + 0.1 * self.random.f64()) * *duration_ns as f64) as u64;
                self.kernels += 1;
                push(name, Operation { queue, graph: 0, work: *work }, start_ns, time_ns, 3 * self.kernels as u32);
            }
            push(["backbone", "neck", "head", "post-processing"][index / 2], range(1), block_ns, time_ns, 0);
        }
        push("frame", range(0), self.next_ns, time_ns, 0);
    }
}
