//! Reads recordings by one forward scan, whole or damaged.
//!
//! The `mcap` crate cannot go on past damage. This reader steps over it, byte by byte, to the next chunk whose
//! checksum is right. A record is an opcode, a u64 length and a body.

use std::collections::VecDeque;
use std::io::{self, Read};

use mcap::MAGIC;
use mcap::records::op;

use super::chunk::{Chunk, Content, take_string};
use super::{MAX_RECORD_BYTES, PROFILE};
use crate::frame::Frame;

const RECORD_HEAD_BYTES: usize = 9;

const READ_AHEAD_BYTES: usize = 64 << 10;

/// How far into a file with a wrong start a sound chunk is looked for.
const MAX_LOST_START_BYTES: u64 = 4 << 20;

/// How many bytes may be unpacked or summed in vain for each byte that is passed. This keeps a search linear in any
/// file.
const WASTE_PER_BYTE: u64 = 64;

/// Why nothing at all can be read from a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The file cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is empty, or does not start as MCAP does.
    #[error("it is not a tegralens recording; those are .mcap files made by `tegralens record` or the Record button")]
    NotMcap,
    /// It is another program's MCAP file.
    #[error("it is an MCAP file, but not one that tegralens recorded; open it with the program that made it")]
    Foreign,
    /// It comes from a later release.
    #[error("it has the format {0:?}, and this release reads {PROFILE:?}; upgrade tegralens")]
    Newer(String),
}

/// What was wrong with a recording that has been read to its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// Bytes that were stepped over.
    pub skipped_bytes: u64,
    /// The file lacks its end: its writer was killed or is still at work, or the file was cut.
    pub unfinished: bool,
    /// The checksums over the whole file fail. Without skipped bytes, the damage lies outside the wire frames.
    pub altered: bool,
}

/// Returns the wire frames of a recording in the order in which they were written.
pub struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
    offset: usize,
    unpacker: zstd::bulk::Decompressor<'static>,
    frames: VecDeque<Frame>,
    /// Whether the last chunk that defined a channel defined the one of this format.
    is_own_channel: Option<bool>,
    /// Whether the reader is just past damage, where only a checksum proves that a record starts.
    searching: bool,
    spare_waste_bytes: u64,
    /// The checksum of the data section so far or, after its end, of the summary section.
    section: crc32fast::Hasher,
    sound_sections: u8,
    damage: Damage,
}

impl<R: Read> Reader<R> {
    /// Checks that `input` is a recording.
    pub fn new(input: R) -> Result<Self, OpenError> {
        let mut reader = Self {
            input,
            buffer: Vec::new(),
            offset: 0,
            unpacker: zstd::bulk::Decompressor::new()?,
            frames: VecDeque::new(),
            is_own_channel: None,
            searching: false,
            spare_waste_bytes: 4 * MAX_RECORD_BYTES as u64,
            section: crc32fast::Hasher::new(),
            sound_sections: 0,
            damage: Damage { unfinished: true, ..Damage::default() },
        };
        let Some(refusal) = reader.judge_start()? else { return Ok(reader) };
        // The start has no checksum, so a chunk overrules it. With the start, the first chunk may be gone too.
        reader.searching = true;
        while reader.frames.is_empty() && reader.damage.skipped_bytes < MAX_LOST_START_BYTES && reader.step()? {}
        if reader.is_own_channel != Some(false) && !reader.frames.is_empty() { Ok(reader) } else { Err(refusal) }
    }

    /// Checks the magic and the profile. Returns the objection to them, if damage could be its cause.
    fn judge_start(&mut self) -> Result<Option<OpenError>, OpenError> {
        if self.peek(MAGIC.len())? != Some(MAGIC) {
            return Ok(Some(OpenError::NotMcap));
        }
        self.pass(MAGIC.len());
        // A cut or garbled header is damage like any other, which the scan then meets.
        let Some((op::HEADER, mut body)) = self.peek_record()? else { return Ok(None) };
        let Some(profile) = take_string(&mut body).filter(|profile| *profile != PROFILE.as_bytes()) else {
            return Ok(None);
        };
        let is_version = |version: &[u8]| !version.is_empty() && version.iter().all(u8::is_ascii_digit);
        if !profile.strip_prefix(b"tegralens/").is_some_and(is_version) {
            return Ok(Some(OpenError::Foreign));
        }
        let newer = OpenError::Newer(String::from_utf8_lossy(&profile[..profile.len().min(32)]).into_owned());
        let wrong_bits: u32 = profile.iter().zip(PROFILE.bytes()).map(|(one, other)| (one ^ other).count_ones()).sum();
        if wrong_bits <= 1 { Ok(Some(newer)) } else { Err(newer) }
    }

    /// The next wire frame that is intact.
    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        while self.frames.is_empty() && self.step()? {}
        Ok(self.frames.pop_front())
    }

    /// The damage found so far. It is final once [`next_frame`](Self::next_frame) has given `None`.
    pub fn damage(&self) -> Damage {
        self.damage
    }

    /// Passes one record or some damage. Returns false if the file has ended.
    fn step(&mut self) -> io::Result<bool> {
        if self.peek(1)?.is_none() {
            return Ok(false);
        }
        let record_bytes = self.read_record()?;
        self.searching = record_bytes.is_none();
        let passed_bytes = record_bytes.unwrap_or_else(|| {
            let rest = &self.buffer[self.offset + 1..];
            1 + rest.iter().position(|&byte| byte == op::CHUNK || byte == MAGIC[0]).unwrap_or(rest.len())
        });
        self.damage.skipped_bytes += if self.searching { passed_bytes as u64 } else { 0 };
        self.pass(passed_bytes);
        Ok(true)
    }

    fn pass(&mut self, bytes: usize) {
        let passed = &self.buffer[self.offset..][..bytes];
        // The data's checksum ends before the record that holds it, and the summary's within it.
        match (passed.split_last_chunk(), passed[0], bytes) {
            (Some((summed, checksum)), opcode @ op::DATA_END, 13)
            | (Some((summed, checksum)), opcode @ op::FOOTER, 29) => {
                self.section.update(if opcode == op::FOOTER { summed } else { &[] });
                let found = std::mem::take(&mut self.section).finalize();
                // A writer may leave the checksum out by writing 0.
                let is_sound = [0, found].contains(&u32::from_le_bytes(*checksum));
                self.sound_sections = self.sound_sections.saturating_add(is_sound.into());
            }
            _ => self.section.update(passed),
        }
        self.offset += bytes;
        self.spare_waste_bytes = self.spare_waste_bytes.saturating_add(WASTE_PER_BYTE * bytes as u64);
    }

    /// Takes in the record that starts here and gives its length, unless none does.
    fn read_record(&mut self) -> io::Result<Option<usize>> {
        if self.peek(MAGIC.len())? == Some(MAGIC) {
            self.damage.unfinished = self.peek(MAGIC.len() + 1)?.is_some();
            self.damage.altered = self.sound_sections != 2;
            return Ok(Some(MAGIC.len()));
        }
        let Some((opcode, body)) = self.peek_record()? else { return Ok(None) };
        let record_bytes = RECORD_HEAD_BYTES + body.len();
        // Every record is tried as a chunk. Otherwise one wrong bit in the opcode would hide a chunk unnoticed.
        if let Some(Content { frames, is_own_channel }) = self.open_chunk(record_bytes) {
            (self.frames, self.is_own_channel) = (frames, is_own_channel.or(self.is_own_channel));
            return Ok(Some(record_bytes));
        }
        if self.searching || opcode == op::CHUNK || !(op::HEADER..=op::DATA_END).contains(&opcode) {
            return Ok(None);
        }
        // A record that holds no wire frames has no checksum. Its length is believed if it hides no chunk, and
        // something sound follows it.
        let next = self.peek(record_bytes + MAGIC.len())?.map(|bytes| &bytes[record_bytes..]);
        let followed = next.is_none_or(|next| next == MAGIC || next[5..] == [0; 3] && next[0] != 0);
        Ok((followed && opcode != op::MESSAGE && !self.may_hide_chunk(record_bytes)?).then_some(record_bytes))
    }

    fn open_chunk(&mut self, record_bytes: usize) -> Option<Content> {
        let chunk = Chunk::parse(&self.buffer[self.offset..][RECORD_HEAD_BYTES..record_bytes])?;
        if self.searching && !chunk.has_checksum() {
            return None;
        }
        let spare_bytes = self.spare_waste_bytes.checked_sub(chunk.plain_bytes.max(record_bytes) as u64)?;
        let content = chunk.content(&mut self.unpacker);
        if content.is_none() {
            self.spare_waste_bytes = spare_bytes;
        }
        content
    }

    /// Whether a chunk seems to start within the record.
    fn may_hide_chunk(&mut self, record_bytes: usize) -> io::Result<bool> {
        const CHUNK_HEAD_BYTES: usize = 53;
        const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

        self.peek(record_bytes + CHUNK_HEAD_BYTES + ZSTD_MAGIC.len())?;
        let places = self.buffer[self.offset..].windows(ZSTD_MAGIC.len()).skip(CHUNK_HEAD_BYTES);
        Ok(places.take(record_bytes).any(|bytes| bytes == ZSTD_MAGIC))
    }

    fn peek_record(&mut self) -> io::Result<Option<(u8, &[u8])>> {
        let Some([opcode, length @ ..]) =
            self.peek(RECORD_HEAD_BYTES)?.and_then(|head| head.first_chunk::<9>().copied())
        else {
            return Ok(None);
        };
        let body_bytes = u64::from_le_bytes(length);
        if body_bytes > MAX_RECORD_BYTES as u64 {
            return Ok(None);
        }
        Ok(self.peek(RECORD_HEAD_BYTES + body_bytes as usize)?.map(|record| (opcode, &record[RECORD_HEAD_BYTES..])))
    }

    /// The next `count` bytes, unless the file ends first.
    fn peek(&mut self, count: usize) -> io::Result<Option<&[u8]>> {
        let missing = (self.offset + count).saturating_sub(self.buffer.len());
        if missing > 0 {
            // The buffer is moved only when half of it is spent, which keeps a search linear.
            if self.offset >= self.buffer.len() / 2 {
                self.buffer.drain(..std::mem::take(&mut self.offset));
            }
            self.input.by_ref().take((missing + READ_AHEAD_BYTES) as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(self.buffer.get(self.offset..self.offset + count))
    }
}
