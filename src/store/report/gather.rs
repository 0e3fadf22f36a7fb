//! Drawing a report up.

use crate::store::catalog::DatasetSums;
use crate::store::evict::Storage;
use crate::store::policy::Meters;
use crate::store::types::{Counter, DatasetId, StorageLevel};

use super::advice::Advice;
use super::lineages::{LineageFacts, Lineages};
use super::summary::{DatasetReport, Report};

impl Report {
    pub(crate) fn of(storage: &Storage, lineages: &Lineages) -> Self {
        let (stats, mut lineages) = (storage.stats(), lineages.worth_reporting());
        let (mut sums, pinned_bytes) = storage.catalog.sums();
        lineages.keys().for_each(|id| _ = sums.entry(Some(id.clone())).or_default());
        let dataset = |(id, sums): (Option<DatasetId>, _)| {
            let lineage = id.as_ref().and_then(|id| lineages.remove(id));
            DatasetReport::of(id, &sums, lineage, &storage.meters)
        };
        Self {
            budget_bytes: stats.budget_bytes,
            storage_bytes: (stats.used_bytes + stats.overdraft_bytes).saturating_sub(stats.execution_bytes),
            execution_bytes: stats.execution_bytes,
            pinned_bytes,
            disk_bytes: stats.disk_bytes,
            datasets: sums.into_iter().map(dataset).collect(),
        }
    }
}

impl DatasetReport {
    fn of(id: Option<DatasetId>, sums: &DatasetSums, lineage: Option<LineageFacts>, meters: &Meters) -> Self {
        let (tally, lineage) = (&sums.tally, &lineage);
        let count = |counter: Counter| tally.counts[counter as usize];
        // A dataset counts all its recomputes, while the store remembers only so many blocks.
        let (recomputes, recompute_time) = match lineage {
            Some(facts) => (facts.recomputes, facts.recompute_time),
            None => (count(Counter::Recompute), tally.recompute_time),
        };
        let mut report = Self {
            id,
            name: lineage.as_ref().and_then(|facts| facts.name.clone()),
            level: lineage.as_ref().map_or(tally.level, |facts| facts.level).unwrap_or(StorageLevel::NONE),
            partitions: lineage.as_ref().map(|facts| facts.partitions),
            cached_partitions: sums.blocks,
            deserialized_bytes: sums.deserialized_bytes,
            serialized_bytes: sums.serialized_bytes,
            off_heap_bytes: sums.off_heap_bytes,
            disk_bytes: sums.disk_bytes,
            memory_hits: tally.memory_hits,
            disk_hits: count(Counter::DiskHit),
            evictions: count(Counter::Eviction),
            spills: count(Counter::Spill),
            recomputes,
            recompute_time,
            disk_time: tally.disk_time,
            advice: None,
        };
        report.advice = match lineage {
            Some(LineageFacts { computed: 0, partitions: 1.., .. }) if sums.blocks == 0 => Some(Advice::NeverComputed),
            _ => Advice::of(&report, tally, meters),
        };
        report
    }
}
