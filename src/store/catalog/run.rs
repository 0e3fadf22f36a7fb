//! What the catalog is told of a fill, besides the block itself.

use std::time::Duration;

use crate::store::policy::{Cost, Tally};
use crate::store::types::{Counter, StorageLevel};

/// One run of a block's producer, for its dataset's tally.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) level: StorageLevel,
    pub(crate) time: Duration,
    /// Whether it began with a read that missed, and not with a put.
    pub(crate) is_for_read: bool,
    pub(crate) is_recompute: bool,
    /// `None` if it did not reach the block's end.
    pub(crate) cost: Option<Cost>,
}

impl Run {
    #[inline]
    pub(super) fn add_to(self, tally: &mut Tally) {
        tally.add_fill(self.level);
        if self.is_recompute {
            tally.counts[Counter::Recompute as usize] += 1;
            tally.recompute_time = tally.recompute_time.saturating_add(self.time);
        }
        self.cost.into_iter().for_each(|cost| tally.averages.add_whole_fill(cost));
    }
}
