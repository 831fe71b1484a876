//! Opens an SQLite file only to read its plain tables, also if it is packed, piped or cut.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tempfile::TempPath;

use crate::import::importer::{Bytes, head, is_broken_gzip};
use crate::import::progress::Progress;
use crate::import::traces::temporary_file_error;

const HEADER_BYTES: usize = 100;

/// No more than this is unpacked into a temporary file.
const MAX_COPY_BYTES: u64 = 64 << 30;

/// A longer text is taken for damage. The output of a program can be longer, but is never asked for.
const MAX_TEXT_BYTES: i32 = 1 << 20;

/// Progress is reported after this many rows.
const ROWS_PER_REPORT: u64 = 4096;

pub(super) struct Database {
    // The connection is closed before its copy is removed.
    connection: Connection,
    _copy: Option<TempPath>,
    tables: BTreeSet<String>,
    /// Whether the file is cut, or a table could not be read to its end.
    is_damaged: std::cell::Cell<bool>,
    /// No sound file has more rows in a table. A damaged one can lead a scan in circles.
    max_rows: u64,
    progress: Arc<Progress>,
    /// How many rows have been read, and how many there are to read.
    rows: std::cell::Cell<(u64, u64)>,
}

/// A row, with its cells in the order in which their columns were asked for.
pub(super) struct Row<'a>(&'a rusqlite::Row<'a>);

impl Row<'_> {
    pub(super) fn integer(&self, index: usize) -> Option<i64> {
        self.0.get_ref(index).ok()?.as_i64().ok()
    }

    pub(super) fn number(&self, index: usize) -> Option<f64> {
        self.0.get(index).ok()
    }

    /// Returns a cell that fits 32 bits, or else 0, which for ids and sizes means none.
    pub(super) fn small(&self, index: usize) -> u32 {
        self.integer(index).and_then(|number| number.try_into().ok()).unwrap_or(0)
    }

    pub(super) fn text(&self, index: usize) -> Option<std::borrow::Cow<'_, str>> {
        let Ok(ValueRef::Text(bytes)) = self.0.get_ref(index) else { return None };
        Some(String::from_utf8_lossy(bytes))
    }
}

/// Returns the size of a page and that of the whole file, as its header gives them.
fn sizes(header: &[u8]) -> Option<(u64, u64)> {
    let page_bytes = match u16::from_be_bytes(*header.get(16..)?.first_chunk()?) {
        1 => 1 << 16,
        bytes => u64::from(bytes).max(512),
    };
    Some((page_bytes, page_bytes * u64::from(u32::from_be_bytes(*header.get(28..)?.first_chunk()?))))
}

/// Copies the whole pages of a file. SQLite would fill a cut one up with zeros, and so give wrong numbers.
fn copy_pages(mut input: impl Read, page_bytes: u64, most_bytes: u64) -> io::Result<(TempPath, u64)> {
    let (mut file, path) = tempfile::NamedTempFile::new().map_err(temporary_file_error)?.into_parts();
    let (mut buffer, mut copied_bytes) = (vec![0; 256 << 10], 0);
    while copied_bytes < most_bytes {
        let length = match input.read(&mut buffer) {
            Ok(0) => break,
            Err(error) if is_broken_gzip(&error) => break,
            length => length?,
        };
        file.write_all(&buffer[..length]).map_err(temporary_file_error)?;
        copied_bytes += length as u64;
    }
    let whole_bytes = copied_bytes - copied_bytes % page_bytes;
    file.set_len(whole_bytes)?;
    Ok((path, whole_bytes))
}

/// Returns the URI under which SQLite neither locks a file nor looks for a journal to apply to it.
fn immutable_uri(path: &Path) -> io::Result<String> {
    let path = std::path::absolute(path)?;
    let escaped: String = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    Ok(format!("file:{escaped}?immutable=1"))
}

fn connect(uri: &str) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(uri, flags)?;
    for run_from_file in [
        DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW,
        DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
        DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA,
    ] {
        connection.set_db_config(run_from_file, false)?;
    }
    // Nothing can be written in any case. This makes SQLite accept a file that is shorter than its header says.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_WRITABLE_SCHEMA, true)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_TEXT_BYTES)?;
    Ok(connection)
}

impl Database {
    /// `path` is where `bytes` lie as a regular file, if they do.
    pub(super) fn open(mut bytes: Bytes, path: Option<&Path>, progress: Arc<Progress>) -> io::Result<Self> {
        let header = head(&mut bytes, HEADER_BYTES);
        let too_short = || io::Error::other("it is an SQLite file that ends within its first page. Copy it again");
        let (page_bytes, stated_bytes) = sizes(&header).ok_or_else(too_short)?;
        let length_of = |path: &Path| File::open(path).and_then(|file| file.metadata()).map_or(0, |it| it.len());
        let (copy, length_bytes) = match path.map(length_of).filter(|length| length % page_bytes == 0) {
            Some(length_bytes) => (None, length_bytes),
            None => {
                let (copy, length_bytes) =
                    copy_pages(header.as_slice().chain(bytes), page_bytes, stated_bytes.min(MAX_COPY_BYTES))?;
                (Some(copy), length_bytes)
            }
        };
        let uri = immutable_uri(copy.as_deref().or(path).filter(|_| length_bytes > 0).ok_or_else(too_short)?)?;
        let mut database = Self {
            connection: connect(&uri)
                .map_err(|error| io::Error::other(format!("it is a damaged SQLite file: {error}")))?,
            // Where an open file can be removed, a process that is killed then leaves no copy behind.
            _copy: copy.filter(|_| cfg!(not(unix))),
            tables: BTreeSet::new(),
            is_damaged: (length_bytes < stated_bytes).into(),
            max_rows: length_bytes / 4,
            progress,
            rows: Default::default(),
        };
        // Views and virtual tables have no pages of their own.
        let mut tables = BTreeSet::new();
        database.query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 LIMIT 4096", |row| {
            tables.extend(row.text(0).map(|name| name.to_ascii_uppercase()));
            Ok(())
        })?;
        database.tables = tables;
        Ok(database)
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }

    pub(super) fn has(&self, table: &str) -> bool {
        self.tables.contains(&table.to_ascii_uppercase())
    }

    /// Makes the rows of these tables count as the progress.
    pub(super) fn expect_rows_of(&self, tables: &[&str]) {
        let last_row = |table: &&str| {
            let sql = format!("SELECT max(rowid) FROM {table}");
            self.connection.query_row(&sql, [], |row| row.get::<_, i64>(0)).map_or(0, i64::unsigned_abs)
        };
        self.rows.set((0, tables.iter().filter(|table| self.has(table)).map(last_row).fold(0, u64::saturating_add)));
    }

    /// Passes each row of a table to `take`, if there is such a table. `columns` has their names with spaces between.
    /// One that this release of Nsight Systems lacks has no values.
    pub(super) fn scan(
        &self,
        table: &str,
        columns: &str,
        take: impl FnMut(Row<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        match self.selection(table, columns)? {
            Some(sql) => self.query(&sql, take),
            None => Ok(()),
        }
    }

    fn selection(&self, table: &str, columns: &str) -> io::Result<Option<String>> {
        if !self.has(table) {
            return Ok(None);
        }
        // This list leaves out the columns that the file would compute.
        let mut stored = BTreeSet::new();
        self.query(&format!("PRAGMA table_info({table})"), |row| {
            stored.extend(row.text(1).map(|name| name.to_ascii_lowercase()));
            Ok(())
        })?;
        let cell = |name: &str| {
            if stored.contains(&name.to_ascii_lowercase()) { format!("\"{name}\"") } else { "NULL".into() }
        };
        Ok(Some(format!("SELECT {} FROM {table}", Vec::from_iter(columns.split_whitespace().map(cell)).join(", "))))
    }

    /// Returns what looks up a text by its id. Only the texts that are asked for are read, since the same table holds the
    /// program's output.
    pub(super) fn strings(&self) -> io::Result<impl FnMut(Option<i64>) -> Option<String>> {
        let sql = self.selection("StringIds", "value")?.map(|sql| sql + " WHERE rowid = ?");
        let mut statement = sql.and_then(|sql| self.connection.prepare(&sql).ok());
        Ok(move |id| statement.as_mut()?.query_row([id?], |row| Ok(Row(row).text(0).map(String::from))).ok()?)
    }

    /// Runs a query as far as the file allows.
    fn query(&self, sql: &str, mut take: impl FnMut(Row<'_>) -> io::Result<()>) -> io::Result<()> {
        let mut statement = self.connection.prepare(sql).ok();
        if let Some(mut rows) = statement.as_mut().map(|statement| statement.raw_query()) {
            for count in 1..=self.max_rows {
                match rows.next() {
                    Ok(Some(row)) => take(Row(row))?,
                    Ok(None) => return Ok(()),
                    Err(_) => break,
                }
                if count % ROWS_PER_REPORT == 0 {
                    let (done, total) = self.rows.get();
                    self.rows.set((done + ROWS_PER_REPORT, total));
                    self.progress.set(done, total);
                    self.progress.check()?;
                }
            }
        }
        self.is_damaged.set(true);
        Ok(())
    }
}
