//! Rows of integers, each column in as few bytes as its values need, and each row still found at once.

/// A value is `base + row * step + (its bytes << shift)`, all wrapping.
#[derive(Clone, Copy, Debug, Default)]
struct Head {
    base: u64,
    step: u64,
    mask: u64,
    offset: u32,
    width: u8,
    shift: u8,
}

#[derive(Debug)]
pub(crate) struct Columns<const N: usize> {
    heads: [Head; N],
    /// Padded, so that eight bytes can be read at any value.
    bytes: Box<[u8]>,
}

impl Head {
    /// Takes the slope out of `values`, if they `rise`.
    fn fit(values: &mut [u64], rises: bool, offset: usize) -> Self {
        let (&first, &last) = values.first().zip(values.last()).unwrap_or((&0, &0));
        let step = if rises { (last.wrapping_sub(first) as i64 / (values.len() as i64 - 1).max(1)) as u64 } else { 0 };
        if values.iter().fold(0, |differences, value| differences | value ^ first) == 0 {
            return Self { base: first, ..Self::default() };
        }
        let (mut least, mut most, mut used_bits, mut line) = (0, 0, 0, first);
        for value in values {
            *value = value.wrapping_sub(line);
            (least, most) = (least.min(*value as i64), most.max(*value as i64));
            (used_bits, line) = (used_bits | *value, line.wrapping_add(step));
        }
        let shift = used_bits.trailing_zeros() % u64::BITS;
        let width = (u64::BITS - (most.abs_diff(least) >> shift).leading_zeros()).div_ceil(8);
        let mask = u64::MAX.checked_shr(u64::BITS - 8 * width).unwrap_or(0);
        let base = first.wrapping_add(least as u64);
        Self { base, step, mask, offset: offset as u32, width: width as u8, shift: shift as u8 }
    }
}

impl<const N: usize> Columns<N> {
    /// Columns that `rise` about evenly, as times do, are kept as their distance from a line.
    pub(crate) fn pack(mut columns: [Vec<u64>; N], rise: [bool; N]) -> Self {
        let firsts = columns.each_ref().map(|values| values.first().copied().unwrap_or(0));
        let mut length = 0;
        let heads: [Head; N] = std::array::from_fn(|index| {
            let head = Head::fit(&mut columns[index], rise[index], length);
            length += usize::from(head.width) * columns[index].len();
            head
        });
        let mut bytes = vec![0; length + 8];
        for ((head, values), first) in heads.iter().zip(&columns).zip(firsts).filter(|((head, _), _)| head.width > 0) {
            let (least, mut at) = (head.base.wrapping_sub(first), head.offset as usize);
            for value in values {
                bytes[at..at + 8].copy_from_slice(&(value.wrapping_sub(least) >> head.shift).to_le_bytes());
                at += usize::from(head.width);
            }
        }
        Self { heads, bytes: bytes.into() }
    }

    /// One column, as a function of the row.
    #[inline(always)]
    pub(crate) fn column(&self, column: usize) -> impl Fn(usize) -> u64 {
        let Head { base, step, mask, offset, width, shift } = self.heads[column];
        #[inline(always)]
        move |row| {
            let at = offset as usize + row * usize::from(width);
            let stored =
                self.bytes.get(at..at + 8).and_then(<[u8]>::first_chunk).map_or(0, |it| u64::from_le_bytes(*it));
            base.wrapping_add(step.wrapping_mul(row as u64)).wrapping_add((stored & mask) << shift)
        }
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
            let columns =
                [(); 2].map(|()| (0..rows).map(|_| base.wrapping_add(random.u64(..) >> down << up)).collect());
            let packed = Columns::pack(columns.clone(), [true, false]);
            assert_eq!([0, 1].map(|column| (0..rows).map(packed.column(column)).collect::<Vec<_>>()), columns);
        }
        assert_eq!(Columns::pack([(5..500).step_by(7).collect(), vec![9; 71]], [true, false]).heap_bytes(), 8);
    }
}
