//! What the importers' tests share.

use std::io::{Cursor, Write};

use serde_json::Value;

use super::{Context, Input};
use crate::output::Report;
use crate::store::Store;

pub(super) fn store_of(mut input: Input) -> Result<Store, String> {
    let mut store = Store::default();
    store.clock_mut().set_zone(jiff::tz::TimeZone::UTC);
    while let Some(frame) = input.next_frame().map_err(|error| error.to_string())? {
        store.ingest(&frame);
    }
    assert_eq!(store.losses().malformed_frames, 0);
    Ok(store)
}

pub(super) fn input_of(bytes: impl AsRef<[u8]>) -> Result<Input, String> {
    Input::new(Cursor::new(bytes.as_ref().to_vec()), Context::default()).map_err(|error| error.to_string())
}

/// Returns what `report --json` prints for a file, or its error.
pub(super) fn report_of(bytes: impl AsRef<[u8]>) -> Result<Value, String> {
    Ok(serde_json::to_value(Report::of(&store_of(input_of(bytes)?)?, false)).unwrap())
}

pub(super) fn gzipped(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Returns some keys of each row of one of a report's lists, the rows in sorted order.
#[cfg(feature = "other-formats")]
pub(super) fn rows(report: &Value, list: &str, keys: &[&str]) -> Vec<String> {
    let row = |row: &Value| Vec::from_iter(keys.iter().map(|key| row[key].to_string().replace('"', ""))).join(" ");
    let mut rows: Vec<_> = report[list].as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows
}
