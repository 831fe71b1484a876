//! The boards that this user has connected to, by name. Their tickets hold secrets, so the file has mode 0600.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tegralens_link::Ticket;

use crate::atomic_file::{self, Existing};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    boards: BTreeMap<String, StoredBoard>,
}

#[derive(Serialize, Deserialize)]
struct StoredBoard {
    ticket: String,
    #[serde(default)]
    announces: bool,
}

/// The file of remembered boards.
#[derive(Clone)]
pub struct Boards {
    /// Where the file is. `None` for a user without a home directory.
    pub directory: Option<PathBuf>,
}

impl Boards {
    /// Uses `TEGRALENS_CONFIG_DIR`, or else the user's configuration directory.
    pub fn of_this_user() -> Self {
        let chosen = std::env::var_os("TEGRALENS_CONFIG_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        Self::in_directory(chosen.or_else(|| Some(dirs::config_dir()?.join("tegralens"))))
    }

    /// Uses the file in a directory.
    pub fn in_directory(directory: Option<PathBuf>) -> Self {
        Self { directory }
    }

    /// Returns the tickets by name.
    pub fn list(&self) -> anyhow::Result<BTreeMap<String, Ticket>> {
        let Some(file) = self.directory.as_deref().map(file_in) else { return Ok(BTreeMap::new()) };
        let text = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            text => text.with_context(|| format!("cannot read the remembered boards in {}", file.display()))?,
        };
        let parse = || {
            let stored = serde_json::from_str::<Stored>(text.trim_start_matches('\u{feff}'))
                .ok()
                .filter(|stored| stored.format == FORMAT)?;
            stored
                .boards
                .into_iter()
                .map(|(name, board)| Some((name, Ticket { announces: board.announces, ..board.ticket.parse().ok()? })))
                .collect::<Option<_>>()
        };
        parse().ok_or_else(|| {
            anyhow!(
                "{} is damaged or comes from a later release. Mend it, or delete it to forget the boards",
                file.display()
            )
        })
    }

    /// Remembers a board, and returns its name. A board is known by its key, so it keeps its name when its address or
    /// secret changes.
    pub fn remember(&self, host_name: &str, ticket: &Ticket) -> anyhow::Result<String> {
        self.edit("remember", |boards| {
            let known = boards.iter().find(|(_, known)| known.fingerprint == ticket.fingerprint);
            let name = known.map_or_else(|| free_name(host_name, boards), |(name, _)| name.clone());
            boards.insert(name.clone(), ticket.clone());
            name
        })
    }

    /// Remembers a board under exactly this name. If another board has the name, this fails, since that board's ticket
    /// would be lost.
    pub fn remember_as(&self, name: &str, ticket: &Ticket) -> anyhow::Result<()> {
        self.edit("remember", |boards| {
            ensure!(
                boards.get(name).is_none_or(|known| known.fingerprint == ticket.fingerprint),
                "{name} is a board with another key. Choose another name, or first run `tegralens boards forget {name}`"
            );
            boards.retain(|_, known| known.fingerprint != ticket.fingerprint);
            boards.insert(name.to_owned(), ticket.clone());
            Ok(())
        })?
    }

    /// Forgets a board, if it is remembered.
    pub fn forget(&self, name: &str) -> anyhow::Result<()> {
        self.edit("forget", |boards| drop(boards.remove(name)))
    }

    fn edit<T>(&self, verb: &str, change: impl FnOnce(&mut BTreeMap<String, Ticket>) -> T) -> anyhow::Result<T> {
        let homeless = || format!("cannot {verb} the board: set TEGRALENS_CONFIG_DIR to a directory");
        let directory = self.directory.as_deref().with_context(homeless)?;
        let unwritable = || format!("cannot {verb} the board in {}", directory.display());
        // Without the lock, two recorders that start together would each drop the other's board.
        let take_lock = || {
            std::fs::create_dir_all(directory)?;
            let file = std::fs::File::create(directory.join("boards.lock"))?;
            file.lock().map(|()| file)
        };
        let _lock = take_lock().with_context(unwritable)?;

        let before = self.list()?;
        let mut boards = before.clone();
        let value = change(&mut boards);
        if boards != before {
            let boards = boards
                .into_iter()
                .map(|(name, it)| (name, StoredBoard { ticket: it.reveal(), announces: it.announces }))
                .collect();
            let text = serde_json::to_string_pretty(&Stored { format: FORMAT, boards })? + "\n";
            atomic_file::write(&file_in(directory), Existing::Replace, false, |mut file| {
                Ok(file.write_all(text.as_bytes())?)
            })
            .with_context(unwritable)?;
        }
        Ok(value)
    }
}

fn file_in(directory: &Path) -> PathBuf {
    directory.join("boards.json")
}

/// Returns a host name, reduced to what is safe in a command and in a file name.
pub fn plain_name(host_name: &str) -> String {
    let plain: String =
        host_name.chars().filter(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(*letter)).take(64).collect();
    Some(plain.trim_start_matches(['-', '.'])).filter(|name| !name.is_empty()).unwrap_or("board").to_owned()
}

/// Checks a name that the user has chosen.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    Some(plain_name(text))
        .filter(|name| name == text)
        .ok_or("use up to 64 letters, digits, dots, dashes and underscores")
}

/// Returns a name that no other board has. Freshly flashed boards all have the same host name.
fn free_name(host_name: &str, boards: &BTreeMap<String, Ticket>) -> String {
    numbered_names(plain_name(host_name)).find(|name| !boards.contains_key(name)).unwrap_or_default()
}

/// Returns `base`, `base-2`, `base-3` and so on.
pub fn numbered_names(base: String) -> impl Iterator<Item = String> {
    std::iter::once(base.clone()).chain((2..).map(move |number| format!("{base}-{number}")))
}

#[cfg(test)]
mod tests {
    use tegralens_link::Identity;

    use super::*;

    #[test]
    fn boards_with_one_host_name_stay_apart_and_a_new_ticket_keeps_the_name() {
        let directory = tempfile::tempdir().unwrap();
        let boards = Boards::in_directory(Some(directory.path().join("new")));
        let (first, second) = (Identity::generate().unwrap(), Identity::generate().unwrap());
        let moved = Ticket::new("other:1".into(), &first.rotated().unwrap());
        let second = Ticket::new("b:1".into(), &second);

        boards.remember("ubuntu", &Ticket::new("a:1".into(), &first)).unwrap();
        boards.remember("../ubuntu\x1b", &second).unwrap();
        boards.remember("renamed", &moved).unwrap();
        assert_eq!(boards.list().unwrap(), [("ubuntu".into(), moved), ("ubuntu-2".into(), second)].into());
    }

    #[test]
    fn format_1_opens() {
        let boards =
            Boards::in_directory(Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/golden/1")));
        assert_eq!(boards.list().unwrap()["orin-01"].address(), "127.0.0.1:7470");
    }

    #[test]
    fn a_damaged_file_is_not_overwritten() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(file_in(directory.path()), "{\"format\": 2, \"boards\": {}}").unwrap();
        let boards = Boards::in_directory(Some(directory.path().into()));
        assert!(boards.remember("a", &Ticket::new("a:1".into(), &Identity::generate().unwrap())).is_err());
        assert!(std::fs::read_to_string(file_in(directory.path())).unwrap().contains("\"format\": 2"));
    }
}
