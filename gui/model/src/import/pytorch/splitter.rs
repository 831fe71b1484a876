//! Cuts a Chrome trace into the values of its keys and blocks of whole events, without parsing them.
//!
//! That lets all cores parse, keeps the file out of memory, and limits the harm of an event that is not valid JSON to
//! that event.

use std::io::{self, Read};
use std::ops::Range;

use crate::import::importer::is_broken_gzip;

const BLOCK_BYTES: usize = 512 << 10;

/// An event with the shapes of its inputs takes a few KiB, and the list of a cluster's process groups some 100 KiB.
pub(super) const MAX_VALUE_BYTES: usize = 16 << 20;

/// A part of the file.
pub(super) enum Piece {
    /// A key of the outermost object, in its quotes, and its value.
    Field(Vec<u8>, Vec<u8>),
    /// Some bytes, and where the events lie in them.
    Events(Vec<u8>, Vec<Range<usize>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    AmongFields,
    AmongEvents,
    /// The outermost value has been closed.
    End,
    /// The file ends early, or cannot be followed any further.
    Lost,
}

pub(super) struct Splitter<R> {
    input: R,
    buffer: Vec<u8>,
    offset: usize,
    place: Place,
    /// Whether the file is only a list of events, as tools that filter a trace write it.
    is_bare_list: bool,
}

/// Returns the length of the value that `bytes` start with, unless they end within it.
fn value_length(bytes: &[u8]) -> Option<usize> {
    if !matches!(bytes.first()?, b'"' | b'{' | b'[') {
        return bytes[1..].iter().position(|byte| b",]}\n".contains(byte)).map(|length| length + 1);
    }
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        at += bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'{' | b'[' | b'}' | b']'))? + 1;
        match bytes[at - 1] {
            b'"' => at += rest_of_string(&bytes[at..])?,
            b'{' | b'[' => depth += 1,
            _ => depth -= 1,
        }
        if depth == 0 {
            return Some(at);
        }
    }
}

/// Returns the length of a string after its opening quote. PyTorch does not escape every quote in a name, and no string
/// holds a line end, so that ends one too.
#[inline]
fn rest_of_string(bytes: &[u8]) -> Option<usize> {
    /// Most strings are shorter, and a plain loop finds their end sooner than a search can start.
    const SHORT_BYTES: usize = 16;

    let mut at = 0;
    loop {
        let rest = bytes.get(at..)?;
        let near = rest.iter().take(SHORT_BYTES).position(|byte| matches!(byte, b'"' | b'\\' | b'\n'));
        at += near.or_else(|| memchr::memchr3(b'"', b'\\', b'\n', rest))? + 1;
        if bytes[at - 1] != b'\\' {
            return Some(at);
        }
        at += 1;
    }
}

/// Returns how many bytes lie before the next value or closing bracket.
fn filler_length(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|byte| !byte.is_ascii_whitespace() && !b",:".contains(byte))
}

impl<R: Read> Splitter<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), offset: 0, place: Place::Start, is_bare_list: false }
    }

    /// Whether the file has been followed to its proper end.
    pub(super) fn is_whole(&self) -> bool {
        self.place == Place::End
    }

    pub(super) fn next_piece(&mut self) -> io::Result<Option<Piece>> {
        while !matches!(self.place, Place::End | Place::Lost) {
            let before = (self.offset, self.place);
            let piece = match self.place {
                Place::Start => self.enter(),
                Place::AmongFields => self.field(),
                _ => self.events(),
            };
            if piece.is_some() {
                return Ok(piece);
            }
            if (self.offset, self.place) == before && !self.read_more()? {
                self.place = Place::Lost;
            }
        }
        Ok(None)
    }

    /// Returns whether there was more, and room for it.
    fn read_more(&mut self) -> io::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.offset));
        let known = self.buffer.len();
        if known > MAX_VALUE_BYTES {
            return Ok(false);
        }
        // A long value is searched again each time, so the steps grow with it.
        let wanted = BLOCK_BYTES.max(known);
        self.buffer.reserve(wanted);
        match self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
            Err(error) if !is_broken_gzip(&error) => Err(error),
            _ => Ok(self.buffer.len() > known),
        }
    }

    fn enter(&mut self) -> Option<Piece> {
        let at = self.buffer.iter().position(|byte| b"{[".contains(byte))?;
        (self.offset, self.is_bare_list) = (at + 1, self.buffer[at] == b'[');
        self.place = if self.is_bare_list { Place::AmongEvents } else { Place::AmongFields };
        None
    }

    fn field(&mut self) -> Option<Piece> {
        let rest = &self.buffer[self.offset..];
        let key_at = filler_length(rest)?;
        if rest[key_at] != b'"' {
            self.place = if rest[key_at] == b'}' { Place::End } else { Place::Lost };
            return None;
        }
        let key = key_at..key_at + value_length(&rest[key_at..])?;
        let value_at = key.end + filler_length(&rest[key.end..])?;
        if &rest[key.clone()] == b"\"traceEvents\"" && rest[value_at] == b'[' {
            (self.offset, self.place) = (self.offset + value_at + 1, Place::AmongEvents);
            return None;
        }
        let value = value_at..value_at + value_length(&rest[value_at..])?;
        self.offset += value.end;
        Some(Piece::Field(rest[key].to_vec(), rest[value].to_vec()))
    }

    fn events(&mut self) -> Option<Piece> {
        let (rest, mut at, mut events) = (&self.buffer[self.offset..], 0, Vec::new());
        while let Some(filler) = filler_length(&rest[at..]) {
            at += filler;
            if rest[at] == b']' {
                (at, self.place) = (at + 1, if self.is_bare_list { Place::End } else { Place::AmongFields });
                break;
            }
            let Some(length) = value_length(&rest[at..]) else { break };
            events.push(at..at + length);
            at += length;
        }
        self.offset += at;
        (!events.is_empty()).then(|| Piece::Events(rest[..at].to_vec(), events))
    }
}
