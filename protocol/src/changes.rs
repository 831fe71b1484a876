//! How a metric's values become bits. Readings go out a tick at a time, and zstd can do little with so few bytes.
//!
//! A value is coded as its change since the last, counted in the largest step that has divided all changes so far:
//! sizes move in pages, and clocks in tens of MHz. Bits fill each byte from the lowest.
//!
//! | Bits | Meaning |
//! | --- | --- |
//! | `0` | no change, and nothing follows |
//! | `1` | a change, folded to a positive number `n` as in [`residual`] |
//! | Elias gamma | 1 + the folded difference between the bit lengths of `n` and of the metric's last `n` |
//! | the rest of `n` | without its highest bit |
//!
//! A change that is off the step is announced by the gamma code of [`OFF_STEP`], and then counted in ones.

use crate::columns::{residual, restore};
use crate::error::{DecodeError, ensure};

/// This code is above every folded difference of two bit lengths, so it cannot be mistaken for one.
const OFF_STEP: u64 = 130;

#[derive(Debug, Default)]
pub(crate) struct BitWriter {
    bytes: Vec<u8>,
    /// The bits that do not fill eight bytes yet.
    rest: u128,
    bits: usize,
}

impl BitWriter {
    pub(crate) fn into_bytes(mut self) -> Vec<u8> {
        self.bytes.extend_from_slice(&self.rest.to_le_bytes()[..(self.bits % 64).div_ceil(8)]);
        self.bytes
    }

    /// Appends the lowest `bits` bits of `value`, at most 63.
    #[inline]
    fn put(&mut self, value: u64, bits: u32) {
        let used = self.bits % 64;
        self.rest |= u128::from(value & ((1 << bits) - 1)) << used;
        self.bits += bits as usize;
        if used + bits as usize >= 64 {
            self.bytes.extend_from_slice(&(self.rest as u64).to_le_bytes());
            self.rest >>= 64;
        }
    }

    /// Appends an Elias gamma code: as many zeros as `value` has bits below its highest, a one, and those bits.
    #[inline]
    fn put_gamma(&mut self, value: u64) {
        self.put((2 * value + 1) << value.ilog2(), 2 * value.ilog2() + 1);
    }
}

pub(crate) struct BitReader<'a> {
    bytes: &'a [u8],
    bits: usize,
}

impl<'a> BitReader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, bits: 0 }
    }

    /// Returns the next 64 bits without consuming them, with zeros past the end.
    #[inline]
    fn peek(&self) -> u64 {
        let rest = &self.bytes[self.bits / 8..];
        let word = rest.first_chunk().map_or_else(
            || rest.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte)),
            |bytes| u128::from_le_bytes(*bytes),
        );
        (word >> (self.bits % 8)) as u64
    }

    /// Consumes the next `bits` bits, at most 63.
    #[inline]
    fn take(&mut self, bits: u32) -> Result<u64, DecodeError> {
        ensure(self.bits + bits as usize <= 8 * self.bytes.len(), "its values are cut short")?;
        let word = if bits == 1 { u64::from(self.bytes[self.bits / 8] >> (self.bits % 8)) } else { self.peek() };
        let value = word & ((1 << bits) - 1);
        self.bits += bits as usize;
        Ok(value)
    }

    #[inline]
    fn take_gamma(&mut self) -> Result<u64, DecodeError> {
        let zeros = self.peek().trailing_zeros();
        ensure(zeros <= OFF_STEP.ilog2(), "a value's length is out of range")?;
        Ok((1 << zeros) | self.take(2 * zeros + 1)? >> (zeros + 1))
    }
}

/// What both ends know of one metric within a segment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Track {
    last_raw: i64,
    /// The greatest common divisor of the changes so far. It is zero until the first change.
    step: u32,
    last_length: u64,
}

impl Track {
    #[inline]
    pub(crate) fn write(&mut self, raw: i64, output: &mut BitWriter) {
        let change = raw.wrapping_sub(self.last_raw);
        output.put(u64::from(change != 0), 1);
        if change == 0 {
            return;
        }
        let (steps, rest) =
            if self.step > 1 { (change / i64::from(self.step), change % i64::from(self.step)) } else { (change, 0) };
        if rest != 0 {
            output.put_gamma(OFF_STEP);
        }
        let folded = residual(if rest == 0 { steps } else { change } as u64, 0);
        let length = u64::from(folded.ilog2()) + 1;
        output.put_gamma(1 + residual(length, self.last_length));
        output.put(folded, folded.ilog2());
        self.advance(change, length);
    }

    #[inline]
    pub(crate) fn read(&mut self, input: &mut BitReader<'_>) -> Result<i64, DecodeError> {
        if input.take(1)? == 1 {
            let (step, code) = match input.take_gamma()? {
                OFF_STEP => (1, input.take_gamma()?),
                code => (i64::from(self.step.max(1)), code),
            };
            let length = restore(code - 1, self.last_length);
            ensure((1..=64).contains(&length), "a value's length is out of range")?;
            let folded = (1 << (length - 1)) | input.take(length as u32 - 1)?;
            self.advance((restore(folded, 0) as i64).wrapping_mul(step), length);
        }
        Ok(self.last_raw)
    }

    fn advance(&mut self, change: i64, length: u64) {
        // Most steps soon come down to 1, and skipping the divisions for those saves time.
        let (mut divisor, mut rest) = if self.step == 1 { (1, 0) } else { (change.unsigned_abs(), self.step.into()) };
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        *self = Self {
            last_raw: self.last_raw.wrapping_add(change),
            step: divisor.try_into().unwrap_or(0),
            last_length: length,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coded_bits(values: &[i64]) -> usize {
        let (mut track, mut output) = (Track::default(), BitWriter::default());
        values.iter().for_each(|&raw| track.write(raw, &mut output));
        let (bits, bytes) = (output.bits, output.into_bytes());
        let (mut track, mut input) = (Track::default(), BitReader::new(&bytes));
        assert!(values.iter().all(|&raw| track.read(&mut input) == Ok(raw)));
        bits
    }

    #[test]
    fn the_widest_swings_come_back() {
        assert!(coded_bits(&[i64::MIN, -1, i64::MAX, 0, 0, 1, i64::MIN, i64::MIN + 1, 1 << 40, 3 << 40]) < 1000);
    }

    #[test]
    fn a_still_value_takes_one_bit_and_a_step_of_a_clock_three() {
        let settled = [768_000, 844_800, 768_000, 844_800];
        let bits_after = |raw| coded_bits(&[&settled[..], &[raw]].concat()) - coded_bits(&settled);
        assert_eq!([844_800, 921_600].map(bits_after), [1, 3]);
    }
}
