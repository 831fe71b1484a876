//! The directory of incidents. Each file appears whole or not at all, and what the disk does not take waits in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tegralens_common::text::printable_json;
use tegralens_link::MAX_INCIDENTS;

use super::capture::Capture;
use crate::atomic_file::{self, DRAFT_PREFIX, Existing};
use crate::incidents::{Record, Status, incidents_in};

/// A count that has risen is written no more often, to spare the board's flash.
const COUNT_PERIOD: Duration = Duration::from_secs(20);

const RETRY_PERIOD: Duration = Duration::from_secs(5);

/// Beyond this, the oldest recordings and pages that wait for the disk are given up.
const MAX_UNSAVED_BYTES: usize = 16 << 20;

/// A record takes no more than this, with the blocks that its incident's files leave unfilled.
const RECORD_BYTES: u64 = 16 << 10;

pub(super) struct Entry {
    pub(super) record: Record,
    /// The extension and the length of each file besides the record that is on the disk.
    saved: Vec<(&'static str, u64)>,
    /// The extension and the content of each that is not yet.
    unsaved: Vec<(&'static str, Vec<u8>)>,
    is_on_disk: bool,
    /// When to write the record, if it has changed.
    due: Option<Instant>,
}

impl Entry {
    fn bytes(&self) -> u64 {
        RECORD_BYTES + self.saved.iter().map(|(_, bytes)| bytes).sum::<u64>() + self.unsaved_bytes() as u64
    }

    fn unsaved_bytes(&self) -> usize {
        self.unsaved.iter().map(|(_, content)| content.len()).sum()
    }

    pub(super) fn is_unsaved(&self) -> bool {
        !self.is_on_disk || !self.unsaved.is_empty()
    }
}

pub(super) struct Archive {
    directory: PathBuf,
    size_bytes: u64,
    /// The incidents by name, which puts the oldest first.
    pub(super) entries: BTreeMap<String, Entry>,
    /// Why the disk takes nothing, and when to try it again.
    pub(super) failure: Option<(String, Instant)>,
    /// How many incidents could not be saved whole.
    pub(super) lost: u64,
    _lock: File,
}

/// On Unix the directory itself is locked, which needs no room on the disk.
fn lock(directory: &Path) -> anyhow::Result<File> {
    let file = if cfg!(unix) { File::open(directory) } else { File::create(directory.join(".lock")) }?;
    if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
        bail!("another watcher uses it. Give each its own directory");
    }
    Ok(file)
}

impl Archive {
    pub(super) fn open(directory: &Path, size_bytes: u64) -> anyhow::Result<Self> {
        let open = || {
            std::fs::create_dir_all(directory)?;
            let (directory, lock) = (std::path::absolute(directory)?, lock(directory)?);
            let drafts =
                directory.read_dir()?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(DRAFT_PREFIX));
            drafts.for_each(|draft| drop(std::fs::remove_file(draft.path())));
            // A disk that is full may have room later, but a directory that is not ours stays so.
            if let Some(error) =
                tempfile::tempfile_in(&directory).err().filter(|it| it.kind() != std::io::ErrorKind::StorageFull)
            {
                bail!(std::io::Error::from(error.kind()));
            }
            let entries = incidents_in(&directory)?.0.into_iter().map(|incident| {
                let saved =
                    ["html", "mcap"].into_iter().filter_map(|it| Some((it, incident.file(it)?.bytes))).collect();
                let entry = Entry { record: incident.record, saved, unsaved: Vec::new(), is_on_disk: true, due: None };
                (entry.record.incident.clone(), entry)
            });
            Ok(Self { entries: entries.collect(), directory, size_bytes, failure: None, lost: 0, _lock: lock })
        };
        open().with_context(|| format!("cannot keep incidents in {}", directory.display()))
    }

    /// Returns the path of an incident's file, if that is on the disk.
    pub(super) fn path(&self, entry: &Entry, extension: &str) -> Option<PathBuf> {
        let is_saved = entry.saved.iter().any(|(saved, _)| *saved == extension);
        is_saved.then(|| self.directory.join(format!("{}.{extension}", entry.record.incident)))
    }

    /// Adds an incident, which the next [`write`](Self::write) saves.
    pub(super) fn add(&mut self, record: Record, capture: Option<Capture>, now: Instant) {
        let unsaved = capture.map(|it| vec![("html", it.page), ("mcap", it.recording)]).unwrap_or_default();
        let mut entry = Entry { record, saved: Vec::new(), unsaved, is_on_disk: false, due: Some(now) };
        if entry.bytes() > self.size_bytes {
            while entry.bytes() > self.size_bytes && entry.unsaved.pop().is_some() {}
            entry.record.problem = Some("its recording was larger than --size allows".to_owned());
            self.lost += 1;
        }
        self.make_room(entry.bytes());
        self.entries.insert(entry.record.incident.clone(), entry);
        self.failure = self.failure.take().map(|(reason, _)| (reason, now));
    }

    /// Deletes the oldest incidents until a new one fits. Those that are open go last.
    fn make_room(&mut self, wanted_bytes: u64) {
        let held_bytes = |entries: &BTreeMap<String, Entry>| entries.values().map(Entry::bytes).sum::<u64>();
        while self.entries.len() >= MAX_INCIDENTS || held_bytes(&self.entries) + wanted_bytes > self.size_bytes {
            let oldest = self.entries.values().min_by_key(|entry| entry.record.status == Status::Open);
            let Some(entry) = oldest.map(|it| it.record.incident.clone()).and_then(|it| self.entries.remove(&it))
            else {
                return;
            };
            self.lost += u64::from(entry.is_unsaved());
            let name = &entry.record.incident;
            for extension in ["mcap", "html", "json"] {
                drop(std::fs::remove_file(self.directory.join(format!("{name}.{extension}"))));
            }
            log::info!("Deleted the old incident {name}, to stay within the limit.");
        }
    }

    /// Changes an incident's record. A change that `is_urgent` is saved at once.
    pub(super) fn change(&mut self, incident: &str, is_urgent: bool, now: Instant, change: impl FnOnce(&mut Record)) {
        let Some(entry) = self.entries.get_mut(incident) else { return };
        change(&mut entry.record);
        let due = if is_urgent { now } else { now + COUNT_PERIOD };
        entry.due = Some(entry.due.map_or(due, |earlier| earlier.min(due)));
    }

    /// Writes what is due, or everything if `is_last`.
    pub(super) fn write(&mut self, now: Instant, is_last: bool) {
        if !is_last && self.failure.as_ref().is_some_and(|(_, retry)| now < *retry) {
            return;
        }
        // The records go first, since they are small and say what has happened.
        let mut failure = None;
        for entry in self.entries.values_mut().filter(|entry| entry.due.is_some_and(|due| is_last || due <= now)) {
            let json = serde_json::to_string_pretty(&entry.record).unwrap_or_default() + "\n";
            match save(&self.directory, &entry.record, "json", printable_json(&json).as_bytes()) {
                Ok(()) => (entry.due, entry.is_on_disk) = (None, true),
                Err(error) => failure = Some(error),
            }
        }
        for Entry { record, saved, unsaved, .. } in self.entries.values_mut().filter(|entry| entry.is_on_disk) {
            unsaved.retain(|(extension, content)| match save(&self.directory, record, extension, content) {
                Ok(()) => {
                    saved.push((extension, content.len() as u64));
                    false
                }
                Err(error) => {
                    failure = Some(error);
                    true
                }
            });
        }
        let reason = failure.map(|error| format!("cannot write to {}: {error:#}", self.directory.display()));
        match (&self.failure, &reason) {
            (None, Some(reason)) => log::warn!("{reason}. Incidents wait in memory until it can"),
            (Some(_), None) => log::info!("The incidents that waited are saved."),
            _ => {}
        }
        self.failure = reason.map(|reason| (reason, now + RETRY_PERIOD));
        self.give_up_unsaved(now);
    }

    fn give_up_unsaved(&mut self, now: Instant) {
        let mut bytes: usize = self.entries.values().map(Entry::unsaved_bytes).sum();
        for entry in self.entries.values_mut().filter(|entry| !entry.unsaved.is_empty()) {
            if bytes > MAX_UNSAVED_BYTES {
                bytes -= entry.unsaved_bytes();
                (entry.unsaved, entry.due, self.lost) = (Vec::new(), Some(now), self.lost + 1);
                entry.record.problem = Some("its recording was given up, since the disk did not take it".to_owned());
                log::warn!("the recording of {} is lost, since too much waits for the disk", entry.record.incident);
            }
        }
    }
}

/// Writes a file so that it outlasts a power cut: its content is synced before it gets its name, and the name after.
fn save(directory: &Path, record: &Record, extension: &str, content: &[u8]) -> anyhow::Result<()> {
    let path = directory.join(format!("{}.{extension}", record.incident));
    atomic_file::write(&path, Existing::Replace, true, |mut file| Ok(file.write_all(content)?))?;
    #[cfg(unix)]
    File::open(directory)?.sync_all()?;
    Ok(())
}
