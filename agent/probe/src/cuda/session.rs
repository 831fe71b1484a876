//! The probe's use of CUPTI: what is switched on there for the mode that was asked for.
//!
//! It never calls `cuptiFinalize`, which stops every thread and has crashed programs. So once kernels have been traced,
//! about half of that cost stays with each launch until the program ends.

use std::time::Duration;

use cudarc::cupti::sys::CUpti_ActivityAttribute as Attribute;
use tegralens_protocol::TraceMode;

use super::buffers::BUFFERS;
use super::callbacks::{self, Interest};
use super::cupti::Cupti;
use super::subscription::Subscription;
use super::{other_profiler, records, unseen};
use crate::base::clock::monotonic_ns;
use crate::base::guard::lock;
use crate::collect::allocations::ALLOCATIONS;
use crate::collect::collector::COLLECTOR;
use crate::collect::launch_labels::LAUNCH_LABELS;
use crate::collect::node_labels::NODE_LABELS;
use crate::collect::sampling::{Bursts, SampleWeights};
use crate::collect::{launchers, open_ranges};
use crate::cuda::{delivery, interception};

/// How long the kernels that were queued when tracing stopped are waited for.
const DRAIN_NS: u64 = 1_000_000_000;

/// How long they are waited for while another profiler waits to start. What still runs after that is counted as lost.
const HANDOVER_DRAIN_NS: u64 = 200_000_000;

/// How often a release is flushed whose flush may stall the program. Full buffers come without a flush.
const RARE_FLUSH_PERIOD_NS: u64 = 5_000_000_000;

/// The user is told when CUPTI has held a buffer for this long without asking for another.
const OVERDUE_NS: u64 = 3_000_000_000;

const POOL_LIMIT: Attribute = Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT;

const FOLDED: &str = "Graphs are traced by node and folded, at the cost of `kernels`. CUPTI traces them whole safely \
                      only from 12.6 on, and only in a program that starts in `graphs` and stays in it.";
const NO_LAYERS_IN_GRAPHS: &str = "The layers within its graphs show only in the mode `kernels`.";
const NO_GRAPH_IDS: &str = "This CUPTI does not tell which kernels belong to a graph, so each is recorded.";
const WHOLE_GRAPHS_ONLY: &str = "CUPTI 12.9 crashes on a graph's nodes under a CUDA 13 driver, so graphs are traced \
                                 whole and nothing is sampled. Use the libcupti of CUDA 13 for more.";
const NO_LATE_KERNELS: &str = "No kernels are traced: under a CUDA 13 driver, CUPTI 12.9 can do so safely only from \
                               the program's start. Restart it with --trace kernels, or use the libcupti of CUDA 13.";
const NOT_SAMPLED: &str = "Every kernel is traced in place of a sample: CUPTI 13.0.48 can deadlock when kernels are \
                           switched off. Install CUPTI 13.0.85 or later.";
const COST_STAYS: &str = "Launches still cost as much as in `kernels`: CUPTI 13.0.48 can deadlock when kernels are \
                          switched off. Restart the program, or install CUPTI 13.0.85 or later.";
const LATE_RECORDS: &str = "Kernels arrive up to 5 s late, since asking this CUPTI for them may stall the program.";
const OVERDUE: &str = "CUPTI has held its newest records back for over 3 s: a kernel is still running, or another \
                       profiler has taken them.";

pub(crate) struct Session {
    cupti: &'static Cupti,
    /// What makes the probe give way when another profiler calls CUPTI.
    stand_aside: fn(),
    /// The subscription, which is `None` while the session is stopped.
    subscription: Option<Subscription>,
    /// What is recorded, which can be more or less than what was asked for.
    mode: TraceMode,
    has_own_clock: bool,
    has_memory_records: bool,
    reads_modules: bool,
    /// Whether the callbacks for labels are on, which they are from the program's first range.
    takes_labels: bool,
    /// Whether the callbacks that note which thread launches are on.
    notes_launchers: bool,
    traces_gpu: bool,
    traces_whole_graphs: bool,
    /// Whether the program has run without its kernels being traced.
    has_missed_kernels: bool,
    pub(crate) bursts: Option<Bursts>,
    /// What the pool's limit was before the probe lowered it.
    earlier_pool_limit: Option<usize>,
    mode_note: Option<&'static str>,
    /// Sentences on the parts of the mode that CUPTI has refused.
    refusals: Vec<String>,
    drain_until_ns: u64,
    flushed_ns: u64,
}

impl Session {
    /// Creates a session that is stopped.
    pub(crate) fn new(cupti: &'static Cupti, stand_aside: fn()) -> Self {
        Self {
            cupti,
            stand_aside,
            subscription: None,
            mode: TraceMode::Off,
            has_own_clock: false,
            has_memory_records: false,
            reads_modules: false,
            takes_labels: false,
            notes_launchers: false,
            traces_gpu: false,
            traces_whole_graphs: false,
            has_missed_kernels: false,
            bursts: None,
            earlier_pool_limit: None,
            mode_note: None,
            refusals: Vec::new(),
            drain_until_ns: 0,
            flushed_ns: monotonic_ns(),
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.subscription.is_some()
    }

    /// Whether records can still come.
    pub(crate) fn is_in_use(&self) -> bool {
        self.is_running() || monotonic_ns() < self.drain_until_ns
    }

    pub(crate) fn sees_kernels(&self) -> bool {
        self.mode.sees_kernels()
    }

    /// Whether a profiler that the probe did not notice has set its own clock, and so has taken the records too.
    pub(crate) fn is_displaced(&self) -> bool {
        self.is_in_use() && self.has_own_clock && !self.cupti.reads_own_clock()
    }

    /// Subscribes and sets CUPTI up. `is_early` says that CUDA is only starting, so that no context exists yet.
    fn start(&mut self, is_early: bool) -> Result<(), String> {
        let cupti = self.cupti;
        self.subscription = Some(Subscription::take(cupti, callbacks::on_callback)?);
        interception::watch(cupti.library, self.stand_aside)?;
        self.set_attributes(is_early);
        cupti.take_records(delivery::request_buffer, delivery::complete_buffer)?;
        self.has_own_clock = cupti.reads_own_clock();
        lock(&COLLECTOR).has_own_clock = self.has_own_clock;
        if !is_early {
            lock(&ALLOCATIONS).restart();
        }
        Ok(())
    }

    /// By default CUPTI may take 800 MB of the board's memory. These settings cap it at 12.8 MB.
    fn set_attributes(&mut self, is_early: bool) {
        let cupti = self.cupti;
        if is_early || cupti.release.resizes_buffers_late() {
            cupti.set(Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 800_000_usize);
        }
        cupti.set(Attribute::CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, 2_usize);
        self.earlier_pool_limit = self.earlier_pool_limit.or_else(|| cupti.get(POOL_LIMIT));
        cupti.set(POOL_LIMIT, 16_usize);
        if cupti.release.needs_pinned_buffers() {
            cupti.set(Attribute::CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED, 1_u8);
        }
    }

    /// Switches to any mode but `off`. After an error the caller must stop the session.
    pub(crate) fn switch_to(&mut self, asked: TraceMode, is_early: bool) -> Result<(), String> {
        let release = self.cupti.release;
        self.refusals.clear();
        if !self.is_running() {
            self.start(is_early)?;
        }
        self.has_missed_kernels |= !is_early && !self.traces_gpu && !self.sees_kernels();
        self.trace_memory(true);
        if !self.sees_kernels() {
            lock(&LAUNCH_LABELS).clear();
        }

        let avoids_nodes = release.crashes_on_graph_nodes() && asked.sees_kernels();
        let wants_whole_graphs = asked == TraceMode::Graphs && release.traces_whole_graphs_safely() || avoids_nodes;
        self.trace_whole_graphs(wants_whole_graphs, is_early)?;
        (self.mode, self.mode_note) = match (asked, avoids_nodes, self.traces_whole_graphs) {
            (_, true, false) => (TraceMode::Memory, Some(NO_LATE_KERNELS)),
            (TraceMode::Graphs, _, false) if !records::have_graph_ids(release.version) => (asked, Some(NO_GRAPH_IDS)),
            (TraceMode::Graphs, _, is_whole) => (asked, Some(FOLDED).filter(|_| !is_whole)),
            (_, true, true) => (asked.max(TraceMode::Graphs), Some(WHOLE_GRAPHS_ONLY)),
            (TraceMode::Sampled, ..) if release.can_deadlock_when_kernels_stop() => {
                (TraceMode::Kernels, Some(NOT_SAMPLED))
            }
            _ => (asked, None),
        };
        self.listen();

        let is_sampled = self.mode == TraceMode::Sampled;
        let mut collector = lock(&COLLECTOR);
        collector.fold_graphs(self.mode_note == Some(FOLDED));
        collector.seal();
        collector.sample_weights =
            is_sampled.then(|| SampleWeights::new(release.numbers_untraced_launches(), is_early));
        drop(collector);
        self.bursts = is_sampled.then(|| Bursts::start(monotonic_ns()));
        self.want_gpu(self.sees_kernels())
    }

    fn listen(&mut self) {
        let Some(subscription) = &self.subscription else { return };
        self.reads_modules = self.sees_kernels() && unseen::wants_modules();
        self.takes_labels = open_ranges::has_had_range();
        self.notes_launchers = self.sees_kernels() && launchers::needs_launches(monotonic_ns());
        let interest = Interest {
            follows_blocks: !self.has_memory_records,
            times_calls: self.mode == TraceMode::Full,
            reads_modules: self.reads_modules,
            labels_launches: self.takes_labels && self.sees_kernels(),
            labels_nodes: self.takes_labels,
            notes_launchers: self.notes_launchers,
        };
        if let Err(error) = callbacks::listen(self.cupti, subscription, Some(interest)) {
            self.note_refusal(format!("Some failed allocations or calls are not seen: {error}."));
        }
    }

    /// Asks for the callbacks that labels need, if the program has opened its first range.
    pub(crate) fn listen_for_labels(&mut self) {
        if !self.takes_labels && open_ranges::has_had_range() {
            self.listen();
        }
    }

    fn note_refusal(&mut self, refusal: String) {
        if !self.refusals.contains(&refusal) {
            self.refusals.push(refusal);
        }
    }

    /// Where switching kernels off could deadlock the program, they stay on and their records are thrown away.
    fn want_gpu(&mut self, is_wanted: bool) -> Result<(), String> {
        let stays_on = !is_wanted && self.traces_gpu && self.cupti.release.can_deadlock_when_kernels_stop();
        let mut collector = lock(&COLLECTOR);
        collector.unwanted_from_ns = stays_on.then(|| collector.unwanted_from_ns.unwrap_or_else(monotonic_ns));
        drop(collector);
        self.trace_gpu(is_wanted || stays_on)
    }

    fn trace_gpu(&mut self, is_wanted: bool) -> Result<(), String> {
        if self.traces_gpu != is_wanted {
            callbacks::pause_launch_labels(false);
            self.cupti.record(records::KERNEL, is_wanted)?;
            self.traces_gpu = is_wanted;
            // Kernels alone are still worth having.
            self.trace_part(records::MEMCPY, "Copies", is_wanted);
            self.trace_part(records::MEMSET, "Memsets", is_wanted);
            callbacks::pause_launch_labels(!is_wanted);
        }
        Ok(())
    }

    /// Switches one kind of record, and returns whether CUPTI did so. If not, a note says what is missing.
    fn trace_part(&mut self, kind: u32, what: &str, is_wanted: bool) -> bool {
        let outcome = self.cupti.record(kind, is_wanted);
        if is_wanted && let Err(error) = &outcome {
            self.note_refusal(format!("{what} are not traced: {error}."));
        }
        outcome.is_ok()
    }

    /// CUPTI 13.0 crashes on launching a graph that was built while it did not trace whole graphs. So that is only ever
    /// switched on before CUDA has started.
    fn trace_whole_graphs(&mut self, is_wanted: bool, is_early: bool) -> Result<(), String> {
        if is_wanted && is_early {
            self.traces_whole_graphs = self.cupti.record(records::GRAPH, true).is_ok();
        } else if !is_wanted && std::mem::take(&mut self.traces_whole_graphs) {
            self.want_gpu(false)?;
            self.cupti.record(records::GRAPH, false)?;
        }
        Ok(())
    }

    fn trace_memory(&mut self, is_wanted: bool) {
        if self.cupti.release.has_memory_records() && self.has_memory_records != is_wanted {
            // Without these records, the callbacks follow what they can.
            self.has_memory_records =
                self.trace_part(records::MEMORY, "Arrays and static memory", is_wanted) && is_wanted;
            self.trace_part(records::POOL, "Memory pools", is_wanted);
        }
    }

    /// Switches off all that can be, and gives the subscription up. The records that are under way still come.
    pub(crate) fn stop(&mut self) {
        let Some(subscription) = self.subscription.take() else { return };
        // A refusal to switch off loses nothing that is still wanted.
        drop([self.trace_whole_graphs(false, false), self.want_gpu(false)]);
        drop(callbacks::listen(self.cupti, &subscription, None));
        subscription.give_up();
        self.trace_memory(false);
        (self.mode, self.mode_note, self.bursts) = (TraceMode::Off, None, None);
        self.refusals.clear();
        self.drain_until_ns = monotonic_ns() + DRAIN_NS;
    }

    /// Stops, takes the last records, and leaves CUPTI as another profiler expects it.
    pub(crate) fn hand_over(&mut self) {
        self.stop();
        // The other profiler's records would land among ours. It switches kernels off itself, so the risk is no new
        // one.
        drop(self.trace_gpu(false));
        let deadline_ns = monotonic_ns() + HANDOVER_DRAIN_NS;
        // What an error loses here lies in the time that is reported as not traced.
        while self.flush(false).is_ok() && BUFFERS.lent_between_ns().is_some() && monotonic_ns() < deadline_ns {
            std::thread::sleep(Duration::from_millis(2));
        }
        if BUFFERS.lent_between_ns().is_some() {
            drop(self.flush(true));
        }
        self.drain_until_ns = 0;
        if let Some(limit) = self.earlier_pool_limit.take() {
            self.cupti.set(POOL_LIMIT, limit);
        }
        if let Some(clock) = other_profiler::clock() {
            self.cupti.use_clock(clock);
        }
    }

    /// Makes the switches that are due within a mode: a burst begins or ends, or enough modules or launches have been seen.
    pub(crate) fn advance(&mut self, now_ns: u64) -> Result<(), String> {
        self.listen_for_labels();
        let needs_launches = self.sees_kernels() && launchers::needs_launches(now_ns);
        if self.reads_modules && !unseen::wants_modules() || needs_launches != self.notes_launchers {
            self.listen();
        }
        let Some(bursts) = &mut self.bursts else { return Ok(()) };
        bursts.advance(now_ns);
        let is_on = bursts.is_on;
        self.trace_gpu(is_on)
    }

    /// Has CUPTI deliver its records. `is_last` forces it to.
    pub(crate) fn flush(&mut self, is_last: bool) -> Result<(), String> {
        let (now_ns, has_lent) = (monotonic_ns(), BUFFERS.lent_between_ns().is_some());
        let is_due = match self.cupti.release.flush_may_stall_program() {
            true => has_lent && now_ns >= self.flushed_ns + RARE_FLUSH_PERIOD_NS,
            // Releases 13.0.48 and 13.2 have faults in their flush, so `memory` asks only when there is something to
            // get.
            false => has_lent || self.mode.sees_kernels() || !self.is_running(),
        };
        if is_due || is_last {
            self.flushed_ns = now_ns;
            self.cupti.flush(is_last)?;
        }
        let dropped = self.cupti.take_dropped()?;
        lock(&COLLECTOR).count_unread(dropped);
        Ok(())
    }

    /// Sentences for the user about what the session leaves out of the mode that was asked for.
    pub(crate) fn notes(&self) -> Vec<String> {
        let release = self.cupti.release;
        let comes_late = self.sees_kernels() && release.flush_may_stall_program();
        let is_overdue = self.is_running()
            && !comes_late
            && BUFFERS.lent_between_ns().is_some_and(|lent_ns| monotonic_ns() > lent_ns.end() + OVERDUE_NS);
        let cost_stays = self.traces_gpu && !self.sees_kernels();
        let of_state = [(is_overdue, OVERDUE), (cost_stays, COST_STAYS), (comes_late, LATE_RECORDS)];
        let of_state = of_state.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        let of_work = if self.sees_kernels() { unseen::notes(release, self.has_missed_kernels) } else { Vec::new() };
        let hides_layers = self.mode == TraceMode::Graphs && lock(&NODE_LABELS).has_labels();
        let of_nodes = lock(&NODE_LABELS).note();
        let of_labels = [hides_layers.then_some(NO_LAYERS_IN_GRAPHS), of_nodes, lock(&LAUNCH_LABELS).note()];
        let of_labels = of_labels.into_iter().flatten().filter(|_| self.sees_kernels());
        let fixed = self.mode_note.into_iter().chain(of_state).chain(of_work).chain(of_labels).map(String::from);
        self.refusals.iter().cloned().chain(fixed).collect()
    }
}
