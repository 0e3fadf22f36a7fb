//! Drawing advice from what happened to a dataset.

use crate::store::policy::{Meters, Speeds, Tally};
use crate::store::types::{Counter, StorageLevel};

use super::advice::Advice;
use super::summary::DatasetReport;

/// A dataset thrashes when at least one in this many of its repeated reads had to bring the block back.
const THRASHING_READS: u64 = 4;

impl Advice {
    pub(super) fn of(dataset: &DatasetReport, tally: &Tally, meters: &Meters) -> Option<Self> {
        let DatasetReport { level, recomputes, .. } = *dataset;
        // Blocks that are in no dataset share a row, and need have nothing else in common.
        if dataset.id.is_none() && tally.has_mixed_levels {
            return None;
        }
        if !level.uses_memory() && !level.uses_disk() {
            return (recomputes > 0).then_some(Self::NotPersisted { recomputes });
        }
        let repeated_reads = dataset.memory_hits + dataset.disk_hits + recomputes;
        // A block that comes back from disk to stay is no loss. One that goes again is.
        let promotions = tally.counts[Counter::Promotion as usize];
        let round_trips = promotions.min(dataset.evictions.saturating_sub(dataset.spills));
        let comebacks = recomputes + round_trips;
        if comebacks >= 2 && comebacks * THRASHING_READS >= repeated_reads {
            return Self::for_thrashing(dataset, tally, meters);
        }
        // A dataset whose counts were forgotten has no fills.
        (repeated_reads == 0 && dataset.cached_partitions > 0 && tally.fills > 0).then_some(Self::NeverReused)
    }

    fn for_thrashing(dataset: &DatasetReport, tally: &Tally, meters: &Meters) -> Option<Self> {
        let (level, cost, speeds) = (dataset.level, tally.averages.typical_cost().unwrap_or_default(), meters.speeds());
        let costs_more_than_a_file = cost.nanos > (cost.bytes + Speeds::FILE_BYTES as f64) * speeds.read;
        let lost_files = tally.counts[Counter::DiskEviction as usize] + tally.counts[Counter::DiskFailure as usize];
        let better_level = match level {
            // It drops such blocks on purpose. Of one that was never whole, the cost is not known.
            _ if level.is_auto() && cost.bytes > 0.0 && !costs_more_than_a_file => return None,
            _ if level.is_auto() => None,
            // Named levels share one quota, and differ in nothing that would keep their memory.
            _ if level.uses_disk() => (level.uses_memory() && lost_files == 0).then_some(StorageLevel::AUTO),
            _ if costs_more_than_a_file && cost.bytes < speeds.disk_room => Some(StorageLevel::OFF_HEAP),
            // Some codecs have no objects, and keep chunks at this level too.
            StorageLevel::MEMORY_ONLY if dataset.off_heap_bytes + dataset.serialized_bytes == 0 => {
                Some(StorageLevel::OFF_HEAP_ONLY)
            }
            StorageLevel::MEMORY_ONLY | StorageLevel::OFF_HEAP_ONLY
                if meters.has_codec && cost.nanos > cost.bytes * speeds.unpack =>
            {
                Some(StorageLevel::MEMORY_ONLY_SER)
            }
            _ => Some(StorageLevel::AUTO),
        };
        Some(Self::Thrashing { better_level })
    }
}
