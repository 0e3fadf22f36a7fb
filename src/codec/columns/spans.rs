//! The parts of a buffer or child array that views refer to. Views may overlap or repeat, and what they share is
//! kept once.

use std::ops::Range;

/// Disjoint ranges in order, each with where it starts once the gaps between them are closed.
pub(super) struct Spans(Vec<(Range<u64>, usize)>);

impl Spans {
    pub(super) fn covering(ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let mut ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let mut spans: Vec<(Range<u64>, usize)> = Vec::new();
        for range in ranges {
            match spans.last_mut() {
                Some((last, _)) if range.start <= last.end => last.end = last.end.max(range.end),
                last => {
                    let start = last.map_or(0, |(last, start)| *start + (last.end - last.start) as usize);
                    spans.push((range, start));
                }
            }
        }
        Self(spans)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(range, _)| range.clone())
    }

    pub(super) fn len(&self) -> usize {
        self.0.last().map_or(0, |(last, start)| start + (last.end - last.start) as usize)
    }

    /// Where a position that is in a span lies once the gaps are closed.
    pub(super) fn moved(&self, position: u64) -> usize {
        let (span, start) = &self.0[self.0.partition_point(|(span, _)| span.end <= position)];
        start + (position - span.start) as usize
    }
}
