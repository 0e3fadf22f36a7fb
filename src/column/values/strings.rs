//! Byte strings that lie end to end.

use std::ops::Range;

use crate::column::simd::vectorized;

/// String `i` is `bytes[offsets[i]..offsets[i + 1]]`. The first offset is 0, and the last is the length of `bytes`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Strings {
    pub(crate) offsets: Vec<u32>,
    pub(crate) bytes: Vec<u8>,
}

impl Default for Strings {
    fn default() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }
}

impl Strings {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        self.joined(index..index + 1)
    }

    /// The bytes of several strings.
    #[inline(always)]
    pub(crate) fn joined(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[self.offsets[range.start] as usize..self.offsets[range.end] as usize]
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.offsets.push(self.bytes.len() as u32);
    }

    pub(crate) fn longest(&self) -> usize {
        let lengths = self.offsets.iter().zip(&self.offsets[1..]).map(|(start, end)| end - start);
        vectorized!(lengths.fold(0, u32::max)) as usize
    }

    /// Of the strings from `first` on, keeps those at these ascending positions.
    pub(crate) fn keep(&mut self, first: usize, rows: &[u16]) {
        let mut end = self.offsets[first] as usize;
        for (kept, &row) in (first + 1..).zip(rows) {
            // An offset that is read here has been overwritten only if no string before it was dropped, with itself.
            let range =
                self.offsets[first + usize::from(row)] as usize..self.offsets[first + usize::from(row) + 1] as usize;
            self.bytes.copy_within(range.clone(), end);
            end += range.len();
            self.offsets[kept] = end as u32;
        }
        self.offsets.truncate(first + rows.len() + 1);
        self.bytes.truncate(end);
    }

    pub(crate) fn clear(&mut self) {
        self.offsets.truncate(1);
        self.bytes.clear();
    }

    /// The bytes that the strings and their offsets take.
    pub(crate) fn size(&self) -> usize {
        4 * self.len() + self.bytes.len()
    }
}

impl<'a> FromIterator<&'a [u8]> for Strings {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(values: I) -> Self {
        let mut strings = Self::default();
        values.into_iter().for_each(|value| strings.push(value));
        strings
    }
}
