//! Reads recordings by one forward scan, whole or damaged.
//!
//! The `mcap` crate cannot go on past damage. This reader steps over it, byte by byte, to the next chunk whose
//! checksum is right. A record is an opcode, a u64 length and a body; a chunk's body is laid out as [`Chunk`] reads it.

use std::collections::VecDeque;
use std::io::{self, Read};

use mcap::MAGIC;
use mcap::records::op;

use crate::Frame;
use crate::frame::frame_length;

const RECORD_HEAD_BYTES: usize = 9;

/// Channel, sequence number and two times.
const MESSAGE_HEAD_BYTES: usize = 22;

/// Our chunks hold 1 MiB and one more frame. The margin is for files that other MCAP tools rewrote.
const MAX_RECORD_BYTES: usize = 16 << 20;

const READ_AHEAD_BYTES: usize = 64 << 10;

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
    #[error("it has the format {0:?}, and this release reads {PROFILE:?}; upgrade tegralens", PROFILE = super::PROFILE)]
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
}

/// Gives the frames of a recording in the order in which they were written.
pub struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
    offset: usize,
    frames: VecDeque<Frame>,
    /// Just after damage, only a checksum proves that a record starts here.
    searching: bool,
    damage: Damage,
}

impl<R: Read> Reader<R> {
    /// Checks that `input` is a recording.
    pub fn new(input: R) -> Result<Self, OpenError> {
        let damage = Damage { skipped_bytes: 0, unfinished: true };
        let mut reader =
            Self { input, buffer: Vec::new(), offset: 0, frames: VecDeque::new(), searching: false, damage };
        if reader.peek(MAGIC.len())? != Some(MAGIC) {
            return Err(OpenError::NotMcap);
        }
        reader.offset += MAGIC.len();
        // A cut or garbled header is damage like any other, which the scan then meets.
        if let Some((op::HEADER, mut body)) = reader.peek_record()?
            && let Some(profile) = take_string(&mut body)
            && profile != super::PROFILE.as_bytes()
        {
            let version = profile.strip_prefix(b"tegralens/").ok_or(OpenError::Foreign)?;
            return Err(OpenError::Newer(format!("tegralens/{}", String::from_utf8_lossy(version))));
        }
        Ok(reader)
    }

    /// The next frame that is intact.
    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        while self.frames.is_empty() && self.peek(1)?.is_some() {
            if let Some(record_bytes) = self.read_record()? {
                self.offset += record_bytes;
                self.searching = false;
            } else {
                self.offset += 1;
                self.damage.skipped_bytes += 1;
                self.searching = true;
            }
        }
        Ok(self.frames.pop_front())
    }

    /// Final once [`next_frame`](Self::next_frame) has given `None`.
    pub fn damage(&self) -> Damage {
        self.damage
    }

    /// Takes in the record that starts here and gives its length, unless none does.
    fn read_record(&mut self) -> io::Result<Option<usize>> {
        if self.peek(MAGIC.len())? == Some(MAGIC) {
            self.damage.unfinished = self.peek(MAGIC.len() + 1)?.is_some();
            return Ok(Some(MAGIC.len()));
        }
        let searching = self.searching;
        let Some((opcode, body)) = self.peek_record()? else { return Ok(None) };
        let record_bytes = RECORD_HEAD_BYTES + body.len();
        // Also whatever the opcode says: else one wrong bit there would hide a chunk, and nobody would be told.
        let chunk = Chunk::parse(body);
        if let Some(frames) = chunk.as_ref().and_then(Chunk::frames) {
            self.frames = frames;
            return Ok(Some(record_bytes));
        }
        if searching || opcode == op::CHUNK || !(op::HEADER..=op::DATA_END).contains(&opcode) {
            return Ok(None);
        }
        // A record that holds no frames has no checksum. Its length is believed if something sound follows it.
        let next = self.peek(record_bytes + MAGIC.len())?.map(|bytes| &bytes[record_bytes..]);
        let followed = next.is_none_or(|next| next == MAGIC || next[5..] == [0; 3] && next[0] != 0);
        Ok((followed && opcode != op::MESSAGE).then_some(record_bytes))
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
            // Moving only when half is spent keeps a search linear.
            if self.offset >= self.buffer.len() / 2 {
                self.buffer.drain(..std::mem::take(&mut self.offset));
            }
            self.input.by_ref().take((missing + READ_AHEAD_BYTES) as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(self.buffer.get(self.offset..self.offset + count))
    }
}

struct Chunk<'a> {
    plain_bytes: usize,
    checksum: u32,
    is_compressed: bool,
    records: &'a [u8],
}

impl<'a> Chunk<'a> {
    fn parse(mut body: &'a [u8]) -> Option<Self> {
        let _first_and_last_time: [u8; 16] = take(&mut body)?;
        let plain_bytes = take_length(&mut body).filter(|&bytes| bytes <= MAX_RECORD_BYTES)?;
        let checksum = u32::from_le_bytes(take(&mut body)?);
        let is_compressed = match take_string(&mut body)? {
            b"zstd" => true,
            b"" => false,
            _ => return None,
        };
        let stored_bytes = take_length(&mut body)?;
        (stored_bytes == body.len() && plain_bytes > 0).then_some(Self {
            plain_bytes,
            checksum,
            is_compressed,
            records: body,
        })
    }

    fn frames(&self) -> Option<VecDeque<Frame>> {
        let plain = if self.is_compressed {
            zstd::bulk::decompress(self.records, self.plain_bytes).ok()?
        } else {
            self.records.to_vec()
        };
        if crc32fast::hash(&plain) != self.checksum {
            return None;
        }
        let mut rest = plain.as_slice();
        let mut frames = VecDeque::new();
        while let Some([opcode]) = take(&mut rest) {
            let length = take_length(&mut rest)?;
            let body = rest.split_off(..length)?;
            if opcode == op::MESSAGE {
                let mut message = body.get(MESSAGE_HEAD_BYTES..)?;
                while !message.is_empty() {
                    let length = frame_length(message).ok()??;
                    frames.push_back(Frame::from_bytes(message.split_off(..length)?).ok()?);
                }
            }
        }
        Some(frames)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    u64::from_le_bytes(take(bytes)?).try_into().ok()
}

fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(take(bytes)?) as usize;
    bytes.split_off(..length)
}
