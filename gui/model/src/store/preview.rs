//! The newest readings, shown while the older ones of a backfill are still on their way.

use tegralens_protocol::{Decoder, Frame, Message};

use super::metrics::Metrics;
use super::timeline::Timeline;

/// A shorter backfill is over before the user could read a notice about it.
const NOTABLE_LAG_NS: i64 = 3_000_000_000;

/// Decodes the preview. Its readings count in no statistic, since each comes again in the ordinary stream.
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
                series.push_preview(time_ns, reading.value.ok());
                self.newest_ns = self.newest_ns.max(Some(time_ns));
            }
        }
    }

    /// Returns how far the ordinary stream, which has reached `reached_ns`, is behind the preview.
    pub(crate) fn lag_ns(&self, reached_ns: i64) -> Option<i64> {
        Some(self.newest_ns? - reached_ns).filter(|&lag_ns| lag_ns > NOTABLE_LAG_NS)
    }
}
