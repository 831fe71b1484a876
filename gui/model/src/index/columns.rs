//! Packs rows of integers. Each column takes as few bytes as its values need, and any row can still be read at once.

/// How a column is packed. A value is `base + row * step + (its bytes << shift)`, all wrapping.
#[derive(Clone, Copy, Debug, Default)]
struct ColumnHeader {
    base: u64,
    step: u64,
    mask: u64,
    offset: u32,
    width: u8,
    shift: u8,
}

#[derive(Debug)]
pub(crate) struct Columns<const N: usize> {
    headers: [ColumnHeader; N],
    /// The bytes are padded, so that eight can be read at any value.
    bytes: Box<[u8]>,
}

impl ColumnHeader {
    /// Chooses the packing of a column. If the column `rises`, its slope is taken out of `values`.
    fn fit(values: &mut [u64], rises: bool, offset: usize) -> Self {
        let (&first, &last) = values.first().zip(values.last()).unwrap_or((&0, &0));
        let step = if rises { (last.wrapping_sub(first) as i64 / (values.len() as i64 - 1).max(1)) as u64 } else { 0 };
        if step != 0 {
            values.iter_mut().fold(0, |rise: u64, value| {
                *value = value.wrapping_sub(rise);
                rise.wrapping_add(step)
            });
        }
        let differing_bits = values.iter().fold(0, |bits, value| bits | value ^ first);
        if differing_bits == 0 {
            return Self { base: first, step, ..Self::default() };
        }
        let shift = differing_bits.trailing_zeros();
        let bytes_for = |span: u64| (u64::BITS - (span >> shift).leading_zeros()).div_ceil(8);
        // Finding the least and the most is slow, and gains nothing where the bits that differ fit one byte.
        let (base, width) = if bytes_for(differing_bits) == 1 {
            (first & !(0xff << shift), 1)
        } else {
            let (least, most) = values
                .iter()
                .fold((i64::MAX, i64::MIN), |(least, most), &value| (least.min(value as i64), most.max(value as i64)));
            (least as u64, bytes_for(most.abs_diff(least)))
        };
        Self {
            base,
            step,
            mask: u64::MAX >> (u64::BITS - 8 * width),
            offset: offset as u32,
            width: width as u8,
            shift: shift as u8,
        }
    }
}

impl<const N: usize> Columns<N> {
    /// Packs the columns. Those that `rise` about evenly, as times do, are kept as their distance from a line.
    pub(crate) fn pack(mut columns: [impl AsMut<[u64]>; N], rise: [bool; N]) -> Self {
        let (columns, mut length) = (columns.each_mut().map(AsMut::as_mut), 0);
        let headers: [ColumnHeader; N] = std::array::from_fn(|index| {
            let header = ColumnHeader::fit(columns[index], rise[index], length);
            length += usize::from(header.width) * columns[index].len();
            header
        });
        let mut bytes = vec![0; length + 8];
        for (header, values) in headers.iter().zip(&columns).filter(|(header, _)| header.width > 0) {
            let stored = values.iter().map(|value| value.wrapping_sub(header.base) >> header.shift);
            let bytes = &mut bytes[header.offset as usize..];
            // The narrow widths are the usual ones, and have loops that the compiler turns into vector instructions.
            match header.width {
                1 => bytes.iter_mut().zip(stored).for_each(|(byte, value)| *byte = value as u8),
                2 => bytes
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(stored)
                    .for_each(|(to, value)| *to = (value as u16).to_le_bytes()),
                width => {
                    for (at, value) in (0..).step_by(width.into()).zip(stored) {
                        bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
                    }
                }
            }
        }
        Self { headers, bytes: bytes.into() }
    }

    /// Returns one column, as a function of the row.
    #[inline(always)]
    pub(crate) fn column(&self, column: usize) -> impl Fn(usize) -> u64 {
        let (step, level) = (self.headers[column].step, self.level_column(column));
        #[inline(always)]
        move |row| level(row).wrapping_add(step.wrapping_mul(row as u64))
    }

    /// Returns a column that was not packed as rising. This is faster than [`column`](Self::column).
    #[inline(always)]
    pub(crate) fn level_column(&self, column: usize) -> impl Fn(usize) -> u64 {
        let ColumnHeader { base, mask, offset, width, shift, .. } = self.headers[column];
        let bytes = &self.bytes[offset as usize..];
        let last = bytes.len() - 8;
        #[inline(always)]
        move |row| {
            let stored =
                bytes[(row * usize::from(width)).min(last)..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
            base.wrapping_add((stored & mask) << shift)
        }
    }

    pub(crate) fn is_all_zero(&self, column: usize) -> bool {
        let ColumnHeader { base, step, mask, .. } = self.headers[column];
        base | step | mask == 0
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_values_come_back_and_even_ones_take_no_room() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let (rows, base, down, up) = (random.usize(1..40), random.u64(..), random.u32(..64), random.u32(..64));
            let columns: [Vec<u64>; 2] =
                [(); 2].map(|()| (0..rows).map(|_| base.wrapping_add(random.u64(..) >> down << up)).collect());
            let packed = Columns::pack(columns.clone(), [true, false]);
            assert_eq!([0, 1].map(|column| (0..rows).map(packed.column(column)).collect::<Vec<_>>()), columns);
        }
        assert_eq!(Columns::pack([Vec::from_iter((5..500).step_by(7)), vec![9; 71]], [true, false]).heap_bytes(), 8);
    }
}
