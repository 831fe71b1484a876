//! Follows the GPU's memory between two reads of the driver's table, which is too costly to read more than once a second.
//!
//! nvmap's quick counter alone would mislead. It has a request from before that is tried until it fails, it has carveouts,
//! and it drifts down for good whenever a program frees host memory that it had registered. So the band moves away from
//! the table only as far as the counter and Linux's own figures both say. All sizes are in KiB.

use crate::collect::sensors::base::shared::GpuTotal;

#[derive(Default)]
pub(super) struct GpuBand {
    /// The number of the last table, and the RAM that no other band had when it was read.
    table: Option<(u64, Option<i64>)>,
    last_remainder: Option<i64>,
}

impl GpuBand {
    /// Returns what the driver holds by now. `remainder` is the RAM that no other band has, which includes this one.
    pub(super) fn update(&mut self, total: GpuTotal, counter_bytes: Option<i64>, remainder: Option<i64>) -> i64 {
        // A table is read just after meminfo, in the tick before the one that first sees it.
        let at_last_tick = std::mem::replace(&mut self.last_remainder, remainder).or(remainder);
        self.table.take_if(|(number, _)| *number != total.number);
        let (_, at_table) = *self.table.get_or_insert((total.number, at_last_tick));

        let table = (total.bytes >> 10) as i64;
        let (Some(counter_bytes), Some(remainder), Some(at_table)) = (counter_bytes, remainder, at_table) else {
            return table;
        };
        let beyond = |offset_bytes: i64| (counter_bytes.saturating_sub(offset_bytes) >> 10).saturating_sub(table);
        let taken = remainder - at_table;
        // The offset at the table may hold a request, whose failure must not count as a free. The lowest one holds none.
        let rise = total.offset_bytes.map_or(0, beyond).min(taken).min(remainder - table);
        let fall = total.lowest_offset_bytes.map_or(0, beyond).max(taken);
        (table + if rise > 0 { rise } else { fall.min(0) }).max(0)
    }
}
