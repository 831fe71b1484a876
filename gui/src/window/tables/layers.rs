//! The table of layers: a tree for each program, whose top rows add up to its GPU time.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use egui::Ui;
use tegralens_common::text::{duration_or_dash, printable};
use tegralens_model::analysis::{LayerRow, LayerSpan, LayerTable};

use super::table::{Cells, Column, RowLook, Table, empty_ui, figures, or_dash, words};
use crate::window::drawing::theme;
use crate::window::drawing::widgets::{grouped, marked};
use crate::window::scene::{Picked, Scene};

const NO_LAYERS: &str = "there are no layers. They are the NVTX ranges that a program launches its kernels in, as TensorRT does, while its kernels are traced";

#[derive(Default)]
pub(super) struct LayerTree {
    /// The totals of the layers whose inner layers are hidden.
    collapsed: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
struct Row<'a> {
    layer: &'a LayerRow,
    /// Its figures in the selection, or else in all data.
    span: LayerSpan,
    share_percent: f64,
    /// The row, unless a span is selected. Some figures are kept only for all data.
    whole: Option<&'a LayerRow>,
    main_kernel: Option<&'a str>,
    pid: Option<u32>,
    /// Whether its inner layers are shown, if it has any.
    is_open: Option<bool>,
}

impl Row<'_> {
    fn name(&self) -> String {
        let mark = self.is_open.map_or("", |is_open| if is_open { "− " } else { "+ " });
        format!("{mark}{}", printable(&self.layer.name))
    }

    fn other_kernels(&self) -> Option<u64> {
        self.layer.kernels.len().checked_sub(1).map(|count| count as u64)
    }
}

fn columns<'a>() -> [Column<Row<'a>>; 12] {
    [
        Column { text: Row::name, ..words!("Layer", Cells::Rest, |row| Some(row.layer.name.as_str())) },
        figures!("Per frame", 62.0, |row| row.span.per_frame_ns, duration_or_dash),
        figures!("Share", 44.0, |row| row.share_percent, |share| format!("{share:.1}%")),
        figures!("p50", 54.0, |row| row.whole.and_then(|it| it.p50_ns), duration_or_dash),
        figures!("p99", 54.0, |row| row.whole.and_then(|it| it.p99_ns), duration_or_dash),
        figures!("Total", 62.0, |row| (row.span.gpu_ns, row.layer.is_estimate), |(ns, about)| marked(
            about,
            &duration_or_dash(Some(ns))
        )),
        figures!("Times run", 64.0, |row| row.span.count, |count: Option<u64>| or_dash(count.map(grouped))),
        words!("Busiest kernel", Cells::Text(190.0), |row| row.main_kernel),
        figures!("Other kernels", 84.0, |row| row.other_kernels(), or_dash),
        figures!("Reformatting", 96.0, |row| row.whole.map(|it| it.reformat_ns), duration_or_dash),
        figures!("Copies", 54.0, |row| row.whole.map(|it| it.copy_ns), duration_or_dash),
        figures!("PID", 54.0, |row| row.pid, or_dash),
    ]
}

/// Returns all of a table's rows, in its own order.
fn rows_of<'a>(scene: &Scene<'a>, table: &'a LayerTable) -> Vec<Row<'a>> {
    let activity = scene.store.activity();
    let of_all =
        |row: &LayerRow| LayerSpan { count: Some(row.count), gpu_ns: row.gpu_ns, per_frame_ns: row.per_frame_ns };
    let (spans, all_ns) = match (&scene.focus.span_ns, scene.statistics) {
        (None, _) => (table.rows.iter().map(of_all).collect(), table.gpu_ns),
        (Some(_), None) => return Vec::new(),
        (Some(_), Some(statistics)) => {
            let on_gpu =
                (0..).zip(activity.totals()).filter(|(_, it)| it.program == table.program && it.category.is_on_gpu());
            let all_ns =
                on_gpu.filter_map(|(index, _)| Some(statistics.tally(index)?.total_ns)).fold(0, u64::saturating_add);
            (table.within(statistics, all_ns), all_ns)
        }
    };
    let row = |(layer, span): (&'a LayerRow, LayerSpan)| Row {
        layer,
        span,
        share_percent: 100.0 * span.gpu_ns as f64 / all_ns.max(1) as f64,
        whole: scene.focus.span_ns.is_none().then_some(layer),
        main_kernel: layer.kernels.first().map(|&kernel| activity.totals()[kernel].label.short.as_str()),
        pid: activity.programs()[table.program].pid,
        is_open: None,
    };
    table.rows.iter().zip(spans).map(row).collect()
}

impl LayerTree {
    /// Sorts the rows at each depth among themselves. It leaves out what is collapsed, and branches without a match.
    fn arranged<'a>(
        &self,
        scene: &Scene<'_>,
        rows: &[Row<'a>],
        order: &dyn Fn(&Row<'a>, &Row<'a>) -> Ordering,
    ) -> Vec<Row<'a>> {
        let Some(depth) = rows.first().map(|row| row.layer.depth) else { return Vec::new() };
        let is_wanted = |row: &Row<'_>| row.span.gpu_ns > 0 && scene.focus.filter.finds([row.layer.path.as_str()]);
        let mut branches: Vec<_> = rows.chunk_by(|_, next| next.layer.depth > depth).collect();
        branches.retain(|branch| branch.iter().any(is_wanted));
        branches.sort_by(|one, other| order(&one[0], &other[0]));
        let flattened = |branch: &[Row<'a>]| {
            let is_open = (branch.len() > 1).then(|| !self.collapsed.contains(&branch[0].layer.totals[0]));
            let inner = if is_open == Some(true) { self.arranged(scene, &branch[1..], order) } else { Vec::new() };
            [Row { is_open, ..branch[0] }].into_iter().chain(inner)
        };
        branches.into_iter().flat_map(flattened).collect()
    }

    pub(super) fn ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>, table: &mut Table) {
        let columns = columns();
        let Some(order) = table.sorting(&columns, "Share").map(|sorting| table.order(sorting)) else { return };
        let all = scene.analysis.into_iter().flat_map(|analysis| &analysis.layers);
        let tables: Vec<_> = all.filter(|layers| scene.focus.filter.admits_program(layers.program)).collect();
        let mut rows: Vec<_> = tables.iter().flat_map(|it| self.arranged(scene, &rows_of(scene, it), &order)).collect();
        if rows.is_empty() {
            return empty_ui(ui, super::narrowed(scene).filter(|_| !tables.is_empty()).unwrap_or(NO_LAYERS));
        }
        super::caption_ui(
            ui,
            &match (&tables[..], &scene.focus.span_ns) {
                (_, Some(_)) => {
                    "A layer's figures include those within it. Percentiles are kept only for all data.".to_owned()
                }
                ([only], None) => only.overhead(),
                _ => {
                    "A layer's figures include those within it. Each share is of its own program's GPU time.".to_owned()
                }
            },
        );

        let (picked, totals) = (scene.focus.totals(), scene.store.activity().totals());
        let look = |row: &Row<'_>| RowLook {
            is_selected: picked.is_some_and(|picked| row.layer.totals.contains(&picked)),
            is_faded: row.layer.totals.is_empty(),
            swatch: Some(row.layer.totals.first().map_or(scene.palette.weak, |&it| theme::work_color(&totals[it]))),
            share: row.share_percent as f32 / 100.0,
            depth: row.layer.depth,
        };
        table.keeps_order = true;
        let Some(row) = table.ui(ui, &columns, "Share", &mut rows, look) else { return };
        let Some(&layer) = row.layer.totals.first() else { return };
        // The first click on a layer that is open only picks it.
        if !self.collapsed.remove(&layer) && row.is_open.is_some() && picked == Some(layer) {
            self.collapsed.insert(layer);
        }
        scene.focus.toggle(Picked::Name(layer));
    }
}
