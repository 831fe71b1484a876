//! Explanations of the memory ledger, worded alike in the board's commands, the laptop's commands and the window.

use tegralens_protocol::GapCause;
use tegralens_protocol::metric::{self, BYTES, Band};

use crate::text::quantity;

/// A band's name for people, and what is in it.
pub fn band(band: Band) -> (&'static str, &'static str) {
    match band {
        Band::Gpu => ("GPU", "CUDA, camera, codec and display buffers"),
        Band::GpuPool => ("GPU pool", "freed GPU pages, which the driver gives back on demand"),
        Band::Programs => ("Programs", "heaps and stacks, and reserved huge pages"),
        Band::Shared => ("Shared", "shared memory and tmpfs, such as /dev/shm"),
        Band::Cache => ("Cache", "files and mapped weights, which Linux gives back on demand"),
        Band::Zram => ("zram", "the RAM that compressed swap takes"),
        Band::Kernel => ("Kernel", "slab, page tables, stacks and vmalloc"),
        Band::Free => ("Free", "not used at all"),
        Band::Unexplained => ("Unexplained", "held by drivers that report no figure"),
    }
}

/// Why the unexplained band is what it is, from the values and the gaps of one moment.
pub fn unexplained(value: impl Fn(&str) -> Option<f64>, gap: impl Fn(&str) -> Option<GapCause>) -> String {
    // Where a GPU shares the RAM, its bands exist whether or not a file reports them.
    let is_unified = gap(metric::MEMORY_CUDA_USED) != Some(GapCause::NotOnBoard);
    let is_hidden = |band: &Band| {
        let must_exist = is_unified && matches!(band, Band::Gpu | Band::GpuPool);
        gap(band.metric_name()).is_some_and(|cause| must_exist || cause != GapCause::NotOnBoard)
    };
    let hidden: Vec<_> = Band::ALL.into_iter().filter(is_hidden).map(|hidden| band(hidden).0).collect();
    if value(Band::Unexplained.metric_name()).is_some_and(|bytes| bytes < 0.0) {
        "negative: some pages are in two bands, or were read moments apart".to_owned()
    } else if hidden.is_empty() {
        band(Band::Unexplained).1.to_owned()
    } else {
        format!("includes what could not be read: {}", hidden.join(", "))
    }
}

/// One of the answers to "how much memory is used?".
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// The question that the figure answers, with the tool that gives it.
    pub title: &'static str,
    /// The metric that holds the figure.
    pub metric: &'static str,
    /// The figure, or `None` if the metric has no value.
    pub bytes: Option<f64>,
    /// Whether it is worked out from a rule of thumb.
    pub is_estimate: bool,
    /// Why this figure differs from the others.
    pub why: String,
}

/// The figures that users compare, from the values of one moment.
pub fn answers(value: impl Fn(&str) -> Option<f64>) -> [Answer; 4] {
    let size = |bytes: f64| quantity(bytes, BYTES);
    let (used, cuda_used) = (value(metric::MEMORY_USED), value(metric::MEMORY_CUDA_USED));
    let gpu = value(Band::Gpu.metric_name());
    let cached =
        value(Band::Cache.metric_name()).zip(value(Band::Shared.metric_name())).map(|(cache, shared)| cache + shared);

    let not_free = value(metric::MEMORY_TOTAL).zip(value(Band::Free.metric_name())).map(|(total, free)| total - free);
    let counts_only_free_pages = cuda_used == not_free;

    let tegrastats = match cached {
        Some(cached) => format!(
            "It counts programs, the kernel and the GPU together, and leaves out {} of cache and shared memory.",
            size(cached)
        ),
        None => "It counts programs, the kernel and the GPU together, and leaves out the cache.".to_owned(),
    };
    let cuda = match cuda_used.zip(used).map(|(cuda_used, used)| cuda_used - used) {
        None => "It reports on the whole system's RAM, not on the GPU's share.".to_owned(),
        Some(more) if counts_only_free_pages => format!(
            "It also covers the whole system, and says {} more than tegrastats because it counts cache and shared memory as used.",
            size(more)
        ),
        Some(more) if more >= 0.0 => format!(
            "It also covers the whole system, and says {} more than tegrastats because it counts shared memory, free CMA and reserves as used.",
            size(more)
        ),
        Some(more) => format!(
            "It also covers the whole system, and says {} less than tegrastats because it counts the kernel's own caches as free.",
            size(-more)
        ),
    };
    let real = match gpu.zip(used).map(|(gpu, used)| used - gpu) {
        Some(rest) if rest >= 0.0 => {
            format!("Only this is the GPU's share; the other {} that tegrastats counts is not.", size(rest))
        }
        _ => "Only this is the GPU's share.".to_owned(),
    };
    let headroom = "Free pages, cache that Linux can drop and the GPU's pool, less free CMA. Swap is not counted, and one large allocation can fail sooner.";

    [
        ("Used, by tegrastats", metric::MEMORY_USED, tegrastats),
        ("Used, by cudaMemGetInfo", metric::MEMORY_CUDA_USED, cuda),
        ("The GPU really holds", Band::Gpu.metric_name(), real),
        ("The GPU could still get", metric::MEMORY_GPU_HEADROOM, headroom.to_owned()),
    ]
    .map(|(title, name, why)| Answer {
        title,
        metric: name,
        bytes: value(name),
        is_estimate: metric::ESTIMATES.contains(&name),
        why,
    })
}

/// CMA, fragmentation, swap and pressure: a label and a text for each that has values.
pub fn memory_details(value: impl Fn(&str) -> Option<f64>) -> Vec<(&'static str, String)> {
    let size = |name| value(name).map(|bytes| quantity(bytes, BYTES));
    let exists = |total| value(total) > Some(0.0);
    let cma = || Some(format!("{} free of {}", size(metric::MEMORY_CMA_FREE)?, size(metric::MEMORY_CMA_TOTAL)?));
    let block = || {
        let count = value(metric::MEMORY_LARGEST_FREE_BLOCK_COUNT)?;
        Some(format!("{} ({count} of that size)", size(metric::MEMORY_LARGEST_FREE_BLOCK)?))
    };
    let swap = || match exists(metric::SWAP_TOTAL) {
        true => Some(format!("{} used of {}", size(metric::SWAP_USED)?, size(metric::SWAP_TOTAL)?)),
        false => value(metric::SWAP_TOTAL).map(|_| "none".to_owned()),
    };
    let zram = || Some(format!("holds {} in {} of RAM", size(metric::ZRAM_STORED)?, size(Band::Zram.metric_name())?));
    let pressure =
        value(metric::MEMORY_PRESSURE).map(|percent| format!("tasks wait for memory {percent:.1}% of the time"));
    let from_counts = || {
        let [stalls, to_swap, from_swap] =
            [value(metric::MEMORY_RECLAIM_STALLS)?, value(metric::SWAP_OUT)?, value(metric::SWAP_IN)?];
        let [to_swap, from_swap] = [to_swap, from_swap].map(|rate| quantity(rate, metric::BYTES_PER_SECOND));
        Some(format!("{stalls:.0} stalls a second; swap {to_swap} out, {from_swap} in"))
    };
    let details = [
        ("CMA", cma().filter(|_| exists(metric::MEMORY_CMA_TOTAL))),
        ("Largest free block", block()),
        ("Swap", swap()),
        ("zram", zram().filter(|_| exists(metric::ZRAM_STORED))),
        ("Pressure", pressure.or_else(from_counts)),
    ];
    details.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}
