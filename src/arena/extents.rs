//! The free lists of the allocator.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A set of free address ranges. Ranges that touch are one range.
#[derive(Default)]
pub(super) struct Extents {
    end_by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl Extents {
    /// The shortest range of at least `len` bytes, and the lowest of those.
    pub(super) fn best_fit(&self, len: usize) -> Option<Range<usize>> {
        self.by_len.range((len, 0)..).next().map(|&(len, start)| start..start + len)
    }

    /// The length of the longest range that is shorter than `len`.
    #[cfg(feature = "store")]
    pub(super) fn longest_below(&self, len: usize) -> Option<usize> {
        self.by_len.range(..(len, 0)).next_back().map(|&(len, _)| len)
    }

    pub(super) fn containing(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.end_by_start.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    /// Removes the ranges that touch `range`, reporting each, and returns their union with it.
    pub(super) fn absorb_neighbours(
        &mut self,
        range: Range<usize>,
        mut removed: impl FnMut(&Range<usize>),
    ) -> Range<usize> {
        let before = self.containing(range.start - 1);
        let after = self.end_by_start.get(&range.end).map(|&end| range.end..end);
        for neighbour in before.iter().chain(&after) {
            self.remove(neighbour);
            removed(neighbour);
        }
        before.map_or(range.start, |before| before.start)..after.map_or(range.end, |after| after.end)
    }

    /// Adds a range that touches no other.
    pub(super) fn insert(&mut self, range: &Range<usize>) {
        if !range.is_empty() {
            self.end_by_start.insert(range.start, range.end);
            self.by_len.insert((range.len(), range.start));
        }
    }

    /// Removes a whole range of the set.
    pub(super) fn remove(&mut self, range: &Range<usize>) {
        self.end_by_start.remove(&range.start);
        self.by_len.remove(&(range.len(), range.start));
    }
}
