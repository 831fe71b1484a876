//! Adds a black box's digests to the totals.

use tegralens_protocol::Digest;

use super::periods::SummedPeriod;
use super::{Activity, Bar, Tally};
use crate::store::timeline::Timeline;

impl Activity {
    /// Whether some of the work is known only as sums.
    pub fn has_digests(&self) -> bool {
        !self.periods.is_empty()
    }

    /// Adds a digest. A period belongs where it ends, as an execution does.
    pub(crate) fn add_digest(&mut self, source_id: u32, digest: &Digest, timeline: &mut Timeline) {
        let Some(source) = self.take_source(source_id) else {
            self.unsorted = self.unsorted.saturating_add(digest.records);
            return;
        };
        let (program, mut destinations) = (source.program, vec![None; digest.operations.len()]);
        self.keep_open(source_id, source);
        for period in &digest.periods {
            let [from_ns, to_ns] = [period.from_ns, period.to_ns].map(|time_ns| timeline.axis_from_board(time_ns));
            if !timeline.admit(to_ns) {
                continue;
            }
            timeline.admit(from_ns);
            let (mut tallies, is_estimate) = (Vec::new(), period.weight.is_some());
            for sum in &period.sums {
                let index = sum.operation as usize;
                let slot = &mut destinations[index];
                *slot = slot.or_else(|| self.destination(program, &digest.operations[index], &digest.names, None));
                let Some(destination) = slot else {
                    self.unsorted = self.unsorted.saturating_add(sum.count);
                    continue;
                };
                let end_ns = to_ns - sum.longest_age_ns as i64;
                // A digest does not keep the launch shape of its longest execution.
                let (start_ns, totals, detail) = (end_ns - sum.max_ns as i64, destination.totals as u32, u32::MAX);
                let longest = Bar { start_ns, end_ns, totals, detail, ..Bar::default() };
                let totals = &mut self.totals.table.entries[destination.totals];
                totals.note_extremes_of(&longest, sum.max_ns, &destination.detail);
                totals.durations.add_sum(sum);
                totals.bytes = totals.bytes.saturating_add(sum.bytes);
                totals.is_estimate |= is_estimate;
                let tally =
                    Tally { count: sum.count, total_ns: sum.total_ns, min_ns: sum.min_ns, longest, is_estimate };
                tallies.extend(self.keeps_bars.then_some(tally));
            }
            let (range_ns, sent_ns) = (from_ns..=to_ns, period.sent_ns[0]..=period.sent_ns[1]);
            self.programs.entries[program].busy.add_summed(&range_ns, period.busy_ns, period.weight);
            self.programs.entries[program].is_sampled |= is_estimate;
            self.periods.push(SummedPeriod { program, range_ns, sent_ns, tallies });
            self.newest_ns = self.newest_ns.max(Some(to_ns));
            self.revision += 1;
        }
    }
}
