//! Parses `/proc/meminfo`.
//!
//! The procfs crate is not used, since its parser gives nothing unless some twenty unrelated keys are all there.

/// This is 1 PiB. No sum of such values can overflow.
pub(super) const MAX_KIBIBYTES: i64 = 1 << 40;

macro_rules! meminfo {
    ($($field:ident: $key:literal,)*) => {
        /// In KiB, but for the count of huge pages. A key that is missing or garbled is `None`.
        #[derive(Clone, Copy, Debug, Default)]
        pub(super) struct Meminfo {
            $(pub(super) $field: Option<i64>,)*
        }

        impl Meminfo {
            fn field(&mut self, key: &str) -> Option<&mut Option<i64>> {
                match key {
                    $($key => Some(&mut self.$field),)*
                    _ => None,
                }
            }
        }
    };
}

meminfo! {
    total: "MemTotal",
    free: "MemFree",
    available: "MemAvailable",
    buffers: "Buffers",
    cached: "Cached",
    swap_total: "SwapTotal",
    swap_free: "SwapFree",
    zswap: "Zswap",
    anonymous: "AnonPages",
    shared: "Shmem",
    kernel_reclaimable: "KReclaimable",
    slab: "Slab",
    kernel_stack: "KernelStack",
    page_tables: "PageTables",
    secondary_page_tables: "SecPageTables",
    vmalloc: "VmallocUsed",
    per_cpu: "Percpu",
    nvmap_pool: "NvMapMemFree",
    nvmap_used: "NvMapMemUsed",
    cma_total: "CmaTotal",
    cma_free: "CmaFree",
    huge_pages: "HugePages_Total",
    huge_page_size: "Hugepagesize",
    huge_total: "Hugetlb",
}

impl Meminfo {
    pub(super) fn parse(text: &str) -> Self {
        let mut meminfo = Self::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            if let Some(field) = meminfo.field(key) {
                // Without its unit, a size may have been cut.
                let number =
                    if key == "HugePages_Total" { Some(value) } else { value.trim_ascii_end().strip_suffix("kB") };
                *field = number
                    .and_then(|number| number.trim_ascii().parse().ok())
                    .filter(|number| (0..=MAX_KIBIBYTES).contains(number));
            }
        }
        meminfo
    }

    /// The memory in use, as tegrastats counts it.
    pub(super) fn used(&self) -> Option<i64> {
        Some(self.total? - self.free? - self.buffers? - self.cached?).filter(|&used| used >= 0)
    }

    pub(super) fn swap_used(&self) -> Option<i64> {
        Some(self.swap_total? - self.swap_free?).filter(|&used| used >= 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn used_leaves_out_buffers_and_cache_but_not_swap_cache() {
        let meminfo = Meminfo::parse(
            "SwapCached: 7 kB\nMemTotal: 1000 kB\nMemFree: 100 kB\nBuffers: 20 kB\nCached: 300 kB\nSwapTotal: 64 kB\nSwapFree: 60 kB\n",
        );
        assert_eq!([meminfo.used(), meminfo.swap_used()], [Some(580), Some(4)]);
    }

    #[test]
    fn a_missing_or_cut_key_costs_only_what_needs_it() {
        let meminfo = Meminfo::parse("MemTotal: 1000 kB\nMemFree: x kB\nCached: -1 kB\nMemAvailable: 50");
        assert_eq!([meminfo.total, meminfo.free, meminfo.cached, meminfo.available], [Some(1000), None, None, None]);
    }
}
