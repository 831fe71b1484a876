//! What compressed swap holds, and what it costs.

use tegralens_protocol::Gap;

use super::meminfo::MAX_KIBIBYTES;
use crate::collect::sensors::base::sample::Tick;
use crate::collect::sensors::base::timing::{CachedSearch, Interval, SECOND_NS};
use crate::host::files::{Files, SensorFile};

#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    pub(super) stored_kibibytes: i64,
    pub(super) cost_kibibytes: i64,
}

/// The zram devices. There is one for each core, so they are read only when swap has moved, and else once a second.
pub(super) struct Zram {
    devices: CachedSearch<Result<Vec<SensorFile>, Gap>>,
    interval: Interval,
    last: Option<(Option<i64>, Result<Sizes, Gap>)>,
}

impl Zram {
    pub(super) fn new() -> Self {
        Self { devices: CachedSearch::new(), interval: Interval::new(SECOND_NS), last: None }
    }

    pub(super) fn read(&mut self, files: &Files, tick: Tick, swap_free: Option<i64>) -> Result<Sizes, Gap> {
        let is_due = self.interval.is_due(tick.now_ns);
        self.last.take_if(|(last_swap_free, _)| is_due || *last_swap_free != swap_free);
        let read = || {
            let devices = self.devices.get(tick.now_ns, || {
                let names = files.list("sys/block")?.into_iter().filter(|name| name.starts_with("zram"));
                Ok(names.map(|name| files.source(format!("sys/block/{name}/mm_stat"))).collect())
            });
            devices.as_mut().map_err(|gap| gap.clone())?.iter_mut().try_fold(Sizes::default(), |sum, device| {
                let [stored, _, cost] = device.parsed("three sizes", kibibytes)?;
                Ok(Sizes { stored_kibibytes: sum.stored_kibibytes + stored, cost_kibibytes: sum.cost_kibibytes + cost })
            })
        };
        self.last.get_or_insert_with(|| (swap_free, { read }())).1.clone()
    }
}

/// The data before and after compression, and the RAM that it takes with the allocator's waste.
fn kibibytes(mm_stat: &str) -> Option<[i64; 3]> {
    let mut sizes = mm_stat.split_ascii_whitespace().map(|bytes| bytes.parse::<i64>().ok().map(|bytes| bytes >> 10));
    let mut next = || sizes.next()?.filter(|size| (0..=MAX_KIBIBYTES).contains(size));
    Some([next()?, next()?, next()?])
}
