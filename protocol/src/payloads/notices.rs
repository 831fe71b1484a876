//! Small payloads that stand alone.

use bincode::{Decode, Encode};

use super::tracing::ProbeStatus;
use crate::frame::Kind;
use crate::payload::Payload;

/// Which board and which run of its agent the following wire frames come from.
///
/// It opens each connection and is repeated with each segment of readings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Board {
    /// A random number for each start of the agent. Sequence numbers and source ids hold within one run.
    pub run_id: u64,
    /// Linux's boot id. Times can be compared within one boot.
    pub boot_id: String,
    /// Nanoseconds since 1970 by the board's wall clock, at this wire frame's time. Boards often have it wrong.
    pub wall_clock_ns: i64,
    /// The board's host name.
    pub name: String,
    /// The model, from the device tree.
    pub model: Option<String>,
    /// The module's part number, such as `p3701-0000`.
    pub module: Option<String>,
    /// The chip, such as `tegra234`.
    pub soc: Option<String>,
    /// The L4T release, such as `36.4.3`.
    pub l4t: Option<String>,
    /// The JetPack release, such as `6.2`.
    pub jetpack: Option<String>,
    /// The nvpmodel mode, such as `MAXN`.
    pub power_mode: Option<String>,
}

impl Board {
    /// All that is known of it on one line, safe to print.
    pub fn title(&self) -> String {
        let name = Some(self.name.clone()).filter(|name| !name.is_empty());
        let jetpack = self.jetpack.as_ref().map(|release| format!("JetPack {release}"));
        let release = jetpack.or_else(|| self.l4t.as_ref().map(|release| format!("L4T {release}")));
        let parts: Vec<_> =
            [name, self.model.clone(), release, self.power_mode.clone()].into_iter().flatten().collect();
        if parts.is_empty() { "unnamed board".to_owned() } else { crate::display::printable(&parts.join(" · ")) }
    }
}

/// Describes the source that this wire frame's envelope names. It precedes each of that source's segments.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Source {
    /// The program's pid as the agent sees it, also for a program in a container.
    pub pid: u32,
    /// What the probe last said.
    pub status: ProbeStatus,
    /// Whether this is the source's last wire frame.
    pub ended: bool,
}

/// Stands in for wire frames that left the agent's history before a viewer read them. It has the position of the last
/// one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Missed {
    /// How many wire frames were missed.
    pub frames: u64,
    /// How many readings or GPU operations they stood for.
    pub items: u64,
}

/// Data is missing from this wire frame's time on, and nobody can tell how much.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MissingSpan {
    /// The [`Board::run_id`] on whose clock the time is, since this may stand anywhere after that run's first wire
    /// frame.
    pub run_id: u64,
    /// How long the span is, or `None` if it lasts until the next readings, which may be of another boot.
    pub length_ns: Option<u64>,
    /// Whether data is missing from each [`Log`](crate::Log).
    pub logs: [bool; 2],
    /// Why it is missing, as the second half of a sentence, such as `the link was down`.
    pub reason: String,
}

/// A recording begins at this wire frame's time. Earlier data, which a file of the black box or of release 0.1.0 has
/// for its dictionaries, is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Begin;

/// A recording was cut from a longer one, and ends this long after its [`Begin`].
///
/// Later data, which a file of release 0.1.0 has, is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Excerpt {
    /// The time from the beginning to the end.
    pub length_ns: u64,
}

/// A user's remark, pinned at this wire frame's time. It replaces an earlier one of the same run and time.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Note {
    /// The [`Board::run_id`] on whose clock the time is, since a note may stand anywhere after that run's first wire
    /// frame.
    pub run_id: u64,
    /// The user's words. An empty text removes the note.
    pub text: String,
}

/// What a reader should know of how the data came about, such as that its times are assumed.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Remark {
    /// The remark, in whole sentences.
    pub text: String,
    /// Whether it tells of data that could not be read, so that the whole is incomplete.
    pub is_loss: bool,
}

/// What the viewer's wall clock read at this wire frame's time. A recording has it where the board's own was wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ViewerClock {
    /// The [`Board::run_id`] on whose clock the time is. This may stand just before that run's first wire frame, or
    /// anywhere after it.
    pub run_id: u64,
    /// Nanoseconds since 1970.
    pub wall_clock_ns: i64,
}

impl Payload for ViewerClock {
    const KIND: Kind = Kind::VIEWER_CLOCK;
}

impl Payload for Remark {
    const KIND: Kind = Kind::REMARK;
}

impl Payload for MissingSpan {
    const KIND: Kind = Kind::MISSING_SPAN;
}

impl Payload for Excerpt {
    const KIND: Kind = Kind::EXCERPT;
}

impl Payload for Note {
    const KIND: Kind = Kind::NOTE;
}

impl Payload for Board {
    const KIND: Kind = Kind::BOARD;
}

impl Payload for Source {
    const KIND: Kind = Kind::SOURCE;
}

impl Payload for Missed {
    const KIND: Kind = Kind::MISSED;
}

impl Payload for Begin {
    const KIND: Kind = Kind::BEGIN;
}
