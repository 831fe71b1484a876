//! Helpers for showing what frames hold, shared by the board's and the laptop's commands.

use std::borrow::Cow;
use std::collections::BTreeMap;

/// A unit that no metric has, for [`quantity`].
pub const JOULES: &str = "joules";
/// Likewise.
pub const NANOSECONDS: &str = "nanoseconds";

/// As `eprintln!`, which panics once the terminal or the pipe has gone. A recorder or an agent must outlast those.
#[doc(hidden)]
#[macro_export]
macro_rules! print_message {
    ($($part:tt)*) => {
        drop(std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($part)*))))
    };
}

/// Escapes whatever could steer a terminal or reorder a line. Names come from programs, which can be anyone's.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The same for JSON, whose writer escapes only what lies below the space. It stays JSON of the same value.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let needs_escape = |character: char| character > '~' && steers_terminal(character);
    if !json.contains(needs_escape) {
        return json.into();
    }
    let escaped = |it: char| if needs_escape(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    json.chars().map(escaped).collect()
}

fn steers_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether it can be part of a plain path, which leaves out what URLs, logins and assignments need.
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

/// What to call a process. One that has rewritten its title often has the start of that as its `comm`, arguments included.
pub fn process_name<'a>(comm: &'a str, command_line: &str) -> &'a str {
    if command_line.starts_with(comm) { first_word(comm) } else { comm }
}

/// The longest start of `text` that fits `limit_bytes`.
pub fn cut(text: &str, limit_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(limit_bytes)]
}

/// With `#` for each number, which makes one name of `frame 1` and `frame 23`.
pub fn without_numbers(name: &str) -> String {
    let mut letters: Vec<_> = name.chars().map(|letter| if letter.is_ascii_digit() { '#' } else { letter }).collect();
    letters.dedup_by(|one, other| (*one, *other) == ('#', '#'));
    letters.into_iter().collect()
}

/// A value with its unit, scaled for reading: `1.24 GiB`, `90.4%`, `918 MHz`.
pub fn quantity(value: f64, unit: &str) -> String {
    match unit {
        crate::metric::BYTES => scaled(value, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]),
        crate::metric::HERTZ => scaled(value, 1000.0, &["Hz", "kHz", "MHz", "GHz"]),
        crate::metric::PERCENT => format!("{value:.1}%"),
        crate::metric::BYTES_PER_SECOND => quantity(value, crate::metric::BYTES) + "/s",
        crate::metric::WATTS => scaled(value * 1000.0, 1000.0, &["mW", "W"]),
        JOULES => scaled(value * 1e6, 1000.0, &["µJ", "mJ", "J", "kJ", "MJ"]),
        NANOSECONDS => duration(value),
        crate::metric::CELSIUS => format!("{value:.1} °C"),
        crate::metric::RPM => format!("{value:.0} rpm"),
        crate::metric::COUNT => format!("{value:.0}"),
        _ => format!("{value:.2} {}", printable(unit)),
    }
}

/// A size for a table, where a dash stands for an unknown one.
pub fn size_or_dash(bytes: Option<u64>) -> String {
    bytes.map_or_else(|| "-".to_owned(), |bytes| quantity(bytes as f64, crate::metric::BYTES))
}

/// A duration for a table, likewise.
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
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A span of any length, up to days.
pub fn length(duration_ns: i64) -> String {
    match duration_ns / 1_000_000_000 {
        ..120 => duration(duration_ns as f64),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// `1234567` as `1,234,567`.
pub fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}

/// `items` after `lead`, in lines of at most `columns` that start below the first. No item is split.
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

/// Three significant figures, and no fraction of the smallest unit.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut index = 0;
    while value.abs() >= step - 0.5 && index + 1 < units.len() {
        value /= step;
        index += 1;
    }
    let decimals = match value.abs() {
        size if index == 0 || size >= 99.95 => 0,
        size if size >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {}", units[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é b"), "a\\u{1b}[2J\\n\\u{202e}é b");
    }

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
    fn cuts_fall_between_characters() {
        assert_eq!([cut("aé", 2), cut("aé", 3), cut("aé", 9)], ["a", "aé", "aé"]);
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
