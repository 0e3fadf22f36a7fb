//! What the store counts, and emitting it to `metrics` and `tracing`.

use super::id::BlockId;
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

/// Whether a feature is on that counters are emitted to.
pub(crate) const IS_EMITTED: bool = cfg!(any(feature = "metrics", feature = "tracing"));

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

    /// It runs the host's recorder and subscriber, so no lock of the store's may be held.
    #[cfg_attr(not(feature = "tracing"), expect(unused_variables, reason = "only events name the block"))]
    pub(crate) fn emit(self, block: &BlockId) {
        macro_rules! emit {
            ($counter:literal, $level:ident, $message:literal) => {{
                #[cfg(feature = "metrics")]
                metrics::counter!($counter).increment(1);
                #[cfg(feature = "tracing")]
                tracing::$level!(target: "offheap", %block, $message);
            }};
        }
        match self {
            Self::DiskHit => emit!("offheap_disk_hits", trace, "read from disk"),
            Self::Miss => emit!("offheap_misses", trace, "missed"),
            Self::Compute => emit!("offheap_computes", trace, "computing"),
            Self::Recompute => emit!("offheap_recomputes", debug, "recomputing"),
            Self::Eviction => emit!("offheap_evictions", debug, "evicted from memory"),
            Self::Compression => emit!("offheap_compressions", debug, "compressed"),
            Self::Spill => emit!("offheap_spills", debug, "spilled"),
            Self::Promotion => emit!("offheap_promotions", debug, "promoted"),
            Self::DiskEviction => emit!("offheap_disk_evictions", debug, "evicted from disk"),
            Self::DamagedRead => emit!("offheap_damaged_reads", warn, "its file is damaged"),
            Self::DiskFailure => emit!("offheap_disk_failures", warn, "its file could not be written"),
        }
    }
}

#[inline(always)]
pub(crate) fn emit_memory_hit() {
    #[cfg(feature = "metrics")]
    metrics::counter!("offheap_memory_hits").increment(1);
}
