//! What the memory looked like when something failed for lack of it.

use tegralens_common::memory_text;
use tegralens_protocol::metric::{self, Band};

use super::finding::Finding;
use super::wording::{label_of, listed, size};
use crate::analysis::evidence::Evidence;
use crate::analysis::units::MIB;

const HOLDERS_LISTED: usize = 4;

pub(super) const USE_LESS: &str =
    "Lower the batch size, the precision or the workspace, or stop one of the largest holders.";

/// The memory at one instant.
pub(super) struct MemoryAt<'a> {
    pub(super) evidence: &'a Evidence,
    pub(super) time_ns: i64,
}

impl<'a> MemoryAt<'a> {
    /// Chooses the instant with the least memory available, up to `reach_ns` before `time_ns`.
    pub(super) fn before(evidence: &'a Evidence, time_ns: i64, reach_ns: i64) -> Self {
        let available = evidence.series(metric::MEMORY_AVAILABLE);
        let tightest = available.and_then(|series| series.extreme_readings(&(time_ns - reach_ns..=time_ns)));
        Self { evidence, time_ns: tightest.map_or(time_ns, |[(lowest_ns, _), _]| lowest_ns) }
    }

    pub(super) fn value(&self, name: &str) -> Option<f64> {
        self.evidence.value_at(name, self.time_ns)
    }

    pub(super) fn band(&self, band: Band) -> Option<f64> {
        self.value(band.metric_name())
    }

    /// Adds the ledger and the largest holders to the finding of a failure.
    pub(super) fn explain(&self, finding: Finding) -> Finding {
        Finding { moment_ns: Some(self.time_ns), ..finding }
            .with_fact("All RAM", self.ledger())
            .with_fact("Largest holders", self.holders())
            .with_figure("free_bytes", self.band(Band::Free))
            .with_figure("cache_bytes", self.band(Band::Cache))
            .with_figure("gpu_pool_bytes", self.band(Band::GpuPool))
    }

    fn ledger(&self) -> Option<String> {
        let bands = Band::ALL
            .into_iter()
            .filter_map(|band| Some(format!("{} {}", memory_text::band(band).0, size(self.band(band)?))));
        Some(format!("{}, of {}", listed(bands)?, size(self.value(metric::MEMORY_TOTAL)?)))
    }

    fn holders(&self) -> Option<String> {
        let sizes =
            self.evidence.processes.iter().map(|it| (it, [0, 1].map(|side| it.sizes[side].value_at(self.time_ns))));
        let mut sizes: Vec<_> = sizes.map(|(it, sizes)| (sizes.iter().flatten().sum::<f64>(), it, sizes)).collect();
        sizes.sort_by(|one, other| other.0.total_cmp(&one.0));
        listed(sizes.iter().take(HOLDERS_LISTED).filter(|(bytes, ..)| *bytes > 0.0).map(|(_, history, sizes)| {
            let sides = sizes.iter().zip(["GPU", "CPU"]);
            let sides =
                sides.filter_map(|(bytes, side)| Some(format!("{} {side}", size(bytes.filter(|&it| it > 0.0)?))));
            format!("{} with {}", label_of(&history.last), sides.collect::<Vec<_>>().join(" + "))
        }))
    }

    /// Returns the bytes that Linux could take back, and that in words.
    pub(super) fn reclaimable(&self) -> (f64, Option<String>) {
        let parts = [(Band::Cache, "page cache"), (Band::GpuPool, "GPU pool")];
        let parts = parts.into_iter().filter_map(|(band, name)| Some((self.band(band).filter(|&it| it >= MIB)?, name)));
        let (bytes, words): (Vec<_>, Vec<_>) =
            parts.map(|(bytes, name)| (bytes, format!("{} of {name}", size(bytes)))).unzip();
        (bytes.iter().sum(), listed(words))
    }
}
