//! Spans that are drawn across the tracks: where the board was throttled, and where data is missing.

use egui::{Painter, Rangef, Rect};
use tegralens_common::text::printable;
use tegralens_model::store::Hole;
use tegralens_protocol::{Log, metric};

use crate::window::drawing::canvas::{self, Canvas};
use crate::window::drawing::theme::Palette;
use crate::window::drawing::widgets;
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

const LEAST_WIDTH: f32 = 2.0;
const MAX_PROGRAMS_IN_TOOLTIP: usize = 3;

pub(crate) struct Marks {
    /// The spans of each list are in order, and do not overlap.
    throttled: Vec<(Rangef, ())>,
    holes: [Vec<(Rangef, Hole)>; 2],
    /// The untraced spans of the programs that have work on the GPU.
    untraced: Vec<Untraced>,
    palette: &'static Palette,
}

/// Where one program's kernels were not recorded, for one reason.
struct Untraced {
    program: usize,
    x_range: Rangef,
    has_problem: bool,
    sentence: String,
}

/// Returns the untraced spans in view, in the order of the programs.
fn untraced(scene: &Scene<'_>, axis: &Axis) -> Vec<Untraced> {
    let mut all = Vec::<Untraced>::new();
    let programs = scene.store.activity().programs().iter().enumerate();
    for (index, program) in programs.filter(|(_, program)| program.busy.span_ns().is_some()) {
        for span in scene.store.untraced(program) {
            let (x_range, has_problem) = (axis.x_from_range(&span.range_ns, LEAST_WIDTH), span.problem.is_some());
            let is_alike = |last: &&mut Untraced| (last.program, last.has_problem) == (index, has_problem);
            match all.last_mut().filter(is_alike) {
                _ if !x_range.intersects(axis.x_range) => {}
                Some(last) if x_range.min <= last.x_range.max + 1.0 => last.x_range.max = x_range.max,
                _ => {
                    let reason = span.problem.unwrap_or("its mode recorded no kernels");
                    let sentence = printable(&format!("{} was not traced here: {reason}", program.label()));
                    all.push(Untraced { program: index, x_range, has_problem, sentence });
                }
            }
        }
    }
    all
}

fn joined<T>(mut spans: Vec<(Rangef, T)>, join: impl Fn(&mut T, &T)) -> Vec<(Rangef, T)> {
    spans.sort_by(|one, other| one.0.min.total_cmp(&other.0.min));
    spans.dedup_by(|later, kept| {
        let touches = later.0.min <= kept.0.max + 1.0;
        if touches {
            kept.0.max = kept.0.max.max(later.0.max);
            join(&mut kept.1, &later.1);
        }
        touches
    });
    spans
}

impl Marks {
    pub(crate) fn new(scene: &Scene<'_>, axis: &Axis) -> Self {
        let mut throttled = Vec::new();
        // A count of alarms covers the time before its reading.
        for (name, deciding) in [(metric::THROTTLE_ACTIVE, 0), (metric::OVER_CURRENT_COUNT, 1)] {
            let ever = scene.store.series(name).filter(|it| it.min_mean_max().is_some_and(|[.., most]| most > 0.0));
            let lines = ever.map(|series| series.lines(axis.past_ns(), axis.ns_in(LEAST_WIDTH))).unwrap_or_default();
            let pairs = lines.iter().flat_map(|line| line.windows(2)).filter(|pair| pair[deciding].1 > 0.0);
            throttled.extend(pairs.map(|pair| (axis.x_from_range(&(pair[0].0..=pair[1].0), LEAST_WIDTH), ())));
        }
        let holes = Log::ALL.map(|log| {
            let holes = scene.store.holes(log, &axis.range_ns()).iter();
            joined(
                holes.map(|hole| (axis.x_from_range(&hole.range_ns, LEAST_WIDTH), hole.clone())).collect(),
                |kept, later| *kept = kept.joined(later),
            )
        });
        Self {
            throttled: joined(throttled, |(), ()| {}),
            holes,
            untraced: untraced(scene, axis),
            palette: scene.palette,
        }
    }

    /// Paints the marks over a track whose data comes from `log`.
    pub(crate) fn paint(&self, painter: &Painter, area: Rect, log: Log) {
        let mut canvas = Canvas::new(painter, area);
        for (x_range, _) in &self.throttled {
            canvas.fill(*x_range, area.y_range(), self.palette.warning_fill.gamma_multiply(0.12));
        }
        let painter = canvas.finish();
        for (x_range, hole) in &self.holes[log as usize] {
            let color = if hole.is_loss() { self.palette.error } else { self.palette.weak };
            canvas::paint_hatch(&painter, Rect::from_x_y_ranges(*x_range, area.y_range()), color);
        }
    }

    /// Paints the untraced spans over one of a program's lanes. A mode without kernels leaves only its streams' lanes
    /// empty.
    pub(super) fn paint_untraced(&self, painter: &Painter, area: Rect, program: usize, is_stream: bool) {
        let painter = painter.with_clip_rect(area);
        for span in self.untraced.iter().filter(|span| span.program == program && (span.has_problem || is_stream)) {
            canvas::paint_hatch(&painter, Rect::from_x_y_ranges(span.x_range, area.y_range()), self.color_of(span));
        }
    }

    fn color_of(&self, span: &Untraced) -> egui::Color32 {
        if span.has_problem { self.palette.warning } else { self.palette.weak }
    }

    /// Paints the same spans as a line along the bottom of `area`, where their tint alone could be missed.
    pub(crate) fn paint_underlines(&self, painter: &Painter, area: Rect) {
        let (mut canvas, y_range) = (Canvas::new(painter, area), Rangef::new(area.bottom() - 3.0, area.bottom()));
        self.throttled.iter().for_each(|(x_range, _)| canvas.fill(*x_range, y_range, self.palette.warning_fill));
        for (x_range, _) in self.holes.iter().flatten().filter(|(_, hole)| hole.is_loss()) {
            canvas.fill(*x_range, y_range, self.palette.error);
        }
        canvas.finish();
    }

    /// A sentence for each mark at `x`.
    pub(super) fn tooltip_ui(&self, ui: &mut egui::Ui, x: f32) {
        self.sentences(x).for_each(|(color, text)| drop(ui.colored_label(color, text)));
    }

    pub(super) fn sentences(&self, x: f32) -> impl Iterator<Item = (egui::Color32, String)> {
        let holes = self.holes.iter().zip(["readings", "kernels or other operations"]);
        let holes = holes.filter_map(move |(holes, what)| {
            let (_, hole) = holes.iter().find(|(range, _)| range.contains(x))?;
            Some(match (hole.lost, &hole.uncounted) {
                (0, None) => (self.palette.weak, "No data: the board was off or booting".to_owned()),
                (0, Some(reason)) => (self.palette.error, format!("Any {what} are missing here: {reason}")),
                (lost, None) => (self.palette.error, format!("{} {what} were lost here", widgets::grouped(lost))),
                (lost, Some(reason)) => {
                    (self.palette.error, format!("{} or more {what} were lost here: {reason}", widgets::grouped(lost)))
                }
            })
        });
        let untraced = self.untraced.iter().filter(move |span| span.x_range.contains(x)).take(MAX_PROGRAMS_IN_TOOLTIP);
        let untraced = untraced.map(|span| (self.color_of(span), span.sentence.clone()));
        self.throttled
            .iter()
            .find(|(range, ())| range.contains(x))
            .map(|_| (self.palette.warning, "Throttled".to_owned()))
            .into_iter()
            .chain(holes)
            .chain(untraced)
    }
}
