//! `/metrics` for Prometheus: the newest readings, the largest programs' memory, and totals of kernels and events.

mod http;
mod names;
mod page;
mod processes;
mod totals;
mod watch;

use std::sync::{Arc, Mutex};

use tegralens_protocol::{Board, GapCause, TraceMode};
use tokio::net::TcpListener;

use super::watcher::WatcherState;
use crate::collect::intake::ProbeRegistry;
use crate::collect::sampler::LatestValues;
use crate::history::History;
use crate::host::clock::monotonic_ns;
use crate::host::lock::lock;
use page::{Family, Page};
use totals::Totals;

pub(crate) struct Exporter {
    latest: Arc<Mutex<LatestValues>>,
    probes: Arc<ProbeRegistry>,
    totals: Arc<Mutex<Totals>>,
    watcher: Arc<WatcherState>,
}

impl Exporter {
    /// Starts counting, before any probe has connected.
    pub(crate) fn start(
        history: &History,
        latest: Arc<Mutex<LatestValues>>,
        probes: Arc<ProbeRegistry>,
        watcher: Arc<WatcherState>,
    ) -> std::io::Result<Self> {
        Ok(Self { latest, probes, totals: totals::follow(history)?, watcher })
    }

    pub(crate) async fn serve(self, listener: TcpListener) {
        http::serve(listener, move || self.page().into_text()).await;
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        let latest = lock(&self.latest);
        add_board(&mut page, &latest.board);
        add_readings(&mut page, &latest);
        processes::add(&mut page, &latest.processes, &latest.gpu_time);
        drop(latest);
        lock(&self.totals).add_to(&mut page);
        watch::add(&mut page, &self.watcher, monotonic_ns());

        let traced = Family::gauge("traced_programs", "Programs that have the probe loaded and working, by mode.");
        let modes = self.probes.working_modes();
        for mode in TraceMode::ALL {
            page.add(&traced, &[("mode", mode.name())], modes.iter().filter(|&&known| known == mode).count() as f64);
        }
        page
    }
}

fn add_board(page: &mut Page, board: &Board) {
    let known =
        [("model", &board.model), ("l4t", &board.l4t), ("jetpack", &board.jetpack), ("power_mode", &board.power_mode)];
    let known = known.into_iter().filter_map(|(label, value)| Some((label, value.as_deref()?)));
    let labels: Vec<_> = [("board", board.name.as_str())].into_iter().chain(known).collect();
    page.add(&Family::gauge("board_info", "What the board is. Always 1."), &labels, 1.0);
    let build = Family::gauge("build_info", "The agent's release. Always 1.");
    page.add(&build, &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
}

fn add_readings(page: &mut Page, latest: &LatestValues) {
    let unavailable = Family::gauge("metric_unavailable", "A metric that has no reading, and why. Always 1.");
    for (metric, raw, sum) in latest.readings_with_sums() {
        match raw {
            Ok(raw) => names::add(page, metric, *raw, sum),
            Err(gap) => {
                let cause = match gap.cause {
                    GapCause::NotOnBoard => "not_on_board",
                    GapCause::NeedsRoot => "needs_root",
                    GapCause::Asleep => "asleep",
                    _ => "failed",
                };
                page.add(&unavailable, &[("metric", &metric.name), ("cause", cause)], 1.0);
            }
        }
    }
}
