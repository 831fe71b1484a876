//! Reads incidents from a directory or from a board, and copies them to this machine.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tegralens_link::{FetchProgress, Fetcher, IncidentFile, IncidentFiles, Ticket};

use super::record::Record;
use crate::atomic_file::Existing;
use crate::destination::Destination;
use tegralens_model::import::Progress;

/// For how long a board that sends nothing is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

const MAX_RECORD_BYTES: u64 = 256 << 10;
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Where an incident is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the board.
    Board,
    /// In a directory of this machine.
    Directory(PathBuf),
}

/// An incident with its files.
#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    /// What is known of it.
    pub record: Record,
    /// Its record, and its recording and its page if it has those.
    pub files: Vec<IncidentFile>,
    /// Where those are.
    pub place: Place,
}

impl Incident {
    /// Returns its file with an extension, such as `mcap`.
    pub fn file(&self, extension: &str) -> Option<&IncidentFile> {
        self.files.iter().find(|file| file.name.ends_with(extension))
    }
}

fn stem(file: &IncidentFile) -> &str {
    file.name.split('.').next().unwrap_or_default()
}

/// Groups files into incidents, the oldest first. Returns those, and how many have no record that can be read.
pub(super) fn grouped(
    mut files: Vec<IncidentFile>,
    place: &Place,
    mut read: impl FnMut(&IncidentFile) -> anyhow::Result<Option<Record>>,
) -> anyhow::Result<(Vec<Incident>, usize)> {
    files.retain(|file| IncidentFile::is_well_named(&file.name));
    let (mut incidents, mut unreadable) = (Vec::new(), 0);
    for files in files.chunk_by(|one, next| stem(one) == stem(next)) {
        let json = files.iter().find(|file| file.name.ends_with(".json") && file.bytes <= MAX_RECORD_BYTES);
        match json.map(&mut read).transpose()?.flatten().filter(|record| record.incident == stem(&files[0])) {
            Some(record) => incidents.push(Incident { record, files: files.to_vec(), place: place.clone() }),
            None => unreadable += 1,
        }
    }
    Ok((incidents, unreadable))
}

pub(super) fn read_record(directory: &Path, file: &IncidentFile) -> Option<Record> {
    Record::parse(&std::fs::read(directory.join(&file.name)).ok()?)
}

/// Returns the incidents in a directory, the oldest first, and how many others cannot be read.
pub(crate) fn incidents_in(directory: &Path) -> anyhow::Result<(Vec<Incident>, usize)> {
    grouped(IncidentFile::all_in(directory)?, &Place::Directory(directory.to_owned()), |file| {
        Ok(read_record(directory, file))
    })
}

/// Returns what ends a transfer at a break, at a long silence or when it is cancelled.
pub(super) fn supervisor(progress: &Progress) -> impl FnMut(FetchProgress<'_>) -> anyhow::Result<()> {
    let mut heard = Instant::now();
    move |wait| {
        ensure!(!progress.is_cancelled(), "it was cancelled");
        match wait {
            FetchProgress::Received(_) => heard = Instant::now(),
            FetchProgress::Idle => ensure!(heard.elapsed() < PATIENCE, "the board has stopped sending"),
            FetchProgress::Interrupted(error) => bail!(error.clone()),
        }
        Ok(())
    }
}

/// Returns a file's content, or `None` if it has changed or gone since it was listed.
pub(super) fn download(
    fetcher: &mut Fetcher,
    file: &IncidentFile,
    progress: &Progress,
) -> anyhow::Result<Option<Vec<u8>>> {
    ensure!(file.bytes <= MAX_FILE_BYTES, "{} is too large to fetch. Copy it with scp", file.name);
    let (mut bytes, mut supervise) = (Vec::new(), supervisor(progress));
    fetcher.fetch_incident_file(file, |wait| {
        if let FetchProgress::Received(more) = wait {
            bytes.extend_from_slice(more);
        }
        supervise(wait)
    })?;
    Ok((bytes.len() as u64 == file.bytes).then_some(bytes))
}

fn save(path: PathBuf, existing: Existing, bytes: &[u8]) -> anyhow::Result<()> {
    Destination::File(path, existing).write(|mut file| Ok(file.write_all(bytes)?))
}

/// Copies one file of an incident from the board.
pub fn fetch(
    ticket: Ticket,
    file: &IncidentFile,
    path: PathBuf,
    existing: Existing,
    progress: &Progress,
) -> anyhow::Result<()> {
    let bytes = download(&mut Fetcher::new(ticket)?, file, progress)?;
    save(path, existing, &bytes.context("the board no longer has that incident")?)
}

/// Counts the incidents on a board.
pub fn count_on_board(ticket: Ticket, progress: &Progress) -> anyhow::Result<usize> {
    let listed = Fetcher::new(ticket)?.list_incidents(supervisor(progress))?.unwrap_or_default();
    Ok(listed.files.iter().filter(|file| file.name.ends_with(".json")).count())
}

/// The outcome of [`pull_all`].
pub struct Pulled {
    /// All incidents that the directory now has of the board's, the oldest first.
    pub records: Vec<Record>,
    /// How many files were new or had changed.
    pub fetched_files: usize,
    /// What the board says besides.
    pub is_watched: bool,
    /// What keeps it from saving incidents.
    pub problem: Option<String>,
}

/// Copies the board's incidents into a directory. Recordings and pages that are there already stay as they are, since
/// a recording may have been given notes.
pub fn pull_all(ticket: Ticket, directory: &Path, progress: &Progress) -> anyhow::Result<Pulled> {
    const MAX_ROUNDS: usize = 4;

    let (mut fetcher, mut fetched_files) = (Fetcher::new(ticket)?, 0);
    for _ in 0..MAX_ROUNDS {
        let listed = fetcher.list_incidents(supervisor(progress))?;
        let IncidentFiles { files, is_watched, problem } = listed
            .context("the board's agent is of a release without incidents. Upgrade it with `tegralens deploy`")?;
        let (mut records, mut is_whole) = (Vec::new(), true);
        for file in files.iter().filter(|file| IncidentFile::is_well_named(&file.name)) {
            let (path, is_record) = (directory.join(&file.name), file.name.ends_with(".json"));
            if path.exists() && !is_record {
                continue;
            }
            let Some(bytes) = download(&mut fetcher, file, progress)? else {
                is_whole = false;
                continue;
            };
            records.extend(is_record.then(|| Record::parse(&bytes)).flatten());
            if std::fs::read(&path).ok().as_ref() != Some(&bytes) {
                std::fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
                save(path, Existing::Replace, &bytes)?;
                fetched_files += 1;
            }
        }
        if is_whole {
            return Ok(Pulled { records, fetched_files, is_watched, problem });
        }
    }
    bail!("the board's incidents kept changing, so some are not fetched. Run this again")
}
