//! From an instruction to its line, in the three formats of CPython's tables.

/// Returns how many lines after its function's first the instruction at a byte offset lies.
pub(super) fn line_offset(minor: u8, table: &[u8], instruction: u64) -> Option<i64> {
    match minor {
        ..=9 => Some(by_starts(table, instruction)),
        10 => by_ranges(table, instruction),
        _ => by_locations(table, instruction),
    }
}

/// Each pair has the steps of bytes and of lines to the next line's start.
fn by_starts(table: &[u8], instruction: u64) -> i64 {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > instruction {
            break;
        }
        line += i64::from(lines as i8);
    }
    line
}

/// Each pair has a range's length and its step of lines, of which -128 means that it has no line.
fn by_ranges(table: &[u8], instruction: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(i64::from(lines as i8)).filter(|&step| step != -128);
        (end, line) = (end + u64::from(bytes), line + step.unwrap_or(0));
        if end > instruction {
            return step.map(|_| line);
        }
    }
    None
}

/// Only an entry's first byte has its top bit set. It has the entry's form, and its length in units of two bytes.
fn by_locations(table: &[u8], instruction: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let step = match (entry[0] >> 3) & 15 {
            15 => None,
            13 | 14 => Some(signed_number(&entry[1..])),
            form @ 10..=12 => Some(i64::from(form - 10)),
            _ => Some(0),
        };
        (end, line) = (end + 2 * u64::from((entry[0] & 7) + 1), line + step.unwrap_or(0));
        if end > instruction {
            return step.map(|_| line);
        }
    }
    None
}

/// Each byte has six bits and a flag that more follow. The number's lowest bit is its sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let mut number = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        number |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}
