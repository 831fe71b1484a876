//! Makes the text in wire frames safe and short enough to show. The `title` methods of the payloads use it.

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

/// Whether a character is a control, or changes the direction or the line of the text after it.
pub fn steers_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The longest start of `text` that fits `limit_bytes`.
pub fn cut(text: &str, limit_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(limit_bytes)]
}

/// A number of bytes, scaled for reading: `1.24 GiB`.
pub fn size(bytes: f64) -> String {
    three_figures(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// Writes a value with three significant figures in the unit that suits it, and with no fraction of the first unit.
///
/// Each unit is `step` times the one before. There must be at least one.
pub fn three_figures(mut value: f64, step: f64, units: &[&str]) -> String {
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
    fn cuts_fall_between_characters() {
        assert_eq!([cut("aé", 2), cut("aé", 3), cut("aé", 9)], ["a", "aé", "aé"]);
    }
}
