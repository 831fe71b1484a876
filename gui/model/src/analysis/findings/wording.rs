//! The phrases that the finders share.

use tegralens_common::text::{duration, printable, quantity};
use tegralens_protocol::Process;
use tegralens_protocol::metric::BYTES;

pub(super) fn size(bytes: f64) -> String {
    quantity(bytes, BYTES)
}

pub(super) fn time(duration_ns: i64) -> String {
    duration(duration_ns as f64)
}

pub(super) fn percent(part: f64, whole: f64) -> f64 {
    100.0 * part / whole.max(1.0)
}

pub(super) fn label(pid: u32, name: &str) -> String {
    format!("{} ({pid})", printable(name))
}

pub(super) fn label_of(process: &Process) -> String {
    let container = process.details.container.as_ref().map(|name| format!(" in {}", printable(name)));
    label(process.pid, &process.name) + &container.unwrap_or_default()
}

/// Joins items as in `a`, `a and b`, or `a, b and c`.
pub(super) fn listed(items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items: Vec<_> = items.into_iter().collect();
    let last = items.pop()?;
    Some(if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) })
}
