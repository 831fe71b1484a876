//! The newest readings, shown while the older ones of a backfill are still on their way.

use tegralens_protocol::{Decoder, Frame, Message};

use crate::metrics::Metrics;
use crate::timeline::Timeline;

/// Less is over before anyone has read of it.
const NOTABLE_LAG_NS: i64 = 3_000_000_000;

/// Its readings count in no statistic: each comes again in its turn, and then takes this one's place.
#[derive(Debug, Default)]
pub(crate) struct Preview {
    decoder: Decoder,
    newest_ns: Option<i64>,
}

impl Preview {
    pub(crate) fn take(&mut self, frame: &Frame, metrics: &mut Metrics, timeline: &mut Timeline) {
        let Ok(Message::Readings(batch)) = self.decoder.decode(frame).map(|decoded| decoded.message) else { return };
        for reading in batch.readings {
            let time_ns = timeline.axis_from_board(reading.time_ns);
            if let Some(series) =
                metrics.get_mut(&batch.metrics[reading.metric].name).filter(|_| timeline.admit(time_ns))
            {
                series.push_ahead(time_ns, reading.value.ok());
                self.newest_ns = self.newest_ns.max(Some(time_ns));
            }
        }
    }

    /// How far the readings in their turn, which have reached `reached_ns`, are behind it.
    pub(crate) fn lag_ns(&self, reached_ns: i64) -> Option<i64> {
        Some(self.newest_ns? - reached_ns).filter(|&lag_ns| lag_ns > NOTABLE_LAG_NS)
    }
}
