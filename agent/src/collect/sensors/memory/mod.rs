//! RAM and swap, and the ledger of where the RAM is.

mod gpu_band;
mod ledger;
mod meminfo;
mod pressure;
mod zram;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{Gap, GapCause, Metric};

use super::base::sample::{Outcome, Sample, SensorReader, Tick};
use super::base::shared::Shared;
use super::base::timing::{CachedSearch, Interval, MILLISECOND_NS};
use super::board;
use super::gpu::{Counter, Gpu};
use crate::host::files::{self, Files, SensorFile};
use crate::host::lock::lock;
use gpu_band::GpuBand;
use ledger::{DriverBands, FreeRule};
use meminfo::{MAX_KIBIBYTES, Meminfo};
use zram::Zram;

pub(super) use pressure::pressure_sensor;

const LEDGER_PERIOD_NS: u64 = 100 * MILLISECOND_NS;
const MEMINFO: &str = "proc/meminfo";

/// These metrics come from meminfo alone, and are read on every tick.
const QUICK: [&str; 5] =
    [metric::MEMORY_TOTAL, metric::MEMORY_USED, metric::MEMORY_AVAILABLE, metric::SWAP_TOTAL, metric::SWAP_USED];

/// These metrics are read with the ledger's bands.
const WITH_LEDGER: [&str; 6] = [
    metric::GPU_MEMORY,
    metric::MEMORY_CUDA_USED,
    metric::MEMORY_GPU_HEADROOM,
    metric::MEMORY_CMA_TOTAL,
    metric::MEMORY_CMA_FREE,
    metric::ZRAM_STORED,
];

/// What is known of the GPU's driver.
struct Driver {
    gpu: Gpu,
    l4t_major: Option<u32>,
    /// nvmap's ready pages and those that it has yet to clear. Its big pages are within the first.
    pool_pages: [Result<SensorFile, Gap>; 2],
}

impl Driver {
    fn find(files: &Files) -> Self {
        let pool_file = |name| {
            files.find(&format!("sys/kernel/debug/nvmap/pagepool/{name}")).map_err(|gap| files.blame_debugfs(gap))
        };
        Self {
            gpu: Gpu::find(files),
            l4t_major: board::l4t(files).and_then(|release| release.split('.').next()?.parse().ok()),
            pool_pages: ["page_pool_available_pages", "page_pool_pages_to_zero"].map(pool_file),
        }
    }

    fn pool_kibibytes(&mut self) -> Result<i64, Gap> {
        if self.gpu == Gpu::Thor {
            return Err(Gap::new(GapCause::NotOnBoard, "Thor's driver does not tell the size of its pool"));
        }
        let page_kibibytes = rustix::param::page_size() as i64 >> 10;
        let [ready, to_clear] =
            self.pool_pages.each_mut().map(|pages| files::number_in(pages, 0..=MAX_KIBIBYTES / page_kibibytes));
        // A driver without the second file clears pages as they come.
        let to_clear = to_clear.or_else(|gap| if gap.cause == GapCause::NotOnBoard { Ok(0) } else { Err(gap) });
        Ok((ready? + to_clear?) * page_kibibytes)
    }

    /// How the driver counts free memory. No file tells that without root, so this one choice goes by the release, or
    /// else by the kernel's age.
    fn free_rule(&self, meminfo: &Meminfo) -> FreeRule {
        match self.l4t_major {
            _ if self.gpu == Gpu::Thor => FreeRule::FreePages,
            Some(..=32) => FreeRule::FreePages,
            Some(33..=35) => FreeRule::MostOfAvailable,
            None if meminfo.kernel_reclaimable.is_none() => FreeRule::FreePages,
            _ => FreeRule::Available,
        }
    }
}

struct Memory {
    files: Files,
    shared: Arc<Shared>,
    meminfo: SensorFile,
    counter: Counter,
    gpu_band: GpuBand,
    driver: CachedSearch<Driver>,
    zram: Zram,
    ledger_interval: Interval,
    /// Whether each read of meminfo walks all GPU buffers under a spinlock, as on L4T 32.
    is_meminfo_costly: bool,
    metrics: Vec<Arc<Metric>>,
}

pub(super) fn sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let names = QUICK.into_iter().chain(Band::ALL.map(Band::metric_name)).chain(WITH_LEDGER);
    let mut memory = Memory {
        meminfo: files.source(MEMINFO),
        counter: Counter::new(&files),
        gpu_band: GpuBand::default(),
        driver: CachedSearch::new(),
        zram: Zram::new(),
        ledger_interval: Interval::new(LEDGER_PERIOD_NS),
        is_meminfo_costly: false,
        metrics: names.map(|name| Metric::new(name, metric::BYTES).scaled(1024, 1).into()).collect(),
        files,
        shared,
    };
    Box::new(move |tick| memory.read(tick))
}

impl Memory {
    fn read(&mut self, tick: Tick) -> Sample {
        let is_ledger_due = tick.is_urgent || self.ledger_interval.is_due(tick.now_ns);
        if self.is_meminfo_costly && !is_ledger_due {
            return Sample::skipped();
        }
        let text = self.meminfo.text();
        let meminfo = text.as_deref().map(Meminfo::parse).unwrap_or_default();
        let missing = || text.as_ref().err().cloned().unwrap_or_else(|| files::garbled(MEMINFO, "the usual keys"));
        self.is_meminfo_costly = meminfo.nvmap_used.is_some();
        self.shared.all_anonymous_bytes.store(meminfo.anonymous.unwrap_or(0) as u64 * 1024, Ordering::Relaxed);

        let quick = [meminfo.total, meminfo.used(), meminfo.available, meminfo.swap_total, meminfo.swap_used()];
        let ledger = is_ledger_due.then(|| self.ledger(tick, &meminfo, missing)).flatten();
        let values = quick.into_iter().map(|size| size.ok_or_else(missing)).chain(ledger.into_iter().flatten());
        let outcomes = values.map(Some).chain(std::iter::repeat(Outcome::None));
        Sample { readings: self.metrics.iter().cloned().zip(outcomes).collect(), ..Sample::default() }
    }

    /// The bands and then [`WITH_LEDGER`], once the GPU's driver has been asked for the first time.
    fn ledger(
        &mut self,
        tick: Tick,
        meminfo: &Meminfo,
        missing: impl Fn() -> Gap + Copy,
    ) -> Option<Vec<Result<i64, Gap>>> {
        let driver = self.driver.get(tick.now_ns, || Driver::find(&self.files));
        let total = lock(&self.shared.gpu_total).clone()?;
        let is_unified = driver.gpu != Gpu::NoTegra
            || meminfo.nvmap_used.is_some()
            || total.as_ref().is_ok_and(|total| total.is_in_ram);
        let if_unified = |size| {
            if is_unified { size } else { Err(Gap::new(GapCause::NotOnBoard, "no GPU shares this machine's RAM")) }
        };

        let gpu_pool = if_unified(meminfo.nvmap_pool.map_or_else(|| driver.pool_kibibytes(), Ok));
        let zram = self.zram.read(&self.files, tick, meminfo.swap_free);
        let bands_with = |gpu| {
            let zram = zram.clone().map(|zram| zram.cost_kibibytes);
            ledger::bands(meminfo, DriverBands { gpu, gpu_pool: gpu_pool.clone(), zram }, missing)
        };
        let from_driver = || {
            let total = total?;
            let counter_bytes = total.offset_bytes.and_then(|_| self.counter.bytes());
            let [.., remainder] = bands_with(Ok(0));
            Ok(self.gpu_band.update(total, counter_bytes, remainder.ok()).min(MAX_KIBIBYTES))
        };
        let gpu = meminfo.nvmap_used.map_or_else(from_driver, Ok);
        let cma = |size: Option<i64>| {
            size.ok_or_else(|| {
                meminfo.total.map_or_else(missing, |_| Gap::new(GapCause::NotOnBoard, "this kernel has no CMA"))
            })
        };
        let others = [
            gpu.clone(),
            if_unified(ledger::cuda_used(meminfo, driver.free_rule(meminfo)).ok_or_else(missing)),
            if_unified(ledger::gpu_headroom(meminfo, gpu_pool.clone().ok()).ok_or_else(missing)),
            cma(meminfo.cma_total),
            cma(meminfo.cma_free),
            zram.clone().map(|zram| zram.stored_kibibytes),
        ];
        Some(bands_with(if_unified(gpu)).into_iter().chain(others).collect())
    }
}
