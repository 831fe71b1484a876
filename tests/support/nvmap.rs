//! A stand-in for nvmap on a board tree, after the driver's `nvmap_alloc.c` of L4T 36.4.3. All sizes are in MiB.
//!
//! - A request enters the counter before it is tried, takes its pages bit by bit, and enters the table only when it has all.
//!   If it fails, its pages go back to Linux and it leaves the counter.
//! - Pages come from the pool first, and freed ones go there until it has an eighth of RAM.
//! - Host memory that a program registers enters the table but not the counter. Its free is still taken off the counter.
//! - A carveout is in the counter and in no figure of RAM.

use crate::Rig;

const DEBUGFS: &str = "sys/kernel/debug/nvmap";

/// The driver's state, which [`write`](Self::write) puts into the tree.
pub struct SimulatedNvmap<'a> {
    rig: &'a Rig,
    /// The tree's own meminfo, whose lines on free memory are replaced.
    meminfo: String,
    /// Each finished handle, with whether it is host memory.
    handles: Vec<(i64, bool)>,
    /// The request that is being tried, and the pages that it has so far.
    request: Option<(i64, i64)>,
    counter_mib: i64,
    pool_mib: i64,
    free_mib: i64,
}

fn mebibytes(meminfo: &str, key: &str) -> i64 {
    let line = meminfo.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim_end_matches("kB").trim().parse::<i64>().unwrap() >> 10
}

impl<'a> SimulatedNvmap<'a> {
    /// Takes over the driver's files of a tree. The driver starts with no handle and an empty pool.
    pub fn new(rig: &'a Rig) -> Self {
        let meminfo = rig.get("proc/meminfo");
        let of_others = ["Buffers:", "Cached:", "AnonPages:", "Slab:"].map(|key| mebibytes(&meminfo, key));
        // The rest is left to the kernel's smaller bands and to other drivers.
        let free_mib = mebibytes(&meminfo, "MemTotal:") - of_others.iter().sum::<i64>() - 400;
        let nvmap = Self { rig, meminfo, handles: Vec::new(), request: None, counter_mib: 0, pool_mib: 0, free_mib };
        nvmap.write();
        nvmap
    }

    /// The total of the table.
    pub fn finished_mib(&self) -> i64 {
        self.handles.iter().map(|(size_mib, _)| size_mib).sum()
    }

    /// The pages that a request has taken so far, if one is being tried.
    pub fn in_flight_mib(&self) -> Option<i64> {
        self.request.map(|(_, taken_mib)| taken_mib)
    }

    /// How many handles there are.
    pub fn handle_count(&self) -> usize {
        self.handles.len()
    }

    /// Starts a request. None may be in flight.
    pub fn request(&mut self, size_mib: i64) {
        assert_eq!(self.request.replace((size_mib, 0)), None);
        self.counter_mib += size_mib;
    }

    /// Lets the request take up to `most_mib` more. It ends when it has all, or when nothing is left.
    pub fn advance(&mut self, most_mib: i64) {
        let Some((size_mib, taken_mib)) = self.request.take() else { return };
        let wanted_mib = most_mib.min(size_mib - taken_mib);
        if wanted_mib > self.pool_mib + self.free_mib {
            self.free_mib += taken_mib;
            self.counter_mib -= size_mib;
            return;
        }
        let from_pool_mib = wanted_mib.min(self.pool_mib);
        self.pool_mib -= from_pool_mib;
        self.free_mib -= wanted_mib - from_pool_mib;
        match taken_mib + wanted_mib {
            all if all == size_mib => self.handles.push((size_mib, false)),
            part => self.request = Some((size_mib, part)),
        }
    }

    /// Wraps a program's own pages into a handle, as `cudaHostRegister` does.
    pub fn register_host_memory(&mut self, size_mib: i64) {
        self.handles.push((size_mib, true));
    }

    /// Adds to the carveouts, or takes from them.
    pub fn change_carveouts(&mut self, change_mib: i64) {
        self.counter_mib += change_mib;
    }

    /// Frees a handle. Returns its size if it was host memory, by which the counter has then drifted.
    pub fn free(&mut self, index: usize) -> Option<i64> {
        let (size_mib, is_host_memory) = self.handles.remove(index);
        self.counter_mib -= size_mib;
        if !is_host_memory {
            let pooled_mib = size_mib.min(mebibytes(&self.meminfo, "MemTotal:") / 8 - self.pool_mib);
            self.pool_mib += pooled_mib;
            self.free_mib += size_mib - pooled_mib;
        }
        is_host_memory.then_some(size_mib)
    }

    /// Writes the driver's files, and Linux's figures to match.
    pub fn write(&self) {
        let set = |name, text: String| self.rig.set(&format!("{DEBUGFS}/{name}"), &text);
        let kibibytes = self.finished_mib() << 10;
        set("iovmm/clients", format!("CLIENT PROCESS PID SIZE\nuser app 77 {kibibytes}K\ntotal {kibibytes}K\n"));
        set("stats/total_memory", format!("{}\n", (self.counter_mib << 20).cast_unsigned()));
        set(
            "pagepool/page_pool_available_pages",
            format!("{}\n", (self.pool_mib << 20) / rustix::param::page_size() as i64),
        );
        set("pagepool/page_pool_pages_to_zero", "0\n".to_owned());

        let others =
            self.meminfo.lines().filter(|line| !line.starts_with("MemFree") && !line.starts_with("MemAvailable"));
        let available_mib = self.free_mib + mebibytes(&self.meminfo, "Cached:");
        let free = format!("MemFree: {} kB\nMemAvailable: {} kB\n", self.free_mib << 10, available_mib << 10);
        self.rig.set("proc/meminfo", &(free + &others.collect::<Vec<_>>().join("\n")));
    }
}
