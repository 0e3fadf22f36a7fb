//! What a store reports about its blocks and itself.

use std::time::Duration;

use super::error::Error;
use super::level::{Origin, Placement, StorageLevel};
use super::reason::Reason;

/// What became of a put.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[must_use = "a recomputable block may not have been kept"]
pub enum Stored {
    /// The block is here.
    Kept(Placement),
    /// The block was not kept, for this reason. Any older version is gone too.
    NotKept(Error),
}

impl Stored {
    /// Where the block went, if it was kept.
    pub fn placement(&self) -> Option<Placement> {
        match self {
            Self::Kept(placement) => Some(*placement),
            Self::NotKept(_) => None,
        }
    }
}

/// Where one block is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockStatus {
    /// The level it was stored at.
    pub level: StorageLevel,
    /// Whether it may be dropped.
    pub origin: Origin,
    /// What a read is served from. A block in memory may have a copy on disk as well.
    pub placement: Placement,
    /// Why it is there.
    pub reason: Reason,
    /// How many items it has.
    pub items: u64,
    /// The size of its chunks or objects in memory.
    pub memory_bytes: usize,
    /// What it takes on disk.
    pub disk_bytes: u64,
    /// What computing it took, as measured or [stated](crate::Writer::set_cost).
    pub compute_time: Duration,
    /// Whether a reader, or a spill in progress, holds it.
    pub is_pinned: bool,
}

/// What blocks take in each placement, and what readers hold of those in memory.
#[derive(Default)]
pub(crate) struct Footprint {
    pub(crate) deserialized: usize,
    pub(crate) serialized: usize,
    pub(crate) off_heap: usize,
    pub(crate) disk: u64,
    pub(crate) pinned: usize,
}

impl Footprint {
    /// Adds one copy of a block.
    pub(crate) fn add(&mut self, placement: Placement, memory_bytes: usize, disk_bytes: u64, is_pinned: bool) {
        match placement {
            Placement::Deserialized => self.deserialized += memory_bytes,
            Placement::Serialized => self.serialized += memory_bytes,
            Placement::OffHeap => self.off_heap += memory_bytes,
            Placement::Disk => {}
        }
        self.disk += disk_bytes;
        self.pinned += if is_pinned { memory_bytes } else { 0 };
    }
}

/// A store's sizes, and its counts since it was built.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The memory budget.
    pub budget_bytes: usize,
    /// All that is charged to it: pages in use, objects, bookkeeping and execution, less any overdraft.
    pub used_bytes: usize,
    /// Free pages that are still resident. With `used_bytes` they stay within the budget.
    pub idle_bytes: usize,
    /// The arena's share of `used_bytes`.
    pub arena_bytes: usize,
    /// What tasks have reserved or allocated, any overdraft included.
    pub execution_bytes: usize,
    /// What [`Reservation::overdraw`](crate::Reservation::overdraw) holds past the budget.
    pub overdraft_bytes: usize,
    /// The most that it has held past the budget.
    pub peak_overdraft_bytes: usize,
    /// What blocks take of the quota, with a persistent folder's index.
    pub disk_bytes: u64,
    /// Blocks in memory, on disk or both.
    pub blocks: usize,
    /// Reads served from memory.
    pub memory_hits: u64,
    /// Reads served from disk.
    pub disk_hits: u64,
    /// Reads that found no block.
    pub misses: u64,
    /// Calls of a producer.
    pub computes: u64,
    /// Fills of a block that the store had dropped or not kept, as far as it [remembers](crate::Report).
    pub recomputes: u64,
    /// Blocks that left memory to make room.
    pub evictions: u64,
    /// Blocks that `AUTO` compressed to make room.
    pub compressions: u64,
    /// Blocks written to disk because they left memory or did not fit in it.
    pub spills: u64,
    /// Blocks brought back from disk to memory.
    pub promotions: u64,
    /// Copies on disk that were evicted to make room.
    pub disk_evictions: u64,
    /// Reads that found a block's bytes on disk missing or changed.
    pub damaged_reads: u64,
    /// Writes to disk that failed, because of the quota or an I/O error.
    pub disk_failures: u64,
    /// The latest of those.
    pub last_disk_failure: Option<Error>,
}
