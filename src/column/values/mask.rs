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

/// One bit for each row of a vector.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Mask(pub(crate) [u64; WORDS]);

impl Mask {
    pub(crate) const NONE: Self = Self([0; WORDS]);
    pub(crate) const ALL: Self = Self([u64::MAX; WORDS]);

    pub(crate) fn first(count: usize) -> Self {
        let mut mask = Self::NONE;
        mask.0[..count / 64].fill(u64::MAX);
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

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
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

    /// These bits of the rows that `rows` chooses, moved together.
    pub(crate) fn among(&self, rows: &Self) -> Self {
        let (mut among, mut next) = (Self::NONE, 0);
        rows.each(|row| {
            among.set(next, self.has(row));
            next += 1;
        });
        among
    }

    /// Removes the values of the rows that are not chosen.
    #[inline(always)]
    pub(crate) fn keep(&self, values: &mut Vec<i64>) {
        let (slice, mut kept) = (values.as_mut_slice(), 0);
        self.each(|row| {
            slice[kept] = slice[row];
            kept += 1;
        });
        values.truncate(kept);
    }

    /// Unchooses the rows that fail `test`.
    #[inline(always)]
    pub(crate) fn retain(&mut self, mut test: impl FnMut(usize) -> bool) {
        self.clone().each(|row| self.set(row, test(row)));
    }
}
