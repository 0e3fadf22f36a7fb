//! The figures of a report.

use std::time::Duration;

use crate::store::curve::CurvePoint;
use crate::store::types::{DatasetId, StorageLevel};

use super::advice::Advice;

/// What a store holds and what has happened in it, by dataset. It comes from
/// [`BlockManager::report`](crate::BlockManager::report), and prints as a table.
///
/// A dataset leaves the report when it is removed, unpersisted or dropped. The store keeps the counts of
/// the 1,024 datasets that were active last, at least. It tells a recompute from a first computation for
/// about the last 2,000 to 16,000 blocks that it dropped, by budget, and for more of those at `AUTO`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The memory budget.
    pub budget_bytes: usize,
    /// What blocks, their bookkeeping and chunks on their way take of it.
    pub storage_bytes: usize,
    /// What tasks hold, any overdraft included.
    pub execution_bytes: usize,
    /// The blocks in memory that readers hold, removed ones included. None of these can make room.
    pub pinned_bytes: usize,
    /// What spill files take of the quota.
    pub disk_bytes: u64,
    /// In the order of their ids.
    pub datasets: Vec<DatasetReport>,
    /// What the reads would have met at budgets from an eighth to eight times this one, with two points to each doubling.
    /// Budgets that could not hold the tasks and irreplaceable blocks are left out. It is empty until a read is sampled.
    pub curve: Vec<CurvePoint>,
    /// The budget that the curve speaks for, if that is far from this one.
    pub advice: Option<Advice>,
}

/// One dataset of a [`Report`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DatasetReport {
    /// `None` stands for all the blocks that are in no dataset.
    pub id: Option<DatasetId>,
    /// What it was [named](crate::Dataset::named).
    pub name: Option<String>,
    /// The level that it is persisted at, or that its latest block was given.
    pub level: StorageLevel,
    /// How many partitions it has. Only a [`Dataset`](crate::Dataset) tells the store.
    pub partitions: Option<u32>,
    /// How many of its blocks are stored.
    pub cached_partitions: usize,
    /// The size of those in memory as objects.
    pub deserialized_bytes: usize,
    /// The size of those in memory as compressed chunks.
    pub serialized_bytes: usize,
    /// The size of those in memory as chunks that are read in place.
    pub off_heap_bytes: usize,
    /// The length of its files. A block may have a file and be in memory too.
    pub disk_bytes: u64,
    /// Reads served from memory.
    pub memory_hits: u64,
    /// Reads served from disk.
    pub disk_hits: u64,
    /// Blocks that left memory to make room.
    pub evictions: u64,
    /// Files written for blocks that left memory or did not fit in it.
    pub spills: u64,
    /// Computations of a partition after its first.
    pub recomputes: u64,
    /// What those took, the time of their inputs included.
    pub recompute_time: Duration,
    /// What writing and reading its files took.
    pub disk_time: Duration,
    /// Its reads at each budget of [the store's curve](Report::curve). It is empty if none of them is in the sample.
    pub curve: Vec<CurvePoint>,
    /// What would help, if anything stands out.
    pub advice: Option<Advice>,
}
