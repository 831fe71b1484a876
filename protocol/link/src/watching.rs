//! What passes between the agent and others about a watcher: its figures, and the files of its incidents.

use bincode::{Decode, Encode};
use tegralens_protocol::{Kind, Payload};

/// A watcher keeps at most this many incidents, each in up to three files.
pub const MAX_INCIDENTS: usize = 500;

/// Asks for [`IncidentFiles`].
#[derive(Encode, Decode)]
pub(crate) struct ListIncidents;

/// One file of an incident.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct IncidentFile {
    /// Its name, without a directory. Check it with [`is_well_named`](Self::is_well_named).
    pub name: String,
    /// Its length when it was listed.
    pub bytes: u64,
    /// A number that changes whenever the file is replaced.
    pub revision: u64,
}

impl IncidentFile {
    /// Whether a name is such as a watcher gives, like `000012-20270102T031207Z-slow_frame.mcap`. It is then no path.
    pub fn is_well_named(name: &str) -> bool {
        let Some((stem, "json" | "mcap" | "html")) = name.split_once('.') else { return false };
        let is_number = |text: &str| text.len() >= 6 && text.bytes().all(|it| it.is_ascii_digit());
        let is_plain = stem.len() <= 80 && stem.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        is_plain && matches!(stem.split('-').collect::<Vec<_>>()[..], [number, _, _] if is_number(number))
    }

    /// Describes a file, if it is a plain one.
    pub fn described(name: String, metadata: &std::fs::Metadata) -> Option<Self> {
        let modified = metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        metadata.is_file().then_some(Self { name, bytes: metadata.len(), revision: modified.as_nanos() as u64 })
    }

    /// Lists the incidents' files in a directory, in the order of their names. Links are left out.
    pub fn all_in(directory: &std::path::Path) -> std::io::Result<Vec<Self>> {
        let describe = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|name| Self::is_well_named(name))?;
            Self::described(name, &entry.metadata().ok()?)
        };
        let mut files: Vec<_> = directory.read_dir()?.flatten().filter_map(describe).take(6 * MAX_INCIDENTS).collect();
        files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(files)
    }
}

/// The incidents that a board holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct IncidentFiles {
    /// Their files.
    pub files: Vec<IncidentFile>,
    /// Whether a watcher has been heard from lately, on the board or elsewhere.
    pub is_watched: bool,
    /// What keeps incidents from being saved or listed.
    pub problem: Option<String>,
}

/// Asks for a file's bytes up to its listed length. The answer is shorter if the file has been replaced or deleted.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct FetchIncidentFile {
    /// The file as it was listed.
    pub file: IncidentFile,
    /// How many of its bytes the viewer already has.
    pub from_byte: u64,
}

/// One loop, as a watcher sees it.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct LoopFigures {
    /// Its program's name.
    pub program: String,
    /// What tells its program from others of that name. It is 0 for the first.
    pub copy: u32,
    /// Its number within its program.
    pub number: u32,
    /// Its frames a second of late.
    pub rate_hz: f64,
    /// Its beat, unless it runs free.
    pub beat_hz: Option<f64>,
    /// The time that 99% of its newest frames kept within.
    pub time_p99_ns: Option<i64>,
    /// Its frames since the watcher first saw it.
    pub frames: u64,
    /// The beats that it has missed since then, unless it runs free.
    pub dropped: Option<u64>,
}

/// One program that runs a language model, as a watcher sees it.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct ModelFigures {
    /// Its name.
    pub program: String,
    /// What tells it from other programs of that name. It is 0 for the first.
    pub copy: u32,
    /// Its model's steps since the watcher first saw it.
    pub steps: u64,
    /// Whether each of those is known to have made one token.
    pub counts_tokens: bool,
    /// The rate of its steps while it answers, if it has done so of late.
    pub steps_per_s: Option<f64>,
}

/// A cause that has been alerted, and has not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct OpenFinding {
    /// The kind of finding.
    pub kind: String,
    /// `failure`, `warning` or `hint`.
    pub severity: String,
    /// The name of the process that it is about, or nothing.
    pub program: String,
}

/// What a watcher tells the agent every few seconds. It has no answer.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct WatchFigures {
    /// A number that differs for each start of a watcher.
    pub watcher_id: u64,
    /// The loops of the programs that run.
    pub loops: Vec<LoopFigures>,
    /// The language models of those.
    pub models: Vec<ModelFigures>,
    /// The causes that have not ended.
    pub open: Vec<OpenFinding>,
    /// How many incidents it has found since its start.
    pub incidents: u64,
    /// How many incidents wait for the disk.
    pub unsaved: u64,
    /// How many incidents it has had to give up before they were saved whole.
    pub lost: u64,
    /// How many alerts it has given up on.
    pub undelivered: u64,
    /// What keeps incidents from being saved.
    pub problem: Option<String>,
}

impl Payload for ListIncidents {
    const KIND: Kind = Kind::LIST_INCIDENTS;
}

impl Payload for IncidentFiles {
    const KIND: Kind = Kind::INCIDENT_FILES;
}

impl Payload for FetchIncidentFile {
    const KIND: Kind = Kind::FETCH_INCIDENT_FILE;
}

impl Payload for WatchFigures {
    const KIND: Kind = Kind::WATCH_FIGURES;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::requests::{AskVersions, Batching, Versions};

    #[test]
    fn only_a_watchers_own_names_pass() {
        assert!(IncidentFile::is_well_named("000012-20270102T031207Z-slow_frame.mcap"));
        for name in ["../identity", "000012-a-../b.json", "notes.json", "2027-01-02.html", "000012-a-b.json.sh", ""] {
            assert!(!IncidentFile::is_well_named(name), "{name}");
        }
    }

    #[test]
    fn the_frames_about_a_watcher_are_the_golden_ones() {
        let file = IncidentFile { name: "000001-a-b.json".into(), bytes: 300, revision: 7 };
        let (program, problem) = ("camera".to_owned(), Some("why".to_owned()));
        let (rate_hz, beat_hz, time_p99_ns, dropped) = (29.5, Some(30.0), Some(4_000_000), Some(2));
        let figures = WatchFigures {
            watcher_id: 1,
            loops: vec![LoopFigures {
                program: program.clone(),
                copy: 2,
                number: 3,
                rate_hz,
                beat_hz,
                time_p99_ns,
                frames: 4,
                dropped,
            }],
            models: vec![ModelFigures {
                program: program.clone(),
                copy: 5,
                steps: 6,
                counts_tokens: true,
                steps_per_s: Some(7.0),
            }],
            open: vec![OpenFinding { kind: "freeze".into(), severity: "warning".into(), program }],
            incidents: 8,
            unsaved: 9,
            lost: 10,
            undelivered: 11,
            problem: problem.clone(),
        };
        let frames = [
            ListIncidents.to_frame(0),
            IncidentFiles { files: vec![file.clone()], is_watched: true, problem }.to_frame(1),
            FetchIncidentFile { file, from_byte: 100 }.to_frame(0),
            figures.to_frame(0),
            AskVersions.to_frame(0),
            Versions(vec![("CUDA".into(), "12.6.68".into())]).to_frame(1),
            Batching { period_ms: 500 }.to_frame(0),
        ];
        let bytes: Vec<_> = frames.into_iter().flat_map(|frame| frame.unwrap().as_bytes().to_vec()).collect();
        let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/golden/1/watch-frames.bin");
        assert_eq!(bytes, std::fs::read(golden).unwrap());
    }
}
