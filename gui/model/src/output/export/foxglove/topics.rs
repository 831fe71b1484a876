//! Writes JSON messages into an MCAP file, each topic with its JSON Schema.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use mcap::records::MessageHeader;
use mcap::write::NoSeek;
use serde_json::{Map, Value, json};

/// Returns a name that Foxglove's message paths take without quotes, and that `taken` did not have yet.
pub(super) fn plain_name(name: &str, taken: &mut BTreeSet<String>) -> String {
    let letters = name.chars().take(100).map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' });
    let lead = if name.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "n" };
    let plain: String = lead.chars().chain(letters).collect();
    let mut numbered = (2..).map(|number| format!("{plain}_{number}"));
    let free = if taken.contains(&plain) { numbered.find(|it| !taken.contains(it)).unwrap_or_default() } else { plain };
    taken.insert(free.clone());
    free
}

/// Returns the schemas of some fields, each given by its name, its type and its description.
pub(super) fn fields<'a>(all: impl IntoIterator<Item = [&'a str; 3]>) -> Map<String, Value> {
    all.into_iter().map(|[name, kind, about]| (name.to_owned(), json!({"type": kind, "description": about}))).collect()
}

pub(super) struct Topics<W: Write> {
    mcap: mcap::Writer<NoSeek<BufWriter<W>>>,
    pub(super) messages: u64,
}

fn io_from_mcap(error: mcap::McapError) -> io::Error {
    if let mcap::McapError::Io(error) = error { error } else { io::Error::other(error) }
}

impl<W: Write> Topics<W> {
    pub(super) fn new(output: W) -> io::Result<Self> {
        let options = mcap::WriteOptions::new()
            .library(concat!("tegralens ", env!("CARGO_PKG_VERSION")))
            .compression(Some(mcap::Compression::Zstd))
            .compression_threads(0)
            .disable_seeking(true);
        Ok(Self { mcap: options.create(NoSeek::new(BufWriter::new(output))).map_err(io_from_mcap)?, messages: 0 })
    }

    /// Adds a topic under `/tegralens/`, and returns its id. A message may leave any field out.
    pub(super) fn add(&mut self, topic: &str, schema_name: &str, fields: &Map<String, Value>) -> io::Result<u16> {
        let schema =
            json!({"title": schema_name, "type": "object", "properties": fields, "additionalProperties": false});
        let schema =
            self.mcap.add_schema(schema_name, "jsonschema", schema.to_string().as_bytes()).map_err(io_from_mcap)?;
        self.mcap.add_channel(schema, &format!("/tegralens/{topic}"), "json", &BTreeMap::new()).map_err(io_from_mcap)
    }

    pub(super) fn write(&mut self, topic: u16, unix_ns: u64, message: &impl serde::Serialize) -> io::Result<()> {
        self.messages += 1;
        let header = MessageHeader {
            channel_id: topic,
            sequence: self.messages as u32,
            log_time: unix_ns,
            publish_time: unix_ns,
        };
        self.mcap.write_to_known_channel(&header, &serde_json::to_vec(message)?).map_err(io_from_mcap)
    }

    /// Writes the index, without which Foxglove would have to read all of the file first.
    pub(super) fn finish(mut self) -> io::Result<()> {
        self.mcap.finish().map_err(io_from_mcap)?;
        self.mcap.into_inner().into_inner().flush()
    }
}
