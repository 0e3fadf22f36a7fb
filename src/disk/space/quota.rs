//! How much a store's files may take, and how much its blocks do. It is read without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::disk::os::PAGE;

pub(crate) struct Quota {
    pub(crate) limit: u64,
    /// What regions leave for a persistent folder's header and index. Evicting makes holes in regions, and does not
    /// shorten them, so the index could not otherwise grow once they had taken the whole quota.
    pub(in crate::disk) index_share: u64,
    pub(super) in_extents: AtomicU64,
    /// The lengths of the header and the index.
    pub(super) in_index: AtomicU64,
}

impl Quota {
    /// The smallest quota of a persistent folder.
    pub(crate) const SMALLEST_PERSISTENT: u64 = 4 * PAGE;

    pub(in crate::disk) fn new(limit: u64, is_persistent: bool) -> Self {
        let index_share = if is_persistent { (limit / 64).next_multiple_of(PAGE) + PAGE } else { 0 };
        Self { limit, index_share, in_extents: AtomicU64::new(0), in_index: AtomicU64::new(0) }
    }

    pub(crate) fn used(&self) -> u64 {
        self.in_extents.load(Relaxed) + self.in_index.load(Relaxed)
    }

    /// The bytes that can be written without evicting.
    pub(crate) fn room(&self) -> u64 {
        self.for_regions().saturating_sub(self.in_extents.load(Relaxed) + self.slack())
    }

    /// The most that the lengths of all regions may add up to.
    pub(in crate::disk) fn for_regions(&self) -> u64 {
        self.limit.saturating_sub(self.index_share.max(self.in_index.load(Relaxed))) / PAGE * PAGE
    }

    /// With less than this free, evicting a little more is better than cutting a block into short extents.
    pub(super) fn slack(&self) -> u64 {
        self.limit / 32
    }
}
