//! Which span of a black box is wanted, and where a time of day lies in it.
//!
//! The black box has a clock of its own, which stands still while no agent runs, and its list of files has no times of
//! day. Those are in the files' `Board` wire frames, so a few of the files are read first.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::tz::TimeZone;
use tegralens_link::{BlackBoxFile, Inventory};
use tegralens_model::clock::{TimeError, TimeLabels, TimeOfDay, WallClock, nanoseconds};
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Board, Payload};

use super::dates::BootDates;

const MILLISECOND_NS: i64 = 1_000_000;

/// A file's first chunk has its first `Board` wire frame, and is usually much smaller than this.
const HEAD_BYTES: u64 = 64 << 10;

/// The black box's clock is rounded, so two readings of one wall clock may differ by this.
const SAME_CLOCK_NS: u64 = 250_000_000;

/// What is fetched around a time. A leak or a rise of heat needs the long time before it to show.
const BEFORE_A_TIME: Duration = Duration::from_mins(30);
const AFTER_A_TIME: Duration = Duration::from_mins(5);

const NOUN: &str = "the black box";

/// One end of a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// So long ago. Only time in which the agent ran counts.
    Ago(Duration),
    /// A time of day. Without a date, it is the last time that the clock showed that.
    At(TimeOfDay),
}

/// What to fetch of a black box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// From the oldest file or `since`, to the present or `until`.
    Between {
        /// Where it begins.
        since: Option<Edge>,
        /// Where it ends.
        until: Option<Edge>,
    },
    /// What led up to a time of day, and a little after it.
    Around(TimeOfDay),
}

/// A `Board` wire frame, with its time on the board's clock and on that of the black box.
struct Anchor {
    board: Board,
    board_ns: u64,
    box_ns: i64,
}

/// Fetches up to so many bytes of a file.
pub(super) type Download<'a> = &'a mut dyn FnMut(BlackBoxFile, u64) -> anyhow::Result<Vec<u8>>;

/// Finds the wall clock all through a black box.
struct Survey<'a> {
    files: &'a [BlackBoxFile],
    download: Download<'a>,
    /// The anchors of the files that were read, by the files' indexes.
    anchors: BTreeMap<usize, Vec<Anchor>>,
}

fn box_ns(box_ms: u64) -> i64 {
    box_ms.min(1 << 40) as i64 * MILLISECOND_NS
}

impl Survey<'_> {
    fn read(&mut self, index: usize, max_bytes: u64) -> anyhow::Result<()> {
        let (file, mut first_ns) = (self.files[index], None);
        let bytes = (self.download)(file, max_bytes)?;
        let mut reader = Reader::new(&bytes[..]).ok();
        let anchors = std::iter::from_fn(|| reader.as_mut()?.next_frame().ok()?).filter_map(|frame| {
            let (board, board_ns) = (Board::from_frame(&frame).ok()?, frame.time_ns());
            // A file repeats the end of the one before, which lies before its own start.
            let since_ns = board_ns.checked_sub(*first_ns.get_or_insert(board_ns))?;
            Some(Anchor { board, board_ns, box_ns: box_ns(file.box_ms).saturating_add_unsigned(since_ns) })
        });
        self.anchors.insert(index, anchors.collect());
        Ok(())
    }

    /// Returns how far the wall clock is ahead of the black box's at the start of a file.
    fn offset_ns(&mut self, index: usize) -> anyhow::Result<Option<i64>> {
        if !self.anchors.contains_key(&index) {
            self.read(index, HEAD_BYTES)?;
        }
        Ok(self.anchors[&index].first().map(|it| it.board.wall_clock_ns.saturating_sub(it.box_ns)))
    }

    /// Reads the files between two of one run in which the clock was set, by halving.
    fn find_steps(&mut self, first: usize, last: usize) -> anyhow::Result<()> {
        let offsets_ns = self.offset_ns(first)?.zip(self.offset_ns(last)?);
        match last - first {
            _ if offsets_ns.is_some_and(|(one, other)| one.abs_diff(other) <= SAME_CLOCK_NS) => Ok(()),
            0 => Ok(()),
            1 => self.read(first, u64::MAX),
            _ => {
                self.find_steps(first, first.midpoint(last)).and_then(|()| self.find_steps(first.midpoint(last), last))
            }
        }
    }

    fn clock(mut self, dates: &mut BootDates) -> anyhow::Result<WallClock> {
        let (files, mut first) = (self.files, 0);
        for run in files.chunk_by(|one, next| one.run_id == next.run_id) {
            self.read(first + run.len() - 1, u64::MAX)?;
            self.find_steps(first, first + run.len() - 1)?;
            first += run.len();
        }
        let anchors = || self.anchors.values().flatten();
        anchors().rev().for_each(|anchor| dates.learn(&anchor.board, anchor.board_ns));

        let (mut clock, mut run_id) = (WallClock::default(), None);
        for Anchor { board, board_ns, box_ns } in anchors() {
            // The black box's clock leaves out the time between two runs, as the axis of a store does for a reboot.
            if run_id.replace(board.run_id).is_some_and(|earlier| earlier != board.run_id) {
                clock.begin_boot(*box_ns);
            }
            clock.note_board(*box_ns, board);
            dates.better_than(board, *board_ns).into_iter().for_each(|wall_ns| clock.note_viewer(*box_ns, wall_ns));
        }
        Ok(clock)
    }
}

/// Places times of day in a black box.
struct Finder<'a> {
    clock: &'a WallClock,
    span_ns: RangeInclusive<i64>,
}

impl Finder<'_> {
    fn labels(&self) -> TimeLabels<'_> {
        TimeLabels::new(self.clock, self.span_ns.clone())
    }

    /// Returns where a time lies. One at which the board was off lies just before it came back, which may be beyond either
    /// end of the black box.
    fn find(&self, time: &TimeOfDay) -> anyhow::Result<i64> {
        let error = match self.labels().find(time, NOUN) {
            Err(error @ TimeError::Never(_)) => error,
            // The black box counts whole milliseconds, and a span should not begin before the time that was typed.
            found => return Ok(found? + MILLISECOND_NS),
        };
        let (start_ns, end_ns) = (*self.span_ns.start(), *self.span_ns.end());
        let (Some(wall_ns), Some(_)) = (time.wall_ns(self.clock), self.clock.wall_ns(end_ns)) else { bail!(error) };
        Ok(match self.clock.wall_ns(start_ns).filter(|&oldest_ns| wall_ns < oldest_ns) {
            Some(oldest_ns) => start_ns.saturating_sub(oldest_ns.saturating_sub(wall_ns)),
            None => self.labels().first_from(wall_ns).map_or(i64::MAX, |back_ns| back_ns - MILLISECOND_NS),
        })
    }

    fn lacks(&self, what: &str) -> String {
        format!("{what} is not in {NOUN}, which runs from {}", self.labels().range(&self.span_ns))
    }
}

impl Span {
    /// Returns the span on the black box's clock: its start, unless that is the oldest file, and its end.
    pub(super) fn in_box_ms(
        self,
        Inventory { now_ms, files, .. }: &Inventory,
        zone: &TimeZone,
        dates: &mut BootDates,
        download: Download<'_>,
    ) -> anyhow::Result<(Option<u64>, u64)> {
        let is_time = |edge: Option<Edge>| matches!(edge, Some(Edge::At(_)));
        let mut clock = match self {
            Self::Between { since, until } if !is_time(since) && !is_time(until) => WallClock::default(),
            _ => Survey { files, download, anchors: BTreeMap::new() }.clock(dates)?,
        };
        clock.set_zone(zone.clone());
        let (oldest_ms, now_ns) = (files.first().context("the black box has no data yet")?.box_ms, box_ns(*now_ms));
        let finder = Finder { clock: &clock, span_ns: box_ns(oldest_ms)..=now_ns };

        let milliseconds = |time_ns: i64| (time_ns.max(0) / MILLISECOND_NS) as u64;

        let (since, until) = match self {
            Self::Between { since, until } => (since, until),
            Self::Around(time) => {
                let time = time.latest(&clock, dates.now_ns);
                let time_ns = finder.find(&time)?;
                ensure!(finder.span_ns.contains(&time_ns), finder.lacks(&time.to_string()));
                let since_ms = milliseconds(time_ns - nanoseconds(BEFORE_A_TIME)).max(oldest_ms);
                return Ok((Some(since_ms), milliseconds(time_ns + nanoseconds(AFTER_A_TIME))));
            }
        };
        let since = since
            .map(|edge| if let Edge::At(time) = edge { Edge::At(time.latest(&clock, dates.now_ns)) } else { edge });
        let until = until.map(|edge| match (edge, since) {
            (Edge::At(time), Some(Edge::At(since))) => Edge::At(time.after(&since)),
            (Edge::At(time), _) => Edge::At(time.latest(&clock, dates.now_ns)),
            (Edge::Ago(_), _) => edge,
        });
        let place = |edge: Edge| match edge {
            Edge::Ago(ago) => Ok(now_ns.saturating_sub(nanoseconds(ago))),
            Edge::At(time) => finder.find(&time),
        };
        let since_ns = since.map(place).transpose()?;
        let until_ns = until.filter(|edge| *edge != Edge::Ago(Duration::ZERO)).map(place).transpose()?;
        if is_time(since) || is_time(until) {
            let from_ns = since_ns.unwrap_or(0).max(*finder.span_ns.start());
            let named = [since, until]
                .into_iter()
                .filter_map(|edge| if let Edge::At(time) = edge? { Some(time.to_string()) } else { None });
            ensure!(
                from_ns < until_ns.unwrap_or(now_ns).min(now_ns),
                finder.lacks(&Vec::from_iter(named).join(" to "))
            );
        }
        Ok((since_ns.map(milliseconds), until_ns.map_or(u64::MAX, milliseconds)))
    }
}
