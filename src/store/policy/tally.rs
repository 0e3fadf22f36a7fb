//! What has happened to each dataset: the counts of the storage report, and the averages that `AUTO` goes by.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::store::types::{Counter, DatasetId, StorageLevel};

use super::estimate::Cost;

/// At twice this many datasets, those that have been idle longest are forgotten.
const KEPT: usize = 1024;
/// What compressing is expected to leave of a dataset that has not been tried.
const FIRST_PACKED_SHARE: f64 = 0.5;
const LARGEST_PACKED_SHARE: f64 = 0.99;

#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// The level of its latest fill.
    pub(crate) level: Option<StorageLevel>,
    pub(crate) has_mixed_levels: bool,
    pub(crate) fills: u64,
    pub(crate) counts: [u64; Counter::KINDS],
    /// This and `disk_time` leave out what the copies that are still stored have counted for themselves.
    pub(crate) memory_hits: u64,
    pub(crate) disk_time: Duration,
    pub(crate) recompute_time: Duration,
    pub(crate) averages: Averages,
}

/// The sums from which the cost of a dataset's next block is guessed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Averages {
    /// The number of fills that ran to their end, and their total cost.
    whole_fills: u64,
    cost: Cost,
    /// The bytes that were given to the compressor, and those that it left.
    plain_bytes: u64,
    packed_bytes: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn add_fill(&mut self, level: StorageLevel) {
        self.has_mixed_levels |= self.level.is_some_and(|latest| latest != level);
        (self.level, self.fills) = (Some(level), self.fills + 1);
    }

    /// Adds what happened afterwards.
    pub(crate) fn merge(&mut self, later: &Self) {
        self.has_mixed_levels |= later.has_mixed_levels || self.level.zip(later.level).is_some_and(|(a, b)| a != b);
        self.level = later.level.or(self.level);
        self.fills += later.fills;
        self.counts.iter_mut().zip(later.counts).for_each(|(count, more)| *count += more);
        self.memory_hits = self.memory_hits.wrapping_add(later.memory_hits);
        self.disk_time += later.disk_time;
        self.recompute_time = self.recompute_time.saturating_add(later.recompute_time);
        self.averages = self.averages.plus(later.averages);
    }
}

impl Averages {
    #[inline]
    pub(crate) fn add_whole_fill(&mut self, cost: Cost) {
        *self = self.plus(Self { whole_fills: 1, cost, ..Self::default() });
    }

    pub(crate) fn add_packing(&mut self, plain: usize, packed: usize) {
        *self = self.plus(Self { plain_bytes: plain as u64, packed_bytes: packed as u64, ..Self::default() });
    }

    #[inline]
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            whole_fills: self.whole_fills + other.whole_fills,
            cost: Cost { nanos: self.cost.nanos + other.cost.nanos, bytes: self.cost.bytes + other.cost.bytes },
            plain_bytes: self.plain_bytes + other.plain_bytes,
            packed_bytes: self.packed_bytes + other.packed_bytes,
        }
    }

    pub(crate) fn typical_cost(self) -> Option<Cost> {
        let (fills, Cost { nanos, bytes }) = (self.whole_fills as f64, self.cost);
        (bytes > 0.0).then(|| Cost { nanos: nanos / fills, bytes: bytes / fills })
    }

    pub(crate) fn is_incompressible(self) -> bool {
        self.packed_share() >= LARGEST_PACKED_SHARE
    }

    /// The share of a block that compressing is expected to leave. It stays below 1, so that a block with nowhere
    /// else to go is still tried.
    pub(crate) fn packed_share(self) -> f64 {
        match self.plain_bytes {
            0 => FIRST_PACKED_SHARE,
            plain => (self.packed_bytes as f64 / plain as f64).min(LARGEST_PACKED_SHARE),
        }
    }
}

/// The tallies of the datasets that were active last. `None` stands for the blocks that are in no dataset.
#[derive(Default)]
pub(crate) struct Tallies {
    /// With the number of the merge that last changed each.
    by_dataset: BTreeMap<Option<DatasetId>, (Box<Tally>, u64)>,
    merges: u64,
}

impl Tallies {
    pub(crate) fn merge(&mut self, dataset: Option<DatasetId>, later: &Tally) {
        if self.by_dataset.len() >= 2 * KEPT {
            let mut ages: Vec<u64> = self.by_dataset.values().map(|(_, age)| *age).collect();
            let oldest_kept = *ages.select_nth_unstable(KEPT).1;
            self.by_dataset.retain(|_, (_, age)| *age >= oldest_kept);
        }
        self.merges += 1;
        let (tally, age) = self.by_dataset.entry(dataset).or_default();
        tally.merge(later);
        *age = self.merges;
    }

    pub(crate) fn get(&self, dataset: &Option<DatasetId>) -> Option<&Tally> {
        self.by_dataset.get(dataset).map(|(tally, _)| &**tally)
    }

    pub(crate) fn averages(&self, dataset: &Option<DatasetId>) -> Averages {
        self.get(dataset).map(|tally| tally.averages).unwrap_or_default()
    }

    pub(crate) fn remove(&mut self, dataset: &Option<DatasetId>) {
        self.by_dataset.remove(dataset);
    }

    /// Counts that came in after their dataset was removed have no fills, and are left out.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Option<DatasetId>, &Tally)> {
        self.by_dataset.iter().map(|(dataset, (tally, _))| (dataset, &**tally)).filter(|(_, tally)| tally.fills > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_fill(level: StorageLevel) -> Tally {
        let mut tally = Tally::default();
        tally.add_fill(level);
        tally
    }

    #[test]
    fn merging_adds_counts_and_notices_mixed_levels() {
        let mut tally = one_fill(StorageLevel::AUTO);
        tally.merge(&Tally::default());
        assert!(tally.level == Some(StorageLevel::AUTO) && !tally.has_mixed_levels);
        tally.merge(&one_fill(StorageLevel::OFF_HEAP));
        assert!(tally.level == Some(StorageLevel::OFF_HEAP) && tally.has_mixed_levels && tally.fills == 2);
    }

    #[test]
    fn idle_datasets_are_forgotten_and_active_ones_kept() {
        let (mut tallies, fill) = (Tallies::default(), one_fill(StorageLevel::AUTO));
        for number in 0..5000 {
            tallies.merge(Some(DatasetId::rdd(number)), &fill);
            tallies.merge(None, &fill);
        }
        assert!((KEPT..=2 * KEPT).contains(&tallies.iter().count()));
        assert_eq!(tallies.iter().next().map(|(dataset, tally)| (dataset, tally.fills)), Some((&None, 5000)));
    }
}
