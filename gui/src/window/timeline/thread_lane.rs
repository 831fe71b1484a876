//! Paints what one thread did: a bar where it ran, one in another colour where it waited for a core, and a line where it
//! slept. Time that was not sampled stays empty.

use egui::{Painter, Rangef, Rect, RichText, Ui};
use tegralens_common::text::duration;
use tegralens_model::analysis::ThreadMoment;
use tegralens_model::store::{Activity, CpuLog, StateTimes};
use tegralens_protocol::ThreadState;

use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::axis::Axis;

const COLUMN_POINTS: f32 = 1.0;

/// From this length of a column on, whole seconds are summed up in place of their states.
const COARSE_FROM_NS: i64 = 100_000_000;

/// A moment in a thread's lane.
#[derive(Clone, Copy)]
pub(super) struct HoveredThread {
    pub(super) program: usize,
    pub(super) thread: u32,
    pub(super) time_ns: i64,
}

/// Returns the time of each state in each column from `first_ns` on.
fn columns(log: &CpuLog, thread: u32, first_ns: i64, column_ns: i64, count: usize) -> Vec<[f32; 3]> {
    let (mut columns, last_ns) = (vec![[0.0; 3]; count], first_ns + column_ns * count as i64 - 1);
    let add = |span_ns: std::ops::RangeInclusive<i64>, times_ns: StateTimes| {
        let (from_ns, to_ns) = ((*span_ns.start()).max(first_ns), (*span_ns.end()).min(last_ns));
        let length_ns = (span_ns.end() - span_ns.start()).max(1) as f32;
        for index in ((from_ns - first_ns) / column_ns..=(to_ns - first_ns) / column_ns).filter(|_| from_ns < to_ns) {
            let start_ns = first_ns + index * column_ns;
            let share = (to_ns.min(start_ns + column_ns) - from_ns.max(start_ns)) as f32 / length_ns;
            columns[index as usize].iter_mut().zip(times_ns).for_each(|(sum, time_ns)| *sum += share * time_ns as f32);
        }
    };
    log.for_each_state(thread, &(first_ns..=last_ns), column_ns >= COARSE_FROM_NS, add);
    columns
}

pub(super) fn paint(painter: &Painter, area: Rect, axis: &Axis, log: &CpuLog, thread: u32) {
    let (mut canvas, palette) = (Canvas::new(painter, area), theme::palette(painter.ctx()));
    let (range_ns, column_ns) = (axis.range_ns(), axis.ns_in(COLUMN_POINTS).max(1));
    // Columns are aligned to absolute time, so that a scrolling lane does not shimmer.
    let first_ns = range_ns.start().div_euclid(column_ns) * column_ns;
    let columns = columns(log, thread, first_ns, column_ns, ((range_ns.end() - first_ns) / column_ns + 1) as usize);
    let (bottom, height) = (area.bottom() - 2.0, area.height() - 4.0);
    let heights = columns.iter().map(|&[running, waiting, asleep]| {
        let all = running + waiting + asleep;
        (all > 0.0).then(|| [running, waiting].map(|time| (time / all * height).round()))
    });
    let mut start_ns = first_ns;
    for alike in Vec::from_iter(heights).chunk_by(|one, next| one == next) {
        let end_ns = start_ns + column_ns * alike.len() as i64;
        let x_range = Rangef::new(axis.x_from_time(start_ns), axis.x_from_time(end_ns));
        if let Some([running, waiting]) = alike[0] {
            canvas.fill(x_range, Rangef::new(bottom - 1.0, bottom), palette.weak);
            canvas.fill(x_range, Rangef::new(bottom - running, bottom), palette.cpu);
            canvas.fill(x_range, Rangef::new(bottom - running - waiting, bottom - running), palette.error);
        }
        start_ns = end_ns;
    }
    canvas.finish();
}

impl HoveredThread {
    pub(super) fn moment(self, activity: &Activity) -> Option<ThreadMoment> {
        ThreadMoment::of(&activity.programs()[self.program].cpu, self.thread, self.time_ns)
    }

    pub(super) fn tooltip_ui(self, ui: &mut Ui, activity: &Activity) {
        const CALLS_SHOWN: usize = 5;

        let Some(moment) = self.moment(activity) else { return drop(ui.weak("The thread was not sampled then.")) };
        let state = match moment.state {
            ThreadState::Running => "Running",
            ThreadState::Waiting => "Waiting for a core",
            ThreadState::Asleep => "Asleep",
        };
        let length = duration((moment.span_ns.end() - moment.span_ns.start()) as f64);
        ui.label(widgets::title(ui, format!("{state} for {length}")));
        moment.reason.iter().for_each(|reason| drop(ui.label(reason)));
        ui.spacing_mut().item_spacing.y = 1.0;
        for call in moment.calls.iter().take(CALLS_SHOWN) {
            ui.label(RichText::new(call.to_string().replace('`', "")).small());
        }
        ui.weak("Click to select this time.");
    }
}
