//! What a viewer may ask once it is let in. Each request is one wire frame on a two-way stream of its own.

use std::time::Duration;

use bincode::{Decode, Encode};
use tegralens_protocol::{
    Board, EncodeError, Frame, Kind, Log, MeasureGpuTime, MissingSpan, Payload, Position, SetCpuSampling, SetTracing,
};

use crate::watching::{FetchIncidentFile, WatchFigures};

/// Asks for the readings log from its newest segment on. The answer lasts until the viewer stops the stream.
#[derive(Encode, Decode)]
pub(crate) struct Preview;

/// Asks for an [`Inventory`].
#[derive(Encode, Decode)]
pub(crate) struct List;

/// Asks for a `Welcome` with the position of each log's newest wire frame.
#[derive(Encode, Decode)]
pub(crate) struct AskHeads;

/// Asks the agent to collect this viewer's wire frames for a time, and to send them together. It has no answer.
#[derive(Encode, Decode)]
pub(crate) struct Batching {
    pub(crate) period_ms: u32,
}

/// Asks for [`Versions`].
#[derive(Encode, Decode)]
pub(crate) struct AskVersions;

/// The name and the version of each piece of the board's software that matters to its GPU's programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Versions(pub Vec<(String, String)>);

/// The point up to which a viewer has received the logs.
///
/// Sent as a request, it asks for what the viewer lacks of that run and of the runs up to the present one. A `Welcome`
/// ends the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ResumePoint {
    /// The run that the positions belong to.
    pub run_id: u64,
    /// The last wire frame received of each log.
    pub positions: [Position; 2],
    /// The time of the last wire frame received of the readings log.
    pub time_ns: u64,
}

impl ResumePoint {
    /// Moves the point past a wire frame, which may begin another run.
    pub fn advance(&mut self, frame: &Frame) {
        if let Some(position) = frame.position() {
            self.positions[frame.log() as usize] = position;
            self.time_ns = if frame.log() == Log::Readings { frame.time_ns() } else { self.time_ns };
        } else if let Some(board) = Board::from_frame(frame).ok().filter(|board| board.run_id != self.run_id) {
            *self = Self { run_id: board.run_id, positions: Default::default(), time_ns: frame.time_ns() };
        }
    }

    /// The wire frame that marks all as missing from here to the next readings.
    pub fn missing_from_here(&self, reason: &str) -> Result<Frame, EncodeError> {
        MissingSpan { run_id: self.run_id, length_ns: None, logs: [true; 2], reason: reason.into() }
            .to_frame(self.time_ns)
    }
}

/// One file of the black box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct BlackBoxFile {
    /// When the file begins, on the black box's own clock. That clock runs only while an agent does, and is never set.
    pub box_ms: u64,
    /// The run of the agent that wrote the file.
    pub run_id: u64,
    /// The file's length when it was listed.
    pub bytes: u64,
}

/// What the black box holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Inventory {
    /// The present time on the black box's clock.
    pub now_ms: u64,
    /// The files, the oldest first.
    pub files: Vec<BlackBoxFile>,
    /// Why nothing is being written, with the fix.
    pub problem: Option<String>,
}

/// Asks for a file's bytes up to its listed length. The answer is shorter if the file has been deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Fetch {
    /// The file as the inventory listed it.
    pub file: BlackBoxFile,
    /// How many of its bytes the viewer already has.
    pub from_byte: u64,
}

/// A request that changes what the agent or its probes record. It has no answer but the wire frames that follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// Switch the tracing mode.
    Tracing(SetTracing),
    /// Start or stop the sampling of threads.
    CpuSampling(SetCpuSampling),
    /// Measure GPU time by process for a while.
    GpuTime(MeasureGpuTime),
}

/// A request as the agent receives it.
#[derive(Debug)]
pub enum Request {
    /// Change what is recorded.
    Switch(Switch),
    /// Send the newest readings ahead of the backlog.
    Preview,
    /// List the files of the black box.
    List,
    /// Send one file of the black box.
    Fetch(Fetch),
    /// Send what the viewer lacks of earlier runs.
    CatchUp(ResumePoint),
    /// Send the position of each log's newest wire frame.
    Heads,
    /// List the files of the incidents.
    ListIncidents,
    /// Send one of those.
    FetchIncidentFile(FetchIncidentFile),
    /// Show a watcher's figures in `/metrics`.
    WatchFigures(WatchFigures),
    /// Send the versions of the board's software.
    Versions,
    /// Send the logs in batches with this period.
    Batching(Duration),
}

impl Request {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let frame = Frame::from_bytes(bytes).ok()?;
        match frame.kind() {
            Kind::SET_TRACING => Payload::from_frame(&frame).ok().map(Switch::Tracing).map(Self::Switch),
            Kind::SET_CPU_SAMPLING => Payload::from_frame(&frame).ok().map(Switch::CpuSampling).map(Self::Switch),
            Kind::MEASURE_GPU_TIME => Payload::from_frame(&frame).ok().map(Switch::GpuTime).map(Self::Switch),
            Kind::PREVIEW => Some(Self::Preview),
            Kind::LIST => Some(Self::List),
            Kind::FETCH => Fetch::from_frame(&frame).ok().map(Self::Fetch),
            Kind::CATCH_UP => ResumePoint::from_frame(&frame).ok().map(Self::CatchUp),
            Kind::HEADS => Some(Self::Heads),
            Kind::LIST_INCIDENTS => Some(Self::ListIncidents),
            Kind::FETCH_INCIDENT_FILE => Payload::from_frame(&frame).ok().map(Self::FetchIncidentFile),
            Kind::WATCH_FIGURES => Payload::from_frame(&frame).ok().map(Self::WatchFigures),
            Kind::BATCHING => {
                Batching::from_frame(&frame).ok().map(|it| Self::Batching(Duration::from_millis(it.period_ms.into())))
            }
            Kind::ASK_VERSIONS => Some(Self::Versions),
            _ => None,
        }
    }
}

impl Payload for Preview {
    const KIND: Kind = Kind::PREVIEW;
}

impl Payload for Batching {
    const KIND: Kind = Kind::BATCHING;
}

impl Payload for AskVersions {
    const KIND: Kind = Kind::ASK_VERSIONS;
}

impl Payload for Versions {
    const KIND: Kind = Kind::VERSIONS;
}

impl Payload for AskHeads {
    const KIND: Kind = Kind::HEADS;
}

impl Payload for ResumePoint {
    const KIND: Kind = Kind::CATCH_UP;
}

impl Payload for List {
    const KIND: Kind = Kind::LIST;
}

impl Payload for Inventory {
    const KIND: Kind = Kind::INVENTORY;
}

impl Payload for Fetch {
    const KIND: Kind = Kind::FETCH;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handshake::Start;
    use crate::handshake::{Hello, Welcome};
    use crate::identity::Identity;

    const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/golden/1");

    #[test]
    fn the_frames_around_a_restart_and_an_end_are_the_golden_ones() {
        let resume_point = ResumePoint {
            run_id: 7,
            positions: [Position { sequence: 1, tally: 2 }, Position::default()],
            time_ns: 300,
        };
        let span = MissingSpan { run_id: 7, length_ns: Some(400), logs: [false, true], reason: "why".into() };
        let frames =
            [resume_point.to_frame(0), AskHeads.to_frame(0), resume_point.missing_from_here("why"), span.to_frame(1)];
        let bytes: Vec<_> = frames.into_iter().flat_map(|frame| frame.unwrap().as_bytes().to_vec()).collect();
        assert_eq!(bytes, std::fs::read(format!("{GOLDEN}/missing-frames.bin")).unwrap());
    }

    #[test]
    fn todays_frames_are_the_golden_ones() {
        let identity = Identity::from_text(&std::fs::read_to_string(format!("{GOLDEN}/identity")).unwrap()).unwrap();
        let (run_id, positions) = (7, [Position { sequence: 1, tally: 2 }, Position { sequence: 3, tally: 400 }]);
        let file = BlackBoxFile { box_ms: 60_000, run_id, bytes: 4096 };
        let starts = [Start::Oldest, Start::Now, Start::Resume { run_id, positions }, Start::Never];
        let others = [
            Welcome { run_id, positions, announces: true }.to_frame(1),
            Preview.to_frame(0),
            List.to_frame(0),
            Inventory { now_ms: 90_000, files: vec![file], problem: Some("why".into()) }.to_frame(1),
            Fetch { file, from_byte: 100 }.to_frame(0),
        ];
        let frames =
            starts.map(|start| Hello { secret: identity.secret(), start }.to_frame(0)).into_iter().chain(others);
        let bytes: Vec<_> = frames.flat_map(|frame| frame.unwrap().as_bytes().to_vec()).collect();
        assert_eq!(bytes, std::fs::read(format!("{GOLDEN}/link-frames.bin")).unwrap());
    }
}
