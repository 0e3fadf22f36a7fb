//! A choice among the rows of one vector.

use std::ops::Range;

/// Columns are encoded, filtered and decoded in vectors of this many values, which stay in the processor's cache.
pub(crate) const VECTOR: usize = 2048;
const WORDS: usize = VECTOR / 64;

/// Cuts `rows` into vectors.
pub(crate) fn vectors(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = rows.end;
    rows.step_by(VECTOR).map(move |start| start..end.min(start + VECTOR))
}

/// Of the values from `first` on, keeps those at these ascending positions.
#[inline(always)]
pub(crate) fn keep<T: Copy>(values: &mut Vec<T>, first: usize, rows: &[u16]) {
    let rest = &mut values[first..];
    rows.iter().enumerate().for_each(|(kept, &row)| rest[kept] = rest[usize::from(row)]);
    values.truncate(first + rows.len());
}

/// One bit for each row of a vector.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Mask(pub(crate) [u64; WORDS]);

impl Mask {
    pub(crate) const NONE: Self = Self([0; WORDS]);
    pub(crate) const ALL: Self = Self([u64::MAX; WORDS]);

    #[inline]
    pub(crate) fn first(count: usize) -> Self {
        const ONES_THEN_ZEROS: [[u64; WORDS]; 2] = [Mask::ALL.0, Mask::NONE.0];
        let words = ONES_THEN_ZEROS.as_flattened()[WORDS - count / 64..].first_chunk();
        let mut mask = Self(*words.expect("there are twice as many"));
        if !count.is_multiple_of(64) {
            mask.0[count / 64] = (1 << (count % 64)) - 1;
        }
        mask
    }

    /// The rows whose values pass `test`.
    #[inline(always)]
    pub(crate) fn of<T>(values: &[T], test: impl Fn(&T) -> bool) -> Self {
        let mut mask = Self::NONE;
        for (word, values) in mask.0.iter_mut().zip(values.chunks(64)) {
            *word = values.iter().enumerate().fold(0, |word, (bit, value)| word | u64::from(test(value)) << bit);
        }
        mask
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.as_chunks::<4>().0.iter().all(|[a, b, c, d]| a | b | c | d == 0)
    }

    #[inline(always)]
    pub(crate) fn has(&self, row: usize) -> bool {
        self.0[row / 64] >> (row % 64) & 1 != 0
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, row: usize, chosen: bool) {
        self.0[row / 64] = self.0[row / 64] & !(1 << (row % 64)) | u64::from(chosen) << (row % 64);
    }

    #[inline(always)]
    pub(crate) fn merge(&mut self, other: &Self, merge: impl Fn(u64, u64) -> u64) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word = merge(*word, other));
    }

    /// Visits the chosen rows in order.
    #[inline(always)]
    pub(crate) fn each(&self, mut visit: impl FnMut(usize)) {
        for (index, mut word) in self.0.into_iter().enumerate() {
            while word != 0 {
                visit(index * 64 + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    /// The chosen rows, all of which are below `len`. They are written at the start of `rows`.
    #[inline(always)]
    pub(crate) fn list<'a>(&self, len: usize, rows: &'a mut Vec<u16>) -> &'a [u16] {
        // Rows are written four at a time, whether or not the word has as many. Few words then need a second turn, so
        // the loop's end is seldom mispredicted.
        let words = &self.0[..len.div_ceil(64)];
        rows.resize(rows.len().max(len + 4), 0);
        let (slots, mut next) = (rows.as_mut_slice(), 0);
        for (index, mut word) in words.iter().copied().enumerate() {
            let end = next + word.count_ones() as usize;
            loop {
                for slot in &mut slots[next..next + 4] {
                    *slot = (index as u32 * 64 + word.trailing_zeros()) as u16;
                    word &= word.wrapping_sub(1);
                }
                next += 4;
                if next >= end {
                    break;
                }
            }
            next = end;
        }
        &rows[..next]
    }

    /// The bits of `rows`, moved together.
    pub(crate) fn among(&self, rows: &[u16]) -> Self {
        Self::of(rows, |&row| self.has(row.into()))
    }

    /// Unchooses the rows that fail `test`.
    #[inline(always)]
    pub(crate) fn retain(&mut self, mut test: impl FnMut(usize) -> bool) {
        self.clone().each(|row| self.set(row, test(row)));
    }
}
