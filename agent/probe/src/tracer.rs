//! Keeps CUPTI set up for the mode that was asked for.
//!
//! It never calls `cuptiFinalize`, which stops every thread and has crashed programs. So once kernels have been traced,
//! about half of that cost stays with each launch until the program ends.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use tegralens_protocol::{TraceMode, Tracing, probe_socket};

use crate::allocations::ALLOCATIONS;
use crate::collector::COLLECTOR;
use crate::cupti::{Cupti, Subscription};
use crate::sampling::{Bursts, Scale};
use crate::{callbacks, clock, discovery, inject, lock, opencl, ranges, records};

/// CUPTI 11.8, the oldest that was seen to number launches while it does not trace them.
const FIRST_VERSION_THAT_COUNTS_ON: u32 = 18;

/// How long the kernels that were queued when tracing stopped are waited for.
const DRAIN_NS: u64 = 1_000_000_000;

const DISPLACED: &str = "another profiler in the program, such as torch.profiler, has taken CUPTI over. \
                         Start the program without it to trace again";
const SHARED: &str = "CUPTI's subscription is left to another profiler (--share-cupti), so failed allocations, \
                      mapped memory, stack limits and calls are not seen.";
const NO_MEMORY: &str = "With --share-cupti, this CUPTI tells nothing of allocations.";
const FOLDED: &str = "Graphs are traced by node and folded, at the cost of `kernels`. CUPTI traces them whole only \
                      from 11.7 on, and only in a program that starts in `graphs` and stays in it.";
const NO_GRAPH_IDS: &str = "This CUPTI does not tell which kernels belong to a graph, so each is recorded.";
const WHOLE_GRAPHS_ONLY: &str = "CUPTI 12.9 crashes on a graph's nodes under a CUDA 13 driver, so graphs are traced \
                                 whole and nothing is sampled. Use the libcupti of CUDA 13 for more.";
const NO_LATE_KERNELS: &str = "No kernels are traced: under a CUDA 13 driver, CUPTI 12.9 can do so safely only from \
                               the program's start. Restart it with --trace kernels, or use the libcupti of CUDA 13.";

/// CUPTI while the probe uses it.
struct Attached {
    cupti: &'static Cupti,
    subscription: Option<Subscription>,
    has_own_clock: bool,
    has_memory_records: bool,
    traces_gpu: bool,
    traces_whole_graphs: bool,
    bursts: Option<Bursts>,
}

impl Attached {
    fn trace_gpu(&mut self, is_wanted: bool) -> Result<(), String> {
        if self.traces_gpu != is_wanted {
            self.cupti.record(records::KERNEL, is_wanted)?;
            self.traces_gpu = is_wanted;
            // Kernels alone are still worth having.
            drop([records::MEMCPY, records::MEMSET].map(|kind| self.cupti.record(kind, is_wanted)));
        }
        Ok(())
    }

    /// CUPTI 13.0 crashes on launching a graph that was built while it did not trace whole graphs. So that is only ever
    /// switched on before CUDA has started.
    fn trace_whole_graphs(&mut self, is_wanted: bool, is_early: bool) {
        if is_wanted && is_early {
            self.traces_whole_graphs = self.cupti.record(records::GRAPH, true).is_ok();
        } else if !is_wanted && std::mem::take(&mut self.traces_whole_graphs) {
            drop([self.trace_gpu(false), self.cupti.record(records::GRAPH, false)]);
        }
    }

    fn trace_memory(&self, is_wanted: bool) -> bool {
        let [has_blocks, _] = [records::MEMORY, records::POOL].map(|kind| self.cupti.record(kind, is_wanted).is_ok());
        has_blocks
    }
}

/// The worker's, but for the moments in which CUDA and OpenCL start. No callback takes it.
pub(crate) static TRACER: LazyLock<Mutex<Tracer>> = LazyLock::new(|| Mutex::new(Tracer::new()));

pub(crate) struct Tracer {
    pub(crate) tracing: Tracing,
    /// Why CUDA cannot be traced.
    pub(crate) problem: Option<String>,
    notes: Vec<&'static str>,
    /// Until CUDA starts, CUPTI is left alone.
    has_cuda: bool,
    shares_cupti: bool,
    root: PathBuf,
    libraries: Vec<PathBuf>,
    attached: Option<Attached>,
    /// What is left of it for a while after it was given up, and until when.
    draining: Option<(Attached, u64)>,
}

impl Tracer {
    /// Reads the environment, which the worker's thread may not.
    fn new() -> Self {
        Self {
            tracing: Tracing::default(),
            problem: None,
            notes: Vec::new(),
            has_cuda: false,
            shares_cupti: std::env::var_os(probe_socket::SHARE_VARIABLE).is_some_and(|value| value == "1"),
            root: std::env::var_os(probe_socket::ROOT_VARIABLE).unwrap_or_else(|| "/".into()).into(),
            libraries: discovery::library_candidates(),
            attached: None,
            draining: None,
        }
    }

    pub(crate) fn is_dormant(&self) -> bool {
        self.attached.is_none() && self.draining.is_none() && !self.traces_opencl()
    }

    fn traces_opencl(&self) -> bool {
        opencl::is_in_use() && self.tracing.mode != TraceMode::Off
    }

    /// Why nothing is traced, if that is so, and sentences on what is.
    pub(crate) fn problem_and_notes(&self) -> (Option<String>, Vec<String>) {
        let (of_cuda, of_all) = if self.traces_opencl() { (&self.problem, &None) } else { (&None, &self.problem) };
        let of_cuda = of_cuda.iter().map(|problem| format!("OpenCL is traced, but CUDA is not: {problem}."));
        (of_all.clone(), of_cuda.chain(self.notes.iter().map(|&note| note.to_owned())).chain(opencl::notes()).collect())
    }

    /// CUPTI is set up on the driver's thread, since the program's first kernel may follow at once.
    pub(crate) fn note_start(&mut self, is_cuda: bool) {
        if is_cuda && !std::mem::replace(&mut self.has_cuda, true) && self.problem.is_none() {
            self.switch_to(self.tracing, true);
        }
        self.share_state();
    }

    fn share_state(&self) {
        ranges::record(self.tracing.sees_ranges() && (self.problem.is_none() || self.traces_opencl()));
        opencl::record(self.tracing.mode, self.attached.is_some());
    }

    pub(crate) fn follows_memory(&self) -> bool {
        self.traces_opencl()
            || self.attached.as_ref().is_some_and(|it| it.has_memory_records || it.subscription.is_some())
    }

    pub(crate) fn bursts(&self) -> Option<&Bursts> {
        self.attached.as_ref()?.bursts.as_ref()
    }

    /// `is_early` says that CUDA is only starting.
    pub(crate) fn switch_to(&mut self, tracing: Tracing, is_early: bool) {
        if !is_early && self.tracing.mode == TraceMode::Off {
            lock(&ALLOCATIONS).restart();
        }
        (self.tracing, self.notes) = (tracing, Vec::new());
        let needs_cupti = self.has_cuda && tracing.mode != TraceMode::Off;
        self.problem = needs_cupti.then(|| self.set_up(tracing.mode, is_early).err()).flatten();
        if tracing.mode == TraceMode::Off || self.problem.is_some() {
            self.detach();
        }
        self.share_state();
    }

    fn attach(&mut self, is_early: bool) -> Result<Attached, String> {
        if discovery::lacks_privilege(&self.root, rustix::process::geteuid().is_root()) {
            return Err(discovery::NEEDS_ROOT.to_owned());
        }
        let is_loaded_late = !is_early && !Cupti::is_loaded();
        let cupti = Cupti::load(&self.libraries)?;
        let subscription = Some(cupti.subscribe()?).filter(|_| !self.shares_cupti);
        cupti.take_records(is_early)?;
        let has_own_clock = cupti.reads_own_clock();
        lock(&COLLECTOR).has_own_clock = has_own_clock;
        if !is_early {
            lock(&ALLOCATIONS).restart();
        }
        self.draining = None;
        let mut attached = Attached {
            cupti,
            subscription,
            has_own_clock,
            has_memory_records: false,
            traces_gpu: false,
            traces_whole_graphs: false,
            bursts: None,
        };
        attached.has_memory_records = attached.trace_memory(true);
        if is_loaded_late {
            inject::finish_before_libraries();
        }
        Ok(attached)
    }

    fn set_up(&mut self, asked: TraceMode, is_early: bool) -> Result<(), String> {
        let attached = self.attached.take().map_or_else(|| self.attach(is_early), Ok)?;
        let attached = self.attached.insert(attached);
        let cupti = attached.cupti;

        let avoids_nodes = cupti.crashes_on_graph_nodes && asked.sees_kernels();
        attached.trace_whole_graphs(asked == TraceMode::Graphs || avoids_nodes, is_early);
        let (mode, note) = match (asked, avoids_nodes, attached.traces_whole_graphs) {
            (_, true, false) => (TraceMode::Memory, Some(NO_LATE_KERNELS)),
            (TraceMode::Graphs, _, false) if !records::tell_graphs(cupti.version) => (asked, Some(NO_GRAPH_IDS)),
            (TraceMode::Graphs, _, is_whole) => (asked, Some(FOLDED).filter(|_| !is_whole)),
            (_, true, true) => (asked.max(TraceMode::Graphs), Some(WHOLE_GRAPHS_ONLY)),
            _ => (asked, None),
        };
        self.notes.extend(note);
        match &attached.subscription {
            Some(subscription) => {
                callbacks::listen(cupti, subscription, !attached.has_memory_records, mode == TraceMode::Full);
            }
            None => self.notes.extend([SHARED].into_iter().chain((!attached.has_memory_records).then_some(NO_MEMORY))),
        }

        let is_sampled = mode == TraceMode::Sampled;
        let mut collector = lock(&COLLECTOR);
        collector.fold_graphs(note == Some(FOLDED));
        collector.seal();
        collector.scale = is_sampled.then(|| Scale::new(cupti.version >= FIRST_VERSION_THAT_COUNTS_ON, is_early));
        drop(collector);
        attached.bursts = is_sampled.then(|| Bursts::start(clock::monotonic_ns()));
        attached.trace_gpu(mode.sees_kernels())
    }

    fn detach(&mut self) {
        if let Some(mut attached) = self.attached.take() {
            attached.trace_whole_graphs(false, false);
            drop((attached.trace_gpu(false), attached.subscription.take()));
            attached.trace_memory(false);
            lock(&ALLOCATIONS).restart();
            self.draining = Some((attached, clock::monotonic_ns() + DRAIN_NS));
        }
    }

    /// Lets go, without switching anything off, of a CUPTI that has become another profiler's.
    pub(crate) fn yield_if_displaced(&mut self) {
        let is_displaced = |attached: &mut Attached| attached.has_own_clock && !attached.cupti.reads_own_clock();
        self.draining.take_if(|(attached, until_ns)| clock::monotonic_ns() > *until_ns || is_displaced(attached));
        if self.attached.take_if(is_displaced).is_some() {
            (self.problem, self.notes) = (Some(DISPLACED.to_owned()), Vec::new());
            self.share_state();
        }
        if self.attached.is_none() && self.draining.is_none() {
            clock::align();
        }
    }

    pub(crate) fn advance_bursts(&mut self, now_ns: u64) {
        if let Some(attached) = &mut self.attached
            && let Some(bursts) = &mut attached.bursts
        {
            bursts.advance(now_ns);
            let is_on = bursts.is_on;
            // It was accepted when the mode was set.
            drop(attached.trace_gpu(is_on));
        }
    }

    /// Has CUPTI deliver its records, and gives how many it has dropped.
    pub(crate) fn flush(&self, is_last: bool) -> u64 {
        let in_use = self.attached.as_ref().or(self.draining.as_ref().map(|(attached, _)| attached));
        in_use.map_or(0, |attached| attached.cupti.flush(is_last))
    }
}
