//! Integer columns as byte planes: every value's lowest byte, then every value's second byte, and so on.
//!
//! Timing noise fills the lowest plane and leaves the others almost constant, which suits zstd's byte-wise coding.

use crate::error::{DecodeError, ensure};

/// Appends as many planes as the largest value needs, and gives their number.
pub(crate) fn pack(values: &[u64], planes: &mut Vec<u8>) -> u8 {
    let used_bits = u64::BITS - values.iter().fold(0, |all, value| all | value).leading_zeros();
    let width = used_bits.div_ceil(8);
    for plane in 0..width {
        planes.extend(values.iter().map(|value| (value >> (8 * plane)) as u8));
    }
    width as u8
}

/// Takes one column of `count` values off the front of `planes`.
pub(crate) fn unpack(planes: &mut &[u8], width: u8, count: usize) -> Result<Vec<u64>, DecodeError> {
    ensure(width <= 8, "a column is wider than 64 bits")?;
    let mut values = vec![0; count];
    for plane in 0..width {
        let bytes = planes.split_off(..count).ok_or(DecodeError::Malformed("a column is cut short"))?;
        for (value, &byte) in values.iter_mut().zip(bytes) {
            *value |= u64::from(byte) << (8 * plane);
        }
    }
    Ok(values)
}

/// `value - guess`, folded so that small differences of either sign are small numbers.
pub(crate) fn residual(value: u64, guess: u64) -> u64 {
    let difference = value.wrapping_sub(guess) as i64;
    ((difference << 1) ^ (difference >> 63)) as u64
}

/// The inverse of [`residual`].
pub(crate) fn restore(residual: u64, guess: u64) -> u64 {
    guess.wrapping_add((residual >> 1) ^ (residual & 1).wrapping_neg())
}
