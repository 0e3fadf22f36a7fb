//! What the store counts.

use super::stats::Stats;

/// Memory hits are not among these, since they are counted without naming the block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Counter {
    DiskHit,
    Miss,
    Compute,
    Recompute,
    Eviction,
    Compression,
    Spill,
    Promotion,
    DiskEviction,
    DamagedRead,
    DiskFailure,
}

impl Counter {
    pub(crate) const KINDS: usize = Self::DiskFailure as usize + 1;

    /// `count` gives each counter's total.
    pub(crate) fn stats(count: impl Fn(Self) -> u64) -> Stats {
        Stats {
            disk_hits: count(Self::DiskHit),
            misses: count(Self::Miss),
            computes: count(Self::Compute),
            recomputes: count(Self::Recompute),
            evictions: count(Self::Eviction),
            compressions: count(Self::Compression),
            spills: count(Self::Spill),
            promotions: count(Self::Promotion),
            disk_evictions: count(Self::DiskEviction),
            damaged_reads: count(Self::DamagedRead),
            disk_failures: count(Self::DiskFailure),
            ..Stats::default()
        }
    }
}
