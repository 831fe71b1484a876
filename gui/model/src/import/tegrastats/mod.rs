//! Reads tegrastats's logs.
//!
//! Lines that a terminal has wrapped are joined in [`wrapping`], and [`samples`] are found in them.

mod fields;
mod samples;
mod skipped;
#[cfg(test)]
mod tests;
mod wrapping;

use std::io::{self, BufRead, BufReader};

use tegralens_protocol::Board;

use super::importer::{Bytes, Context, FrameReader, Importer, InputError};
use super::logs::columns::Columns;
use super::logs::{BUFFER_BYTES, LogReader, Sample, SampleReader};
use crate::clock::TEGRASTATS_LOG;
use samples::Samples;

pub(super) const IMPORTER: Importer = Importer {
    // A log's first sample may follow any amount of other text, so whatever no other importer knows is searched.
    recognizes: |_| true,
    open,
};

fn open(bytes: Bytes, context: Context) -> Result<Box<dyn FrameReader>, InputError> {
    let mut samples = Samples::new(BufReader::with_capacity(BUFFER_BYTES, bytes));
    let Some(first) = samples.next()? else {
        return Err(if samples.skipped.cut_samples > 0 { InputError::OnlyCutSamples } else { InputError::Unknown });
    };
    Ok(Box::new(LogReader::new(samples, first, context.interval)?))
}

impl<R: BufRead + Send> SampleReader for Samples<R> {
    fn next_sample(&mut self) -> io::Result<Option<Sample>> {
        self.next()
    }

    fn columns(&self) -> &Columns {
        &self.columns
    }

    fn board(&self) -> Board {
        Board { name: TEGRASTATS_LOG.to_owned(), ..Board::default() }
    }

    fn remarks(&self) -> Vec<(String, bool)> {
        self.skipped.remarks().collect()
    }
}
