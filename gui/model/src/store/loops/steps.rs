//! Cuts each stream's work into the steps of a language model. A step runs the model once, and ends where its result is
//! picked or reaches the host. The analysis tells which steps are prefills, and whether they are a language model's.

use std::collections::BTreeMap;

use super::cues::Cues;
use super::frame_log::{RecordLog, Timed};
use super::window::{Execution, Role, spread};

const MAX_STREAMS: usize = 48;

/// With fewer products, work is a model's preparation and not the model.
const MIN_PRODUCTS: u32 = 4;

/// A copy to the host of this size may be the scores of a vocabulary.
const LOGITS_BYTES: u32 = 32_000;

/// A copy of this size before the first step is weights.
const WEIGHTS_BYTES: u32 = 64 << 10;

/// Work that has not ended a step is given up after an idle time: the shorter before new input, and else the longer.
const IDLE_BEFORE_INPUT_NS: i64 = 100_000_000;
const IDLE_NS: i64 = 5_000_000_000;

/// The copies for a first step lie this close, and those of the weights come earlier.
const CLOSE_NS: i64 = 1_000_000;

/// One run of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct StepRecord {
    pub(crate) start_ns: i64,
    /// When its result was there.
    pub(crate) end_ns: i64,
    /// How long the GPU worked from the step before until its end.
    pub(crate) busy_ns: f32,
    pub(crate) stream: u32,
    /// The size of its first copy to the GPU, or 0.
    pub(crate) input_bytes: u32,
    /// The size of the copy to the host that ended it, or 0.
    pub(crate) output_bytes: u32,
    pub(crate) cues: Cues,
    /// How many rows its first lookup read, or 0 if that is not known.
    pub(crate) lookup_rows: u16,
    pub(crate) graph_launches: u8,
    /// The share of its kernels, by name and shape, that neither the step before had nor the last one that repeated.
    pub(crate) new_percent: u8,
    /// Whether it has the kernels of the step just before it.
    pub(crate) repeats_last: bool,
    /// Whether it is known to have made one token.
    pub(crate) has_one_output: bool,
    /// Whether its start may be missing.
    pub(crate) follows_hole: bool,
}

impl StepRecord {
    /// A step with a smaller share of new kernels repeats an earlier one. Those that read the cache grow with each token.
    const NEW_PERCENT: u8 = 15;

    pub(crate) fn is_new(&self) -> bool {
        self.new_percent >= Self::NEW_PERCENT
    }

    /// Whether it ends in a choice among a vocabulary, on the GPU or on the host.
    pub(crate) fn picks(&self) -> bool {
        self.cues.has(Cues::CHOICE) || self.output_bytes >= LOGITS_BYTES
    }

    /// Whether it has anything that a language model has, so that its stream's steps are worth keeping.
    fn is_promising(&self) -> bool {
        let sure = Cues::KV_CACHE.and(Cues::NAMED_PREFILL).and(Cues::NAMED_DECODE).and(Cues::NAMED_RUNTIME);
        self.cues.has(sure)
            || self.cues.has(Cues::LOOKUP.and(Cues::GGML_VECTOR)) && (self.picks() || self.cues.has(Cues::ATTENTION))
            || self.cues.has(Cues::CHOICE) && !self.cues.has(Cues::CONVOLUTION)
    }
}

impl Timed for StepRecord {
    fn time_of_record_ns(&self) -> i64 {
        self.end_ns
    }
}

/// A set of kernels' names and shapes, which may hold a few by mistake.
#[derive(Clone, Debug)]
struct Shapes([u64; 64]);

impl Default for Shapes {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Shapes {
    fn add(&mut self, key: u64) {
        let bit = (spread(key) >> 52) as usize;
        self.0[bit / 64] |= 1 << (bit % 64);
    }

    fn percent_not_in(&self, other: &Self) -> u8 {
        let count = |words: &mut dyn Iterator<Item = u64>| words.map(u64::count_ones).sum::<u32>();
        let new = count(&mut self.0.iter().zip(other.0).map(|(own, theirs)| own & !theirs));
        (100 * new / count(&mut self.0.into_iter()).max(1)) as u8
    }
}

/// The step that a stream is in.
#[derive(Clone, Debug, Default)]
struct OpenStep {
    record: StepRecord,
    shapes: Shapes,
    has_begun: bool,
    has_kernels: bool,
    products: u32,
    longest_idle_ns: i64,
    /// Whether its last product or choice was for one sequence.
    ends_in_one_row: bool,
}

impl OpenStep {
    fn has_run_model(&self) -> bool {
        self.products >= MIN_PRODUCTS
            || self.record.graph_launches > 0
            || self.record.cues.has(Cues::NAMED_PREFILL.and(Cues::NAMED_DECODE))
    }
}

#[derive(Clone, Debug, Default)]
struct Stream {
    id: u32,
    open: OpenStep,
    /// The last step, which a later copy or choice may still add to.
    closed: Option<StepRecord>,
    reached_ns: i64,
    last_graph_launch: (u8, u16),
    /// The other stream that brings its input, and what that has brought since its last kernel.
    input_stream: Option<u32>,
    loose_input: Option<LooseInput>,
    last_shapes: Shapes,
    repeated_shapes: Shapes,
    /// The size of the scores for one sequence, where the host picks the token.
    one_output_bytes: u32,
    has_run_model: bool,
    has_picked: bool,
    has_hole: bool,
    is_promising: bool,
}

/// Some copies to the GPU in a row, on a stream that runs no model, as llama.cpp makes them.
#[derive(Clone, Copy, Debug)]
struct LooseInput {
    stream: u32,
    start_ns: i64,
    end_ns: i64,
    first_bytes: u32,
}

impl LooseInput {
    /// Adds a copy to the earlier ones, or begins anew after a gap of `most_gap_ns`.
    fn joined(earlier: Option<Self>, copy: &Execution, most_gap_ns: i64) -> Self {
        let &Execution { place: stream, start_ns, end_ns, cue: first_bytes, .. } = copy;
        let earlier = earlier.filter(|it| it.stream == stream && start_ns - it.end_ns < most_gap_ns);
        Self { end_ns, ..earlier.unwrap_or(Self { stream, start_ns, end_ns, first_bytes }) }
    }
}

/// Finds the steps of one program.
#[derive(Clone, Debug, Default)]
pub(super) struct StepCutter {
    pub(super) steps: RecordLog<StepRecord>,
    /// What was copied to the GPU before any model ran.
    pub(super) loaded_bytes: u64,
    /// Each is taken out while its work is added, which a box makes cheap.
    streams: BTreeMap<u32, Box<Stream>>,
    /// The newest loose input, for a stream that has run nothing yet.
    first_input: Option<LooseInput>,
    has_run_model: bool,
}

impl Stream {
    /// Moves on to some work. A request begins with its prompt or, without one, after the longest rest.
    fn advance(&mut self, start_ns: i64, end_ns: i64, input_bytes: Option<u32>) {
        let (idle_ns, open) = (start_ns.saturating_sub(self.reached_ns), &mut self.open);
        let is_loading = !self.has_run_model && input_bytes.is_some_and(|it| !open.has_kernels || it >= WEIGHTS_BYTES);
        let is_abandoned = idle_ns >= if input_bytes.is_some() { IDLE_BEFORE_INPUT_NS } else { IDLE_NS };
        let may_begin = open.products == 0 && !open.has_run_model();
        let has_rested = idle_ns > open.longest_idle_ns && (input_bytes.is_some() || open.record.input_bytes == 0);
        if is_abandoned || may_begin && is_loading {
            *open = OpenStep::default();
        }
        if !open.has_begun || may_begin && has_rested {
            (open.has_begun, open.record.start_ns, open.longest_idle_ns) = (true, start_ns, idle_ns);
        }
        if open.record.input_bytes == 0 && open.products == 0 {
            open.record.input_bytes = input_bytes.unwrap_or(0);
        }
        open.record.busy_ns += (end_ns - start_ns.max(self.reached_ns)).max(0) as f32;
        self.reached_ns = self.reached_ns.max(end_ns);
    }

    fn take_kernel(&mut self, kernel: &Execution, steps: &mut RecordLog<StepRecord>) {
        let (cues, launch) = (Cues(kernel.cue), (kernel.graph, kernel.launch));
        let begins_graph = kernel.graph != 0 && std::mem::replace(&mut self.last_graph_launch, launch) != launch;
        let runs_model = cues.has(Cues::PRODUCT.and(Cues::LOOKUP)) || begins_graph;
        if self.open.record.cues.has(Cues::CHOICE) && runs_model {
            self.close(self.open.record.end_ns, 0, steps);
        }
        if let Some(input) = self.loose_input.take().filter(|input| input.end_ns > self.reached_ns) {
            self.input_stream = Some(input.stream).filter(|_| self.has_run_model);
            self.advance(input.start_ns, input.start_ns, Some(input.first_bytes));
        }
        self.advance(kernel.start_ns, kernel.end_ns, None);

        let open = &mut self.open;
        // Sampling goes on after it has asked the host something.
        let only_samples = cues.has(Cues::CHOICE) && open.products == 0 && !open.has_run_model();
        let is_same_step = |step: &&mut StepRecord| {
            kernel.start_ns - step.end_ns < IDLE_BEFORE_INPUT_NS && open.record.busy_ns < step.busy_ns / 2.0
        };
        if let Some(step) = self.closed.as_mut().filter(|_| only_samples).filter(is_same_step) {
            return step.has_one_output |= cues.has(Cues::ONE_ROW);
        }
        if cues.has(Cues::LOOKUP) && !open.record.cues.has(Cues::LOOKUP) {
            open.record.lookup_rows = cues.lookup_rows();
        }
        if cues.has(Cues::PRODUCT.and(Cues::CHOICE).and(Cues::WHOLE_GRAPH)) {
            (open.ends_in_one_row, open.record.end_ns) = (cues.has(Cues::ONE_ROW), kernel.end_ns);
        }
        open.record.cues = open.record.cues.and(cues);
        open.record.graph_launches = open.record.graph_launches.saturating_add(begins_graph.into());
        open.has_kernels = true;
        open.products = open.products.saturating_add(cues.has(Cues::PRODUCT).into());
        open.shapes.add(kernel.key());
        self.has_run_model |= open.has_run_model();
    }

    /// Whether a copy to the host ends the open step. Some models ask the host something in each layer.
    fn is_ended_by(&self, bytes: u32) -> bool {
        let cues = self.open.record.cues;
        let may_ask = cues.has(Cues::ROUTING) || self.has_picked;
        cues.has(Cues::CHOICE) || self.open.has_run_model() && (bytes >= LOGITS_BYTES || !may_ask)
    }

    fn close(&mut self, end_ns: i64, output_bytes: u32, steps: &mut RecordLog<StepRecord>) {
        let OpenStep { record, shapes, ends_in_one_row, .. } = std::mem::take(&mut self.open);
        let not_in_last_percent = shapes.percent_not_in(&self.last_shapes);
        let repeats_last = not_in_last_percent < StepRecord::NEW_PERCENT;
        let new_percent = not_in_last_percent.min(shapes.percent_not_in(&self.repeated_shapes));
        if ends_in_one_row && output_bytes >= LOGITS_BYTES {
            self.one_output_bytes = output_bytes;
        }
        let has_one_output = ends_in_one_row || output_bytes == self.one_output_bytes && output_bytes > 0;
        let follows_hole = std::mem::take(&mut self.has_hole);
        let step = StepRecord {
            stream: self.id,
            end_ns,
            output_bytes,
            new_percent,
            repeats_last,
            has_one_output,
            follows_hole,
            ..record
        };
        if !step.is_new() {
            self.repeated_shapes = shapes.clone();
        }
        (self.last_shapes, self.has_run_model) = (shapes, true);
        self.has_picked = step.cues.has(Cues::CHOICE);
        self.is_promising |= step.is_promising();
        self.keep_closed(steps);
        self.closed = Some(step);
    }

    fn keep_closed(&mut self, steps: &mut RecordLog<StepRecord>) {
        self.closed.take().filter(|_| self.is_promising).into_iter().for_each(|step| steps.push(step));
    }
}

impl StepCutter {
    /// Takes executions, which are in order of start.
    pub(super) fn add(&mut self, executions: &[Execution]) {
        // The driver runs a graph's branches on streams of its own.
        let same_place = |one: &Execution, next: &Execution| {
            one.place == next.place || one.graph != 0 && (one.graph, one.launch) == (next.graph, next.launch)
        };
        for run in executions.chunk_by(same_place) {
            let id = self.stream_of(&run[0]);
            let mut stream = self.streams.remove(&id).unwrap_or_else(|| {
                let has_hole = self.loaded_bytes == 0 && run[0].role != Role::Upload;
                Box::new(Stream { id, has_hole, ..Stream::default() })
            });
            run.iter().for_each(|execution| self.take(&mut stream, execution));
            self.streams.insert(id, stream);
            if self.streams.len() > MAX_STREAMS {
                let stalest =
                    self.streams.iter().min_by_key(|(_, it)| (it.is_promising, it.reached_ns)).map(|(id, _)| *id);
                stalest
                    .and_then(|id| self.streams.remove(&id))
                    .iter_mut()
                    .for_each(|it| it.keep_closed(&mut self.steps));
            }
        }
    }

    fn stream_of(&self, execution: &Execution) -> u32 {
        let has_launched_it = |stream: &Stream| stream.last_graph_launch == (execution.graph, execution.launch);
        let launcher = (execution.graph != 0).then(|| self.streams.iter().find(|(_, it)| has_launched_it(it)));
        launcher.flatten().map_or(execution.place, |(id, _)| *id)
    }

    fn take(&mut self, stream: &mut Stream, execution: &Execution) {
        let &Execution { start_ns, end_ns, cue: bytes, .. } = execution;
        match execution.role {
            Role::Upload => {
                self.loaded_bytes = self.loaded_bytes.saturating_add(if self.has_run_model { 0 } else { bytes.into() });
                stream.advance(start_ns, end_ns, Some(bytes));
                if !stream.has_run_model {
                    self.note_loose_input(execution);
                }
            }
            Role::Download if stream.is_ended_by(bytes) => {
                stream.advance(start_ns, end_ns, None);
                stream.close(end_ns, bytes, &mut self.steps);
            }
            Role::Download if !stream.has_run_model && !stream.open.has_kernels => self.take_loose_output(execution),
            Role::Download | Role::OtherTransfer => stream.advance(start_ns, end_ns, None),
            _ => {
                if !stream.has_run_model && !stream.open.has_kernels {
                    stream.loose_input = self.first_input;
                }
                stream.take_kernel(execution, &mut self.steps);
                self.has_run_model |= stream.has_run_model;
            }
        }
    }

    fn note_loose_input(&mut self, copy: &Execution) {
        self.first_input = Some(LooseInput::joined(self.first_input, copy, CLOSE_NS));
        let is_fed =
            |stream: &&mut Box<Stream>| stream.has_run_model && stream.input_stream.is_none_or(|it| it == copy.place);
        for stream in self.streams.values_mut().filter(is_fed) {
            // Another process's turn on the GPU can lie between the copies of one step.
            stream.loose_input = Some(LooseInput::joined(stream.loose_input, copy, IDLE_BEFORE_INPUT_NS));
        }
    }

    /// Takes a copy to the host on a stream of its own, which vLLM makes while the next step runs.
    fn take_loose_output(&mut self, &Execution { start_ns, end_ns, cue: bytes, .. }: &Execution) {
        let Some(stream) = self.streams.values_mut().filter(|it| it.has_run_model).max_by_key(|it| it.reached_ns)
        else {
            return;
        };
        let waits = |step: &&mut StepRecord| step.output_bytes == 0 && !stream.open.record.cues.has(Cues::CHOICE);
        if let Some(step) = stream.closed.as_mut().filter(waits) {
            step.output_bytes = bytes;
        } else if stream.is_ended_by(bytes) && start_ns >= stream.reached_ns {
            stream.close(end_ns, bytes, &mut self.steps);
        }
    }

    /// Keeps the steps that have ended, since the trace ends or has a hole.
    pub(super) fn finish(&mut self) {
        for stream in self.streams.values_mut() {
            if stream.open.record.cues.has(Cues::CHOICE) {
                stream.close(stream.open.record.end_ns, 0, &mut self.steps);
            }
            stream.keep_closed(&mut self.steps);
            (stream.open, stream.has_hole) = (OpenStep::default(), true);
        }
    }
}
