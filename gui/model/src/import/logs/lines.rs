//! Cuts saved terminal output into clean lines.
//!
//! NUL bytes are dropped. That also reads UTF-16 of either order, even appended to a plain file, since samples are
//! ASCII.

use std::io::{self, BufRead};

/// A sample takes under 1 KiB, but a JSON string may hold a thousand.
pub(in crate::import) const MAX_LINE_BYTES: usize = 1 << 20;

/// This many NUL bytes stand where a power cut has left a hole, so the line before them was cut.
const HOLE_FROM_NULS: usize = 64;

const ESCAPE: u8 = 0x1b;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::import) enum Ending {
    Whole,
    /// The line was cut by a hole or by the end of the file.
    Cut,
    /// The line was dropped. The rest of it follows as further ones.
    TooLong,
}

pub(in crate::import) struct Lines<R> {
    input: R,
    pub(in crate::import) line: Vec<u8>,
    pub(in crate::import) read_bytes: u64,
    is_in_long_line: bool,
}

impl<R: BufRead> Lines<R> {
    pub(in crate::import) fn new(input: R) -> Self {
        Self { input, line: Vec::new(), read_bytes: 0, is_in_long_line: false }
    }

    /// Fills `line`, unless the file has ended. One call reads little more than the longest line.
    pub(in crate::import) fn advance(&mut self) -> io::Result<Option<Ending>> {
        self.line.clear();
        let (mut nuls, started_at) = (0, self.read_bytes);
        let ending = loop {
            let buffer = self.input.fill_buf()?;
            let (used, ending) = match (buffer, memchr::memchr3(b'\n', b'\r', 0, buffer)) {
                ([], _) if self.line.is_empty() => return Ok(None),
                ([], _) => (0, Some(Ending::Cut)),
                ([0, ..], _) => {
                    let run = buffer.iter().position(|&byte| byte != 0).unwrap_or(buffer.len());
                    nuls += run;
                    (run, (nuls >= HOLE_FROM_NULS).then_some(Ending::Cut))
                }
                (_, found) => {
                    let length = found.unwrap_or(buffer.len());
                    self.line.extend_from_slice(&buffer[..length]);
                    nuls = 0;
                    let is_whole = buffer.get(length).is_some_and(|&byte| byte != 0);
                    (length + usize::from(is_whole), is_whole.then_some(Ending::Whole))
                }
            };
            self.input.consume(used);
            self.read_bytes += used as u64;
            match ending {
                Some(ending) => break ending,
                None if self.read_bytes - started_at > MAX_LINE_BYTES as u64 => break Ending::TooLong,
                None => {}
            }
        };
        let was_in_long_line = std::mem::replace(&mut self.is_in_long_line, ending == Ending::TooLong);
        if was_in_long_line || ending == Ending::TooLong {
            self.line.clear();
            return Ok(Some(if was_in_long_line { Ending::Whole } else { ending }));
        }
        if memchr::memchr(ESCAPE, &self.line).is_some() {
            self.line = anstream::adapter::strip_bytes(&self.line).into_vec();
        }
        Ok(Some(ending))
    }

    /// Turns each run of bytes outside ASCII into a space. No-break spaces come from web pages.
    pub(in crate::import) fn make_ascii(&mut self) {
        if !self.line.is_ascii() {
            self.line.dedup_by(|next, kept| !next.is_ascii() && !kept.is_ascii());
            self.line.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b' ');
        }
    }
}
