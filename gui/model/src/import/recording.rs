//! Opens tegralens's own recordings.

use std::io;

use tegralens_protocol::Frame;
use tegralens_protocol::recording::{Damage, OpenError, Reader};

use super::importer::{Bytes, FrameReader, Importer, InputError};

pub(super) const IMPORTER: Importer = Importer {
    // An MCAP file of another tool or a later release is recognized too, so that the error can say what it is.
    recognizes: |start| !matches!(Reader::new(start), Err(OpenError::NotMcap)),
    open: |bytes, _| Ok(Box::new(Reader::new(bytes).map_err(InputError::Recording)?)),
};

impl FrameReader for Reader<Bytes> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        Reader::next_frame(self)
    }

    fn recording_damage(&self) -> Option<Damage> {
        Some(self.damage())
    }
}
