//! Sorts each execution of a batch into its totals, its lane, its layers and its loop.

use std::sync::Arc;

use tegralens_protocol::{ActivityBatch, Frame, Labels, Operation, RangeLabel, SegmentLabels, TraceMode, Work};

use super::correlation::CallCorrelator;
use super::layers::{self, OperationLayers};
use super::routed::{Route, RoutedBatch};
use super::{Activity, Bar, Category, Detail, Lane, Place, counters};
use crate::index::GpuWork;
use crate::store::timeline::Timeline;

// These limits are far above real use. A bar without a lane is counted in `undrawn`, and a detail that does not fit is
// not shown.
const MAX_LANES: usize = 1024;
const MAX_DETAILS: usize = 1 << 18;

/// Where the executions of one of a segment's operations go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Destination {
    pub(super) totals: usize,
    pub(super) detail: Detail,
    /// An index into [`OpenSource::layers`].
    layers: Option<u32>,
    route: Route,
}

#[derive(Debug, Default)]
pub(super) struct OpenSource {
    pub(super) program: usize,
    /// The destination of each of the segment's operation ids, filled in on first use.
    destinations: Vec<Option<Destination>>,
    /// Their routes, which the batches share.
    routes: Arc<Vec<Route>>,
    labels: SegmentLabels,
    /// The layers of those of the segment's operations that have any.
    layers: Vec<OperationLayers>,
    /// This exists once the program has been in the mode `full`.
    pub(super) correlator: Option<CallCorrelator>,
}

impl OpenSource {
    pub(super) fn of(program: usize) -> Self {
        Self { program, ..Self::default() }
    }
}

impl Activity {
    /// Keeps labels for the batch that follows them.
    pub(crate) fn hold_labels(&mut self, frame: &Frame, labels: Labels) {
        if let Some(mut source) = self.take_source(frame.source()) {
            source.labels.hold(frame, labels);
            self.keep_open(frame.source(), source);
        }
    }

    /// Returns the program if its loop detector now has a full window.
    pub(crate) fn add(
        &mut self,
        frame: &Frame,
        mut batch: ActivityBatch<'_>,
        timeline: &mut Timeline,
    ) -> Option<usize> {
        let Some(mut source) = self.take_source(frame.source()) else {
            self.unsorted += batch.spans.len() as u64;
            return None;
        };
        let is_summed = frame.is_close_up() && self.periods.cover(source.program, frame.time_ns());
        if frame.starts_segment() {
            source.destinations.clear();
            source.routes = Arc::default();
            source.layers.clear();
        }
        if source.labels.advance(frame) {
            self.programs.entries[source.program].name_threads(source.labels.thread_names());
        }
        source.destinations.resize(batch.operations.len(), None);
        if source.routes.len() < batch.operations.len() {
            Arc::make_mut(&mut source.routes).resize(batch.operations.len(), Route::default());
        }
        self.revision += batch.spans.len() as u64;

        // An execution belongs where it ends, so that adjoining clips count each once.
        let (offset_ns, weight) = (timeline.axis_from_board(0), batch.weight.unwrap_or(0));
        let ends_ns = batch.spans.iter().map(|span| span.end_ns as i64 + offset_ns);
        let bounds_ns = ends_ns.map(|end_ns| (end_ns, end_ns)).reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)));
        self.newest_ns = self.newest_ns.max(bounds_ns.map(|(_, last_ns)| last_ns));
        if !bounds_ns.is_some_and(|(first_ns, last_ns)| timeline.admit(first_ns) && timeline.admit(last_ns)) {
            batch.spans.retain(|span| timeline.admit(span.end_ns as i64 + offset_ns));
        }

        let (mut on_gpu, mut in_layers, mut newest_in_loop_ns) =
            (Vec::with_capacity(batch.spans.len()), Vec::new(), None);
        for span in &batch.spans {
            let slot = &mut source.destinations[span.operation];
            if slot.is_none() {
                let (operation, label) = (&batch.operations[span.operation], source.labels.of(span.operation));
                let label = label.map(|label| (label, &mut source.layers));
                *slot = self.destination(source.program, operation, batch.names, label);
                slot.iter().for_each(|it| Arc::make_mut(&mut source.routes)[span.operation] = it.route);
            }
            let Some(destination) = slot else {
                self.unsorted += 1;
                continue;
            };
            let (route, bar) = (&destination.route, destination.route.bar(span, offset_ns, weight));
            if let Some(layers) = destination.layers {
                in_layers.push((layers as usize, bar));
            }
            if !(is_summed && route.is_on_gpu) {
                self.count(destination, &bar);
                if route.is_on_gpu {
                    on_gpu.push((bar.start_ns, bar.end_ns));
                }
            }
            if bar.duration_ns() >= counters::LEAST_PERIOD_NS && route.is_on_gpu {
                self.counters.note_call(bar, &mut self.totals.table.entries);
            }
            if route.loop_role.is_some() && bar.weight == 0 {
                newest_in_loop_ns = newest_in_loop_ns.max(Some(bar.end_ns));
            }
            source.correlator.iter_mut().for_each(|correlator| self.correlate(destination, &bar, correlator));
            self.undrawn += u64::from(route.lane.is_none());
        }
        let routed =
            Arc::new(RoutedBatch { spans: batch.spans, routes: Arc::clone(&source.routes), offset_ns, weight });
        self.add_to_lanes(source.program, Arc::clone(&routed));
        self.add_to_layers(&source, in_layers, batch.weight.is_some());
        self.totals.merge_folded_ranges();

        let window_executions = self.window_executions();
        let program = &mut self.programs.entries[source.program];
        if self.waiting_batches.is_some() {
            program.loop_detector.defer();
        }
        // A black box has no single kernels between its windows of detail.
        let follows_pause =
            bounds_ns.is_some_and(|(first_end_ns, _)| program.loop_detector.pauses_before(first_end_ns));
        if batch.lost > 0 || frame.is_close_up() && follows_pause {
            program.loop_detector.interrupt();
        }
        program.loop_detector.add(routed, newest_in_loop_ns, window_executions);
        program.busy.add(&on_gpu, batch.weight);
        program.is_sampled |= batch.weight.is_some() && !on_gpu.is_empty();
        let with_full_window = program.loop_detector.has_full_window().then_some(source.program);
        self.keep_open(frame.source(), source);
        with_full_window
    }

    fn add_to_layers(&mut self, source: &OpenSource, mut work: Vec<(usize, Bar)>, is_burst: bool) {
        let Some(first) = work.first().map(|(_, bar)| bar.correlation) else { return };
        work.sort_by_key(|(_, bar)| bar.correlation.wrapping_sub(first) as i32);
        work.iter().for_each(|(index, bar)| self.layers.add(&source.layers[*index], bar));

        let all = || work.iter().map(|(index, bar)| (&source.layers[*index], *bar));
        let of_layers = layers::joined(all().map(|(layers, bar)| (layers.innermost() as usize, bar)));
        let of_ranges = layers::joined(all().filter_map(|(layers, bar)| Some((layers.range?, bar))));
        of_layers.into_iter().chain(of_ranges).for_each(|(totals, work, end_ns)| self.credit(totals, work, end_ns));
        if is_burst {
            self.layers.close_runs_of(source.program);
        }
        self.layers.close_finished_runs(self.newest_ns.unwrap_or(0));
        self.count_closed_runs();
    }

    /// Ends the runs of a program's layers, since its trace ends or has a hole.
    pub(super) fn close_layers_of(&mut self, program: usize) {
        self.layers.close_runs_of(program);
        self.count_closed_runs();
    }

    fn count_closed_runs(&mut self) {
        let max_lanes = if self.keeps_bars { MAX_LANES / 2 } else { 0 };
        self.layers.count_closed_runs(&mut self.totals, |empty, bar| {
            if let Some(lane) = self.lanes.index((empty.program, empty.place), max_lanes, || empty) {
                self.lanes.entries[lane].bars.push(bar);
            }
        });
    }

    #[inline(always)]
    fn count(&mut self, destination: &Destination, bar: &Bar) {
        let totals = &mut self.totals.table.entries[destination.totals];
        totals.note_extremes_of(bar, bar.duration_ns(), &destination.detail);
        if let Detail::Bytes(bytes) = destination.detail {
            totals.bytes = totals.bytes.saturating_add(bytes.saturating_mul(bar.times()));
        }
        totals.durations.add(bar.duration_ns(), bar.times());
        totals.is_estimate |= bar.weight > 0;
    }

    /// Credits the GPU's work to the call and the range that launched it, once both the work and the call are known.
    #[inline(never)]
    fn correlate(&mut self, destination: &Destination, bar: &Bar, correlator: &mut CallCorrelator) {
        let matched = match destination.detail {
            Detail::Call(range) => correlator.note_call(bar.correlation, (destination.totals, range, bar.end_ns)),
            _ if self.totals()[destination.totals].category == Category::Range => None,
            _ => correlator.note_work(bar.correlation, GpuWork { count: 1, total_ns: bar.duration_ns() }),
        };
        let Some(((call, range, end_ns), work)) = matched else { return };
        range.into_iter().chain([call]).for_each(|totals| self.credit(totals, work, end_ns));
    }

    /// Adds to what a call launched, or to what ran directly in a range or a layer.
    fn credit(&mut self, totals: usize, work: GpuWork, end_ns: i64) {
        self.totals.table.entries[totals].launched.add(work);
        if self.keeps_bars {
            let instant = Bar { start_ns: end_ns, end_ns, totals: totals as u32, ..Bar::default() };
            self.launched.push(Bar { start_ns: end_ns - work.total_ns.min(1 << 60) as i64, ..instant });
            if let weight @ 1.. = (work.count as u32).saturating_sub(1) {
                self.launched.push(Bar { weight, ..instant });
            }
        }
    }

    /// Returns the layers of an operation whose totals are `kernel`.
    fn layers_of(&mut self, kernel: usize, operation: &Operation, label: &RangeLabel) -> Option<OperationLayers> {
        let mut layers = self.layers.of_operation(&mut self.totals, kernel, operation, label)?;
        let index = self.totals()[kernel].program;
        let program = &mut self.programs.entries[index];
        let tracing = program.status.tracing;
        program.has_layers = true;
        // In the mode `full` a call credits the range that it was made in, which for a graph is that of the launch.
        if tracing.sees_ranges() && (label.captured > 0 || tracing.mode != TraceMode::Full) {
            layers.range = self.totals.range_index(index, label.ranges.last()?).map(|(totals, _)| totals);
        }
        Some(layers)
    }

    /// `label` comes with the list that takes the operation's layers.
    #[cold]
    pub(super) fn destination(
        &mut self,
        program: usize,
        operation: &Operation,
        names: &[String],
        label: Option<(&RangeLabel, &mut Vec<OperationLayers>)>,
    ) -> Option<Destination> {
        let (totals, number) = self.totals.index(program, operation, names)?;
        let stream = Place::Stream(operation.queue);
        let (place, detail) = match operation.work {
            Work::Kernel { launch, .. } => {
                self.programs.entries[program].note_launch(operation.queue, &launch, totals);
                (stream, Detail::Launch(operation.queue.device, launch))
            }
            Work::Copy { bytes, .. } | Work::Memset { bytes } => (stream, Detail::Bytes(bytes)),
            Work::Graph => (stream, Detail::Bare),
            Work::Call { thread, range, .. } => {
                let range = range.and_then(|name| self.totals.range_index(program, &names[name.0 as usize]));
                (Place::Calls { thread }, Detail::Call(range.map(|(totals, _)| totals)))
            }
            Work::Range { thread, depth, .. } => (Place::Ranges { thread, depth }, Detail::Bare),
        };
        // Threads that come and go must leave room for streams.
        let max_lanes = if place == stream { MAX_LANES } else { MAX_LANES / 2 };
        let lane = self
            .lanes
            .index((program, place), if self.keeps_bars { max_lanes } else { 0 }, || Lane::new(program, place));
        let is_on_gpu = place == stream;
        let ranges = label.as_ref().map(|(label, _)| *label);
        let (layers, layer) = label
            .filter(|_| is_on_gpu)
            .and_then(|(label, all)| {
                all.push(self.layers_of(totals, operation, label)?);
                Some((all.len() as u32 - 1, all[all.len() - 1].innermost()))
            })
            .unzip();
        let mut index_of = |key| self.details.index(key, MAX_DETAILS, || key).map_or(u32::MAX, |index| index as u32);
        // The loop detector compares shapes, whatever their layer.
        let shape_index = index_of((detail, None));
        let (detail_index, number_bits) = match operation.work {
            Work::Range { .. } => number.map_or((u32::MAX, 0), |number| ((number >> 32) as u32, number as u32)),
            _ => (layer.map_or(shape_index, |layer| index_of((detail, Some(layer)))), 0),
        };
        let loop_role = self.loop_role(operation, names, totals, shape_index, layer, ranges);
        let lane = lane.map(|lane| lane as u32);
        let route = Route { totals: totals as u32, detail: detail_index, number_bits, lane, is_on_gpu, loop_role };
        Some(Destination { totals, detail, layers, route })
    }
}
