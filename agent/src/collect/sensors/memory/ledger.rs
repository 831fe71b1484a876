//! Splits all RAM into bands, and works out what CUDA would make of it. All sizes are in KiB.
//!
//! Programs are `AnonPages`, never a sum of resident sets: those count shared pages many times, and GPU memory too
//! under newer nvmap.

use tegralens_protocol::Gap;
use tegralens_protocol::metric::Band;

use super::meminfo::Meminfo;

/// The bands that `/proc/meminfo` has no key for on most boards.
pub(super) struct DriverBands {
    pub(super) gpu: Result<i64, Gap>,
    pub(super) gpu_pool: Result<i64, Gap>,
    pub(super) zram: Result<i64, Gap>,
}

/// Splits RAM into the bands, in the order of [`Band::ALL`]. What has no value ends up in the unexplained band.
pub(super) fn bands(meminfo: &Meminfo, driver_bands: DriverBands, garbled: impl Fn() -> Gap) -> [Result<i64, Gap>; 9] {
    let Some(total) = meminfo.total else { return Band::ALL.map(|_| Err(garbled())) };
    let optional = |size: Option<i64>| size.unwrap_or(0);
    let huge = meminfo.huge_total.or_else(|| meminfo.huge_pages?.checked_mul(meminfo.huge_page_size?));
    // Cached includes shared memory, which cannot be dropped.
    let cache = || Some(meminfo.buffers? + meminfo.cached? - optional(meminfo.shared)).filter(|&cache| cache >= 0);
    let kernel = || {
        // Where vmalloc is counted at all, it holds the kernel's stacks.
        let virtually_mapped = optional(meminfo.vmalloc).max(optional(meminfo.kernel_stack));
        let tables = optional(meminfo.page_tables) + optional(meminfo.secondary_page_tables);
        Some(meminfo.slab? + virtually_mapped + tables + optional(meminfo.per_cpu))
    };
    let mut bands = [
        driver_bands.gpu,
        driver_bands.gpu_pool,
        meminfo.anonymous.map(|anonymous| anonymous + optional(huge).min(total)).ok_or_else(&garbled),
        meminfo.shared.ok_or_else(&garbled),
        cache().ok_or_else(&garbled),
        driver_bands.zram.map(|zram| zram + optional(meminfo.zswap)),
        kernel().ok_or_else(&garbled),
        meminfo.free.ok_or_else(&garbled),
        Ok(0),
    ];
    bands[Band::Unexplained as usize] = Ok(bands.iter().flatten().fold(total, |rest, &band| rest.saturating_sub(band)));
    bands
}

/// What the GPU's driver calls free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FreeRule {
    /// Only free pages count, on L4T 32 and earlier and on Thor.
    FreePages,
    /// Available memory counts, less the sixteenth that L4T 35 sets aside for page colouring.
    MostOfAvailable,
    /// Available memory counts, on L4T 36 and later.
    Available,
}

fn available_outside_cma(meminfo: &Meminfo) -> Option<i64> {
    Some((meminfo.available? - meminfo.cma_free.unwrap_or(0)).max(0))
}

pub(super) fn cuda_used(meminfo: &Meminfo, rule: FreeRule) -> Option<i64> {
    let free = match rule {
        FreeRule::FreePages => meminfo.free?,
        FreeRule::MostOfAvailable => available_outside_cma(meminfo).map(|free| free - free / 16)?,
        FreeRule::Available => available_outside_cma(meminfo)?,
    };
    Some(meminfo.total? - free).filter(|&used| used >= 0)
}

/// How much more the GPU could get. The pool is in no figure of Linux's, and an allocation takes from it first.
pub(super) fn gpu_headroom(meminfo: &Meminfo, gpu_pool: Option<i64>) -> Option<i64> {
    Some(available_outside_cma(meminfo)? + gpu_pool.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::GapCause;

    use super::*;

    #[test]
    fn any_figures_add_up_and_only_the_unexplained_band_is_negative() {
        let mut random = fastrand::Rng::with_seed(1);
        let gap = || Gap::new(GapCause::Failed, "");
        let keys =
            "MemFree Buffers Cached AnonPages Shmem Slab KernelStack PageTables VmallocUsed Zswap Hugepagesize Hugetlb";
        for _ in 0..2000 {
            let mut size = || (random.u8(..8) > 0).then(|| random.i64(0..=1 << 40) >> random.u32(..40));
            let lines = keys.split(' ').filter_map(|key| Some(format!("{key}: {} kB\n", size()?)));
            let meminfo =
                lines.collect::<String>() + &format!("MemTotal: 8000000 kB\nHugePages_Total: {}", size().unwrap_or(0));
            let [gpu, gpu_pool, zram] = [(); 3].map(|()| size().ok_or_else(gap));
            let bands = bands(&Meminfo::parse(&meminfo), DriverBands { gpu, gpu_pool, zram }, gap);
            assert_eq!(bands.iter().flatten().sum::<i64>(), 8_000_000, "{meminfo}");
            assert!(bands[..8].iter().flatten().all(|&band| band >= 0), "{meminfo}");
        }
    }
}
