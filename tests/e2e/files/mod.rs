//! The commands that read and write recordings and logs.

pub(crate) mod bad_files;
pub(crate) mod bad_input;
mod cpu;
pub(crate) mod export;
mod filling;
pub(crate) mod findings;
mod gates;
mod layers;
mod loops;
mod pages;
pub(crate) mod recordings;
mod requests;
pub(crate) mod stored;
pub(crate) mod tegrastats;
mod time_of_day;
mod traces;
mod troubled_logs;

use std::path::PathBuf;

use serde_json::Value;
use tegralens_tests::asset;

fn fixture(name: &str) -> PathBuf {
    asset(&format!("data/fixtures/{name}.mcap"))
}

fn findings(report: &Value, kind: &str) -> Vec<Value> {
    report["findings"].as_array().unwrap().iter().filter(|finding| finding["kind"] == kind).cloned().collect()
}
