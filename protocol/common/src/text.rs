//! Formats quantities, names and lists for people, alike in the board's commands and the laptop's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use tegralens_protocol::display::{steers_terminal, three_figures};

pub use tegralens_protocol::display::{cut, printable};

/// A unit that no metric has, for [`quantity`].
pub const JOULES: &str = "joules";
/// Another unit that no metric has, for [`quantity`].
pub const NANOSECONDS: &str = "nanoseconds";

/// Escapes what could steer a terminal in JSON, whose writer escapes only what lies below the space. The result is JSON
/// of the same value.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let needs_escape = |character: char| character > '~' && steers_terminal(character);
    if !json.contains(needs_escape) {
        return json.into();
    }
    let escaped = |it: char| if needs_escape(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    json.chars().map(escaped).collect()
}

/// Whether a character can be part of a plain path. This leaves out what URLs, logins and assignments need.
pub fn is_in_path(character: char) -> bool {
    character.is_alphanumeric() || "/._-+".contains(character)
}

/// The plain word that a process's title begins with. `::` counts as part of it, as in `VLLM::EngineCore`.
pub fn first_word(title: &str) -> &str {
    let is_separator = |it: char| it.is_whitespace() || it.is_ascii_punctuation() && !is_in_path(it);
    let title = title.trim_start_matches(is_separator);
    let mut end = 0;
    loop {
        end += title[end..].find(is_separator).unwrap_or(title.len() - end);
        if !title[end..].starts_with("::") {
            return &title[..end];
        }
        end += 2;
    }
}

/// What to call a process. One that has rewritten its title often has the start of that as its `comm`, arguments
/// included.
pub fn process_name<'a>(comm: &'a str, command_line: &str) -> &'a str {
    if command_line.starts_with(comm) { first_word(comm) } else { comm }
}

/// Replaces each number by `#`, which makes one name of `step 1` and `step 23`.
pub fn without_numbers(name: &str) -> String {
    let mut letters: Vec<_> = name.chars().map(|letter| if letter.is_ascii_digit() { '#' } else { letter }).collect();
    letters.dedup_by(|one, other| (*one, *other) == ('#', '#'));
    letters.into_iter().collect()
}

/// A value with its unit, scaled for reading: `1.24 GiB`, `90.4%`, `918 MHz`.
pub fn quantity(value: f64, unit: &str) -> String {
    match unit {
        tegralens_protocol::metric::BYTES => tegralens_protocol::display::size(value),
        tegralens_protocol::metric::HERTZ => three_figures(value, 1000.0, &["Hz", "kHz", "MHz", "GHz"]),
        tegralens_protocol::metric::PERCENT => format!("{value:.1}%"),
        tegralens_protocol::metric::BYTES_PER_SECOND => quantity(value, tegralens_protocol::metric::BYTES) + "/s",
        tegralens_protocol::metric::PER_SECOND => format!("{value:.1} /s"),
        tegralens_protocol::metric::WATTS => three_figures(value * 1000.0, 1000.0, &["mW", "W"]),
        JOULES => three_figures(value * 1e6, 1000.0, &["µJ", "mJ", "J", "kJ", "MJ"]),
        NANOSECONDS => duration(value),
        tegralens_protocol::metric::CELSIUS => format!("{value:.1} °C"),
        tegralens_protocol::metric::RPM => format!("{value:.0} rpm"),
        tegralens_protocol::metric::COUNT => format!("{value:.0}"),
        _ => format!("{value:.2} {}", printable(unit)),
    }
}

/// A size for a table, where a dash stands for an unknown one.
pub fn size_or_dash(bytes: Option<u64>) -> String {
    bytes.map_or_else(|| "-".to_owned(), |bytes| quantity(bytes as f64, tegralens_protocol::metric::BYTES))
}

/// A duration for a table, where a dash stands for an unknown one.
pub fn duration_or_dash(duration_ns: Option<u64>) -> String {
    duration_ns.map_or_else(|| "-".to_owned(), |duration_ns| duration(duration_ns as f64))
}

/// A CPU load for a table, as a share of one core.
pub fn load_or_dash(permille: Option<u32>) -> String {
    permille.map_or_else(|| "-".to_owned(), |permille| format!("{:.0}%", f64::from(permille) / 10.0))
}

/// Sorts metric names so that `cpu.10.load` follows `cpu.9.load`.
pub fn natural_order(name: &str) -> Vec<(Option<u32>, &str)> {
    name.split('.').map(|part| (part.parse().ok(), part)).collect()
}

/// A duration scaled for reading: `736 ns`, `4.85 ms`.
pub fn duration(nanoseconds: f64) -> String {
    three_figures(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A span of any length, up to days.
pub fn length(duration_ns: i64) -> String {
    match duration_ns / 1_000_000_000 {
        ..120 => duration(duration_ns as f64),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// Writes a count with thousands separators, such as `1,234,567`.
pub fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}

/// Lists `items` after `lead`, in lines of at most `columns` characters that are indented to the first item. No item is
/// split.
pub fn wrapped<'a>(lead: &str, items: impl Iterator<Item = &'a str>, separator: &str, columns: usize) -> String {
    let indent = lead.chars().count();
    let (mut text, mut column) = (lead.to_owned(), indent);
    for (index, item) in items.enumerate() {
        let width = item.chars().count();
        if index > 0 && column + 2 * separator.len() + width > columns {
            text += &format!("{}\n{:indent$}", separator.trim_end(), "");
            column = indent;
        } else if index > 0 {
            text += separator;
            column += separator.len();
        }
        text += item;
        column += width;
    }
    text
}

/// A paragraph on metrics that have no value, with each reason once. It is empty if there are none.
pub fn unavailable_section(reasons_by_name: &BTreeMap<String, String>) -> String {
    let mut names_by_reason = BTreeMap::<_, Vec<_>>::new();
    for (name, reason) in reasons_by_name {
        names_by_reason.entry(reason).or_default().push(name.as_str());
    }
    let heading = if names_by_reason.is_empty() { "" } else { "\nUnavailable\n" };
    names_by_reason.iter().fold(heading.to_owned(), |section, (reason, names)| {
        let names: Vec<_> = names.iter().map(|name| printable(name)).collect();
        section
            + &format!("{}\n    {}\n", wrapped("  ", names.iter().map(String::as_str), ", ", 100), printable(reason))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_lines_and_loses_its_raw_controls() {
        assert_eq!(printable_json("[\n\"é\u{7f}\u{9b}2J\u{202e}\"]"), "[\n\"é\\u007f\\u009b2J\\u202e\"]");
    }

    #[test]
    fn a_name_loses_the_arguments_of_a_title_and_nothing_else() {
        for (comm, title, name) in [
            ("w hunter2 --por", "w hunter2 --port 1", "w"),
            ("rtsp://me:pw@ca", "rtsp://me:pw@cam", "rtsp"),
            ("VLLM::EngineCor", "VLLM::EngineCore", "VLLM::EngineCor"),
            ("@dbus-daemon", "@dbus-daemon\0--system", "dbus-daemon"),
            ("Web Content", "/usr/lib/firefox\0-contentproc", "Web Content"),
        ] {
            assert_eq!(process_name(comm, title), name);
        }
    }

    #[test]
    fn figures_round_into_the_next_unit() {
        assert_eq!(
            [736.0, 999.7, 9_996.0, 4_850_000.0, 7.2e12].map(duration),
            ["736 ns", "1.00 µs", "10.0 µs", "4.85 ms", "7200 s"]
        );
        assert_eq!(
            [quantity(918e6, "hertz"), quantity(0.4, "watts"), quantity(14.25, "watts")],
            ["918 MHz", "400 mW", "14.2 W"]
        );
        assert_eq!([size_or_dash(Some(3 << 29)), size_or_dash(None)], ["1.50 GiB", "-"]);
    }
}
