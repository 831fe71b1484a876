//! A batch whose executions each know their lane and their part in a loop. Any thread can turn it into bars and into the
//! loop detector's input, so the thread that fills the store writes neither.

use std::sync::Arc;

use tegralens_protocol::Span;

use super::Bar;
use super::loop_roles::LoopRole;
use crate::store::loops::{Execution, ExecutionBatch};

/// What the bars of one of a segment's operations have in common, and where they go.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Route {
    pub(super) totals: u32,
    pub(super) detail: u32,
    /// The lower half of a range's number, which takes the place of a correlation id. It is 0 for all else.
    pub(super) number_bits: u32,
    pub(super) lane: Option<u32>,
    pub(super) is_on_gpu: bool,
    pub(super) loop_role: Option<LoopRole>,
}

impl Route {
    /// `offset_ns` turns the span's times into those of the axis, and `weight` is its batch's or 0.
    #[inline(always)]
    pub(super) fn bar(&self, span: &Span, offset_ns: i64, weight: u32) -> Bar {
        Bar {
            start_ns: span.start_ns as i64 + offset_ns,
            end_ns: span.end_ns as i64 + offset_ns,
            totals: self.totals,
            detail: self.detail,
            correlation: span.correlation | self.number_bits,
            weight: if self.is_on_gpu { weight } else { 0 },
        }
    }
}

#[derive(Debug)]
pub(super) struct RoutedBatch {
    pub(super) spans: Vec<Span>,
    /// The route of each operation. One that has found no room has the default, which leads nowhere.
    pub(super) routes: Arc<Vec<Route>>,
    pub(super) offset_ns: i64,
    pub(super) weight: u32,
}

impl RoutedBatch {
    #[inline(always)]
    fn bars(&self) -> impl Iterator<Item = (&Route, Bar)> {
        self.spans.iter().map(|span| {
            let route = &self.routes[span.operation];
            (route, route.bar(span, self.offset_ns, self.weight))
        })
    }

    /// Passes each bar that has a lane to `take`, after that lane's index.
    pub(super) fn for_each_in_lane(&self, mut take: impl FnMut(usize, Bar)) {
        for (route, bar) in self.bars() {
            if let Some(lane) = route.lane {
                take(lane as usize, bar);
            }
        }
    }
}

impl ExecutionBatch for RoutedBatch {
    fn executions(&self) -> Vec<Execution> {
        let mut executions = Vec::with_capacity(self.spans.len());
        for (route, bar) in self.bars() {
            if let Some(loop_role) = route.loop_role.filter(|_| bar.weight == 0) {
                executions.push(loop_role.execution(&bar));
            }
        }
        executions
    }
}
